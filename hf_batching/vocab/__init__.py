"""This package holds counted vocabularies, a tokenizer and a collator for character-level sequence-to-sequence data."""
