"""Who feeds pools to an objective: a Dataset, a stream, the builder, or shards."""
