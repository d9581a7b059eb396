import numpy as np
import pytest
import torch
from datasets import ClassLabel, Dataset, DatasetDict, Features, Sequence, Value, concatenate_datasets
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import BertForTokenClassification, Trainer
from transformers.trainer_utils import PredictionOutput

from hf_batching import DataCollatorForFields, DataCollatorForTagging, DatasetView, LabelField, split_windows
from tests.support import arguments, tiny_config

TAGS = ["O", "B-MISC", "B-PER"]


def test_class_labels_are_mapped_by_name(tokenizer):
    names = ClassLabel(names=["O", "B-PER", "B-MISC"])
    features = Features({"words": Sequence(Value("string")), "tags": Sequence(names), "kind": names})
    data = Dataset.from_dict({"words": [["hi", "cat", "dog"]], "tags": [[0, 1, 2]], "kind": [1]}, features)
    assert DataCollatorForTagging(tokenizer, TAGS)(list(DatasetView(data))).labels.tolist() == [[-100, 0, 2, 1, -100]]
    windows = DatasetView(split_windows(data, tokenizer, max_length=4, overlap=1))
    assert DataCollatorForTagging(tokenizer, TAGS)(list(windows)).labels[:, 1:3].tolist() == [[0, 2], [-100, 1]]
    two_views = [DatasetView(data)[0], DatasetView(data)[0]]
    assert DataCollatorForTagging(tokenizer, TAGS)(two_views).labels[:, 2].tolist() == [2, 2]
    label = LabelField().build_vocab(["B-PER"])
    assert DataCollatorForFields({"kind": label})(list(DatasetView(data))).kind.tolist() == [0]
    with pytest.raises(ValueError, match="the tag 'B-MISC' is not among"):
        DataCollatorForTagging(tokenizer, ["O", "B-PER", "I-PER"])(list(DatasetView(data)))


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(st.integers(1, 4), max_size=30), min_size=1, max_size=3), st.integers(6, 16), st.data())
def test_windows_label_each_word_once_where_it_has_the_most_context(tokenizer, sizes, max_length, data):
    rows = [
        {"words": ["x" * size for size in row], "tags": [TAGS[at * at % 3] for at in range(len(row))]} for row in sizes
    ]
    features = Features({name: Sequence(Value("string")) for name in rows[0]})
    overlap = data.draw(st.integers(0, max_length - 3))
    windows = split_windows(Dataset.from_list(rows, features), tokenizer, max_length=max_length, overlap=overlap)
    collate = DataCollatorForTagging(tokenizer, TAGS)
    batch = collate(list(DatasetView(windows)))
    assert batch.input_ids.shape[1] <= max_length
    assert batch.labels[batch.labels != -100].tolist() == [TAGS.index(tag) for row in rows for tag in row["tags"]]
    contexts, chosen = {}, {}
    for window in windows:
        start = next((number - at for at, number in enumerate(window["word_numbers"]) if number >= 0), 0)
        for at, number in enumerate(window["word_numbers"]):
            sides = window["words"][:at], window["words"][at + 1 :]
            context, word = min(len("".join(side)) for side in sides), (window["original_row"], start + at)
            contexts[word] = max(context, contexts.get(word, 0))
            chosen |= {word: context} if number >= 0 else {}
    assert chosen == contexts
    order = np.random.default_rng(0).permutation(len(windows))
    logits = torch.nn.functional.one_hot(batch.labels.clamp(0), 3)[order]
    assert collate.decode(logits, windows.select(order)) == [row["tags"] for row in rows]


@pytest.mark.parametrize("labelled", [True, False])
def test_predictions_become_one_tag_for_each_word(tokenizer, labelled):
    rows = Dataset.from_dict({"words": ["unbelievable cats " * 9, "hi", ""], "tags": ["O B-PER " * 9, "B-MISC", ""]})
    model, collate = (
        BertForTokenClassification(tiny_config(tokenizer, num_labels=3)),
        DataCollatorForTagging(tokenizer, TAGS),
    )
    args = arguments(max_steps=60, learning_rate=0.02, per_device_eval_batch_size=2)
    windows = split_windows(DatasetDict(train=rows), tokenizer, max_length=12)["train"]
    trainer = Trainer(model, args, collate, DatasetView(windows.select(range(len(windows) - 1))))
    trainer.train()
    expected, rows = [tags.split() for tags in rows["tags"]], rows if labelled else rows.remove_columns("tags")
    windows = DatasetView(split_windows(rows, tokenizer, max_length=12))
    assert collate.decode(trainer.predict(windows).predictions, windows) == expected
    whole = collate.decode(trainer.predict(DatasetView(rows)), rows)
    assert list(map(len, whole)) == [18, 1, 0] and whole[1] == ["B-MISC"]


def test_a_word_longer_than_a_window_keeps_its_tag(tokenizer):
    windows = split_windows(
        Dataset.from_dict({"words": [["hi", "x-" * 40, "hi"]], "tags": [[0, 2, 1]]}), tokenizer, max_length=12
    )
    labels = DataCollatorForTagging(tokenizer, TAGS)(list(windows)).labels
    assert labels[labels != -100].tolist() == [0, 2, 1] and labels.shape[1] <= 12


def test_windows_that_cannot_be_put_together_are_refused(tokenizer):
    splits = DatasetDict(
        a=Dataset.from_dict({"words": ["hi " * 20], "ner": ["O " * 20]}), b=Dataset.from_dict({"words": ["hi " * 20]})
    )
    tagged, windows = split_windows(splits, tokenizer, max_length=8, tags_column="ner").values()
    collate = DataCollatorForTagging(tokenizer, TAGS)
    for rows, message in [(windows.select([0, 1]), "are missing"), (concatenate_datasets([windows] * 2), "Two rows")]:
        with pytest.raises(ValueError, match=message):
            collate.decode(np.zeros((len(rows), 8, 3)), rows)
    assert collate.decode([np.zeros((1, 8, 3))] * len(tagged), tagged) == [["O"] * 20]
    rows = [{"words": "hi hi", "tags": "O O"}, {"words": "hi", "tags": "O"}]
    with pytest.raises(ValueError, match="group_by_length"):
        collate.decode(PredictionOutput(np.zeros((2, 4, 3)), collate(rows[::-1]).labels.numpy(), {}), rows)


def test_what_would_lose_words_is_refused(tokenizer):
    rows = Dataset.from_dict({"words": ["hi " * 600]})
    with pytest.raises(ValueError, match=r"split_windows.*max_length"):
        DataCollatorForTagging(tokenizer, TAGS)(list(rows))
    with pytest.raises(ValueError, match="cut it to 8 of its 600 words"):
        DataCollatorForTagging(tokenizer, TAGS, max_length=10).decode(np.zeros((1, 10, 3)), rows)
    with pytest.raises(ValueError, match="logits for 1 rows and 3 tags"):
        DataCollatorForTagging(tokenizer, TAGS).decode(np.zeros((1, 10, 2)), rows)
    for options, message in [({"overlap": 8}, "under 8 pieces"), ({"tags_column": "ner"}, "no column 'ner'")]:
        with pytest.raises(ValueError, match=message):
            split_windows(rows, tokenizer, max_length=10, **options)
