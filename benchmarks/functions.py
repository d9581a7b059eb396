"""The public functions that no other benchmark times, each beside the plain way to do its job."""

import json
import logging
import re
from collections import Counter
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from datasets import Dataset, load_dataset
from transformers import AutoTokenizer

import hf_batching as hb
from benchmarks.harness import BERT, Result, data, in_turns
from benchmarks.readers import cold, loaded


def vocabularies():
    rows = load_dataset("csv", data_files=str(data("fields/banking77/train.csv")), split="train")
    for copies in (1, 30):
        texts, labels = rows[:]["text"] * copies, rows[:]["category"] * copies
        times = in_turns(
            [
                lambda texts=texts: hb.TextField(lower=True).build_vocab(texts),
                lambda texts=texts: Counter(chain.from_iterable(text.lower().split() for text in texts)),
                lambda labels=labels: hb.LabelField().build_vocab(labels),
                lambda labels=labels: Counter(labels),
            ],
            3,
        )
        yield Result(f"`TextField.build_vocab`, {len(texts):,} questions", "a `Counter`", *times[:2])
        yield Result(f"`LabelField.build_vocab`, {len(labels):,} labels", "a `Counter`", *times[2:])
    forms = hb.read_inflections(data("inflection/finnish-train-high"))
    times = in_turns(
        [
            lambda: hb.VocabFileTokenizer.from_dataset(forms),
            lambda: Counter(
                chain(*forms[:]["lemma"], *forms[:]["form"], *(f.split(";") for f in forms[:]["features"]))
            ),
        ],
        3,
    )
    yield Result("`VocabFileTokenizer.from_dataset`, 10,000 rows", "a `Counter`", *times)


def vectors():
    logging.getLogger("hf_batching").setLevel(logging.ERROR)
    numbers = " ".join(f"{number:.5f}" for number in np.random.default_rng(0).normal(size=300))
    Path("vectors.txt").write_text("".join(f"w{word} {numbers}\n" for word in range(100_000)))
    field = hb.TextField().build_vocab([f"w{word}" for word in range(0, 100_000, 10)])

    def by_a_loop():
        found = np.zeros((len(field.vocab), 300), np.float32)
        with open("vectors.txt", encoding="utf-8") as file:
            for token, rest in (line.split(" ", 1) for line in file):
                if token in field.vocab:
                    found[field.vocab[token]] = rest.split()
        return torch.from_numpy(found)

    assert field.load_vectors("vectors.txt").equal(by_a_loop())
    times = in_turns([lambda: field.load_vectors("vectors.txt"), by_a_loop], 3)
    yield Result("`load_vectors`, 10,000 of 100,000 vectors of 300", "a loop that checks nothing", *times)


def corpora():
    articles, tokenizer = data("text/wikipedia-en/articles.jsonl"), AutoTokenizer.from_pretrained(BERT)
    Path("text.txt").write_bytes((data("text/bert-format/ewt-train.txt").read_bytes() + b"\n") * 15)
    Path("wiki").write_bytes(data("text/wikipedia-en/wiki_14").read_bytes() * 15)
    for name, path, baseline in [
        ("JSON Lines", articles, lambda: loaded("json", articles)),
        ("plain text", "text.txt", lambda: loaded("text", "text.txt", sample_by="paragraph")),
        ("WikiExtractor's output", "wiki", lambda: loaded("text", "wiki")),
    ]:
        times = cold(lambda path=path: hb.read_documents(path), baseline)
        yield Result(f"`read_documents`, 15 MB of {name}", "`load_dataset`", *times)
    texts = [json.loads(line)["text"] for line in articles.read_text(encoding="utf-8").split("\n") if line]
    documents = Dataset.from_dict({"text": texts})
    rows = hb.build_pairs(documents, tokenizer, block_size=128)
    times = in_turns([lambda: hb.tokenize_documents(documents, tokenizer), lambda: tokenizer(texts, verbose=False)], 2)
    yield Result("`tokenize_documents`, 14 MB", "the tokenizer's own call", *times)
    times = in_turns(
        [lambda: hb.hold_out(documents, 0.03), lambda: {hash(re.sub(r"\s", "", text)) for text in texts}], 2
    )
    yield Result("`hold_out`, 14 MB", "finding exact copies, white space aside", *times)
    names = map(str, range(100))
    times = in_turns([lambda: hb.save_pairs(rows, f"pairs{next(names)}"), lambda: rows.to_parquet("rows.parquet")], 3)
    yield Result("`save_pairs`, 30,000 pairs", "`to_parquet`", *times)
    times = cold(lambda: hb.load_pairs("pairs0"), lambda: loaded("parquet", "rows.parquet"))
    yield Result("`load_pairs`, 30,000 pairs", "`load_dataset`", *times)


def tensors():
    sentences = hb.read_conll(data("qe/en_ewt-ud-dev.conllu"))[:32]["words"]
    words = hb.WordsField(AutoTokenizer.from_pretrained(BERT))(sentences)
    hidden, biases = torch.randn(*words.input_ids.shape, 768), [torch.randn(len(row), len(row)) for row in sentences]
    pad = torch.nn.utils.rnn.pad_sequence

    def pooled():
        rows = zip(hidden, words.bounds, words.number_of_tokens.tolist(), strict=True)
        return pad([row[bounds[1 : count + 1]] for row, bounds, count in rows], batch_first=True)

    def padded():
        width = max(map(len, biases))
        return torch.stack([torch.nn.functional.pad(bias, (0, width - len(bias)) * 2) for bias in biases])

    assert hb.pool_words(hidden, words).equal(pooled())
    yield Result("`pool_words`, 32 rows", "a loop", *in_turns([lambda: hb.pool_words(hidden, words), pooled], 50))
    times = in_turns([lambda: hb.pad_attention_bias(biases), padded], 50)
    yield Result("`pad_attention_bias`, 32 rows", "a loop", *times)


def run():
    yield from (*vocabularies(), *vectors(), *corpora(), *tensors())
