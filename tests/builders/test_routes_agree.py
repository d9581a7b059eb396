"""Every route keeps the same books: one verdict, one record, one cache key."""

import logging
from pathlib import Path

import pytest
from datasets import Dataset, concatenate_datasets, load_dataset
from datasets.distributed import split_dataset_by_node

from hf_batching import BlockPairBuilder, build_pairs, read_documents, save_pairs, tokenize_documents
from hf_batching.builders import recipe, stats
from hf_batching.corpus.readers import byte_ranges
from hf_batching.store.metadata import Metadata
from hf_batching.tokenization import bulk_tokenizer
from tests.support import command, prose

pytestmark = pytest.mark.usefixtures("corpus", "small_pools")

LONE, GOOD = prose(1500, sentences=(1, 1))[:]["text"], prose(400)[:]["text"]


def builder(tokenizer, **options):
    made = BlockPairBuilder(data_files="corpus.txt", tokenizer=tokenizer, block_size=48)
    made.download_and_prepare(**options)
    return made


def by_command(out="pairs"):
    done = command("pairs", "corpus.txt", "--tokenizer", "tokenizer", "--block-size", 48, "--out", out)
    if done.exit_code:
        raise ValueError(done.stderr)
    return load_dataset(out, split="train")


@pytest.mark.parametrize(
    ("texts", "enough", "accepted"),
    [
        (LONE + GOOD, 10**6, True),
        (GOOD + LONE, 10**6, True),
        (LONE + GOOD[:9], 10**6, False),
        (LONE + GOOD, 900, False),
    ],
)
def test_every_route_and_rank_gives_one_verdict(tokenizer, monkeypatch, texts, enough, accepted):
    monkeypatch.setattr(stats, "_ENOUGH_TO_JUDGE", enough)
    Path("corpus.txt").write_text("\n\n".join(texts))
    documents = Dataset.from_dict({"text": texts})
    stream = build_pairs(documents.to_iterable_dataset(), tokenizer, block_size=48)
    routes = [
        lambda: build_pairs(documents, tokenizer, block_size=48),
        lambda: builder(tokenizer).as_dataset("train"),
        lambda: builder(tokenizer, output_dir="built").info.splits,
        by_command,
        *(lambda rank=rank: next(iter(split_dataset_by_node(stream, rank, 3))) for rank in range(3)),
    ]
    for route in routes * 2:  # The second time, from whatever the first has cached.
        if accepted:
            assert len(route())
        else:
            with pytest.raises(ValueError, match="one short sentence"):
                route()


def test_every_route_records_the_same_figures(tokenizer, monkeypatch):
    monkeypatch.setattr(byte_ranges, "_POOLS_A_TASK", 99)
    for _ in range(2):
        built = build_pairs(read_documents("corpus.txt"), tokenizer, block_size=48)
        all_metadata = [Metadata.of(rows) for rows in (built, builder(tokenizer).as_dataset("train"), by_command())]
        assert all_metadata[0].stats["documents"] == 701 and all_metadata[0].stats["pairs"] == len(built)
        assert all(metadata.stats == all_metadata[0].stats for metadata in all_metadata)


def test_the_record_survives_loading_selecting_and_shuffling(tokenizer, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("datasets"), "propagate", True)
    loaded = by_command()
    assert "malformed" not in caplog.text
    metadata = Metadata.of(loaded)
    assert metadata.settings["block_size"] == 48 and len(metadata.tokenizer["hash"]) == 16
    save_pairs(loaded.shuffle(0).select(range(10)), "other")
    again = Metadata.of(load_dataset("other", split="train[:5]"))
    assert (again.settings, again.tokenizer) == (metadata.settings, metadata.tokenizer)
    assert (again.stats["documents"], again.stats["pairs"]) == (0, 10)  # The corpus's figures no longer hold.
    joined = Metadata.of(concatenate_datasets([loaded, build_pairs(prose(9), tokenizer, block_size=48, seed=1)]))
    assert joined.settings["block_size"] == 48 and "seed" not in joined.settings and not joined.stats


@pytest.mark.parametrize(
    ("module", "name", "value"),
    [(bulk_tokenizer, "VERSION", 99), (bulk_tokenizer, "_SPLITTER", "99"), (recipe, "ALGORITHM", 99)],
)
def test_each_version_is_in_every_key(tokenizer, monkeypatch, module, name, value):
    def keys(out):
        documents = read_documents("corpus.txt")
        by_command(out)
        found = [build_pairs(documents, tokenizer)._fingerprint, builder(tokenizer).cache_dir]
        found.append(min(path.name for path in Path(out).rglob("*.parquet")))
        return found if module is recipe else [*found, tokenize_documents(documents, tokenizer)._fingerprint]

    before = keys("before")
    assert keys("again") == before
    monkeypatch.setattr(module, name, value)
    assert set(keys("after")).isdisjoint(before)
