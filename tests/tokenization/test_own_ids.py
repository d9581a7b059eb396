"""A document's rows hold exactly the ids that the tokenizer gives for the whole document."""

import base64
import copy
import json
import random
import unicodedata
from collections import Counter
from itertools import chain, pairwise, product
from pathlib import Path

import pyarrow as pa
import pytest
from datasets import Dataset, load_dataset
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, normalizers
from transformers import AutoTokenizer, BertTokenizer, DebertaV2Tokenizer

from hf_batching import (
    DataCollatorForPreTraining,
    WordsField,
    build_blocks,
    build_pairs,
    read_documents,
    tokenize_documents,
)
from hf_batching.corpus.columns import text_chunks
from hf_batching.objectives.template import Template
from hf_batching.tokenization import byte_level
from hf_batching.tokenization.bulk_tokenizer import BulkTokenizer, engine_of
from hf_batching.tokenization.engines import Stock
from tests.support import ALBERT, BERT, ESM, MODERNBERT, ROBERTA, XLMR, command, pretrained, with_added

ADDED = {
    "none": [],
    "words": ["[URL]", "covid", "e.g", "中文", "é;"],
    "phrases": ["new york", "a b c", " lead", "x. ", "c\nx", "中 文"],
    "single words": [AddedToken("og", single_word=True), AddedToken("b", single_word=True, normalized=False)],
    "stripping": [
        AddedToken("<l>", lstrip=True),
        AddedToken("<r>", rstrip=True),
        AddedToken("[Raw]", normalized=False),
    ],
    "white space": [AddedToken("\n", normalized=False), AddedToken("\t", normalized=False)],
    "crowded": [
        AddedToken("<r>", rstrip=True),
        AddedToken("\n", normalized=False),
        "ab",
        AddedToken("bc", normalized=False),
    ],
}
MARKS = [*"abcx.;[]_'\"#=9 \t\n\r\0\x0b\x1c\x85\xa0\xad\u0301\u0338\u037e\u0600\u200b\u200d\u2028\u3000中文。éÉΣİﬁ😀▁"]
MARKS += [
    " ",
    "  ",
    "\n\n",
    "[URL]",
    "[Úrl]",
    "covid",
    "e.g",
    "new",
    "New",
    "york",
    " lead",
    "<l>",
    "<r>",
    "og",
    "[Raw]",
]
MARKS += ["a b", "|||IP_ADDRESS|||", "[unused1]", "'s", "e\u0301", "Go. ", "``", "0000", "-----", "aaaaa", "x" * 60]
MARKS += [
    "\u200c",
    " \u200c",
    "\u200c\u0301",
    " \u0340",
    "\u0e33",
    "\uff9e",
    "\ufe0f",
]  # These join the grapheme before.
SAMPLES = [
    "def f(x):\n    if x:\n\t\treturn 1  # Done.\n",
    "# Title\n\n* one\n* **two**  \n\n```py\nx = 1\n```\n",
    "这是一个句子。我们走吧！",
    "สวัสดีครับ น้ำตาลทำไม",
    "CC(=O)Oc1ccccc1C(=O)[O-].[Na+]",
    "It ended. Dr. Who didn't.  Then? Yes!",
]


def own_ids(tokenizer, texts):
    return [row.ids for row in tokenizer.backend_tokenizer.encode_batch_fast(texts, add_special_tokens=False)]


def our_ids(tokenizer, texts, language=None):
    ids, (firsts, offsets), _ = BulkTokenizer.of(tokenizer).tokenize(
        chunks := text_chunks(pa.array(texts), "text"), language
    )
    starts = [*offsets[firsts[:-1]][chunks.opens], len(ids)]
    return [ids[start:end].tolist() for start, end in pairwise(starts)]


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
    tokenizer = deberta("table" in name) if "deberta" in name else with_added(name, ADDED[added])
    is_stock = isinstance(engine_of(BulkTokenizer.of(tokenizer)), Stock)
    assert not is_stock or (name in (ROBERTA, MODERNBERT) and added in ("single words", "crowded", "stripping"))

    @settings(max_examples=40, derandomize=True, deadline=None, database=None)
    @given(st.randoms(use_true_random=True))
    def check(draw):
        texts = ["".join(draw.choices(MARKS + SAMPLES, k=draw.randrange(14))) for _ in range(50)]
        assert our_ids(tokenizer, texts) == our_ids(tokenizer, texts, "en") == own_ids(tokenizer, texts)

    check()


@pytest.mark.parametrize("name", [BERT, ROBERTA, MODERNBERT, XLMR])
def test_every_character_beside_letters_and_spaces(name):
    characters = [chr(code) for code in (*range(0xD800), *range(0xE000, 0x20000))]
    texts = [
        " ".join(f"a{mark}b{mark} {mark}'s\u0316{mark}" for mark in characters[at : at + 64])
        for at in range(0, len(characters), 64)
    ]
    assert our_ids(pretrained(name), texts) == own_ids(pretrained(name), texts)


@pytest.mark.parametrize(("name", "version"), [(XLMR, "4"), (ALBERT, "3")])
def test_a_space_stays_in_its_grapheme(name, version):
    characters = "a \t\n\u200c\u200d\u0301\u0340\u0e33\uff9e\u0600"
    texts = ["a \u200c\u0301 b", *map("".join, product(characters, repeat=4))]
    assert our_ids(pretrained(name), texts) == own_ids(pretrained(name), texts)
    assert BulkTokenizer.of(pretrained(name)).key.split()[1] == version  # ALBERT has never had other ids.


def test_white_space_before_a_character_that_becomes_a_space_is_kept():
    tokenizer, texts = deberta(True), ["x\x85▁ a", "x\x85\u200c a"]
    assert our_ids(tokenizer, texts) == own_ids(tokenizer, texts)


def test_a_text_is_known_to_be_composed_without_most_of_its_ascii():
    characters = "ex= é\u0301\u0316\u0338\u037e\u1100\u1161"
    for text in map("".join, product(characters, repeat=4)):
        assert byte_level._is_composed(text.encode()) == unicodedata.is_normalized("NFC", text), ascii(text)


def unusual(kind):
    if kind == "prefix space":
        return AutoTokenizer.from_pretrained(ROBERTA, add_prefix_space=True)
    if kind == "phrases":
        return with_added(BERT, ["new. york", "a b"])
    tokenizer = copy.deepcopy(pretrained(ALBERT))
    tokenizer.backend_tokenizer.normalizer = normalizers.Prepend("start")
    return tokenizer


@pytest.mark.filterwarnings("ignore:.*unknown to the tokenizer")
@pytest.mark.parametrize("name", [BERT, ROBERTA, MODERNBERT, XLMR, "prefix space", "phrases", "prepending"])
def test_on_every_route_and_across_parts(name, small_pools):
    tokenizer, draw = pretrained(name) if "/" in name else unusual(name), random.Random(0)
    marks = [mark for mark in MARKS + SAMPLES if mark not in "\r\0"]
    texts = ["".join(draw.choices(marks, k=size)) + "Go. Go." for size in (9, 12_000, 40)]
    texts += ["New. York, " * 3000, "word" + " " * 700 + ("Line one.\n" + " " * 900) * 30, "CCO\n" * 5000]
    expected, documents = own_ids(tokenizer, texts), Dataset.from_dict({"text": texts})
    tokenized = tokenize_documents(documents, tokenizer)
    assert our_ids(tokenizer, texts) == [list(chain(*row)) for row in tokenized["input_ids"]] == expected
    Path("in").mkdir()
    for number, text in enumerate(texts):
        Path(f"in/{number}.txt").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_documents("in", boundary="file")[:]["text"] == texts
    tokenizer.save_pretrained("saved")
    for word, build, count in [("blocks", build_blocks, 1), ("pairs", build_pairs, 2)]:
        routes = [build(source, tokenizer) for source in (documents, tokenized, documents.to_iterable_dataset())]
        assert list(routes[0]) == list(routes[1]) == list(routes[2])
        if "/" in name and name != XLMR:
            assert not command(word, "in", "--boundary", "file", "--tokenizer", "saved", "--out", word).exit_code
            routes.append(load_dataset(word, split="train"))
        find = Template.of(tokenizer, count).find_texts
        for rows in routes:
            pieces = [row["input_ids"][start:end] for row in rows for start, end in find(row["input_ids"])]
            assert Counter(chain(*pieces)) == Counter(chain(*expected))
            whole = " ".join(f"{token}," for token in chain(*expected))
            assert all(" ".join(f"{token}," for token in piece) in whole for piece in pieces)


def test_without_gigatoken_tokenizers_does_it(monkeypatch):
    monkeypatch.setattr(byte_level, "find_spec", lambda name: None)
    assert isinstance(engine_of.__wrapped__(BulkTokenizer.of(pretrained(ROBERTA))), Stock)


def test_a_tokenizer_is_read_once_and_again_when_it_changes(tokenizer):
    tokenizer = copy.deepcopy(tokenizer)
    seen = [BulkTokenizer.of(tokenizer)]
    assert BulkTokenizer.of(tokenizer) is seen[0]
    for change in (
        lambda: tokenizer.add_tokens(["new"]),
        lambda: setattr(tokenizer.backend_tokenizer.normalizer, "lowercase", False),
        lambda: setattr(tokenizer.backend_tokenizer.model, "max_input_chars_per_word", 2),
        lambda: setattr(tokenizer, "mask_token", "w1"),
    ):
        change()
        assert BulkTokenizer.of(tokenizer) not in seen
        seen.append(BulkTokenizer.of(tokenizer))
        assert our_ids(tokenizer, ["new The cat"]) == own_ids(tokenizer, ["new The cat"])


def test_a_tokenizer_with_no_fast_form(small_pools):
    esm, draw = pretrained(ESM), random.Random(0)
    proteins = ["".join(draw.choices("ACDEFGHIKLMNPQRSTVWY", k=size)) for size in (30, 20_000)]
    rows = build_blocks(Dataset.from_dict({"text": proteins}), esm, block_size=64, num_proc=2)
    assert esm(proteins[0]).input_ids in rows[:]["input_ids"] and sum(rows["length"]) - 2 * len(rows) == 20_030
    batch = DataCollatorForPreTraining(esm)(list(rows.select(range(8))))
    assert 0.13 < (batch.labels != -100).sum() / batch.attention_mask.sum() < 0.16
    [row] = build_blocks(Dataset.from_dict({"text": ["MKT" * 30 + "<mask>A"]}), esm)
    assert esm.mask_token_id not in row["input_ids"]
    with pytest.raises(ValueError, match="EsmTokenizer is a Python one"):
        WordsField(esm)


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
