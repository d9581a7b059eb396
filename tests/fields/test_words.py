import pickle
import random

import pytest
import torch
from transformers import AutoTokenizer

from hf_batching import DataCollatorForFields, DataCollatorForTagging, TagsField, WordsField, pool_words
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
    baseline = AutoTokenizer.from_pretrained(name, add_prefix_space=True) if name == ROBERTA else pretrained(name)
    check_alignment(rows, pretrained(name), baseline)


def check_alignment(rows, tokenizer, baseline):
    tags = sorted({tag for row in rows for tag in row["tags"]})
    batch = DataCollatorForTagging(tokenizer, tags)(rows)
    expected = baseline([row["words"] for row in rows], is_split_into_words=True, padding=True)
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


@pytest.mark.parametrize("name", [None, ROBERTA, XLMR, "google-t5/t5-small"])
def test_a_pair_is_in_the_tokenizers_layout_and_each_text_has_its_bounds(tokenizer, name):
    tokenizer = pretrained(name) if name else tokenizer
    texts = {"mt": [["unbelievable", "cats"], ["hi"], []], "src": [["xyzzy"], ["the", "abcd", "sat"], ["hi"]]}
    rows = [{"mt": mt, "src": src, "tags": [0] * len(src)} for mt, src in zip(*texts.values(), strict=True)]
    batch = DataCollatorForFields({"mt": WordsField(tokenizer, pair="src"), "tags": TagsField(["OK"], words="src")})(
        rows
    )
    baseline = AutoTokenizer.from_pretrained(name, add_prefix_space=True) if name == ROBERTA else tokenizer
    expected = baseline(texts["mt"], texts["src"], is_split_into_words=True, padding=True)
    assert {key: batch.mt[key].tolist() for key in expected} == dict(expected)
    places = torch.arange(batch.mt.input_ids.shape[1]).double().expand(3, -1)[..., None]
    for number, (words, column) in enumerate([(batch.mt, "mt"), (batch.mt.pair, "src")]):
        assert torch.equal(words.bounds_lengths, WordsField(tokenizer)(texts[column]).bounds_lengths)
        pooled = pool_words(places, words, how="mean").squeeze(2)
        for row, text in enumerate(texts[column]):
            spans = [expected.word_to_tokens(row, word, number) for word in range(len(text))]
            assert pooled[row].tolist() == [(a + b - 1) / 2 for a, b in spans] + [0] * (pooled.shape[1] - len(text))
    assert pool_words(places[2:], batch[2:].mt.pair).shape[:2] == batch[2:].tags.shape == (1, 3)


def test_the_longer_of_a_pair_is_cut_and_its_tags_with_it(tokenizer):
    fields = {"mt": WordsField(tokenizer, pair="src", max_length=8)}
    fields |= {f"{column}_tags": TagsField(["OK"], words=column) for column in ("mt", "src")}
    DataCollatorForFields(fields).save_pretrained("saved")
    row = {"mt": "a b", "src": "c d e f g", "mt_tags": "OK OK", "src_tags": "OK " * 5}
    batch = DataCollatorForFields.from_pretrained("saved")([row])
    assert tokenizer.decode(batch.mt.input_ids[0]) == "[CLS] a b [SEP] c d e [SEP]"
    assert (batch.mt_tags.shape, batch.src_tags.shape) == ((1, 2), (1, 3))
    with pytest.raises(ValueError, match="column 'src'"):
        DataCollatorForFields(fields)([row | {"src": None}])
