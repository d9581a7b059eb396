"""Tokenizers with added tokens keep the word cache, and their ids."""

import base64
import copy
import json
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pytest
from datasets import Dataset
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken
from transformers import BertTokenizer, DebertaV2Tokenizer

from hf_batching import DataCollatorForPreTraining, WordsField, build_blocks
from hf_batching.corpus.columns import text_parts
from hf_batching.corpus.encoding.encoder import Encoder
from tests.support import ALBERT, BERT, MODERNBERT, ROBERTA, XLMR, pretrained

ADDED = {
    "none": [],
    "words": ["[URL]", "covid", "e.g", "中文", "é;"],
    "phrases": ["new york", "a b c", " lead", "x. "],
    "stripping": [
        AddedToken("<l>", lstrip=True),
        AddedToken("<r>", rstrip=True),
        AddedToken("og", single_word=True),
        AddedToken("[Raw]", normalized=False),
        AddedToken("\n", normalized=False),
        AddedToken("\t", normalized=False),
    ],
}
MARKS = [
    *"abcx.;[]_ \t\0\xa0\u0301\u037e\u200b\u3000中文éÉ▁",
    " ",
    "  ",
    "[URL]",
    "[Úrl]",
    "covid",
    "e.g",
    "new",
    "New",
]
MARKS += ["york", " lead", "<l>", "<r>", "og", "[Raw]", "a b", "|||IP_ADDRESS|||", "[unused1]", "'s", "e\u0301"]


def deberta(charsmap):
    """DeBERTa-v3's pipeline, in its two forms, over ALBERT's vocabulary."""
    albert = json.loads(pretrained(ALBERT).backend_tokenizer.to_str())
    table = base64.b64decode(albert["normalizer"]["normalizers"][-1]["precompiled_charsmap"]) if charsmap else None
    vocab = list(map(tuple, albert["model"]["vocab"]))
    return DebertaV2Tokenizer(vocab, unk_token="<unk>", pad_token="<pad>", _spm_precompiled_charsmap=table)


@pytest.mark.parametrize(
    ("name", "added"),
    [(name, added) for name in (BERT, ROBERTA, MODERNBERT, ALBERT) for added in ADDED]
    + [(XLMR, "words"), ("deberta", "none"), ("deberta with a table", "none")],
)
def test_ids_are_the_tokenizers(name, added):
    tokenizer = deberta("table" in name) if "deberta" in name else copy.deepcopy(pretrained(name))
    tokenizer.add_tokens(ADDED[added])
    encoder = Encoder.of(tokenizer)
    assert encoder.units is not None

    @settings(max_examples=60, derandomize=True, deadline=None, database=None)
    @given(st.lists(st.lists(st.sampled_from(MARKS), max_size=12).map("".join), min_size=12, max_size=12))
    def check(sentences):
        parts = text_parts(pa.array([[sentence] for sentence in sentences]), "text")
        expected = tokenizer([sentence.strip() for sentence in sentences], add_special_tokens=False).input_ids
        assert encoder.encode(parts, "en").values.tolist() == list(chain(*expected))

    check()


def test_a_marker_stays_whole_and_unmasked(tokenizer):
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.add_special_tokens({"additional_special_tokens": ["[DRUG]"]})
    [row] = build_blocks(Dataset.from_dict({"text": ["the [DRUG] sat [SEP]"]}), tokenizer)
    pieces = ["[CLS]", "the", "[DRUG]", "sat", "[", "s", "##e", "##p", "]", "[SEP]"]
    assert tokenizer.convert_ids_to_tokens(row["input_ids"]) == pieces
    assert WordsField(tokenizer)(["the [DRUG] sat [SEP]"]).input_ids.tolist() == [row["input_ids"]]
    for words in (False, True):
        labels = DataCollatorForPreTraining(tokenizer, mlm_probability=1, whole_word_mask=words)([row]).labels
        assert (labels[0] == -100).nonzero().flatten().tolist() == [0, 2, 9]


@pytest.mark.parametrize("repeats", [1, 3])
def test_repeated_lines_in_a_vocabulary_lose_no_word(repeats):
    lines = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *["a"] * repeats, "a", "b", ".", "é", "c"]
    Path("vocab.txt").write_text("\n".join(lines), encoding="utf-8")
    tokenizer, text = BertTokenizer("vocab.txt", do_lower_case=False), "a b. é c."
    assert build_blocks(Dataset.from_dict({"text": [text]}), tokenizer)[0]["input_ids"] == tokenizer(text).input_ids
