import gzip
import random
from collections import Counter
from pathlib import Path

import pytest
import torch
from datasets import ClassLabel, Dataset, Features

from hf_batching import DataCollatorForFields, DatasetView, LabelField, TextField


def test_the_vocabularys_order_and_limits():
    values = ["c b <pad> a", ["d", "c", "b"], "c e e"]
    assert list(TextField().build_vocab(iter(values)).vocab) == ["<unk>", "<pad>", "c", "b", "e", "a", "d"]
    assert list(TextField(eos_token="$").build_vocab(values, max_size=2).vocab) == ["<unk>", "<pad>", "$", "c", "b"]
    assert list(TextField().build_vocab(values, min_freq=3).vocab) == ["<unk>", "<pad>", "c"]


def test_fix_length_counts_the_specials():
    field = TextField(init_token="<s>", eos_token="</s>", fix_length=4, include_lengths=True, batch_first=False)
    ids, lengths = field.build_vocab(["a a b"])(["a z b", ""])
    assert ids.T.tolist() == [[2, 4, 0, 3], [2, 3, 1, 1]] and lengths.tolist() == [4, 2] and ids.is_contiguous()


def test_tokens_are_lowered_after_tokenizing():
    field = TextField(tokenize=lambda text: text.split("X"), lower=True).build_vocab(["AXB\n", ("C",)])
    assert list(field.vocab)[2:] == ["a", "b", "c"]


def test_labels():
    field = LabelField().build_vocab(["b", "c", "a", "c"])
    assert field.vocab == {"c": 0, "a": 1, "b": 2} and field(["b", "c"]).tolist() == [2, 0]
    assert LabelField()([torch.tensor(3), True]).tolist() == [3, 1] and LabelField()([True]).dtype == torch.int64
    assert LabelField(dtype=torch.float32)([[0, 1]]).dtype == torch.float32


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: TextField()(["a"]), "build_vocab"),
        (lambda: TextField().build_vocab("text"), "not one string"),
        (lambda: TextField().build_vocab(["a", None]), "Row 1: .*None"),
        (lambda: TextField(tokenize="spacy"), "must be a function"),
        (lambda: LabelField().build_vocab(["a"])(["a", "z"]), "Row 1: the label 'z'"),
        (lambda: TextField().build_vocab([])("a b"), "not one string"),
        (lambda: LabelField(dtype=float), "one of torch's"),
        (lambda: LabelField().build_vocab([{"label": "a"}]), "not whole rows"),
        (lambda: LabelField(dtype=torch.float32).build_vocab(["0.5"])(["0.5"]), "is a string"),
        (lambda: LabelField()([1, None]), "Row 1: None"),
        (lambda: LabelField(dtype=torch.long)([0.5]), "0.5 is not a label of type"),
    ],
)
def test_bad_input(act, message):
    with pytest.raises(ValueError, match=message):
        act()


@pytest.mark.parametrize("batch_first", [True, False])
def test_under_hugging_faces_names_and_decoding(batch_first):
    field = TextField(eos_token="$", batch_first=batch_first).build_vocab(["a a b"])
    rows = [dict.fromkeys(["input_ids", "labels", "other"], text) for text in ("a b z", "b")]
    collate = DataCollatorForFields(dict.fromkeys(rows[0], field))
    batch = collate(rows)
    assert {name: (ids if batch_first else ids.T)[:, 1:].tolist()[0] for name, ids in batch[1:].items()} == {
        "input_ids": [2, 1, 1],
        "attention_mask": [1, 0, 0],
        "labels": [2, -100, -100],
        "other": [2, 1, 1],
    }
    assert field.decode(batch.labels) == field.decode(batch.other.numpy()) == [["a", "b", "<unk>", "$"], ["b", "$"]]
    assert list(collate([{"input_ids": "a", "other": "a"}])) == ["input_ids", "attention_mask", "other"]


def test_an_assigned_vocabulary_is_honoured_and_saved():
    text, label = TextField(), LabelField()
    text.vocab, label.vocab = {"b": 1, "<pad>": 0, "<unk>": 3, "a": 2}, {"yes": 1, "y": 1, "no": 0}
    collate = DataCollatorForFields({"text": text, "label": label})
    collate.save_pretrained("saved")
    for each in (collate, DataCollatorForFields.from_pretrained("saved")):
        batch = each([{"text": "a b z", "label": "y"}, {"text": "b", "label": "no"}])
        assert batch.text.tolist() == [[2, 1, 3], [1, 0, 0]] and batch.label.tolist() == [1, 0]
    assert list(text.vocab) == ["<pad>", "b", "a", "<unk>"] and list(collate([{"text": "a"}])) == ["text"]
    for vocab, message in [(["<unk>", "a"], "lacks"), ({"<unk>": 0, "<pad>": 2}, "each id"), (["a", "a"], "each id")]:
        with pytest.raises(ValueError, match=message):
            text.vocab = vocab


def test_labels_that_spell_integers_are_in_numeric_order():
    assert list(LabelField().build_vocab(["1", "1", "10", "0", "2", "-1"]).vocab) == ["-1", "0", "1", "2", "10"]


GLOVE = "b 1.0 2.0\n. . . 9.0 9.0\nother 0.5 0.5\n. 3.0 -4e-1\nb 7.0 7.0\n"


@pytest.mark.parametrize(
    "content", [GLOVE, "5 2\n" + GLOVE.replace("\n", " \n"), "\ufeff" + GLOVE.replace("\n", "\r\n\r\n")]
)
def test_vectors(content, caplog):
    Path("vectors.txt.gz").write_bytes(gzip.compress(content.encode()))
    vectors = TextField().build_vocab(["a b ."]).load_vectors("vectors.txt.gz")
    assert (
        torch.equal(vectors, torch.tensor([[0, 0], [0, 0], [3, -0.4], [0, 0], [1, 2]]))
        and "2 of 5 tokens" in caplog.text
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a 1.0 2.0\nb 1.0\n", "line 2: expected a token and 2 numbers"),
        (b"a 1.0 2.0\nb 1.0 2.0 3.0\n", "line 2: expected"),
        (b"a 1.0 x\n", "line 1: expected"),
        (b"3 2\na 1.0 2.0\n", "cut short"),
        (b"1 2\na \xff\xfe\x00", r"not \.bin"),
    ],
)
def test_bad_vectors(content, message):
    Path("vectors").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        TextField().build_vocab(["a b"]).load_vectors("vectors")


def test_integers_are_classes_as_their_spellings_are():
    for values in ([2, 2, 1], ["2", "2", "1"]):
        field = LabelField().build_vocab(values)
        assert field.vocab == {"1": 0, "2": 1} and field([2, "2", 1, -100]).tolist() == [1, 1, 0, -100]
    with pytest.raises(ValueError, match="the label 0 was not among"):
        field([0])
    assert not LabelField().build_vocab([1, 0.5]).vocab and not LabelField(dtype=torch.float32).build_vocab([1]).vocab
    rows = Dataset.from_dict({"label": [1, 0]}, Features({"label": ClassLabel(names=["negative", "positive"])}))
    collate = DataCollatorForFields({"label": LabelField().build_vocab(rows["label"])})
    assert collate(list(DatasetView(rows))).label.tolist() == [1, 0]


def test_lists_of_names_are_rows_of_zeros_and_ones():
    labels = LabelField().build_vocab([["b", "a"], ["b"]], [["c"]])([["a", "c"], [], ("b",)])
    assert labels.tolist() == [[0, 1, 1], [0, 0, 0], [1, 0, 0]] and labels.dtype == torch.float32


def test_a_vocabulary_of_several_columns_and_decoding_to_the_end_token():
    field = TextField(eos_token="$").build_vocab(["a b"], ["b c", "c"], min_freq=2)
    assert list(field.vocab)[2:] == ["$", "b", "c"] and field.decode([[3, 2, 4, 2], [4]]) == [["b", "$"], ["c"]]
    with pytest.raises(ValueError, match="is_target=True"):
        DataCollatorForFields({"de": field, "en": field})([{"de": "b"}])


@pytest.mark.parametrize("lower", [False, True])
def test_a_vocabulary_is_that_of_a_counter_whatever_the_white_space(monkeypatch, lower):
    monkeypatch.setattr("hf_batching.fields.values._ROWS", 7)
    draw = random.Random(0)
    texts = ["".join(draw.choices("aAbΣİ \t\n\x1c\x85\xa0\u3000", k=draw.randrange(12))) for _ in range(200)]
    counts = Counter(word.lower() if lower else word for text in texts for word in text.split())
    expected = sorted(counts, key=lambda word: (-counts[word], word))
    assert list(TextField(lower=lower).build_vocab(texts).vocab)[2:] == expected
    labels = draw.choices("abcde", [5, 4, 3, 2, 1], k=200)
    assert list(LabelField().build_vocab(iter(labels)).vocab) == sorted("abcde", key=lambda name: -labels.count(name))
    with pytest.raises(ValueError, match="Row 200"):
        LabelField().build_vocab([*labels, "0.5"])
