"""This module reads word vectors from GloVe, word2vec and fastText text files."""

import logging
import os
import re
from collections.abc import Mapping
from itertools import chain

import numpy as np
import torch

from hf_batching.errors import InputError
from hf_batching.io.files import File
from hf_batching.io.lines import lines_of, read_buffers
from hf_batching.io.listing import find_files

_HEADER = re.compile(r"(\d+) (\d+)")  # word2vec and fastText start with the number of words and their width.
_NUMBER = re.compile(r"[-+]?\d*\.\d+(e[-+]?\d+)?")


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
    advice = "Vectors are read in text form: .txt or .vec, and not .bin."
    tidied = (line.replace("\t", " ").rstrip(" ") for line in lines_of(read_buffers(file, advice)))
    lines = ((number, line) for number, line in enumerate(tidied, 1) if line)
    first = next(lines, None)
    if first is None:
        raise InputError(f"{file} is empty.")
    header = _HEADER.fullmatch(first[1])
    width = int(header[2]) if header else first[1].count(" ")
    vectors, wanted, count = np.zeros((len(vocab), width), np.float32), dict(vocab), 0
    for number, line in lines if header else chain([first], lines):
        count += 1
        # Only the wanted lines are parsed. A few of GloVe's tokens hold spaces.
        spaces = line.count(" ")
        token = line.partition(" ")[0] if spaces == width else line.rsplit(" ", width)[0]
        try:
            if not width or spaces < width or (spaces > width and _NUMBER.fullmatch(token.rpartition(" ")[2])):
                raise ValueError
            if token in wanted:  # Of a repeated token, the first counts.
                vectors[wanted.pop(token)] = line[len(token) + 1 :].split(" ")
        except ValueError:
            raise InputError(
                f"{file}, line {number}: expected a token and {width or 'its'} numbers, not {line!r:.60}."
            ) from None
    if header and count < int(header[1]):
        raise InputError(f"{file} has {count:,} vectors, but its first line says {int(header[1]):,}. Was it cut short?")
    return vectors, len(wanted)
