import pytest
import torch
from datasets import Dataset
from transformers import (
    AutoConfig,
    AutoModelForSeq2SeqLM,
    GenerationConfig,
    MarianConfig,
    MarianMTModel,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
)

import hf_batching as hb
from tests.support import shared

pytestmark = pytest.mark.filterwarnings("ignore:The model reached the length limit")  # These models are untrained.


def marian(tok, positions):
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 8}
    torch.manual_seed(2)  # With this seed, the two rows get different forms.
    config = MarianConfig(
        vocab_size=tok.vocab_size,
        decoder_vocab_size=tok.target_vocab_size,
        share_encoder_decoder_embeddings=False,
        pad_token_id=0,
        decoder_start_token_id=1,
        eos_token_id=2,
        forced_eos_token_id=None,
        d_model=16,
        init_std=1.0,
        tie_word_embeddings=False,
        max_position_embeddings=positions,
        **{f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()},
    )
    return MarianMTModel(config)


def test_forms_are_each_rows_own_whatever_the_answers(tok, rows):
    model = marian(tok, 12).eval()
    alone = [
        tok.decode(
            model.generate(**tok(row["lemma"], row["features"], return_tensors="pt"), max_new_tokens=12)[0], True
        )
        for row in rows
    ]
    assert len(set(alone)) == 2 and not set(alone) & {"saw", "goes"}
    model.train().get_encoder().eval()
    data = Dataset.from_list(rows * 35)
    for each in (rows * 35, data, data.remove_columns("form"), hb.DataCollatorForInflection(tok).encode(data)):
        assert hb.inflect(model, tok, each) == alone * 35
    assert model.training and not model.get_encoder().training and hb.inflect(model, tok, []) == []
    best = hb.inflect(model, tok, rows, num_beams=3)
    several = hb.inflect(model, tok, rows * 35, num_beams=3, num_return_sequences=2)
    assert [first for first, _ in several] == best * 35 and any(first != second for first, second in several)
    with pytest.raises(ValueError, match="one split"):
        hb.inflect(model, tok, {"test": data})


def symbols(positions, **options):
    """Return the symbols that a model writes which never ends a form."""
    rows = [{"lemma": "a", "form": "ab cd"}]
    tok = hb.VocabFileTokenizer.from_dataset(rows, target_separator=" ")
    return hb.inflect(marian(tok, positions), tok, rows, suppress_tokens=[0, 1, 2, 3], **options)[0].split(" ")


def test_the_length_is_the_models_limit_or_the_callers():
    assert [len(symbols(9)), len(symbols(9, max_new_tokens=3)), len(symbols(9, max_length=5))] == [9, 3, 4]


@pytest.mark.parametrize("limit", [{"max_length": 4}, {"max_new_tokens": 3}, {"max_time": 1e-9}], ids=str)
def test_a_limit_in_the_models_own_config_is_ignored(tok, rows, limit):
    model = marian(tok, 12)
    model.generation_config.update(**limit)
    for given, length in [({}, 12), ({"max_length": 7}, 6), ({"generation_config": GenerationConfig(max_length=8)}, 7)]:
        assert list(map(len, hb.inflect(model, tok, rows, suppress_tokens=[0, 1, 2, 3], **given))) == [length] * 2


def test_trainers_evaluation_changes_no_form(tok, rows):
    model, endless = marian(tok, 30), {"suppress_tokens": [0, 1, 2, 3]}
    before, collator = hb.inflect(model, tok, rows, **endless), hb.DataCollatorForInflection(tok, model=model)
    args = Seq2SeqTrainingArguments("out", predict_with_generate=True, generation_max_length=9)
    Seq2SeqTrainer(model, args, collator).evaluate(hb.DatasetView(collator.encode(rows)))
    assert hb.inflect(model, tok, rows, **endless) == before and len(before[0]) == 30


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("forced_end", [None, 2])
def test_a_form_that_the_default_limit_cuts_is_named(tok, rows, forced_end):
    def allowed(row, ids):
        return [2] if row != 66 and len(ids) > 3 else [4] if len(ids) < 12 else [2, 4]

    model = marian(tok, 12)
    model.generation_config.forced_eos_token_id = forced_end
    with pytest.warns(UserWarning, match="in 1 of 70 rows, first in row 66"):
        hb.inflect(model, tok, rows * 35, prefix_allowed_tokens_fn=allowed)
    assert len(hb.inflect(model, tok, rows * 35, prefix_allowed_tokens_fn=allowed, max_new_tokens=6)[66]) >= 5


def test_the_default_length_cuts_no_shared_form():
    lines = (line for path in shared("inflection").iterdir() for line in path.read_text(encoding="utf-8").splitlines())
    assert len(symbols(512)) > max(len(line.split("\t")[1]) for line in lines)


def test_each_option_acts_on_its_own_row_or_is_refused(tok, rows):
    model = marian(tok, 12)
    forms = hb.inflect(model, tok, rows * 35, max_new_tokens=1, prefix_allowed_tokens_fn=lambda row, _: [4 + row % 5])
    assert forms == [tok.decode([4 + row % 5]) for row in range(70)]
    for name, value in [
        ("output_scores", True),
        ("return_dict_in_generate", True),
        ("labels", torch.ones(2, 1)),
        ("beams", 3),
    ]:
        with pytest.raises(ValueError, match=name):
            hb.inflect(model, tok, rows, **{name: value})
    with pytest.raises(ValueError, match="Row 70: its source has 22 symbols, and the model takes 12"):
        hb.inflect(model, tok, [*rows * 35, {"lemma": "s" * 20}])


def test_a_model_that_lacks_an_added_token_is_refused(rows):
    tok = hb.VocabFileTokenizer.from_dataset(rows)
    model = marian(tok, 12)
    tok.add_tokens(["FUT"])
    for work in (lambda: hb.DataCollatorForInflection(tok, model=model), lambda: hb.inflect(model, tok, rows)):
        with pytest.raises(ValueError, match=r"len\(tokenizer\)"):
            work()


@pytest.mark.parametrize("kind", ["bart", "mbart", "plbart", "m2m_100", "pegasus", "marian"])
@pytest.mark.parametrize("start", [1, 2])
def test_a_model_generates_from_the_token_that_it_trains_from_or_is_refused(tok, rows, kind, start):
    sizes = {
        f"{side}_{name}": 1 for side in ("encoder", "decoder") for name in ("layers", "attention_heads", "ffn_dim")
    }
    ids = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": start}
    model = AutoModelForSeq2SeqLM.from_config(
        AutoConfig.for_model(kind, vocab_size=len(tok), d_model=8, **ids, **sizes)
    )
    if start == 1 and kind in ("mbart", "plbart"):
        with pytest.raises(ValueError, match="decoder_start_token_id=2"):
            hb.DataCollatorForInflection(tok, model=model)
    else:
        assert hb.DataCollatorForInflection(tok, model=model)(rows).decoder_input_ids[:, 0].tolist() == [start] * 2
