import copy
import random
import re
from itertools import groupby

import numpy as np
import pytest
import torch
import transformers
from torch.utils.data import DataLoader
from transformers import Trainer, set_seed

from hf_batching import Batch, DataCollatorForPreTraining, DatasetView, build_pairs, read_documents
from tests.support import BERT, ROBERTA, XLMR, arguments, pretrained, prose, same, shared, tiny_config


@pytest.fixture(scope="module")
def pairs(tokenizer):
    return build_pairs(prose(2000), tokenizer, block_size=64)


def rates(batch, tokenizer, original):
    chosen = batch.labels != -100
    ordinary = ~torch.isin(original, torch.tensor(tokenizer.all_special_ids))
    assert torch.equal(batch.labels[chosen], original[chosen]) and torch.equal(
        batch.input_ids[~chosen], original[~chosen]
    )
    assert chosen.any(1).all() and not (chosen & ~ordinary).any()
    shown = batch.input_ids[chosen]
    masked, kept = shown == tokenizer.mask_token_id, shown == original[chosen]
    assert not torch.isin(shown[~masked], torch.tensor(tokenizer.all_special_ids)).any()
    return (chosen.sum() / ordinary.sum()).item(), masked.float().mean().item(), kept.float().mean().item()


@pytest.mark.parametrize("whole", [False, True])
def test_padding_and_rates(tokenizer, pairs, whole):
    rows = pairs.to_list()
    batch = DataCollatorForPreTraining(tokenizer, whole_word_mask=whole, pad_to_multiple_of=48, seed=0)(rows)
    padded = tokenizer.pad(rows, pad_to_multiple_of=48, return_tensors="pt")
    assert isinstance(batch, Batch) and set(batch) == set(padded) - {"length"} | {"labels"}
    assert all(value.dtype == torch.int64 for value in batch.values())
    assert all(torch.equal(batch[key], padded[key]) for key in set(batch) - {"input_ids", "labels"})
    assert rates(batch, tokenizer, padded.input_ids) == pytest.approx((0.15, 0.8, 0.1), abs=0.007)
    quotas = (batch.labels != -100).sum(1) - 0.15 * (padded.length - 3)
    assert quotas.abs().max() < 1 and abs(quotas.mean()) < 0.05


@pytest.mark.parametrize(("masked", "randomized"), [(1, 0), (0.5, 0.2), (0, 1)])
def test_the_shares_of_masks_and_random_tokens(tokenizer, pairs, masked, randomized):
    collate = DataCollatorForPreTraining(tokenizer, mask_replace_prob=masked, random_replace_prob=randomized, seed=0)
    found = rates(collate(pairs.to_list()), tokenizer, tokenizer.pad(pairs[:], return_tensors="pt").input_ids)
    assert found == pytest.approx((0.15, masked, 1 - masked - randomized), abs=0.01)


def test_ranks_mask_other_positions(tokenizer, pairs, monkeypatch):
    def labels(rank):
        monkeypatch.setenv("RANK", rank)
        set_seed(0)
        return DataCollatorForPreTraining(tokenizer)([pairs[0], pairs[1]]).labels.tolist()

    assert labels("0") == labels("0") != labels("1")


def test_all_forms_of_rows_give_the_same_batch(tokenizer, pairs):
    collate, indices = DataCollatorForPreTraining(tokenizer, seed=1), [5, 2, 9]
    expected = collate(DatasetView(pairs).__getitems__(indices))
    for form in (None, "numpy", "torch"):
        assert same(collate([pairs.with_format(form)[i] for i in indices]), expected)
    padded = tokenizer.pad(pairs[indices], pad_to_multiple_of=100)
    assert same(collate([{key: padded[key][i] for key in padded} for i in range(3)]), expected)
    del padded["attention_mask"]
    assert same(collate([{key: padded[key][i] for key in padded} for i in range(3)]), expected)


@pytest.mark.parametrize("name", [BERT, ROBERTA, XLMR])
@pytest.mark.parametrize(
    "file", ["bert-format/ewt-dev.txt", "non-english/xquad-ru.jsonl", "non-english/xquad-zh.jsonl"]
)
def test_whole_words(name, file):
    tokenizer = pretrained(name)
    texts = [line for text in read_documents(shared(f"text/{file}"))["text"] for line in text.split("\n\n")]
    if "zh" not in file:  # Some of the Russian paragraphs quote Chinese.
        texts = [text for text in texts if not re.search("[\u4e00-\u9fff]", text)]
    encoded = tokenizer([text.replace("\n", " ") for text in texts if len(text) > 200], truncation=True, max_length=256)
    batch = DataCollatorForPreTraining(tokenizer, whole_word_mask=True, seed=0)(
        [{"input_ids": ids} for ids in encoded.input_ids] * 5
    )
    rate, masked, kept = rates(batch, tokenizer, tokenizer.pad(encoded, return_tensors="pt").input_ids.repeat(5, 1))
    assert rate == pytest.approx(0.15, abs=0.005) and (masked, kept) == pytest.approx((0.8, 0.1), abs=0.025)
    for row, encoding in zip((batch.labels != -100).tolist(), (encoded.encodings * 5)[:200], strict=False):
        # In Chinese the pieces of one character go together, and elsewhere those of one word.
        keys = [start for start, _ in encoding.offsets] if "zh" in file else encoding.word_ids
        pieces = [
            (key, hit)
            for key, hit, token in zip(keys, row, encoding.tokens, strict=False)
            if token not in ("▁", "Ġ", *tokenizer.all_special_tokens)
        ]
        assert all(len({hit for _, hit in word}) == 1 for _, word in groupby(pieces, lambda piece: piece[0]))


def test_whole_words_on_made_up_text(tokenizer):
    draw = random.Random(0)
    words = [["".join(draw.choices("xyzq", k=draw.randint(1, 5))) for _ in range(60)] for _ in range(300)]
    encoded = tokenizer(words, is_split_into_words=True)
    batch = DataCollatorForPreTraining(tokenizer, whole_word_mask=True, seed=0)(
        [{"input_ids": ids} for ids in encoded.input_ids]
    )
    original = tokenizer.pad(encoded, return_tensors="pt").input_ids
    assert rates(batch, tokenizer, original) == pytest.approx((0.15, 0.8, 0.1), abs=0.025)
    fates = (batch.labels != -100).long() + (batch.input_ids == tokenizer.mask_token_id)
    for row, encoding in zip(fates.tolist(), encoded.encodings, strict=True):
        pieces = zip(encoding.word_ids, row, strict=False)
        assert all(len(set(word)) == 1 for _, word in groupby(pieces, lambda piece: piece[0]))


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize(("length", "rate"), [(1, 0.15), (3, 0.15), (5.5, 0.4)])
def test_spans_have_their_mean_length_at_the_same_rate(tokenizer, whole, length, rate):
    draw = random.Random(0)
    words = [["".join(draw.choices("xyzq", k=draw.choice([1, 1, 1, 2]))) for _ in range(150)] for _ in range(400)]
    encoded = tokenizer(words, is_split_into_words=True)
    collate = DataCollatorForPreTraining(
        tokenizer, mlm_probability=rate, span_length=length, whole_word_mask=whole, seed=0
    )
    batch = collate([{"input_ids": ids} for ids in encoded.input_ids])
    found = rates(batch, tokenizer, tokenizer.pad(encoded, return_tensors="pt").input_ids)
    assert found[0] == pytest.approx(rate, abs=0.003) and found[1:] == pytest.approx((0.8, 0.1), abs=0.025)
    chosen = (batch.labels != -100).tolist()
    runs = [len(list(run)) for row in chosen for is_chosen, run in groupby(row) if is_chosen]
    assert np.mean(runs) == pytest.approx(max(length, 1.25 if whole else 1), rel=0.03)
    assert np.ptp(np.array(chosen)[:, 10:150].reshape(400, 7, 20).mean((0, 2))) < 0.05  # No place is favoured.
    for row, encoding in zip(chosen, encoded.encodings, strict=True):
        pieces = zip(encoding.word_ids, row, strict=False)
        assert not whole or all(len(set(word)) == 1 for _, word in groupby(pieces, lambda piece: piece[0]))


@pytest.mark.parametrize("rate", [0.01, 0.9, 1])
def test_spans_in_short_rows(tokenizer, rate):
    rows = [{"input_ids": [2, *range(200, 200 + size), 3]} for size in range(9)] * 20
    counts = (DataCollatorForPreTraining(tokenizer, mlm_probability=rate, span_length=3)(rows).labels != -100).sum(1)
    sizes = torch.arange(9).repeat(20)
    assert ((counts - rate * sizes).abs() < 1).all() and torch.equal(counts > 0, sizes > 0)


def test_a_long_word_is_chosen_only_where_nothing_else_fits(tokenizer):
    collate = DataCollatorForPreTraining(tokenizer, whole_word_mask=True)
    labels = collate([tokenizer("abcdefgh hi"), tokenizer("abcdefgh")] * 50).labels != -100
    assert labels.sum(1).tolist() == [1, 8] * 50


def test_every_row_has_a_target(tokenizer):
    collate = DataCollatorForPreTraining(tokenizer, mlm_probability=0.01)
    assert (collate([tokenizer("hi"), tokenizer("中 文")] * 20).labels != -100).sum(1).tolist() == [1] * 40


def epoch(loader):
    return [batch.labels.tolist() for batch in loader]


@pytest.mark.parametrize("workers", [0, 1])
def test_masks_are_fresh_each_epoch_and_repeat_under_set_seed(tokenizer, pairs, workers):
    view = DatasetView(pairs.select(range(16)))
    loader = DataLoader(view, 4, collate_fn=DataCollatorForPreTraining(tokenizer), num_workers=workers)
    set_seed(3)
    first, second = epoch(loader), epoch(loader)
    set_seed(3)
    assert first != second and epoch(loader) == first


def test_seeded_masks_depend_on_seed_epoch_and_content_alone(tokenizer, pairs):
    view, collate = DatasetView(pairs.select(range(16))), DataCollatorForPreTraining(tokenizer, seed=7)
    alone = DataLoader(view, 4, collate_fn=collate)
    workers = DataLoader(view, 4, collate_fn=collate, num_workers=2, persistent_workers=True)
    first = epoch(alone)
    assert epoch(workers) == first == epoch(alone)
    collate.set_epoch(1)
    assert epoch(workers) == epoch(alone) != first
    assert epoch(DataLoader(view, 4, collate_fn=DataCollatorForPreTraining(tokenizer, seed=8))) != first


@pytest.mark.parametrize(
    ("model", "objective", "probability", "wrap"),
    [
        ("BertForPreTraining", "nsp", 0.15, DatasetView),
        ("BertForPreTraining", "nsp", 0.15, lambda pairs: pairs),
        ("BertForNextSentencePrediction", "nsp", 0, DatasetView),
        ("AlbertForPreTraining", "sop", 0.15, DatasetView),
    ],
)
def test_models_train_and_evaluate(tokenizer, model, objective, probability, wrap):
    kind = getattr(transformers, model)
    data = wrap(build_pairs(prose(12), tokenizer, block_size=32, objective=objective))
    collate = DataCollatorForPreTraining(tokenizer, mlm_probability=probability)
    args = arguments(train_sampling_strategy="group_by_length")
    trainer = Trainer(kind(tiny_config(tokenizer, kind.config_class)), args, collate, data, data)
    chance = np.log(2) + np.log(len(tokenizer)) * bool(probability)
    assert trainer.train().training_loss == pytest.approx(chance, abs=0.2)
    assert trainer.evaluate()["eval_loss"] == pytest.approx(chance, abs=0.2)


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ({"text": "hi"}, {}, "DatasetView"),
        ({"input_ids": [2, 9, 3]}, {"mlm_probability": 0}, "'next_sentence_label'.*DatasetView"),
        ({"input_ids": [2, 2**32 + 9]}, {}, "Row 0 .*4294967305 is not an id"),
        ({"input_ids": [2, 9 - 2**32]}, {}, "is not an id"),
        ({"input_ids": [2, 9], "token_type_ids": [0]}, {}, "its length is not"),
        ({"input_ids": [2, 9], "token_type_ids": [0, 256]}, {}, "256 is not a token type"),
        ({"input_ids": [2, 9], "token_type_ids": [0, -1]}, {}, "-1 is not a token type"),
        ({"input_ids": [2, 9], "next_sentence_label": 7}, {}, "7 is not a pair's label"),
        ({"input_ids": [2, 9]}, {"mask_replace_prob": 0.95}, "add up to at most 1"),
        ({"input_ids": [2, 9]}, {"span_length": 0.5}, "at least 1"),
        ({"input_ids": [[2, 9]]}, {}, "expected a list of integers"),
        ({"input_ids": [2, 3]}, {}, "only special tokens"),
    ],
)
def test_bad_rows(tokenizer, row, options, message):
    with pytest.raises(ValueError, match=message):
        DataCollatorForPreTraining(tokenizer, **options)([row])


def test_a_mask_token_is_needed(tokenizer):
    bare = copy.deepcopy(tokenizer)
    bare.mask_token = None
    with pytest.raises(ValueError, match="no mask token"):
        DataCollatorForPreTraining(bare)
