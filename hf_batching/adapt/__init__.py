"""`hf-batching train`: from files to a trained encoder, by the choices of a careful user."""
