import pytest
from datasets import Dataset

from hf_batching import DataCollatorForInflection, DatasetView
from tests.support import same


def test_raw_and_tokenized_rows_give_one_batch(tok, rows):
    collate = DataCollatorForInflection(tok, pad_to_multiple_of=4)
    batch = collate(rows)
    assert {name: value.tolist() for name, value in batch.items()} == {
        "input_ids": [[1, 4, 5, 5, 8, 11, 2, 0], [1, 6, 7, 8, 12, 13, 2, 0]],
        "attention_mask": [[1] * 7 + [0]] * 2,
        "labels": [[4, 8, 9, 2, -100, -100, -100, -100], [6, 7, 5, 4, 2, -100, -100, -100]],
    }
    raw = Dataset.from_list(rows)
    tokenized = raw.map(lambda b: tok(b["lemma"], b["features"], text_target=b["form"], padding=True), batched=True)
    for data in (raw, tokenized):
        assert same(collate(DatasetView(data).__getitems__([0, 1])), batch)
        assert same(collate(list(data.with_format("torch"))), batch)


def test_an_empty_form_is_unknown(tok, rows):
    collate, blank = DataCollatorForInflection(tok), {"lemma": "go", "form": ""}
    assert "labels" not in collate([blank]) and collate([blank, rows[0]]).labels[0].tolist() == [-100] * 4
    assert "labels" not in collate([tok("go", text_target="")])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({}, "DatasetView"),
        ({"lemma": None}, "Row 0 of the batch, column 'lemma'"),
        ({"input_ids": [1], "labels": [11]}, "11 is not among the 10 target ids"),
    ],
)
def test_bad_rows(tok, row, message):
    with pytest.raises(ValueError, match=message):
        DataCollatorForInflection(tok)([row])
