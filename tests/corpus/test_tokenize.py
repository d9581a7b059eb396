import copy
import json
import re
from dataclasses import replace
from functools import cache
from itertools import chain

import pyarrow as pa
import pytest
from datasets import Dataset
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import normalizers, pre_tokenizers

from hf_batching import read_documents, tokenize_documents
from hf_batching.corpus.columns import text_parts
from hf_batching.corpus.encoding import lexicon
from hf_batching.corpus.encoding.encoder import Encoder
from hf_batching.corpus.encoding.sentences import add_sentences
from tests.support import BERT, ROBERTA, XLMR, pretrained, prose, shared


def tokenized(texts, tokenizer, **options):
    return tokenize_documents(Dataset.from_dict({"text": texts}), tokenizer, **options)[:]["input_ids"]


def sentences_of(text, language="en"):
    sentences = []
    add_sentences(sentences, text, True, language)
    return sentences


@cache
def encoder(name):
    return Encoder.of(pretrained(name))


def plainly(name, texts):
    """The tokenizer's own ids, sentence by sentence, or for BERT over each whole text."""
    pieces = texts if name == BERT else [sentence for text in texts for sentence in sentences_of(text)]
    backend = pretrained(name).backend_tokenizer
    return [i for row in backend.encode_batch_fast(pieces, add_special_tokens=False) for i in row.ids]


def ours(name, texts):
    return encoder(name).encode(text_parts(pa.array(texts), "text"), "en").values.tolist()


def test_sentences_keep_the_space_before_them():
    text = " Dr. Smith came.  He left\r\n\nNo stop here\n你好。我是。"
    assert sentences_of(text) == ["Dr. Smith came.", "  He left", " No stop here", " 你好。", "我是。"]


@pytest.mark.parametrize("sentence", ["这是一个句子。", "It is a sentence. "])
def test_long_lines_are_split_in_windows(sentence):
    found = sentences_of(sentence * 3000)
    assert [each.strip() for each in found] == [sentence.strip()] * 3000


@pytest.mark.parametrize("name", [BERT, ROBERTA, XLMR])
def test_ids_are_the_tokenizers_on_every_shared_text(name):
    assert encoder(name).units
    for path in sorted(shared("text").glob("*/*")):
        texts = read_documents(path, boundary="file")[:]["text"]
        # Text that spells a special token is tested below. `make bench` compares all of articles.jsonl.
        texts = [text.replace("<unk>", "unk") for text in texts[:100]]
        if name != BERT:
            texts = [text[:200_000] for text in texts]
        assert ours(name, texts) == plainly(name, texts), path


@pytest.mark.parametrize("name", [BERT, ROBERTA, XLMR])
def test_ids_are_the_tokenizers_on_awkward_text(name):
    marks = [*"aZ9'.!?,\"#=_ \t\n\0\x0b\x0c\x1c\x85\xa0\xad\u0301\u0338\u0600\u200b\u200d\u2028\u3000中。Σİﬁ😀▁"]
    marks += ["  ", "'s", "Go. ", "word"]

    @settings(max_examples=300, derandomize=True, deadline=None, database=None)
    @given(st.lists(st.sampled_from(marks), max_size=25).map("".join))
    def check(text):
        assert ours(name, [text]) == plainly(name, [text])

    check()


def test_every_character_beside_letters_and_spaces():
    characters = [chr(code) for code in range(0x10000) if not 0xD800 <= code < 0xE000]
    texts = [" ".join(f"a{mark}b{mark} c" for mark in characters[at : at + 64]) for at in range(0, 63488, 64)]
    assert ours(BERT, texts) == plainly(BERT, texts)


def test_bpe_counts_a_line_break_as_one_space():
    roberta = pretrained(ROBERTA)
    [document] = tokenized(["One here. Two\n\nThree"], roberta)
    assert [roberta.decode(ids) for ids in document] == ["One here.", " Two", " Three"]


@pytest.mark.parametrize("name", [BERT, ROBERTA, XLMR])
def test_text_never_adds_a_special_token(name):
    tokenizer = pretrained(name)
    text = " ".join(tokenizer.all_special_tokens)
    ids = ours(name, [text])
    assert not set(ids) & set(tokenizer.all_special_ids)
    assert re.sub(r"\s", "", tokenizer.decode(ids)).lower() == text.replace(" ", "").lower()


def test_settings_left_on_the_tokenizer_change_nothing(tokenizer):
    used = copy.deepcopy(tokenizer)
    used("the cat sat", truncation=True, max_length=3, padding="max_length")
    used.name_or_path = "another/name"
    documents = prose(3)
    one, other = (tokenize_documents(documents, each) for each in (tokenizer, used))
    assert one[:] == other[:] and one._fingerprint == other._fingerprint
    assert json.loads(used.backend_tokenizer.to_str())["truncation"]["max_length"] == 3


@pytest.mark.parametrize("change", ["phrase", "stem", "normalizer", "pre_tokenizer"])
def test_unusual_tokenizers_get_their_own_ids(tokenizer, change):
    odd = copy.deepcopy(tokenizer)
    if change == "phrase":
        odd.add_tokens(["the cat"])
    elif change == "stem":
        odd.add_tokens(["og"])
    elif change == "normalizer":
        odd.backend_tokenizer.normalizer = normalizers.Replace("cat sat", "dog")
    else:
        odd.backend_tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    text = "the cat sat. hi!it ran。the dog"
    assert (Encoder.of(odd).units is None) == (change == "normalizer")
    assert list(chain(*tokenized([text], odd)[0])) == odd(text, add_special_tokens=False).input_ids


def test_a_full_lexicon_starts_afresh(tokenizer, monkeypatch):
    monkeypatch.setattr(lexicon, "_MOST_UNITS", 10)
    fast = Encoder.of(tokenizer)
    for seed in range(3):
        parts = text_parts(pa.array(prose(20, seed)[:]["text"]), "text")
        assert fast.encode(parts, "en").values.tolist() == replace(fast, units=None).encode(parts, "en").values.tolist()


def test_lists_are_sentences_already_and_empty_rows_stay(tokenizer):
    documents = tokenized([["The cat. It ran.", "", "Hi\nhi"], None, []], tokenizer)
    assert [[tokenizer.decode(ids) for ids in rows] for rows in documents] == [["the cat. it ran.", "hi hi"], [], []]


def test_other_columns_stay(tokenizer):
    documents = Dataset.from_dict({"title": ["a"], "text": ["hi"]})
    stored = tokenize_documents(documents, tokenizer)
    assert stored[0]["title"] == "a" and "text" not in stored.column_names
    assert list(tokenize_documents(documents.to_iterable_dataset(), tokenizer)) == [stored[0]]
