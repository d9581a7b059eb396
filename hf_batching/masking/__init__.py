"""Rows to a masked batch: choose, corrupt, lay out."""
