"""Sentence pairs: planning, building, storing and masking."""
