"""Repeated text must not give the label away."""

import random

import numpy as np
import pytest
from datasets import Dataset

from benchmarks.quality import Corpus, as_pairs, as_text, halves, length_auc, measure, whole_sentences
from hf_batching import build_pairs, read_documents, tokenize_documents
from hf_batching.store.metadata import Metadata
from tests.support import BERT, made_up_ids, pretrained, shared

NOTICE = "This page was last checked by the editors. Its text is free to copy and share. See the terms of use for more."


@pytest.fixture(scope="module", params=["made up", "wikipedia"])
def material(request, tokenizer):
    """A tokenizer, 6,000 paragraphs of several sentences, and a notice of three."""
    if request.param == "made up":
        return (
            tokenizer,
            made_up_ids(6000, sentences=(3, 7)),
            [list(range(a, b)) for a, b in [(50, 59), (59, 73), (73, 84)]],
        )
    articles = read_documents(shared("text/wikipedia-en/articles.jsonl"))[:]["text"]
    texts = Dataset.from_dict({"text": [NOTICE, *(part for text in articles for part in text.split("\n\n"))]})
    notice, *paragraphs = tokenize_documents(texts, pretrained(BERT))[:]["input_ids"]
    return pretrained(BERT), [sentences for sentences in paragraphs if len(sentences) > 2][:6000], notice


@pytest.mark.parametrize("objective", ["nsp", "sop"])
@pytest.mark.parametrize("where", [0.1, 0.3, "footer", "header"])
def test_lengths_hide_the_label(material, objective, where):
    (tokenizer, paragraphs, notice), draw = material, random.Random(0)
    if where in ("footer", "header"):
        documents = [each + notice if where == "footer" else notice + each for each in paragraphs]
    else:
        documents = [notice if draw.random() < where else each for each in paragraphs]
    pairs = build_pairs(Dataset.from_dict({"input_ids": documents}), tokenizer, block_size=128, objective=objective)
    rows, labels = pairs.data["input_ids"].to_pylist(), pairs.data[pairs.column_names[2]].to_numpy()
    separator = tokenizer.sep_token_id
    corpus = Corpus(documents)
    found = measure(rows, labels, corpus, separator, 128)
    assert found["auc"] <= 0.52 and found["same counts"], found
    words, texts = set().union(*map(as_text, notice)), as_pairs(rows, separator)
    ordinary = [number for number, (a, b) in enumerate(texts) if not words.issuperset(a + b)]
    assert abs(labels[ordinary].mean() - 0.5) <= 0.01
    assert whole_sentences([texts[number] for number in ordinary], corpus) >= 0.93


def lopsided(corpus):
    if corpus == "orders":
        second = "It was sent to customer {} by the usual carrier on a weekday."
        return [f"Order {number} shipped. {second.format(7 * number)}" for number in range(3000)]
    if corpus == "queries":
        rows = read_documents(shared("fields/banking77/train.csv"))
        return [text for text in rows[:]["text"] if len(text) > 80]
    draw = random.Random(0)

    def sentence(least, most):
        return " ".join(draw.choices(NOTICE.lower().replace(".", "").split(), k=draw.randint(least, most))).capitalize()

    return [f"{sentence(3, 20)}. {sentence(3, 20)}." for _ in range(3000 // corpus)] * corpus


@pytest.mark.parametrize("corpus", ["orders", "queries", 2, 5, 15, 20, 300])  # The numbers are of copies.
def test_lengths_hide_the_order_of_halves(corpus):
    tokenizer = pretrained(BERT)
    rows = build_pairs(Dataset.from_dict({"text": lopsided(corpus)}), tokenizer, objective="sop")[:]
    a, b = zip(*(map(len, halves(row, tokenizer.sep_token_id)) for row in rows["input_ids"]), strict=True)
    assert length_auc(a, b, rows["sentence_order_label"], np.arange(len(a))) <= 0.52


@pytest.mark.parametrize("copies", [15, 16, 100])
def test_next_sentence_swaps_only_text_that_has_no_partner(tokenizer, copies):
    documents = made_up_ids(30, sentences=(3, 9))
    stats = Metadata.of(build_pairs(Dataset.from_dict({"input_ids": documents * copies}), tokenizer)).stats
    assert stats["swapped_pairs"] <= 0.02 * stats["pairs"] and abs(stats["true_pairs"] / stats["pairs"] - 0.5) < 0.02
    stats = Metadata.of(build_pairs(Dataset.from_dict({"input_ids": documents[:1] * 100}), tokenizer)).stats
    assert 45 <= stats["swapped_pairs"] <= stats["pairs"] - stats["true_pairs"]


@pytest.mark.parametrize("copies", [5, 15, 16])
def test_next_sentence_hides_the_label_in_copies_of_a_few_notices(tokenizer, copies):
    documents = Dataset.from_dict({"input_ids": made_up_ids(10, sentences=(2, 2)) * copies})
    rows = build_pairs(documents, tokenizer, passes=20)[:]
    a, b = zip(*(map(len, halves(row, 3)) for row in rows["input_ids"]), strict=True)
    assert length_auc(a, b, rows["next_sentence_label"], np.arange(len(a))) <= 0.52
