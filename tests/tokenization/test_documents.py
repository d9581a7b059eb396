import copy
import json
import re
from itertools import chain, pairwise

import pytest
from datasets import Dataset
from tokenizers import normalizers, pre_tokenizers

from hf_batching import read_documents, tokenize_documents
from hf_batching.corpus.texts import Texts
from hf_batching.tokenization import byte_level, lexicon
from hf_batching.tokenization.sentence_splitting import merged, sentence_ends
from tests.support import ALBERT, BERT, MODERNBERT, ROBERTA, XLMR, pretrained, prose, shared
from tests.tokenization.test_own_ids import our_ids, own_ids


def tokenized(texts, tokenizer, **options):
    return tokenize_documents(Dataset.from_dict({"text": texts}), tokenizer, **options)[:]["input_ids"]


def sentences_of(text, language="en"):
    texts = Texts.of([text])
    bounds = merged(sentence_ends(texts, language), texts.offsets)
    return [text.encode()[start:end].decode() for start, end in pairwise(bounds)]


def test_sentences_keep_the_space_before_them():
    text = " Dr. Smith came.  He left\r\n\nNo stop here\n你好。我是。"
    assert sentences_of(text) == [" Dr. Smith came.", "  He left", "\r\n\nNo stop here", "\n你好。", "我是。"]


@pytest.mark.parametrize("sentence", ["这是一个句子。", "It is a sentence. "])
def test_long_lines_are_split_in_windows(sentence):
    found = sentences_of(sentence * 3000)
    assert [each.strip() for each in found] == [sentence.strip()] * 3000


@pytest.mark.parametrize("name", [BERT, ROBERTA, MODERNBERT, XLMR])
def test_ids_are_the_tokenizers_on_every_shared_text(name):
    for path in [*sorted(shared("text").glob("*/*")), shared("graphs/tox21.csv")]:
        # Text that spells a special token is tested below. `make bench` compares all of articles.jsonl.
        [text] = read_documents(path, boundary="file", format="text")[:]["text"]
        texts = [text[:100_000].replace("<unk>", "unk")]
        assert our_ids(pretrained(name), texts, "en") == own_ids(pretrained(name), texts), path


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (ROBERTA, ["One here.", " Two", "\n\nThree 你好。", "我是。\n"]),
        (MODERNBERT, ["One here.", " Two", "\n\nThree 你好。", "我是。\n"]),
        (XLMR, ["One here.", "Two", "Three 你好。", "我是。"]),
    ],
)
def test_sentences_are_found_among_the_whole_texts_ids(name, expected):
    [document] = tokenized(["One here. Two\n\nThree 你好。我是。\n"], pretrained(name))
    assert [pretrained(name).decode(ids) for ids in document] == expected


def test_listed_sentences_get_a_space_only_where_they_have_none():
    [document] = tokenized([["", "One.", "Two. ", "Three\nlines.", "", " Four.", ""]], pretrained(ROBERTA))
    assert [pretrained(ROBERTA).decode(ids) for ids in document] == ["One.", " Two.", " Three\nlines.", " Four."]


@pytest.mark.parametrize("name", [BERT, ROBERTA, XLMR])
def test_text_never_adds_a_special_token(name):
    tokenizer = pretrained(name)
    text = " ".join(tokenizer.all_special_tokens)
    [ids] = our_ids(tokenizer, [text])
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
    assert list(chain(*tokenized([text], odd)[0])) == odd(text, add_special_tokens=False).input_ids


def test_a_full_lexicon_starts_afresh(tokenizer, monkeypatch):
    monkeypatch.setattr(lexicon, "_MOST_PRETOKENS", 10)
    monkeypatch.setattr(byte_level, "_MOST_BYTES", 10)
    for each in (tokenizer, pretrained(ROBERTA), pretrained(ALBERT)):
        for seed in range(3):
            texts = [*prose(20, seed)["text"], "ＡÉ 😀 ▁ x" + "y" * 200]
            assert our_ids(each, texts, "en") == own_ids(each, texts)


def test_lists_are_sentences_already_and_empty_rows_stay(tokenizer):
    documents = tokenized([["The cat. It ran.", "", "Hi\nhi"], None, []], tokenizer)
    assert [[tokenizer.decode(ids) for ids in rows] for rows in documents] == [["the cat. it ran.", "hi hi"], [], []]


def test_other_columns_stay(tokenizer):
    documents = Dataset.from_dict({"title": ["a"], "text": ["hi"]})
    stored = tokenize_documents(documents, tokenizer)
    assert stored[0]["title"] == "a" and "text" not in stored.column_names
    assert list(tokenize_documents(documents.to_iterable_dataset(), tokenizer)) == [stored[0]]
