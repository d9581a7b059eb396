"""This package turns rows into a masked batch. It chooses tokens, corrupts them and pads the rows."""
