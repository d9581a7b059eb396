import json
from contextlib import nullcontext
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from hf_batching import DataCollatorForInflection, VocabFileTokenizer, read_inflections
from tests.support import command, shared


@pytest.mark.parametrize("mark", [" ", "|", "::"])
def test_symbols_lie_between_separators_when_saved_and_exported_too(mark):
    lemma, form = mark.join(["ab", "an"]), mark.join(["a", "b", "ɑ̃"])
    rows = [{"lemma": lemma, "form": form, "features": f"pos=V,mood=A{mark}B"}]
    built = VocabFileTokenizer.from_dataset(rows, source_separator=mark, target_separator=mark, feature_separator=",")
    built.save_pretrained("saved")
    tok = VocabFileTokenizer.from_pretrained("saved")
    encoded = tok(lemma, rows[0]["features"], text_target=form)
    assert tok.convert_ids_to_tokens(encoded.input_ids) == ["<s>", "ab", "an", "pos=V", f"mood=A{mark}B", "</s>"]
    assert tok.convert_target_ids_to_tokens(encoded.labels) == ["a", "b", "ɑ̃", "</s>"] and tok.tokenize(lemma) == [
        "ab",
        "an",
    ]
    assert DataCollatorForInflection(tok)(rows).labels.tolist() == [encoded.labels]
    source, target = (AutoTokenizer.from_pretrained("saved", subfolder=side) for side in ("source", "target"))
    assert (
        source(lemma, f"\tpos=V\tmood=A{mark}B").input_ids == encoded.input_ids
        and target(form).input_ids == encoded.labels
    )
    assert [each.decode(encoded.labels, skip_special_tokens=True) for each in (tok, target)] == [form, form]


def test_the_defaults_are_not_saved(tok):
    tok.save_pretrained("saved")
    assert not [name for name in json.loads(Path("saved/tokenizer_config.json").read_text()) if "separator" in name]


@pytest.mark.parametrize("mark", [",", "|"])
def test_keyed_features_are_refused_under_the_default_separator(mark):
    Path("train").write_text(f"kiteb\tpos=V{mark}mood=IND\tkiteb\n")
    words = ["vocab", "train", "train", "--columns", "lemma,features,form", "--out", "t"]
    assert f'feature_separator="{mark}"' in command(*words).stderr
    assert (
        command(*words, "--feature-separator", mark).exit_code == 0
        and "mood=IND\t1" in Path("t/vocab-input").read_text()
    )


def test_french_phonemes():
    train, dev = (shared(f"inflection/g2p-french-{split}.tsv") for split in ("train", "dev"))
    assert (
        command("vocab", train, dev, "--columns", "lemma,form", "--target-separator", " ", "--out", "t").exit_code == 0
    )
    tok, forms = VocabFileTokenizer.from_pretrained("t"), read_inflections(train, columns=["lemma", "form"])[:]["form"]
    labels = tok(text_target=forms).input_ids
    assert [len(ids) - 1 for ids in labels] == [len(form.split()) for form in forms]
    assert tok.batch_decode(labels, skip_special_tokens=True) == forms


@pytest.mark.parametrize("separator", ["", " ", "|"])
def test_an_export_gives_the_same_ids_or_is_not_there(separator):
    for symbol in ["b", "\t", "\x0b", "\x85", "\xa0", "\u2028", "\ufeff", "\\", "<", "\u0301", "😀"]:
        word = separator.join(["a", symbol, "a"])
        rows = [{"lemma": word, "form": word, "features": "V"}]
        tok = VocabFileTokenizer.from_dataset(rows, source_separator=separator, target_separator=separator)
        encoded = tok(word, "V", text_target=word)
        with pytest.warns(UserWarning, match="is a tab") if symbol == "\t" else nullcontext():
            tok.save_pretrained("saved")
        assert AutoTokenizer.from_pretrained("saved", subfolder="target")(word).input_ids == encoded.labels
        with pytest.raises((OSError, ValueError)) if symbol == "\t" else nullcontext():
            assert (
                AutoTokenizer.from_pretrained("saved", subfolder="source")(word, "\tV").input_ids == encoded.input_ids
            )
