"""What every job stands on: Batch, ragged arrays, rows and compiled kernels."""
