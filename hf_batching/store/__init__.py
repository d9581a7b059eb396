"""This package writes, reads and inspects folders of rows, with their metadata and their cards."""
