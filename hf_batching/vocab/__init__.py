"""Character-level sequence-to-sequence data: count vocabularies, their tokenizer and its collator."""
