"""A pool of ids to a table of rows. Nothing here reads or writes a file."""
