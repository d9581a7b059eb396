"""This package turns columns of text, labels, words and tags into a Batch."""
