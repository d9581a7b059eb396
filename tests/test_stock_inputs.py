"""Where a class of ours replaces one of transformers, each input means the same, or is refused."""

import random
from dataclasses import fields

import pytest
import torch
from transformers import DataCollatorForLanguageModeling, DataCollatorForSeq2Seq, DataCollatorForTokenClassification

import hf_batching as hb
from tests.support import arguments, same
from tests.training.support import model_of


def tokenized(seed, size, **columns):
    """Rows of random ids. Each of the `columns` is a function of the generator that gives one token's value."""
    draw = random.Random(seed)
    columns = {"input_ids": lambda draw: draw.randrange(5, size)} | columns
    lengths = [draw.randint(4, 12) for _ in range(6)]
    return [{name: [value(draw) for _ in range(length)] for name, value in columns.items()} for length in lengths]


def bit(draw):
    return int(draw.random() < 0.3)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("options", [{}, {"whole_word_mask": True}, {"span_length": 2}], ids=str)
def test_masking_chooses_among_the_stock_collators_tokens(tokenizer, seed, options):
    rows = tokenized(seed, 5000, special_tokens_mask=bit, token_type_ids=bit)
    for row in rows:
        row["special_tokens_mask"][0] = 0
    rows = [tokenizer.pad(row, padding="max_length", max_length=12) for row in rows] if seed % 2 else rows
    every = {"mlm_probability": 1, "mask_replace_prob": 1, "random_replace_prob": 0}
    ours, stock = (
        hb.DataCollatorForPreTraining(tokenizer, **every | options),
        DataCollatorForLanguageModeling(tokenizer, **every),
    )
    found = ours(rows)
    expected = {name: values[:, : found.labels.shape[1]] for name, values in stock(rows).items()}
    assert found.keys() == expected.keys() and all(torch.equal(found[name], expected[name]) for name in expected)
    assert (ours.for_scoring(rows).labels[expected["labels"] == -100] == -100).all()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", ["labels", "label"])
def test_tokenized_rows_give_the_stock_collators_batch(tokenizer, seed, name):
    rows = tokenized(seed, 5000, attention_mask=bit, token_type_ids=bit, **{name: bit})
    stock = DataCollatorForTokenClassification(tokenizer)(rows)
    stock["labels"] = stock.pop(name)  # A model knows only this name.
    assert same(hb.DataCollatorForTagging(tokenizer, ["a", "b"])(rows), stock)
    symbols = hb.VocabFileTokenizer.from_dataset([{"lemma": "abcdef", "form": "ghi"}])
    rows = tokenized(seed, len(symbols), attention_mask=bit, **{name: lambda draw: draw.randrange(4, 9)})
    ours, stock = hb.DataCollatorForInflection(symbols)(rows), DataCollatorForSeq2Seq(symbols)(rows)
    stock["input_ids"] *= stock["attention_mask"]  # No model sees the difference.
    assert same(ours, stock)


@pytest.mark.parametrize(
    "column", ["position_ids", "global_attention_mask", "langs", "segment_ids", "decoder_input_ids"]
)
def test_an_input_that_would_not_reach_the_model_is_refused(tokenizer, column):
    symbols = hb.VocabFileTokenizer.from_dataset([{"lemma": "abcdef", "form": "ghi"}])
    collators = hb.DataCollatorForPreTraining(tokenizer), hb.DataCollatorForTagging(tokenizer, ["a"])
    for collator in (*collators, hb.DataCollatorForInflection(symbols)):
        with pytest.raises(ValueError, match=column):
            collator(tokenized(0, 9, **{column: bit}))


@pytest.mark.parametrize(
    ("stock", "ours", "shared"),
    [
        (
            DataCollatorForLanguageModeling,
            hb.DataCollatorForPreTraining,
            "whole_word_mask mlm_probability mask_replace_prob random_replace_prob pad_to_multiple_of seed",
        ),
        (DataCollatorForTokenClassification, hb.DataCollatorForTagging, "max_length"),
        (DataCollatorForSeq2Seq, hb.DataCollatorForInflection, "model pad_to_multiple_of"),
    ],
)
def test_a_stock_option_is_one_that_we_test_or_is_refused(tokenizer, stock, ours, shared):
    for name in {each.name for each in fields(stock)} - {"tokenizer", *shared.split()}:
        with pytest.raises(TypeError, match=name):
            ours(tokenizer, **{name: True})


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("bf16", [False, True])
def test_weights_in_half_precision_are_scored_and_not_trained(tokenizer, dtype, bf16):
    model, rows = model_of("BertForMaskedLM", tokenizer).to(dtype), tokenized(0, 5000)
    trainer = hb.MaskedLMTrainer(model, arguments(use_cpu=True, bf16=bf16), processing_class=tokenizer)
    assert bf16 or trainer.evaluate(rows)["eval_loss"] > 0
    trainer.train_dataset = rows
    if bf16 and dtype is torch.bfloat16:
        assert trainer.train().training_loss > 0
        return
    with pytest.raises(ValueError, match=r"dtype=torch\.float32"):
        trainer.train()
    model.requires_grad_(False).cls.predictions.transform.float().requires_grad_()
    assert len(trainer.get_train_dataloader()) == 1
