import pytest
import torch

from hf_batching import LabelField, TextField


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
