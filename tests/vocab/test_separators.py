import json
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
