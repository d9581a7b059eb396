"""Texts holds many strings as UTF-8 bytes plus offsets, the form that Arrow, kernels and engines all read."""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from hf_batching.kernels.jit import helper
from hf_batching.kernels.memory import load


class Texts(NamedTuple):
    data: np.ndarray  # This uint8 [bytes] holds the strings end to end.
    offsets: np.ndarray  # This int64 [strings + 1] starts at 0.

    @classmethod
    def of(cls, strings: list[str] | list[bytes] | pa.Array | pa.ChunkedArray) -> Self:
        """Take the strings of a list, or of an Arrow array with no nulls, which is not copied."""
        array = pa.array(strings, pa.large_binary()) if isinstance(strings, list) else strings.cast(pa.large_binary())
        if isinstance(array, pa.ChunkedArray):
            array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
        if not len(array):
            return cls(np.empty(0, np.uint8), np.zeros(1, np.int64))
        _, starts, data = array.buffers()
        offsets = np.frombuffer(starts, np.int64)[array.offset : array.offset + len(array) + 1]
        return cls(np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0])

    def binary(self) -> pa.Array:
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.large_binary(), len(self.offsets) - 1, buffers)

    def strings(self) -> pa.Array:
        return self.binary().view(pa.large_string())


@helper
def _byte(address: int) -> int:
    return np.int64(load(address, np.uint8(0)))  # type: ignore[return-value]


@helper
def read_character(address: int) -> tuple[int, int]:
    """Return the code point and the length in bytes of the UTF-8 character at an address."""
    lead = _byte(address)
    if lead < 0x80:
        return lead, 1
    if lead < 0xE0:
        return (lead & 0x1F) << 6 | _byte(address + 1) & 0x3F, 2
    code = (_byte(address + 1) & 0x3F) << 6 | _byte(address + 2) & 0x3F
    if lead < 0xF0:
        return (lead & 0xF) << 12 | code, 3
    return (lead & 7) << 18 | code << 6 | _byte(address + 3) & 0x3F, 4
