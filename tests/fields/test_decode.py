"""Decoding undoes encoding, for each field and each kind of container."""

import random

import numpy as np
import pytest
import torch
from datasets import ClassLabel

from hf_batching import DataCollatorForFields, LabelField, TagsField, TextField

CONTAINERS = pytest.mark.parametrize("container", [torch.as_tensor, np.asarray, torch.Tensor.tolist, list])


def test_an_id_past_the_vocabulary_is_unknown_wherever_the_unknown_token_is():
    field = TextField(eos_token="</s>")
    field.vocab = ["a", "<pad>", "</s>", "<unk>"]
    assert field.decode(torch.tensor([[0, 4, 900, 2, 900], [3, 0, 1, -100, 1]])) == [
        ["a", "<unk>", "<unk>", "</s>"],
        ["<unk>", "a"],
    ]
    for wrong in ([[0.5]], [[-1]], torch.zeros(1, 2, 4)):
        with pytest.raises(ValueError, match=r"Row 0.*argmax"):
            field.decode(wrong)


@CONTAINERS
@pytest.mark.parametrize(
    ("classes", "values"),
    [
        (None, ["bad", "good", "good"]),
        (None, [5, 1, 3, 3]),
        (None, [["a", "c"], [], ["c"], ["b"]]),
        (ClassLabel(names=["z", "a"]), ["a", "z"]),
        ({"z": 1, "a": 0}, ["a", "z"]),
    ],
)
def test_labels_come_back(classes, values, container):
    field = LabelField().build_vocab(classes or values)
    decoded = field.decode(container(field(values)))
    assert [sorted(each) if isinstance(each, list) else each for each in decoded] == values


def test_thresholded_logits_are_lists_of_classes_and_logits_are_refused():
    field, logits = LabelField().build_vocab(["a", "a", "b"]), torch.tensor([[0.3, -2.0], [1.5, 2.0]])
    assert field.decode(logits > 0) == [["a"], ["a", "b"]] and field.decode(logits.argmax(-1)) == ["a", "b"]
    for wrong in (logits, [2], [[1, 0, 0]]):
        with pytest.raises(ValueError, match=r"Row 0.*argmax"):
            field.decode(wrong)
    assert field.decode(logits[:, :1] > 1) == field.decode(logits[:, 0] > 1) == ["a", "b"]
    with pytest.raises(ValueError, match=r"For one row, pass \[id\]"):
        field.decode(logits[0].argmax())
    with pytest.raises(ValueError, match="Row 0"):  # This is one row's classes, and not three rows' ids.
        LabelField().build_vocab(["a", "b", "c"]).decode([True, False, False])
    assert LabelField().decode(torch.tensor([0.5])) == [0.5]


@CONTAINERS
@pytest.mark.parametrize("gaps", [False, True])
def test_tags_come_back_in_the_order_of_the_file(gaps, container):
    generator, field = random.Random(0), TagsField(["OK", "BAD", "?"], gaps=gaps)
    lengths = [generator.randint(0, 6) for _ in range(50)]
    rows = [generator.choices(field.tags, k=2 * length + 1 if gaps else length) for length in lengths]
    padded = field(rows)
    if gaps:
        assert field.decode(container(padded.words), container(torch.tensor(lengths)), container(padded.gaps)) == rows
        assert field.decode(padded.words, lengths) == [row[1::2] for row in rows]
    else:
        assert field.decode(container(padded), container(torch.tensor(lengths))) == rows


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[0]], [1, 1]), "as many rows"),
        (([[0]], [2]), "Row 0.*2 words need 2"),
        (([[0, 1]], [2], [[0, 0]]), "Row 0.*2 words need 5"),
        (([[0, -100]], [2]), "Row 0"),
        ((torch.zeros(1, 2, 2), [2]), "argmax"),
    ],
)
def test_ids_that_are_no_tags_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        TagsField(["OK", "BAD"], gaps=True).decode(*arguments)


def test_the_error_for_a_mistyped_column_leads_with_the_column():
    collator = DataCollatorForFields({"text": TextField().build_vocab(["a"])})
    with pytest.raises(ValueError, match=r"^The rows have no column 'text'[^.]*\. Did you mean 'txet'\? If .* Trainer"):
        collator([{"txet": "a"}])
