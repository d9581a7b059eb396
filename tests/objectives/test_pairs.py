"""The planner on pools in which each token is its own position, so that every promise can be read off."""

import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_batching.core.ragged import offsets_of
from hf_batching.kernels.jit import random_state
from hf_batching.objectives.pairs import pairs_named
from hf_batching.objectives.template import TEXT, Template
from hf_batching.objectives.tokens import Tokens
from hf_batching.tokenization.token_flags import STARTS


def plan(documents, room, seed=0, word=1, ids=None, objective="nsp", **options):
    sentences = offsets_of([size for document in documents for size in document])
    bounds = offsets_of([sum(document) for document in documents])
    ids = np.arange(bounds[-1], dtype=np.int32) if ids is None else np.array(ids, np.int32)
    flags = np.where(np.arange(len(ids)) % word == 0, STARTS, 0).astype(np.uint8)
    pairs = pairs_named(objective)(block_size=room, **options)
    _, halves, labels = pairs.plan(
        Tokens(ids, sentences, bounds, flags), Template((TEXT, TEXT), None), random_state(seed)
    )
    return halves, labels, bounds


@settings(max_examples=600, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.lists(st.sampled_from([1, 1, 2, 3, 4, 5, 8, 13, 20, 41]), max_size=9), min_size=1, max_size=14),
    st.integers(4, 24),
    st.sampled_from([1, 3, 50]),
    st.sampled_from(["doc", "none"]),
    st.sampled_from(["nsp", "sop"]),
    st.sampled_from([0, 0.1, 1]),
)
def test_every_promise_holds(documents, room, word, mode, objective, short):
    halves, labels, bounds = plan(documents, room, 0, word, break_mode=mode, objective=objective, short_seq_prob=short)
    texts = [(a, b) for a, b in itertools.pairwise(bounds)] if mode == "doc" else [(0, bounds[-1])]
    expected = [at for start, end in texts if end - start > 1 for at in range(start, end)]
    assert sorted(at for a, b, c, d in halves for at in (*range(a, b), *range(c, d))) == expected
    for (a, b, c, d), label in zip(halves, labels, strict=True):
        assert a < b and c < d and b - a + d - c <= room
        assert (b == c) == (label == 0)
        if objective == "sop" and label:
            assert d == a
        if mode == "doc":
            first, last_a, second, last_b = np.searchsorted(bounds, [a, b - 1, c, d - 1], side="right")
            assert first == last_a and second == last_b
            if first != second:
                assert label == 1 and objective == "nsp"
            elif label and objective == "nsp":
                assert bounds[first] - bounds[first - 1] > len(expected) / 4


def test_none_mode_cuts_equal_halves_and_splits_the_tail_evenly():
    halves, labels, _ = plan([[7] * 100, [1], [306]], 11, break_mode="none")
    lengths = sorted(zip(halves[:, 1] - halves[:, 0], halves[:, 3] - halves[:, 2], strict=True))
    assert lengths == [(4, 3)] + [(5, 5)] * 100 and labels.sum() in (50, 52)
    assert np.abs(halves[:, 2] - halves[:, 1])[labels == 1].min() >= 80


def test_partners_within_a_book_are_far_apart():
    halves, labels, _ = plan([[5] * 2000], 10, short_seq_prob=0)
    assert labels.mean() == 0.5 and np.abs(halves[:, 2] - halves[:, 1])[labels == 1].min() >= 80


def test_long_sentences_are_cut_at_words_into_near_equal_pieces():
    halves, _, _ = plan([[300]], 128, word=5, objective="sop")
    assert not (halves % 5).any() and set(halves[:, 1] - halves[:, 0] + halves[:, 3] - halves[:, 2]) == {100}


def test_short_passages_are_drawn_one_by_one():
    halves, _, _ = plan([[1] * 100_000], 100, short_seq_prob=0.3, objective="sop")
    assert 0.26 < np.mean(halves[:, 1] - halves[:, 0] + halves[:, 3] - halves[:, 2] < 100) < 0.34


def test_repeated_documents_make_no_wrong_label():
    texts = [list(range(60 * n, 60 * n + 60)) for n in range(3)] * 40
    ids = np.concatenate(texts)
    halves, labels, _ = plan([[6] * 10] * 120, 30, ids=ids, short_seq_prob=0.5)
    false = halves[labels == 1]
    assert len(false) > 0.45 * len(halves) and (ids[false[:, 1] - 1] + 1 != ids[false[:, 2]]).all()
    assert not plan([[2, 2]] * 7, 30, ids=[0, 1, 0, 1] * 7, objective="sop")[1].any()
    assert not plan([[2, 2]] * 50, 30, ids=[0] * 200, objective="sop")[1].any()


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.lists(st.sampled_from([1, 1, 2, 3, 9, 30]), max_size=6), min_size=30, max_size=60),
    st.integers(4, 24),
    st.sampled_from(["nsp", "sop"]),
    st.randoms(use_true_random=False),
)
def test_repeated_sentences_lose_no_token_and_make_no_wrong_label(documents, room, objective, draw):
    ids = []
    for size in itertools.chain(*documents):  # Each is the one sentence of its size, or is like no other.
        ids += range(size) if size == 30 or draw.getrandbits(2) else range(len(ids), len(ids) + size)
    halves, labels, bounds = plan(documents, room, ids=ids, objective=objective)
    expected = [at for start, end in itertools.pairwise(bounds) if end - start > 1 for at in range(start, end)]
    assert sorted(at for a, b, c, d in halves for at in (*range(a, b), *range(c, d))) == expected
    for (a, b, c, d), label in zip(halves, labels, strict=True):
        assert a < b and c < d and b - a + d - c <= room and (b == c) == (label == 0)
        assert not (label and d == a) or ids[a:b] + ids[c:d] != ids[c:b]
