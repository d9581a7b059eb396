"""Repeated text must not give the label away."""

import random

import numpy as np
import pytest
from datasets import Dataset

from benchmarks.quality import Corpus, halves, measure
from hf_batching import build_pairs, read_documents, tokenize_documents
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
    rows, labels, separator = pairs[:]["input_ids"], np.array(pairs[:][pairs.column_names[2]]), tokenizer.sep_token_id
    found = measure(rows, labels, Corpus(documents), separator, 128)
    assert found["auc"] <= 0.52 and found["same counts"], found
    words, texts = {token for sentence in notice for token in sentence}, [halves(row, separator) for row in rows]
    ordinary = [number for number, (a, b) in enumerate(texts) if not words >= {*a, *b}]
    found = measure([rows[number] for number in ordinary], labels[ordinary], Corpus(documents), separator, 128)
    print(where, objective, found)
    assert abs(found["true"] - 0.5) <= 0.01 and found["whole sentences"] >= 0.93, found
