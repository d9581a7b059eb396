"""Files to documents, documents to sentences, sentences to token ids."""
