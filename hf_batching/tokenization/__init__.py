"""Parts to sentences, and sentences to token ids."""
