import pickle
import random

import pytest
import torch
from transformers import AutoTokenizer

from hf_batching import DataCollatorForTagging, WordsField, pool_words
from tests.support import BERT, ROBERTA, XLMR, pretrained, shared


def test_the_worked_example(tokenizer):
    words = WordsField(tokenizer)(["unbelievable  cats", ["hi"]])
    assert {name: value.tolist() for name, value in words.items()} == {
        **tokenizer(["unbelievable cats", "hi"], padding=True, return_token_type_ids=False),
        "lengths": [6, 3],
        "bounds": [[0, 1, 4, 5], [0, 1, 2, -1]],
        "bounds_lengths": [4, 3],
        "strict_masks": [[False, True, True, True, True, False], [False, True, False, False, False, False]],
        "number_of_tokens": [2, 1],
    }


def test_every_word_has_a_piece_and_none_is_special(tokenizer):
    field = pickle.loads(pickle.dumps(WordsField(tokenizer)))
    words = field(["\xad hi\xa0hi [SEP]", [""]])
    assert words.number_of_tokens.tolist() == [3, 1] and words.input_ids[:, 1].tolist() == [1, 1]
    assert (words.input_ids == tokenizer.sep_token_id).sum() == 2


def test_long_rows(tokenizer):
    with pytest.raises(ValueError, match=r"Row 1: 513 pieces.*max_length=512"):
        WordsField(tokenizer)(["hi " * 510, "hi " * 511])
    assert WordsField(tokenizer, max_length=5)(["hi unbelievable hi"]).lengths.tolist() == [3]


def test_tagging_equals_alignment_on_made_up_words(tokenizer):
    draw, rows = random.Random(0), []
    for size in range(1, 40):
        words = ["".join(draw.choices("xyz-", k=draw.randint(1, 6))) for _ in range(size)]
        rows.append({"words": words, "tags": draw.choices("ABC", k=size)})
    check_alignment(rows, tokenizer, tokenizer)


@pytest.mark.parametrize("name", [BERT, ROBERTA, XLMR])
def test_tagging_equals_alignment_by_word_ids(name):
    rows = []
    for block in shared("qe/en_ewt-ud-dev.conllu").read_text(encoding="utf-8").strip().split("\n\n"):
        cells = [line.split("\t") for line in block.split("\n") if line.partition("\t")[0].isdigit()]
        rows.append({"words": [cell[1] for cell in cells], "tags": [cell[3] for cell in cells]})
    peer = AutoTokenizer.from_pretrained(name, add_prefix_space=True) if name == ROBERTA else pretrained(name)
    check_alignment(rows, pretrained(name), peer)


def check_alignment(rows, tokenizer, peer):
    tags = sorted({tag for row in rows for tag in row["tags"]})
    batch = DataCollatorForTagging(tokenizer, tags)(rows)
    expected = peer([row["words"] for row in rows], is_split_into_words=True, padding=True)
    assert batch.input_ids.tolist() == expected.input_ids and batch.attention_mask.tolist() == expected.attention_mask
    for number, row in enumerate(rows):
        labels = [-100] * batch.labels.shape[1]
        for word, tag in enumerate(row["tags"]):
            labels[expected.word_to_tokens(number, word).start] = tags.index(tag)
        assert batch.labels[number].tolist() == labels


@pytest.mark.parametrize("how", ["first", "mean"])
@pytest.mark.parametrize("name", [None, "google-t5/t5-small"])  # T5 puts no special token first.
def test_pooling_equals_a_loop(tokenizer, how, name):
    tokenizer = pretrained(name) if name else tokenizer
    rows = [["unbelievable", "cats", "abcd"], [], ["xyz"]]
    words = WordsField(tokenizer)(rows)
    hidden = torch.randn(*words.input_ids.shape, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    expected = torch.zeros(3, 3, 2, dtype=torch.float64)
    for number, row in enumerate(rows):
        at = 0 if name else 1
        for place, word in enumerate(row):
            size = len(tokenizer.tokenize(word))
            expected[number, place] = hidden[number, at : at + (size if how == "mean" else 1)].mean(0)
            at += size
    assert torch.allclose(
        pool_words(hidden.masked_fill(~words.strict_masks[..., None], torch.nan), words, how=how), expected
    )
    assert torch.autograd.gradcheck(lambda each: pool_words(each, words, how=how), hidden.requires_grad_())
