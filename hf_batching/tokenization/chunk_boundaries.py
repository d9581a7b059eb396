"""This module tokenizes a long document chunk by chunk, with the ids that it would get whole.

A tokenizer may treat the start and the end of a text specially, and a token may lie across a chunk boundary. So each
chunk is tokenized with a little of its neighbours, and the text on both sides of the boundary is tokenized by itself
too. That text's tokens are then divided: the earlier chunk drops as many from its end as the later chunk keeps, and the
other way round. Whatever goes wrong at that text's outer edges goes wrong alike in the chunk that drops it.
"""

import numpy as np

from hf_batching.core.ragged import offsets_of
from hf_batching.corpus.chunks import Chunks
from hf_batching.corpus.texts import Texts
from hf_batching.tokenization.engines import Engine, Ids


def has_chunk_boundaries(chunks: Chunks) -> bool:
    """Return whether a document continues across a boundary of these chunks."""
    return bool(chunks.after) or not chunks.opens.all()


def tokenize_chunks(engine: Engine, chunks: Chunks, texts: Texts) -> Ids:
    """Return the ids of each chunk. `texts` holds the text of `chunks`."""
    if not has_chunk_boundaries(chunks):
        return engine(texts)
    padded = texts.binary().to_pylist()
    dropped = np.zeros((len(chunks), 2), np.int64)  # It counts the ids to drop from each start and each end.
    for chunk in np.flatnonzero(~chunks.opens | np.append(~chunks.opens[1:], bool(chunks.after))).tolist():
        before, after = chunks.text_before(chunk), chunks.text_after(chunk)
        padded[chunk] = before.encode() + padded[chunk] + after.encode()
        if before:
            dropped[chunk, 0] = _divide_tokens(engine, before, chunks.start_of(chunk))[0]
        if after:
            dropped[chunk, 1] = _divide_tokens(engine, chunks.end_of(chunk), after)[1]
    ids, offsets = engine(Texts.of(padded))
    kept = [
        ids[start:end] for start, end in zip(offsets[:-1] + dropped[:, 0], offsets[1:] - dropped[:, 1], strict=True)
    ]
    return Ids(np.concatenate(kept), offsets_of(list(map(len, kept))))


def _divide_tokens(engine: Engine, left: str, right: str) -> tuple[int, int]:
    """Return how many of the tokens around a boundary belong to the earlier chunk, and how many to the later."""
    ids, offsets = engine(Texts.of([left, left + right]))
    alone, across = ids[: offsets[1]], ids[offsets[1] :]
    shorter = min(len(alone), len(across))
    earlier = int(np.append(alone[:shorter] != across[:shorter], True).argmax())
    return earlier, len(across) - earlier
