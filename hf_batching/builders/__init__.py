"""This package feeds pools to an objective: by `datasets.map`, as a stream, in the builder, or into shards."""
