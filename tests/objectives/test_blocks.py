from itertools import pairwise

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_batching.core.ragged import offsets_of
from hf_batching.kernels.jit import random_state
from hf_batching.objectives.blocks import Blocks
from hf_batching.objectives.template import TEXT, Template
from hf_batching.objectives.tokens import Tokens
from hf_batching.tokenization.token_flags import STARTS

SEPARATOR = 9999
CORPORA = st.lists(st.lists(st.sampled_from([1, 2, 3, 5, 8, 13, 41]), max_size=9), min_size=1, max_size=9)


def rows_of(documents, room, word, mode):
    """Each token is its own position."""
    sentences = offsets_of([size for document in documents for size in document])
    bounds = offsets_of([sum(document) for document in documents])
    ids = np.arange(bounds[-1], dtype=np.int32)
    tokens = Tokens(ids, sentences, bounds, np.where(ids % word == 0, STARTS, 0).astype(np.uint8))
    blocks, template = Blocks(block_size=room, break_mode=mode), Template((TEXT,), None, SEPARATOR)
    rows = blocks.rows(blocks.plan(tokens, template, random_state(0)), template)
    rows = sorted(rows["input_ids"].to_pylist(), key=min)
    return rows, set(sentences.tolist()), bounds.tolist()


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(CORPORA, st.integers(2, 24), st.sampled_from([1, 3, 50]))
def test_doc_mode_equals_a_loop(documents, room, word):
    rows, sentences, bounds = rows_of(documents, room, word, "doc")
    expected = []
    for start, last in pairwise(bounds):
        while start < last:
            fitting = range(start + 1, min(start + room, last) + 1)
            ends = [at for at in fitting if at in sentences] or [at for at in fitting if at % word == 0] or fitting
            expected.append(list(range(start, start := ends[-1])))
    assert rows == expected


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(CORPORA, st.integers(2, 24))
def test_none_mode_fills_every_row_but_the_last(documents, room):
    rows, _, bounds = rows_of(documents, room, 1, "none")
    text = [at for start, end in pairwise(bounds) if end > start for at in (*range(start, end), SEPARATOR)][:-1]
    assert rows == [text[at : at + room] for at in range(0, len(text), room)]
