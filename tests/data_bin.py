"""A writer of fairseq's binary files, from their description alone."""

import struct
from pathlib import Path

import numpy as np


def write_part(prefix, lines, code=8, kind="<u2"):
    """Write lists of ids, each with a closing </s>."""
    Path(prefix).parent.mkdir(parents=True, exist_ok=True)
    lengths = np.array([len(line) + 1 for line in lines], "<i4")
    offsets = (np.cumsum(lengths) - lengths).astype("<i8") * np.dtype(kind).itemsize
    header = struct.pack("<9sQBQ", b"MMIDIDX", 1, code, len(lines))
    Path(f"{prefix}.idx").write_bytes(header + lengths.tobytes() + offsets.tobytes())
    Path(f"{prefix}.bin").write_bytes(np.array([each for line in lines for each in (*line, 2)], kind).tobytes())


def write_folder(folder="data-bin"):
    """Write a folder of 40 and 10 small documents, with BERT's ids."""
    for split, count in (("train", 40), ("valid", 10)):
        documents = ([[7, 8, 9], [7, 10, *[8 + number % 3] * (number % 7)], []] for number in range(count))
        write_part(f"{folder}/{split}", [line for document in documents for line in document])
    Path(folder, "dict.txt").write_text("the 9\ncat 5\nsat 3\ndog 2\n")
    Path(folder, "preprocess.log").write_text("Namespace(seed=1, task='legacy_masked_lm', workers=1)\n")
