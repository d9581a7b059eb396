"""This package reads files of each format as chunks of documents."""
