"""This package reads files as documents, and groups documents into chunks and pools."""
