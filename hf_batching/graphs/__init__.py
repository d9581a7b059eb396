"""Edge lists to Graphormer batches."""
