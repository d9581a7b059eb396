"""This package holds Batch, and the rows, ragged arrays and tokenizer access that every collator needs."""
