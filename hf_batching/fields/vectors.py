"""This module reads word vectors from GloVe, word2vec and fastText text files."""

import io
import logging
import os
import re
from collections.abc import Iterator, Mapping
from itertools import chain, count

import numpy as np
import torch

from hf_batching.core.ragged import offsets_of
from hf_batching.errors import InputError
from hf_batching.io.files import File
from hf_batching.io.lines import read_buffers
from hf_batching.io.listing import find_files

_HEADER = re.compile(rb"(\d+) (\d+)")  # word2vec and fastText start with the number of words and their width.
_NUMBER = re.compile(rb"[-+]?\d*\.\d+(e[-+]?\d+)?")


def load_vectors(path: str | os.PathLike[str], vocab: Mapping[str, int]) -> torch.Tensor:
    """Return float32 [ids, width], with zeros for the tokens that the file lacks."""
    file, *others = find_files(path)
    if others:
        raise InputError(f"{path} holds several files. Name the one with the vectors.")
    vectors, missing = _read(file, vocab)
    found = len(vocab) - missing
    logging.getLogger("hf_batching").warning(
        f"{file} has vectors for {found:,} of {len(vocab):,} tokens. The other {missing:,} get zeros."
    )
    return torch.from_numpy(vectors)


def _read(file: File, vocab: Mapping[str, int]) -> tuple[np.ndarray, int]:
    lines = _lines(file)
    first = next(lines, None)
    if first is None:
        raise InputError(f"{file} is empty.")
    header = _HEADER.fullmatch(first[1])
    width, total = int(header[2]) if header else first[2], 0
    vectors, wanted = np.zeros((len(vocab), width), np.float32), {token.encode(): at for token, at in vocab.items()}
    for number, line, spaces in lines if header else chain([first], lines):
        total += 1
        # Only the wanted lines are parsed. A few of GloVe's tokens hold spaces.
        token = line[: line.find(b" ")] if spaces == width else line.rsplit(b" ", width)[0]
        try:
            if not width or spaces < width or (spaces > width and _NUMBER.fullmatch(token.rpartition(b" ")[2])):
                raise ValueError
            if token in wanted:  # Of a repeated token, the first counts.
                vectors[wanted.pop(token)] = np.loadtxt(
                    [line[len(token) + 1 :]], np.float32, comments=None, delimiter=" "
                )
        except ValueError:
            raise InputError(
                f"{file}, line {number}: expected a token and {width or 'its'} numbers, not {line.decode()!r:.60}."
            ) from None
    if header and total < int(header[1]):
        raise InputError(f"{file} has {total:,} vectors, but its first line says {int(header[1]):,}. Was it cut short?")
    return vectors, len(wanted)


def _lines(file: File) -> Iterator[tuple[int, bytes, int]]:
    """Yield the number, the text and the count of spaces of each line that isn't blank. Tabs count as spaces."""
    numbers = count(1)
    for buffer in read_buffers(file, "Vectors are read in text form: .txt or .vec, and not .bin."):
        lines = io.BytesIO(text := buffer.replace(b"\t", b" ")).readlines()
        is_space = (np.frombuffer(text, np.uint8) == ord(" ")).view(np.uint8)
        counts = np.add.reduceat(is_space, offsets_of(list(map(len, lines)))[:-1], dtype=np.uint32).tolist()
        for line, spaces, number in zip(lines, counts, numbers, strict=False):
            if filled := line.rstrip(b" \n"):
                yield number, filled, spaces - line.count(b" ", len(filled))
