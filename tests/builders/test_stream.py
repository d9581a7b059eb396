import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest
from datasets import Dataset, IterableDataset, concatenate_datasets, interleave_datasets, load_dataset
from datasets.distributed import split_dataset_by_node
from torch.utils.data import DataLoader

from hf_batching import build_pairs, read_documents, tokenize_documents
from hf_batching.tokenization import bulk_tokenizer
from tests.support import prose

pytestmark = pytest.mark.usefixtures("corpus")


def bag(rows):
    return Counter(json.dumps(row) for row in rows)


def build(documents, tokenizer, **options):
    return build_pairs(documents, tokenizer, block_size=48, **options)


def test_streams_hold_the_stored_pairs(tokenizer, small_pools):
    documents = read_documents("corpus.txt")
    stored = build(documents, tokenizer).to_list()
    lines = load_dataset("text", data_files="corpus.txt", split="train", streaming=True)
    for source in (
        documents.to_iterable_dataset(3),
        tokenize_documents(documents, tokenizer).to_iterable_dataset(),
        tokenize_documents(documents.to_iterable_dataset(), tokenizer),
        read_documents(lines),
    ):
        stream = build(source, tokenizer)
        assert type(stream) is IterableDataset and list(stream) == stored
    splits = build(load_dataset("json", data_files="corpus.jsonl", streaming=True), tokenizer, passes=2)
    assert bag(splits["train"]) == bag(build(documents, tokenizer, passes=2))


def test_an_untyped_stream_with_nulls(tokenizer):
    rows = [{"text": None}, *prose(5), {"text": None}]
    source, stored = IterableDataset.from_generator(lambda: iter(rows)), build(Dataset.from_list(rows), tokenizer)
    assert (
        list(build(source, tokenizer)) == list(build(tokenize_documents(source, tokenizer), tokenizer)) == list(stored)
    )


def test_endless_passes_pair_anew(tokenizer):
    documents = prose(30)
    thrice = build(documents, tokenizer, passes=3).to_list()
    assert list(islice(build(documents.to_iterable_dataset(), tokenizer, passes=None), len(thrice))) == thrice
    with pytest.raises(ValueError, match="gives no pair"):
        next(iter(build(Dataset.from_dict({"text": ["hi"]}).to_iterable_dataset(), tokenizer, passes=None)))


@pytest.mark.parametrize(("ranks", "workers"), [(2, 0), (2, 2), (11, 0), (20, 0)])
def test_ranks_and_workers_share_the_stream(tokenizer, small_pools, ranks, workers):
    documents = read_documents("corpus.txt").select(range(601 if ranks < 11 else 400))
    stream, rows = build(documents.to_iterable_dataset(4), tokenizer), []
    for rank in range(ranks):
        share = split_dataset_by_node(stream, rank, ranks)
        share.set_epoch(1)
        rows += (own := list(DataLoader(share, None, collate_fn=dict, num_workers=workers)))
        assert own
    assert bag(rows) == bag(build(documents, tokenizer))


@pytest.mark.parametrize("form", [None, "torch"])
def test_it_resumes_exactly(tokenizer, small_pools, form):
    """This also fails if datasets changes the hooks of `_BaseExamplesIterable`."""

    def fresh():
        source = prose(200).to_iterable_dataset(2).shuffle(0)
        return split_dataset_by_node(build(source, tokenizer, passes=2), 1, 2).with_format(form)

    def ids(rows):
        return [list(map(int, row["input_ids"])) for row in rows]

    whole, seen, state = ids(fresh()), [], None
    for count in (1, 70, len(whole) // 2, 3, len(whole)):
        stream = fresh()
        if state:
            stream.load_state_dict(json.loads(state))
        seen += ids(islice(stream, count))
        state = json.dumps(stream.state_dict())
    assert seen == whole


def test_a_state_from_other_settings_is_refused(tokenizer):
    one, other = (build(prose(9).to_iterable_dataset(), tokenizer, seed=seed) for seed in (0, 1))
    other.load_state_dict(one.state_dict())
    with pytest.raises(ValueError, match="other settings"):
        list(other)


def test_streams_read_in_threads_keep_their_rows(tokenizer, small_pools):
    sources = [prose(400, seed) for seed in range(4)]
    expected = [bag(build(source, tokenizer)) for source in sources]
    bulk_tokenizer.engine_of.cache_clear()
    streams = [build(source.to_iterable_dataset(), tokenizer) for source in sources]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(bag, streams)) == expected
    assert bag(streams[0].shuffle(seed=1)) == expected[0]
    assert not bag(interleave_datasets(streams[:2])) - expected[0] - expected[1]


@pytest.mark.parametrize("kind", ["concatenated", "interleaved", "taken"])
def test_shuffling_keeps_every_row_whatever_state_the_source_has(tokenizer, small_pools, kind):
    """A shuffle reads ten shards at once, and each of those reads the whole source."""
    sources = [prose(200, seed).to_iterable_dataset(2) for seed in range(2)]
    source = {
        "concatenated": concatenate_datasets(sources),
        "interleaved": interleave_datasets(sources, [0.3, 0.7], seed=0),
        "taken": sources[0].shuffle(seed=0).skip(3).take(150),
    }[kind]
    stream = build(source, tokenizer)
    assert bag(stream.shuffle(seed=0)) == bag(stream) == bag(build(Dataset.from_list(list(source)), tokenizer))


def test_concatenated_streams_are_read_in_order_or_refused_at_once(tokenizer):
    sources = [prose(20, seed).to_iterable_dataset() for seed in range(2)]
    streams = [build(source, tokenizer) for source in sources]
    joined = concatenate_datasets(streams)
    assert list(joined) == [*streams[0], *streams[1]]
    for divided in (
        lambda: joined.shuffle(seed=0),
        lambda: split_dataset_by_node(joined, 0, 2),
        lambda: DataLoader(joined, None, num_workers=2),
    ):
        with pytest.raises(ValueError, match="Concatenate the streams of documents"):
            next(iter(divided()))
    advised = build(concatenate_datasets(sources), tokenizer)
    assert bag(DataLoader(advised.shuffle(seed=0), None, collate_fn=dict, num_workers=2)) == bag(advised)
