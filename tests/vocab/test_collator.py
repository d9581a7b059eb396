import pytest
import torch
import transformers
from datasets import Dataset
from torch.nn.functional import cross_entropy
from transformers import Trainer

from hf_batching import DataCollatorForInflection, DatasetView
from tests.support import arguments, same


def test_raw_and_tokenized_rows_give_one_batch(tok, rows):
    collate = DataCollatorForInflection(tok, pad_to_multiple_of=4)
    batch = collate(rows)
    assert {name: value.tolist() for name, value in batch.items()} == {
        "input_ids": [[1, 4, 5, 5, 8, 11, 2, 0], [1, 6, 7, 8, 12, 13, 2, 0]],
        "attention_mask": [[1] * 7 + [0]] * 2,
        "labels": [[4, 8, 9, 2, -100, -100, -100, -100], [6, 7, 5, 4, 2, -100, -100, -100]],
    }
    raw = Dataset.from_list(rows)
    tokenized = raw.map(lambda b: tok(b["lemma"], b["features"], text_target=b["form"], padding=True), batched=True)
    for data in (raw, tokenized):
        assert same(collate(DatasetView(data).__getitems__([0, 1])), batch)
        assert same(collate(list(data.with_format("torch"))), batch)


def test_an_empty_form_is_unknown(tok, rows):
    collate, blank = DataCollatorForInflection(tok), {"lemma": "go", "form": ""}
    assert "labels" not in collate([blank]) and collate([blank, rows[0]]).labels[0].tolist() == [-100] * 4
    assert "labels" not in collate([tok("go", text_target="")])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({}, "DatasetView"),
        ({"lemma": None}, "Row 0 of the batch, column 'lemma'"),
        ({"input_ids": [1], "labels": [11]}, "11 is not among the 10 target ids"),
    ],
)
def test_bad_rows(tok, row, message):
    with pytest.raises(ValueError, match=message):
        DataCollatorForInflection(tok)([row])


@pytest.mark.parametrize("family", ["T5", "Bart", "M2M100"])
def test_label_smoothing_trains_on_the_shifted_target(tok, rows, family):
    sizes = {"d_kv": 4, "d_ff": 8} if family == "T5" else {"encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "dropout": 0}
    kind = getattr(transformers, f"{family}ForConditionalGeneration")
    model = kind(
        kind.config_class(vocab_size=14, d_model=16, pad_token_id=0, decoder_start_token_id=1, eos_token_id=2, **sizes)
    )
    collate = DataCollatorForInflection(tok, model=model)
    batch = collate(rows)
    assert batch.decoder_input_ids.tolist() == [
        [1, 4, 8, 9, 2],
        [1, 6, 7, 5, 4],
    ] and "decoder_input_ids" not in collate([{"lemma": "go"}])
    assert batch.input_fields == ("input_ids", "attention_mask")
    trainer = Trainer(model, arguments(label_smoothing_factor=0.1), collate)
    loss = trainer.evaluate(DatasetView(Dataset.from_list(rows)))["eval_loss"]
    logits = model(batch.input_ids, batch.attention_mask, labels=batch.labels).logits
    assert loss == pytest.approx(cross_entropy(logits.mT, batch.labels, label_smoothing=0.1).item())


@pytest.mark.parametrize("name", ["tags", "Features", "grammar"])
def test_features_under_another_name_are_refused(tok, name):
    rows = [{"lemma": "see", "form": "saw", name: "V;PST"}]
    for act in (DataCollatorForInflection(tok), DataCollatorForInflection(tok).encode, type(tok).from_dataset):
        with pytest.raises(ValueError, match=f"no column 'features', but one called '{name}'"):
            act(rows)


@pytest.mark.parametrize("skip", [False, True])
def test_batch_decode_equals_decoding_each(tok, skip):
    ids = torch.tensor([[1, 4, 8, 2, 0, -100], [99, 3, 5, -5, 2, 0]])
    expected = [tok.decode(row, skip_special_tokens=skip) for row in ids]
    assert all(tok.batch_decode(rows, skip) == expected for rows in (ids, ids.numpy(), ids.tolist(), list(ids)))


@pytest.mark.parametrize("other", [{"target_id": 7}, {"pos_tags": "V"}, {"target": "saw"}, {"format": "x"}])
def test_rows_to_predict_on_may_have_other_columns(tok, other):
    collate = DataCollatorForInflection(tok)
    for row in ({"lemma": "see"}, {"lemma": "see", "features": "V;PST"}):
        assert same(collate([row | other]), collate([row]))
