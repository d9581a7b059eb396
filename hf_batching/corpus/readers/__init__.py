"""Files to parts of documents."""
