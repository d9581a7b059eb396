from pathlib import Path

import pytest
import torch
from datasets import Dataset
from torch.utils import _pytree as pytree
from transformers import BertForTokenClassification, Trainer

from hf_batching import (
    DataCollatorForFields,
    DataCollatorForTagging,
    DatasetView,
    LabelField,
    TagsField,
    TextField,
    WordsField,
)
from tests.support import arguments, tiny_config

TAGS = ["OK", "BAD"]
ROWS = [
    {"mt": "unbelievable cats", "tags": "OK BAD OK OK BAD", "text": "b a", "kind": "x", "score": 1},
    {"mt": "hi", "tags": "BAD OK OK", "text": "a", "kind": "y", "score": 2},
]


def lists(batch):
    return repr(pytree.tree_map(lambda tensor: (tensor.tolist(), tensor.dtype), batch).data), [
        leaf.tolist() for leaf in pytree.tree_leaves(batch)
    ]


def doubled(values):
    return 2 * torch.tensor([int(value) for value in values])


@pytest.fixture
def collate(tokenizer):
    return DataCollatorForFields(
        {
            "text": TextField(
                tokenize=str.splitlines, batch_first=False, include_lengths=True, eos_token="é"
            ).build_vocab(["a"]),
            "mt": WordsField(tokenizer, max_length=5),
            "tags": TagsField(TAGS, words="mt", gaps=True),
            "kind": LabelField(dtype=torch.int32).build_vocab(["y", "x", "y"]),
            "score": doubled,
        }
    )


def test_columns_become_fields_and_tags_are_cut_with_their_words(collate):
    batch = collate([row | {"other": None} for row in ROWS * 2])
    (text, mt, score), (tags, kind) = batch.unpack()
    assert batch.batch_size == 4 and text[0].shape == (2, 4) and score.tolist() == [2, 4] * 2
    assert mt.number_of_tokens.tolist() == [1] * 4 and kind.tolist() == [1, 0] * 2
    assert tags.words.tolist() == [[1], [0]] * 2 and tags.gaps.tolist() == [[0, 0], [1, 0]] * 2


def test_all_forms_of_rows_give_the_same_batch(collate):
    data = Dataset.from_list(
        [row | {"mt": row["mt"].split(), "tags": [*map(TAGS.index, row["tags"].split())]} for row in ROWS]
    )
    for rows in (DatasetView(data), data.with_format("numpy"), data.with_format("torch")):
        assert lists(collate(list(rows))) == lists(collate(ROWS))


def test_saving_and_loading(collate):
    collate.save_pretrained("saved")
    assert {path.suffix for path in Path("saved").rglob("*") if path.is_file()} == {".json"}
    with pytest.raises(ValueError, match="own tokenize for 'text'"):
        DataCollatorForFields.from_pretrained("saved")
    with pytest.raises(ValueError, match="not a whole TextField"):
        DataCollatorForFields.from_pretrained("saved", custom=collate.fields)
    loaded = DataCollatorForFields.from_pretrained("saved", custom={"text": str.splitlines, "score": doubled})
    assert lists(loaded(ROWS)) == lists(collate(ROWS)) and loaded(ROWS).target_fields == ("tags", "kind")


def test_tags_follow_a_text_field_or_a_bare_column():
    rows = [{"text": "a b c", "tags": "OK BAD OK"}, {"text": "a", "tags": ["BAD"]}]
    tags, text = TagsField(TAGS, words="text"), TextField(fix_length=2).build_vocab([])
    assert DataCollatorForFields({"tags": tags})(rows).tags.tolist() == [[0, 1, 0], [1, -100, -100]]
    assert DataCollatorForFields({"tags": tags, "text": text})(rows).tags.tolist() == [[0, 1], [1, -100]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tags": "OK OK OK"}, "'tags': 3 tags, but the 2 words of 'mt' need 5"),
        ({"tags": "OK ok OK"}, "'tags': the tag 'ok'"),
        ({"mt": None}, "'mt': expected a string"),
        ({"kind": "z"}, "'kind': the label 'z'"),
    ],
)
def test_errors_name_the_datasets_row(collate, change, message):
    view = DatasetView(Dataset.from_list([*ROWS, ROWS[0] | change]))
    with pytest.raises(ValueError, match=f"Row 2 of the dataset, column {message}"):
        collate(view.__getitems__([2, 0]))


def test_tags_that_could_go_out_of_step_are_refused(tokenizer):
    for cutting in (WordsField(tokenizer, max_length=5), TextField(fix_length=5)):
        with pytest.raises(ValueError, match="words='mt'"):
            DataCollatorForFields({"mt": cutting, "tags": TagsField(TAGS)})
    with pytest.raises(ValueError, match=r"2n\+1"):
        TagsField(TAGS, gaps=True)(["OK OK"])


def test_a_stock_tagger_trains(tokenizer):
    data = Dataset.from_list([{"words": ["unbelievable", "cats"], "tags": [0, 1]}, {"words": [], "tags": []}] * 8)
    model, collate = BertForTokenClassification(tiny_config(tokenizer)), DataCollatorForTagging(tokenizer, TAGS)
    assert Trainer(model, arguments(), collate, DatasetView(data)).train().training_loss == pytest.approx(0.69, abs=0.1)
    with pytest.raises(ValueError, match="DatasetView"):
        collate([{"labels": [1]}])
    assert "labels" not in DataCollatorForTagging(tokenizer, TAGS, tags_column=None)([{"words": "hi"}])
