"""This package turns a pool of ids into a table of rows. Nothing here reads or writes a file."""
