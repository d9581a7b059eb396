"""This package draws documents for validation and searches for their near duplicates, for every route."""
