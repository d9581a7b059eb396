"""Predictions come back whole, and in order."""

import random

import pytest
import torch
from datasets import Dataset
from transformers import (
    BartConfig,
    BartForConditionalGeneration,
    BertForTokenClassification,
    RobertaConfig,
    RobertaForTokenClassification,
    Trainer,
)

import hf_batching as hb
from tests.support import arguments, tiny_config

TAGS = ["a", "b", "c"]


class ByToken(torch.nn.Module):
    """It tags each piece by its id, so a word's tag is known wherever it stands."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.eye(3))

    def forward(self, input_ids, attention_mask):
        assert not self.training and input_ids.shape[1] <= 20
        return {"logits": self.weight[input_ids % 3]}


@pytest.mark.parametrize("seed", range(3))
def test_each_word_of_each_row_gets_its_own_tag(tokenizer, seed):
    draw, model = random.Random(seed), ByToken()
    choices = [*(f"w{number}" for number in range(99)), "unbelievable", "", "x" * 60]
    words = [draw.choices(choices, k=draw.choice([0, 1, 5, 30, 200])) for _ in range(40)]
    firsts = {word: [*tokenizer.encode(word, add_special_tokens=False), tokenizer.unk_token_id][0] for word in choices}
    expected = [[TAGS[firsts[word] % 3] for word in row] for row in words]
    rows = Dataset.from_dict({"tokens": words, "tags": [["unknown"]] * 40})
    collator = hb.DataCollatorForTagging(tokenizer, TAGS, words_column="tokens", max_length=20)
    assert all(hb.tag(model, collator, each) == expected for each in (rows, hb.DatasetView(rows), rows.to_list()))
    assert model.training and hb.tag(model, collator, []) == []


def test_tags_are_those_of_the_model_on_each_row_alone_and_windows_fit_its_positions(tokenizer):
    collator, draw = hb.DataCollatorForTagging(tokenizer, TAGS), random.Random(0)
    config = tiny_config(tokenizer, RobertaConfig, max_position_embeddings=30, id2label=collator.id2label)
    model = RobertaForTokenClassification(config).eval()
    rows = [{"words": [f"w{draw.randrange(99)}" for _ in range(draw.randint(1, 27))]} for _ in range(20)]
    alone = [[TAGS[index] for index in model(**collator([row])).logits[0, 1:-1].argmax(1)] for row in rows]
    *found, long = hb.tag(model, collator, [*rows, {"words": ["cat"] * 100}])
    assert found == alone and len(long) == 100


def test_what_cannot_be_tagged(tokenizer):
    collator, rows = hb.DataCollatorForTagging(tokenizer, TAGS), Dataset.from_dict({"words": [["hi"]]})
    for names, given, message in [
        (TAGS[::-1], rows, "another id for 'c'"),
        (["x", "y"], rows, r"shape \(1, 3, 2\)"),
        (TAGS, collator.encode(rows), "before they are encoded"),
        (TAGS, hb.split_windows(rows, tokenizer, max_length=9), "original rows"),
        (TAGS, {"test": rows}, "one split"),
    ]:
        with pytest.raises(ValueError, match=message):
            hb.tag(BertForTokenClassification(tiny_config(tokenizer, id2label=dict(enumerate(names)))), collator, given)


def test_a_wrapped_model_is_checked_too_and_nan_is_no_tag(tokenizer):
    model, rows = (
        BertForTokenClassification(tiny_config(tokenizer, id2label=dict(enumerate(TAGS)))),
        [{"words": ["hi"]}],
    )
    with pytest.raises(ValueError, match="another id"):
        hb.tag(torch.nn.DataParallel(model), hb.DataCollatorForTagging(tokenizer, TAGS[::-1]), rows)
    model.classifier.bias.data[1] = torch.nan
    with pytest.raises(ValueError, match="NaN"):
        hb.tag(model, hb.DataCollatorForTagging(tokenizer, TAGS), rows)


def test_a_translator_trains_with_label_smoothing_and_its_output_is_decoded():
    rows = [{"input_ids": "a b", "labels": "c d"}, {"input_ids": "b", "labels": "d"}]
    field = hb.TextField(init_token="<s>", eos_token="</s>").build_vocab(["a b c d"])
    ids = {
        "pad_token_id": 1,
        "bos_token_id": 2,
        "eos_token_id": 3,
        "decoder_start_token_id": 3,
        "forced_eos_token_id": 3,
    }
    sizes = {
        f"{side}_{name}": 1 for side in ("encoder", "decoder") for name in ("layers", "attention_heads", "ffn_dim")
    }
    model = BartForConditionalGeneration(BartConfig(vocab_size=len(field.vocab), d_model=8, **ids, **sizes))
    collator = hb.DataCollatorForFields({"input_ids": field, "labels": field}, model=model)
    batch = collator(rows)
    assert batch.decoder_input_ids.tolist() == [[3, 2, 6, 7], [3, 2, 7, 3]] and batch.pad_ids["input_ids"] == 1
    assert batch.target_fields == ("labels", "decoder_input_ids") and len(collator([{"input_ids": "a"}])) == 2
    assert Trainer(model, arguments(label_smoothing_factor=0.1), collator, rows).train().training_loss > 0
    assert field.decode([[3, 2, 6, 3, 7]]) == [["</s>", "<s>", "c", "</s>"]]
    with pytest.raises(ValueError, match="has an eos_token"):
        hb.DataCollatorForFields({"input_ids": field, "labels": hb.TextField().build_vocab(["a"])}, model=model)
    model.generation_config.eos_token_id = 2
    with pytest.raises(ValueError, match="eos_token_id=3"):
        hb.DataCollatorForFields(collator.fields, model=model)
    with pytest.raises(ValueError, match="the model reads 8"):
        hb.DataCollatorForFields(
            {"input_ids": hb.TextField().build_vocab(["a b c d e f g"]), "labels": field}, model=model
        )


def test_every_column_of_tags_is_trained_on_once_over_the_windows(tokenizer):
    rows = Dataset.from_dict({"words": [["cat"] * 60], "tags": [["a"] * 60], "pos": [["b"] * 60]})
    tagged = {name: hb.TagsField(TAGS, words="words") for name in ("tags", "pos")}
    collator = hb.DataCollatorForFields({"words": hb.WordsField(tokenizer), **tagged})
    windows = hb.split_windows(rows, tokenizer, max_length=32)
    for batch in (collator(windows.to_list()), collator(collator.encode(windows).to_list())):
        assert (batch.tags >= 0).sum() == (batch.pos >= 0).sum() == 60
