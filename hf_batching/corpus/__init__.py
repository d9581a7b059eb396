"""Files to documents, and documents to pools of ids."""
