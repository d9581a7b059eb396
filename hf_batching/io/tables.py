"""This module turns the table that a reader has made into a Dataset."""

import pyarrow as pa
from datasets import Dataset
from datasets.fingerprint import Hasher


def fingerprinted(table: pa.Table) -> Dataset:
    """Return a table as a Dataset with a fingerprint of its content. datasets would pickle the table to make one."""
    buffers = [buffer for column in table.columns for chunk in column.chunks for buffer in chunk.buffers() if buffer]
    return Dataset(table, fingerprint=Hasher.hash_bytes([repr((table.schema, table.nbytes)).encode(), *buffers]))
