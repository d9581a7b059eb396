import copy
import random
from pathlib import Path

import numpy as np
import pytest
from datasets import Dataset, DatasetDict, load_from_disk
from transformers import DataCollatorForLanguageModeling

from benchmarks.quality import Corpus, halves, measure
from hf_batching import build_blocks, build_pairs, read_documents, tokenize_documents
from hf_batching.builders.recipe import Recipe
from hf_batching.corpus.chunks import pools
from hf_batching.corpus.columns import text_chunks, token_chunks
from hf_batching.store.metadata import Metadata
from tests.support import BERT, ROBERTA, XLMR, made_up_ids, pretrained, prose, python, shared


def build(texts, tokenizer, **options):
    return build_pairs(Dataset.from_dict({"text": texts}), tokenizer, **options)


@pytest.mark.parametrize("name", [BERT, ROBERTA, XLMR])
def test_the_layout_is_the_tokenizers_own(name):
    tokenizer = pretrained(name)
    pairs = build(["The cat sat. It ran away."], tokenizer)
    expected = dict(tokenizer("The cat sat.", " It ran away."))
    length = len(expected.pop("attention_mask"))
    assert type(pairs) is Dataset and pairs[0] == {**expected, "next_sentence_label": 0, "length": length}


def test_small_cases(tokenizer):
    Path("a.txt").write_text("Hi\nThe cat sat\n\nIt ran\nHi")
    pairs = build_pairs(read_documents("a.txt"), tokenizer, objective="sop")
    found = {tokenizer.decode(half) for row in pairs["input_ids"] for half in halves(row, 3)}
    assert found == {"hi", "the cat sat", "it ran"} and len(pairs) == 2
    twenty = [" ".join(f"w{n}" for n in range(start, start + 20)) for start in (0, 20)]
    rows = build(["\n".join(twenty)], tokenizer, block_size=16)["input_ids"]
    assert all(len(row) <= 16 and all(halves(row, 3)) for row in rows)
    assert sum(len(row) - 3 for row in rows) == 40


def test_the_stock_collator_takes_the_rows(tokenizer):
    pairs = build_pairs(prose(9), tokenizer, block_size=32).remove_columns("length")
    assert DataCollatorForLanguageModeling(tokenizer)([pairs[0], pairs[1]])["next_sentence_label"].shape == (2,)


def test_rows_depend_on_input_settings_and_seed_alone(tokenizer, small_pools):
    documents = Dataset.from_dict({"text": [*prose(150)["text"], *prose(1, 1, (900, 900))["text"], None, "hi"]})
    rows = build_pairs(documents, tokenizer, block_size=32)[:]
    random.seed(5)
    np.random.seed(5)
    assert build_pairs(documents, tokenizer, block_size=32, num_proc=2)[:] == rows
    assert build_pairs(tokenize_documents(documents, tokenizer), tokenizer, block_size=32)[:] == rows
    assert build_pairs(DatasetDict(a=documents), tokenizer, block_size=32)["a"][:] == rows
    assert build_pairs(documents, tokenizer, block_size=32, seed=1)[:] != rows
    words = sorted(i for row in rows["input_ids"] for half in halves(row, 3) for i in half)
    assert words == sorted(tokenizer(" ".join(documents["text"][:-2]), add_special_tokens=False).input_ids)


def test_plain_token_lists_span_pools_too(tokenizer, small_pools):
    ids = [[list(range(200 + n, 210 + n)) for n in range(2000)], [], [[7, 8], [], [9]]]
    pairs = build_pairs(Dataset.from_dict({"input_ids": ids}), tokenizer, block_size=32)
    assert (
        sum(pairs["length"]) - 3 * len(pairs) == 20_003
        and len(list(pools([token_chunks(Dataset.from_dict({"input_ids": ids}).data.table)]))) > 3
    )


def test_passes_differ(tokenizer):
    once, thrice = (build_pairs(prose(60), tokenizer, block_size=64, passes=n)[:]["input_ids"] for n in (1, 3))
    assert thrice[: len(once)] == once and len(set(map(tuple, thrice))) > 2.4 * len(once)
    assert sum(len(row) - 3 for row in thrice) == 3 * sum(len(row) - 3 for row in once)


def test_the_cache_serves_another_process_and_keys_on_content(tokenizer):
    prose(20).save_to_disk("documents")
    tokenizer.save_pretrained("saved")
    script = """import hf_batching as hb, datasets, transformers
tokenizer = transformers.AutoTokenizer.from_pretrained("saved")
print(hb.build_pairs(datasets.load_from_disk("documents"), tokenizer).cache_files)"""
    loaded = type(tokenizer).from_pretrained("saved")
    files = build_pairs(load_from_disk("documents"), loaded).cache_files
    assert files and python("-c", script).strip() == str(files)
    loaded.add_tokens(["w1 w2"])
    assert build_pairs(load_from_disk("documents"), loaded).cache_files != files


@pytest.mark.parametrize("builds", [build_pairs, build_blocks])
def test_one_map_over_the_pools_makes_the_rows(tokenizer, small_pools, monkeypatch, builds):
    documents, mapped, stock = prose(300), [], Dataset.map

    def noting(dataset, *more, **options):
        mapped.append((len(dataset), stock(dataset, *more, **options)))
        return mapped[-1][1]

    monkeypatch.setattr(Dataset, "map", noting)
    rows = builds(documents, tokenizer, block_size=32)
    [(inputs, result)] = mapped
    assert inputs == len(list(pools([text_chunks(documents.data["text"], "text")]))) > 3
    assert result.select_columns(rows.column_names)[:] == rows[:] and rows.format["type"] is None
    assert rows.to_list() == list(builds(documents.to_iterable_dataset(), tokenizer, block_size=32))


def test_a_cached_map_tokenizes_nothing_and_keeps_the_stats(tokenizer, small_pools, monkeypatch):
    texts = [*prose(200)["text"], *[""] * 40_000, *prose(1, 1, (900, 900))["text"]]
    Dataset.from_dict({"text": texts}).save_to_disk("documents")
    documents = load_from_disk("documents").select(range(len(texts))[::-1])
    rows = build_pairs(documents, tokenizer, num_proc=2)
    assert rows.to_list() == list(build_pairs(documents.to_iterable_dataset(), tokenizer))
    monkeypatch.delattr(Recipe, "build")
    again = build_pairs(documents, tokenizer, num_proc=2)
    assert again[:] == rows[:] and Metadata.of(again).stats == Metadata.of(rows).stats
    assert Metadata.of(again).stats["empty_documents"] == 40_000


def test_skipped_documents_are_counted(tokenizer, small_pools):
    pairs = build(["hi"] * 80 + [""] * 40_000 + [None, " ", "The cat sat. It ran."], tokenizer)
    stats = Metadata.of(pairs).stats
    counts = [stats[name] for name in ("documents", "empty_documents", "one_token_documents")]
    assert len(pairs) == 1 and counts == [1, 40_002, 80]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"text": ["a b"]}, {"block_size": 6}, "at least 7"),
        ({"text": ["a b"]}, {"break_mode": "eos"}, "'doc' or 'none'"),
        ({"text": ["a b"]}, {"passes": None}, "needs a stream"),
        ({"text": ["a b"]}, {"block_size": 10**20}, "over the limit"),
        ({"text": ["a b"]}, {"language": "english"}, "language must be a code"),
        ({"text": ["a", ""]}, {}, "gives no pair"),
        ({"text": []}, {}, "no documents"),
        ({"text": [1]}, {}, "not strings"),
        ({"body": ["a b"]}, {}, r"\['body'\]"),
        ({"text": ["The cat sat."] * 100}, {}, "blank line after each sentence, or one sentence per row"),
        ({"input_ids": [[7, 8]]}, {}, "one list of ids for each sentence"),
        ({"input_ids": [[[7, 99999]]]}, {}, "id 99999"),
        ({"input_ids": [[[2, 7, 3]]]}, {}, "add_special_tokens=False"),
    ],
)
def test_bad_input(tokenizer, columns, options, message):
    with pytest.raises(ValueError, match=message):
        build_pairs(Dataset.from_dict(columns), tokenizer, **options)


def test_another_tokenizers_documents_are_refused(tokenizer):
    cased = copy.deepcopy(tokenizer)
    cased.backend_tokenizer.normalizer.lowercase = False
    with pytest.raises(ValueError, match="another tokenizer"):
        build_pairs(tokenize_documents(prose(4), tokenizer).select_columns(["input_ids", "tokenizer"]), cased)
    with pytest.raises(ValueError, match="no pair template"):
        build_pairs(prose(4), pretrained("openai-community/gpt2"))


@pytest.mark.parametrize("paragraphs", [False, True])
def test_quality_on_wikipedia(paragraphs):
    tokenizer, documents = pretrained(BERT), read_documents(shared("text/wikipedia-en/articles.jsonl"))
    if paragraphs:
        documents = Dataset.from_dict({"text": [p for text in documents["text"] for p in text.split("\n\n")]})
    documents = tokenize_documents(documents, tokenizer)
    corpus = Corpus([each for each in documents[:]["input_ids"] if sum(map(len, each)) > 1])
    for block_size, objective in [(128, "nsp"), (512, "nsp"), (512, "sop")]:
        pairs = build_pairs(documents, tokenizer, block_size=block_size, objective=objective)
        rows = pairs[:]
        found = measure(rows["input_ids"], rows[pairs.column_names[2]], corpus, tokenizer.sep_token_id, block_size)
        assert abs(found["true"] - 0.5) <= 0.005 and found["auc"] <= 0.52 and found["same counts"], found
        assert paragraphs or (found["whole sentences"] >= 0.93 and found["fill"] >= 0.8), found


@pytest.mark.parametrize("objective", ["nsp", "sop"])
def test_lengths_hide_the_label_on_made_up_documents(tokenizer, objective):
    documents = made_up_ids(1500, sentences=(2, 60))
    pairs = build_pairs(Dataset.from_dict({"input_ids": documents}), tokenizer, block_size=128, objective=objective)
    found = measure(pairs[:]["input_ids"], pairs[:][pairs.column_names[2]], Corpus(documents), 3, 128)
    assert abs(found["true"] - 0.5) <= 0.005 and found["auc"] <= 0.52 and found["same counts"], found
    assert found["whole sentences"] >= 0.93, found
