"""`read_fairseq` opens the binary files that `fairseq-preprocess` writes.

An .idx file has a header, each line's length as int32, and each line's byte offset as int64. The .bin file has the ids.
"""

import os
import re
import struct
from collections.abc import Iterator
from itertools import chain

import numpy as np
import pyarrow as pa
from datasets import Dataset, DatasetDict

from hf_batching.core.ragged import offsets_of, to_arrow
from hf_batching.corpus.cache import cached
from hf_batching.errors import InputError
from hf_batching.io.files import File
from hf_batching.io.listing import find_files
from hf_batching.io.storage import locate

_HEADER = struct.Struct("<9sQBQ")  # It has the signature, the version, the code of the ids' type and the lines' number.
_TYPES = {4: "<i4", 5: "<i8", 8: "<u2", 9: "<u4"}
_END = 2  # Each line ends with this id, which is that of </s>.
_LINES = 20_000  # This many are read at a time.
_MOST_TOKENS = 500_000_000  # A document's ids take 2 GB then.
_AGAIN = "Copy it again, or run fairseq-preprocess again."


def read_fairseq(path: str | os.PathLike[str]) -> Dataset | DatasetDict:
    """Read fairseq's binarized files as tokenized documents, for `build_pairs` and `build_blocks`.

    An empty line ends a document, and each sentence loses its closing `</s>`. `read_dictionary` gives the tokenizer.

    Args:
        path: A `data-bin` folder, or the prefix of one `.bin` and `.idx` file, such as `data-bin/train`.

    Returns:
        For a folder, a DatasetDict in which `valid` is `validation`, and numbered parts such as `train1` follow their
        split in order. For a prefix, one Dataset. Its column `input_ids` has one list of ids for each sentence. It is
        kept in the datasets cache.

    >>> read_fairseq("data-bin")["train"][0]
    {'input_ids': [[7, 8, 9], [7, 10]]}
    """
    name = os.fspath(path).rstrip("/")
    storage, place = locate(name)
    if (storage.info(place) or {}).get("type") != "directory":
        return _read_parts([re.sub(r"\.(bin|idx)$", "", name)])
    splits: dict[str, list[str]] = {}
    prefixes = {found[1] for entry in storage.entries(place) if (found := re.search(r"([^/]+)\.(bin|idx)$", entry))}
    for prefix in sorted(prefixes, key=lambda prefix: (prefix.rstrip("0123456789"), len(prefix), prefix)):
        if "." in prefix:
            raise InputError(
                f"{name} holds language pairs, such as {prefix}.bin, which are for translation. Read their text with "
                f"a TextField for each language. To read one side as documents, give its prefix: {name}/{prefix}"
            )
        split = prefix.rstrip("0123456789") or prefix
        splits.setdefault("validation" if split == "valid" else split, []).append(f"{name}/{prefix}")
    if not splits:
        raise InputError(
            f"{name} holds no .bin and .idx files. For text, fairseq's raw format too, use read_documents."
        )
    return DatasetDict({split: _read_parts(parts) for split, parts in splits.items()})


def _read_parts(prefixes: list[str]) -> Dataset:
    parts = [find_files(f"{prefix}.idx") + find_files(f"{prefix}.bin") for prefix in prefixes]
    files = list(chain(*parts))
    stamps = [(file.size, file.stamp) for file in files] if all(file.stamp for file in files) else None
    return cached(list(map(str, files)), stamps, lambda: chain.from_iterable(_documents(*part) for part in parts))


def _documents(index: File, data: File) -> Iterator[pa.Table]:
    """Yield tables of whole documents."""
    held: list[tuple[np.ndarray, np.ndarray]] = []  # These lines begin a document that hasn't ended yet.
    no_words = np.empty(0, np.int32), np.zeros(1, np.int32)  # The file's end is one more empty line.
    for ids, lengths in chain(_lines(index, data), [no_words]):
        if lengths.all():
            held.append((ids, lengths))
            if sum(len(own) for own, _ in held) > _MOST_TOKENS:
                raise InputError(
                    f"{data}: a document has over {_MOST_TOKENS:,} tokens. Empty lines must end documents."
                )
            continue
        ids, lengths = map(np.concatenate, zip(*held, (ids, lengths), strict=True))
        offsets, ends = offsets_of(lengths), np.flatnonzero(lengths == 0)
        held = [(ids[offsets[ends[-1]] :], lengths[ends[-1] + 1 :])]
        sentences = offsets_of(lengths[np.flatnonzero(lengths[: ends[-1]])])
        documents = np.unique(np.append(0, ends - np.arange(len(ends))))
        if len(documents) > 1:
            yield pa.table({"input_ids": to_arrow(ids[: sentences[-1]], documents, sentences)})


def _lines(index: File, data: File) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the int32 ids of some lines at a time, without their `</s>`, and each line's length."""
    with index.open() as sizes, data.open() as stream:
        count, kind = _read_header(index, sizes.read(_HEADER.size), sizes.peek(8)[:8])
        for first in range(0, count, _LINES):
            lengths = np.frombuffer(sizes.read(4 * min(_LINES, count - first)), "<i4")
            ends = np.cumsum(lengths, dtype=np.int64)
            if lengths.min() < 1 or len(content := stream.read(ends[-1] * kind.itemsize)) < ends[-1] * kind.itemsize:
                raise InputError(f"{data} is cut short, or is not the file that {index} describes. {_AGAIN}")
            ids = np.frombuffer(content, kind)
            for line in np.flatnonzero(ids[ends - 1] != _END)[:1]:
                raise InputError(
                    f"{data}, line {first + line + 1}: no </s> ends it, so it doesn't fit {index}. {_AGAIN}"
                )
            yield np.delete(ids, ends - 1).astype(np.int32), lengths - 1
        if stream.read(1):
            raise InputError(f"{data} is longer than {index} says. {_AGAIN}")
    index.require_unchanged()
    data.require_unchanged()


def _read_header(index: File, header: bytes, following: bytes) -> tuple[int, np.dtype]:
    """Return the number of lines and the ids' type, and refuse any index but a whole one of fairseq's."""
    if header.startswith(b"TNTIDX"):
        raise InputError(
            f"{index} has fairseq's older format, 'cached' or 'lazy'. Run fairseq-preprocess with --dataset-impl mmap, "
            "or give the text to read_documents."
        )
    signature, version, code, count = _HEADER.unpack(header.ljust(_HEADER.size, b"\0"))
    spare = (index.size or 0) - _HEADER.size - 12 * count  # Each line has a length and an offset.
    is_ours = (signature, version) == (b"MMIDIDX\0\0", 1) and code in _TYPES
    if is_ours and spare >= 8 * (1 + int.from_bytes(following, "little")):  # Its documents' count and bounds follow.
        raise InputError(f"{index} is Megatron's index, and not fairseq's. Give the text to read_documents.")
    if not is_ours or spare:
        raise InputError(f"{index} is cut short, or is not an index that fairseq-preprocess wrote. {_AGAIN}")
    return count, np.dtype(_TYPES[code])
