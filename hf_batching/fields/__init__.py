"""Any columns to a Batch: text, labels, words and tags."""
