import numpy as np
import pytest
import torch
from datasets import ClassLabel, Dataset, DatasetDict, Features, Sequence, Value, concatenate_datasets
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import BertForTokenClassification, Trainer
from transformers.trainer_utils import PredictionOutput

from hf_batching import (
    DataCollatorForFields,
    DataCollatorForTagging,
    DatasetView,
    LabelField,
    TagsField,
    WordsField,
    split_windows,
)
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


@pytest.mark.parametrize(
    "tags",
    [
        {"B-MISC": 1, "B-PER": 2, "O": 0},
        {2: "B-PER", 0: "O", 1: "B-MISC"},
        {"2": "B-PER", "0": "O", "1": "B-MISC"},
        ClassLabel(names=TAGS),
        Sequence(ClassLabel(names=TAGS)),
    ],
)
def test_tags_keep_the_ids_that_they_are_given(tokenizer, tags):
    collate = DataCollatorForTagging(tokenizer, tags)
    assert collate([{"words": "hi hi hi", "tags": "B-PER O B-MISC"}]).labels.tolist() == [[-100, 2, 0, 1, -100]]
    assert (collate.id2label, collate.label2id) == (dict(enumerate(TAGS)), {"O": 0, "B-MISC": 1, "B-PER": 2})
    assert TagsField(tags)(["B-PER O"]).tolist() == [[2, 0]]


def test_ids_with_holes_are_refused_and_digits_may_be_tags():
    with pytest.raises(ValueError, match="each id from 0 to 1 once"):
        TagsField({"O": 0, "B": 2})
    assert TagsField({"0": 1, "1": 0}).tags == TagsField({1: "0", 0: "1"}).tags == ["1", "0"]


def test_untagged_rows_are_decoded_in_order_and_refused_where_they_are_wider_than_their_batch(tokenizer):
    collate = DataCollatorForTagging(tokenizer, TAGS)
    rows = collate.encode(Dataset.from_dict({"words": ["hi " * (1 + row * 7 % 20) for row in range(40)]}))
    model = BertForTokenClassification(tiny_config(tokenizer, num_labels=3))
    args = arguments(train_sampling_strategy="group_by_length")
    with pytest.raises(ValueError, match="group_by_length"):
        collate.decode(Trainer(model, args, collate).predict(rows), rows)
    args.train_sampling_strategy = "random"
    alone = [collate.decode(model.eval().cpu()(**collate([row])).logits, [row])[0] for row in rows]
    assert collate.decode(Trainer(model, args, collate).predict(rows), rows) == alone


@pytest.mark.parametrize("other", [{"pos_tags": [0, 1]}, {"ner_tags": ["O", "B-PER"]}, {"target_id": 7}])
def test_rows_to_predict_on_may_have_any_other_column(tokenizer, other):
    rows = [{"words": ["hi", "cat"]} | other]
    fields = {"words": WordsField(tokenizer), "tags": TagsField(TAGS), "target": LabelField()}
    for collate in (DataCollatorForTagging(tokenizer, TAGS), DataCollatorForFields(fields)):
        for each in (rows, collate.encode(rows), split_windows(Dataset.from_list(rows), tokenizer, max_length=9)):
            assert collate(list(each)).target_fields == ()


def test_an_absent_input_names_its_argument_and_blames_trainer_only_for_dicts(tokenizer):
    rows, collate = [{"tokens": ["hi"], "ner_tags": ["O"]}], DataCollatorForTagging(tokenizer, TAGS)
    view = DatasetView(Dataset.from_list(rows))
    sentence = r"^The rows have no column 'words', only \['tokens', 'ner_tags'\]: [^.]*{}[^.]*\.$"
    for argument, act in [
        ("words_column", lambda: collate.encode(rows)),
        ("words_column", lambda: collate(list(view))),
        ("words_column", lambda: collate.decode(np.zeros((1, 3, 3)), rows)),
        ("words_column", lambda: split_windows(view.dataset, tokenizer, max_length=9)),
        ("`fields`", lambda: DataCollatorForFields({"words": WordsField(tokenizer)}).encode(rows)),
        ("pair", lambda: DataCollatorForFields({"tokens": WordsField(tokenizer, pair="words")}).encode(rows)),
        ("TagsField's words", lambda: DataCollatorForFields({"ner_tags": TagsField(TAGS, words="words")}).encode(rows)),
    ]:
        with pytest.raises(ValueError, match=sentence.format(argument)):
            act()
    with pytest.raises(ValueError, match=r"words_column\..* through Trainer"):
        collate(rows)


def test_each_word_is_trained_on_once_though_only_the_collator_knows_the_tags_column(tokenizer):
    rows = Dataset.from_dict({"words": [["hi"] * 10], "gold": [["O"] * 10]})
    windows = split_windows(rows, tokenizer, max_length=6, overlap=2)
    assert (DataCollatorForTagging(tokenizer, TAGS, tags_column="gold")(list(windows)).labels == 0).sum() == 10


def test_padded_rows_keep_their_mask(tokenizer):
    rows = [{"input_ids": [2, 200, 3, 0], "attention_mask": [1, 1, 1, 0]}]
    assert DataCollatorForTagging(tokenizer, TAGS)(rows).attention_mask.tolist() == [[1, 1, 1, 0]]


@pytest.mark.parametrize("form", [torch.clone, torch.Tensor.numpy])
def test_decoding_does_not_depend_on_what_was_collated_before(tokenizer, form):
    collate, rows = DataCollatorForTagging(tokenizer, TAGS), [{"words": f"w{row}"} for row in range(20)]
    logits = torch.eye(3)[torch.arange(20) % 3][:, None].repeat(1, 3, 1)
    collate(rows[::-1])
    assert collate.decode(form(logits), rows) == [[TAGS[row % 3]] for row in range(20)]


def test_windows_cut_lists_beside_nulls_and_inside_structs(tokenizer):
    places = list(range(6))
    rows = Dataset.from_dict({"words": [["hi"] * 6] * 2, "at": [None, places], "more": [{"at": places, "n": 1}, None]})
    windows = split_windows(rows, tokenizer, max_length=5, overlap=0)[:]
    assert windows["at"] == [None, None, [0, 1, 2], [3, 4, 5]]
    assert windows["more"] == [{"at": [0, 1, 2], "n": 1}, {"at": [3, 4, 5], "n": 1}, None, None]


def test_windows_cut_other_columns_and_repeat_only_small_values(tokenizer):
    words = [f"w{number}" for number in range(1000)]
    columns = {
        "words": [words, ["hi"]],
        "place": [list(range(1000)), [0]],
        "text": [" ".join(words), "hi"],
        "id": ["a", "b"],
    }
    windows = split_windows(Dataset.from_dict(columns).select([1, 0]), tokenizer, max_length=50)[:]
    assert windows["text"] == ["hi", " ".join(words)] + [None] * (len(windows["id"]) - 2)
    assert windows["id"] == ["b"] + ["a"] * (len(windows["id"]) - 1) and len(windows["id"]) > 25
    assert [[f"w{place}" for place in places] for places in windows["place"][1:]] == windows["words"][1:]
