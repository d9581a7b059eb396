"""This package turns edge lists into Graphormer's batches."""
