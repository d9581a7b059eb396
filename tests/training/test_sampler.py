import json
from itertools import chain, islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from hf_batching import BudgetBatchSampler, build_pairs, read_documents
from tests.support import BERT, pretrained, shared


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.integers(0, 20), min_size=8, max_size=80),
    st.integers(0, 2),
    st.integers(2, 9),
    st.integers(1, 4),
    st.booleans(),
)
def test_ranks_share_every_row_in_equal_steps_within_the_budget(sizes, power, rows, ranks, shuffle):
    budget = rows * 20**power
    samplers = [
        BudgetBatchSampler(sizes, budget, power=power, shuffle=shuffle, rank=rank, world_size=ranks)
        for rank in range(ranks)
    ]
    steps = len(samplers[0])
    for epoch in range(3):
        batches = []
        for sampler in samplers:
            sampler.set_epoch(epoch)
            batches += (own := list(sampler))
            assert len(own) == len(sampler) == steps
        assert sorted(chain(*batches)) == list(range(len(sizes)))
        assert all(len(batch) * max(sizes[row] for row in batch) ** power <= budget for batch in batches)


def test_without_a_power_the_budget_is_a_number_of_rows_of_like_size():
    sizes = np.random.default_rng(0).integers(0, 200, 1000)
    batches = list(BudgetBatchSampler(sizes, 64, power=0))
    assert len(batches) == 16 and sorted(map(len, batches))[2:] == [64] * 14  # The ends vary between epochs.
    assert sum(len(batch) * sizes[batch].max() for batch in batches) < 1.1 * sizes.sum()


@pytest.mark.parametrize("data", ["train.en", "train.de", 128, 512])
def test_padding_is_small_and_epochs_differ(data):
    if isinstance(data, str):
        sizes = [
            len(line.split()) for line in shared(f"fields/multi30k/{data}").read_text(encoding="utf-8").splitlines()
        ]
    else:
        sizes = build_pairs(
            read_documents(shared("text/wikipedia-en/articles.jsonl")), pretrained(BERT), block_size=data
        )["length"]
    sampler, sizes, epochs = BudgetBatchSampler(sizes, 4096), np.array(sizes[:]), []
    for epoch in range(3):
        sampler.set_epoch(epoch)
        assert 1 - sizes.sum() / sum(len(batch) * sizes[batch].max() for batch in sampler) <= 0.05
        epochs.append({frozenset(batch) for batch in sampler})
    assert len(epochs[0] & epochs[1]) < len(sampler) / 10


def test_members_differ_even_where_no_sizes_tie():
    sampler, epochs = BudgetBatchSampler(range(100, 200), 2000), set()
    for epoch in range(5):
        sampler.set_epoch(epoch)
        epochs.add(frozenset(map(frozenset, sampler)))
    assert len(epochs) > 1


def test_large_sizes_count_as_ties():
    sizes = np.random.default_rng(0).integers(1000, 200_000, 3000)
    sampler = BudgetBatchSampler(sizes, 1_000_000)
    first = set(map(frozenset, sampler))
    sampler.set_epoch(1)
    assert len(first & set(map(frozenset, sampler))) < len(first) / 10
    assert all(len(batch) * sizes[batch].max() <= 1_000_000 for batch in sampler)


def test_it_resumes_exactly_in_a_data_loader():
    sizes = [1 + row % 17 for row in range(300)]
    sampler, resumed = (BudgetBatchSampler(sizes, 60, rank=1, world_size=2) for _ in range(2))
    sampler.set_epoch(3)
    whole = list(sampler)
    assert list(islice(sampler, 5)) == whole[:5]
    resumed.load_state_dict(json.loads(json.dumps(sampler.state_dict())))
    resumed.set_epoch(3)
    loader = DataLoader(range(300), batch_sampler=resumed, collate_fn=list, num_workers=1)
    assert list(loader) == whole[5:] and list(loader) == whole
    with pytest.raises(ValueError, match="other sizes"):
        BudgetBatchSampler(sizes, 61).load_state_dict(sampler.state_dict())


@pytest.mark.parametrize(
    ("sizes", "options", "message"),
    [
        ([1, 4], {"power": 2}, "Row 1 has the size 4"),
        ([1, -1], {}, "Row 1"),
        ([], {}, "at least one"),
        ([1], {"world_size": 2}, "can't make"),
    ],
)
def test_bad_sizes(sizes, options, message):
    with pytest.raises(ValueError, match=message):
        BudgetBatchSampler(sizes, 10, **options)


def test_each_pass_is_a_new_epoch_with_no_set_epoch():
    sizes = [1 + row % 17 for row in range(300)]
    told, untold = (BudgetBatchSampler(sizes, 60) for _ in range(2))
    loader = DataLoader(range(300), batch_sampler=untold, collate_fn=list, num_workers=1)
    for epoch in range(3):
        told.set_epoch(epoch)
        assert list(loader) == list(told) == list(told)


def test_rounded_sizes_still_go_largest_first():
    sizes = np.random.default_rng(0).integers(1000, 1100, 200)
    assert all((np.diff(sizes[batch]) <= 0).all() for batch in BudgetBatchSampler(sizes, 20_000))
