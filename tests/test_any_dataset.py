"""Every public function that takes a Dataset gives what its plain rows would give, or refuses a transform by name."""

import os
import random
from pathlib import Path

import pytest
import torch
from datasets import Dataset, Value, concatenate_datasets
from transformers import BertForMaskedLM, BertForTokenClassification

import hf_batching as hb
from tests.support import arguments, prose, tiny_config
from tests.training.support import BudgetTrainer
from tests.vocab.test_generation import marian

SIZE = 24


def listed(batch):
    return {name: values.tolist() for name, values in batch.items()}


def saved(rows, tokenizer):
    folder = f"rows-{len(os.listdir())}"
    hb.save_pairs(rows, folder, tokenizer=tokenizer)
    return hb.load_pairs(folder)["train"][:]


def collated(collator, rows):
    return listed(collator(hb.DatasetView(rows).__getitems__(list(range(len(rows))))))


def seeded(kind, tokenizer, **more):
    torch.manual_seed(0)
    return kind(tiny_config(tokenizer, **more))


def jobs(tokenizer):
    """Return, for each kind of row, some rows and what can be done with them."""
    draw, texts = random.Random(0), prose(SIZE, sentences=(2, 3))[:]["text"]
    words = [text.split()[:6] for text in texts]
    forms = [{"lemma": row[0], "form": row[1], "features": "V;PST"} for row in words]
    symbols, tagging = hb.VocabFileTokenizer.from_dataset(forms), hb.DataCollatorForTagging(tokenizer, ["a", "b"])
    fields = hb.DataCollatorForFields({"text": hb.TextField().build_vocab(texts)})
    inflection, inflector = hb.DataCollatorForInflection(symbols), marian(symbols, 16)
    encoder, tagger = seeded(BertForMaskedLM, tokenizer), seeded(BertForTokenClassification, tokenizer)

    def trainer(rows):
        return hb.MaskedLMTrainer(encoder, arguments(use_cpu=True), None, rows, rows, tokenizer, budget=128)

    def budgeted(rows):
        loader = BudgetTrainer(tagger, arguments(), fields, hb.DatasetView(rows), budget=128).get_train_dataloader()
        return list(map(listed, loader))

    return {
        "documents": (
            {"text": texts},
            lambda rows: hb.build_blocks(rows, tokenizer, block_size=16)[:],
            lambda rows: hb.build_pairs(rows, tokenizer, block_size=16)[:],
            lambda rows: hb.tokenize_documents(rows, tokenizer)[:],
            lambda rows: hb.read_documents(rows, boundary="line")[:],
            lambda rows: [hb.DatasetView(split)[0]["text"] for split in hb.hold_out(rows, 0.5).values()],
            lambda rows: fields.encode(rows)[:],
            lambda rows: collated(fields, rows),
            budgeted,
        ),
        "blocks": (
            hb.build_blocks(Dataset.from_dict({"text": texts}), tokenizer)[:],
            lambda rows: saved(rows, tokenizer),
            lambda rows: collated(hb.DataCollatorForPreTraining(tokenizer, seed=0), rows),
            lambda rows: list(map(listed, trainer(rows).get_train_dataloader())),
            lambda rows: trainer(rows).evaluate()["eval_loss"],
        ),
        "words": (
            {"words": words, "tags": [draw.choices("ab", k=len(row)) for row in words]},
            lambda rows: hb.split_windows(rows, tokenizer, max_length=6)[:],
            lambda rows: tagging.encode(rows)[:],
            lambda rows: hb.tag(tagger, tagging, rows),
            lambda rows: tagging.decode([torch.ones(20, 2).cumsum(0).sin()] * len(rows), rows),
        ),
        "forms": (
            Dataset.from_list(forms)[:],
            lambda rows: hb.VocabFileTokenizer.from_dataset(rows).get_vocab(),
            lambda rows: inflection.encode(rows)[:],
            lambda rows: hb.inflect(inflector, symbols, rows, max_new_tokens=2),
        ),
    }


def changed(rows, draw):
    """Return the rows after three changes that leave a Dataset with other tables and indices."""
    first = rows.column_names[0]
    changes = [
        lambda rows: rows.shuffle(draw.randrange(99)),
        lambda rows: rows.select(draw.choices(range(len(rows)), k=len(rows))),
        lambda rows: rows.filter(lambda _, row: row % 5, with_indices=True),
        lambda rows: rows.cast_column("note", Value("large_string")),
        lambda rows: rows.rename_column(first, "other").rename_column("other", first),
        lambda rows: concatenate_datasets([rows.skip(5), rows.take(5)]),
    ]
    for change in draw.sample(changes, 3):
        rows = change(rows)
    return rows


def redacted(batch):
    return {name: ["gone"] * len(values) if name == "note" else values for name, values in batch.items()}


@pytest.mark.parametrize("kind", ["documents", "blocks", "words", "forms"])
def test_a_dataset_gives_what_its_plain_rows_give(tokenizer, kind):
    (columns, *works), draw = jobs(tokenizer)[kind], random.Random(kind)
    stored = Dataset.from_dict(columns | {"note": ["a password"] * SIZE})
    for form in (None, "numpy", "torch", "pandas", "arrow", "hiding", "transform"):
        rows = changed(stored, draw)
        if form == "hiding":
            plain, rows = rows.remove_columns("note")[:], rows.with_format(None, columns=list(columns))
        elif form == "transform":
            plain, rows = redacted(rows[:]), rows.with_transform(redacted)
        else:
            plain, rows = rows[:], rows.with_format(form)
        for number, work in enumerate(works):
            expected = work(Dataset.from_dict(plain))
            try:
                assert work(rows) == expected, (form, number)
            except ValueError as error:
                assert form == "transform" and "has a transform" in str(error), (form, number)


def test_a_transform_of_the_text_is_never_ignored(tokenizer):
    rows = Dataset.from_dict({"text": ["the cat sat. hi"] * 2}).with_transform(
        lambda batch: {"text": [text.replace("cat", "dog") for text in batch["text"]]}
    )
    for work in (hb.build_blocks, hb.build_pairs, hb.tokenize_documents):
        with pytest.raises(ValueError, match="has a transform"):
            work(rows, tokenizer)
    applied = rows.with_format(None).map(rows.format["format_kwargs"]["transform"], batched=True)
    assert "dog" in tokenizer.decode(hb.build_blocks(applied, tokenizer)[0]["input_ids"])


@pytest.mark.parametrize("work", [hb.build_blocks, hb.tokenize_documents])
def test_a_cache_file_that_is_cut_short_is_made_again(tokenizer, work):
    Path("corpus.txt").write_text("\n\n".join(prose(40, 7)["text"]))
    rows = work(hb.read_documents("corpus.txt"), tokenizer)
    expected, path = rows[:], Path(rows.cache_files[0]["filename"])
    data = path.read_bytes()
    for size in (0, 5, len(data) // 2, len(data) - 8):
        path.unlink()
        path.write_bytes(data[:size])
        assert work(hb.read_documents("corpus.txt"), tokenizer)[:] == expected


def test_a_text_column_that_is_named_goes_before_stored_ids(tokenizer):
    rows = Dataset.from_dict({"clean": ["the dog"], "input_ids": [[[200, 201]]]})
    assert tokenizer.decode(hb.build_blocks(rows, tokenizer, text_column="clean")[0]["input_ids"][1:-1]) == "the dog"
