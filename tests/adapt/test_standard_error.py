"""Rows of one document or group change alike, so the error of a change counts documents or groups."""

import random
import re
from itertools import chain
from string import ascii_lowercase

import numpy as np
import pytest
import torch
from datasets import Dataset
from transformers import AutoModelForMaskedLM

import hf_batching as hb
from hf_batching.adapt.evaluate import score
from hf_batching.adapt.scoring import change_in_loss, measure_change
from hf_batching.builders.numbered import build_numbered
from hf_batching.objectives.registry import OBJECTIVES
from tests.adapt.support import configured, train
from tests.support import command, prose


@pytest.mark.parametrize("documents", [400, 80])
def test_it_is_the_bootstraps_over_documents(documents):
    draw, clusters = torch.Generator().manual_seed(0), torch.arange(400) % documents
    before = torch.zeros(400, 2, 3)
    before[:, 0, 0], before[:, 1, 0] = torch.randint(1, 40, (400,), generator=draw), 1
    after = before.clone()
    after[..., 1] = before[..., 0] * (torch.randn(documents, 2, generator=draw) - 0.5)[clusters]
    by_document = after.unflatten(0, (-1, documents)).sum(0)
    samples = by_document[torch.randint(documents, (2000, documents), generator=draw)].sum(1)
    changes = (samples[..., 1] / samples[..., 0]).sum(1)
    expected = changes.mean().item(), changes.std().item()
    assert change_in_loss(before, after, 7 * clusters.numpy()) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize(
    ("clusters", "expected"),
    [
        (np.arange(100) % 10, "0.333"),  # Each document's rows all rise or all fall.
        (np.arange(100) // 10, "0.101"),  # The documents happen to agree, though their rows don't.
        (np.arange(100) % 4, "at least 0.101"),
        (np.arange(100).clip(max=9), "at least 0.101"),  # One document has nearly all the rows.
        (None, "at least 0.101"),
    ],
)
def test_few_documents_give_only_the_error_by_row(clusters, expected):
    before = torch.zeros(100, 2, 3)
    before[:, 0, 0] = 1
    after = before.clone()
    after[:, 0, 1] = torch.tensor([-1.0, -3.0]).repeat(50)
    assert str(measure_change(before, after, clusters)) == f"-2.000, with a standard error of {expected}"


@pytest.mark.parametrize("kind", OBJECTIVES)
def test_each_row_names_its_document_across_pools(tokenizer, kind, small_pools):
    texts = [*prose(90)["text"], "", "w1", *prose(1, 1, (1500, 1500))["text"], " ", *prose(90, 2)["text"]]
    documents = Dataset.from_dict({"text": texts})
    rows = build_numbered(documents, kind(block_size=32), tokenizer)
    build, options = (hb.build_blocks, {}) if kind.name == "blocks" else (hb.build_pairs, {"objective": kind.name})
    assert rows.remove_columns("document")[:] == build(documents, tokenizer, block_size=32, **options)[:]
    spelled = ["".join(map(chr, ids)) for ids in tokenizer(texts, verbose=False).input_ids]
    for ids, document in zip(rows[:]["input_ids"], rows[:]["document"], strict=True):
        assert "".join(map(chr, ids[1 : ids.index(tokenizer.sep_token_id)])) in spelled[document]


def error_in(printed):
    return float(re.search(r"standard error of (\d\.\d+)", printed)[1])


def left_out_in_turn(tokenizer, parts):
    """The jackknife's error, from scoring each list of texts by itself."""
    models, sums = [AutoModelForMaskedLM.from_pretrained(name) for name in ("model", "out")], []
    for texts in parts:
        rows = hb.build_blocks(Dataset.from_dict({"text": texts}), tokenizer, block_size=48)
        (labels, before, _), (_, after, _) = (score(model, tokenizer, rows)[:, 0].sum(0).tolist() for model in models)
        sums.append((labels, after - before))
    labels, changes = (np.sum(sums, axis=0) - sums).T
    return np.std(changes / labels) * np.sqrt(len(parts) - 1)


def test_the_commands_count_documents_and_groups(tokenizer):
    draw = random.Random(0)
    words = {author: [*ascii_lowercase[author : author + 14], *["cat"] * 2 * author] for author in range(12)}
    authors = [author for author in words for _ in range(3)]
    names = [f"{draw.choice(['author', 'Author', ' AUTHOR'])} {author}" for author in authors]
    notes = Dataset.from_dict({"text": [" ".join(draw.choices(words[each], k=200)) for each in authors], "by": names})
    notes.to_json("notes.jsonl")
    printed = train(
        "--group-column",
        "by",
        "--hold-out",
        0.6,
        "--learning-rate",
        0.3,
        *configured(bf16=False, load_best_model_at_end=False, optim="sgd"),
        source="notes.jsonl",
    ).stdout
    held = hb.hold_out(notes, 0.6, group_column="by")["validation"]
    groups = [[row["text"] for row in held if row["by"].endswith(f" {author}")] for author in words]
    groups = [texts for texts in groups if texts]
    by_group, by_document = (left_out_in_turn(tokenizer, parts) for parts in (groups, [[t] for t in chain(*groups)]))
    assert error_in(printed) == pytest.approx(by_group, abs=0.005) and by_group > by_document + 0.02
    held.to_json("held.jsonl")
    printed = command("evaluate", "held.jsonl", "--model", "model", "--model", "out").stdout
    assert error_in(printed) == pytest.approx(by_document, abs=0.005)
    held.repeat(2).to_json("copies.jsonl")
    printed = command("evaluate", "copies.jsonl", "--model", "model", "--model", "out").stdout
    assert error_in(printed) == pytest.approx(by_document, abs=0.005)


def test_stored_rows_give_a_lower_bound():
    command("blocks", "corpus.txt", "--tokenizer", "model", "--block-size", 32, "--hold-out", 0.2, "--out", "rows")
    assert "standard error of at least 0." in train(source="rows", steps=("--steps", 2)).stdout
