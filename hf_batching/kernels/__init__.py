"""This package holds what compiled loops stand on: the Numba wrapper, raw memory and hashes."""
