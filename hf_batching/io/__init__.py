"""This package lists, opens and decodes files, on a disk or at a URL."""
