"""A sentence-per-line file to pairs."""

from pathlib import Path

from sentencex import segment
from transformers import AutoTokenizer

import hf_batching as hb
from benchmarks.blocks import from_nothing
from benchmarks.harness import BERT, Result, data, with_transformers4
from benchmarks.quality import Corpus, measure


def write_sentences():
    """The articles in BERT's format."""
    texts = hb.read_documents(data("text/wikipedia-en/articles.jsonl"))["text"]
    documents = ([each.strip() for line in text.split("\n") for each in segment("en", line)] for text in texts)
    Path("sentences.txt").write_text("\n\n".join("\n".join(filter(None, each)) for each in documents), encoding="utf-8")


def from_the_file(path, tokenizer):
    return hb.build_pairs(hb.read_documents(path), tokenizer, block_size=128)


def run():
    write_sentences()
    tokenizer = AutoTokenizer.from_pretrained(BERT)
    tokenized = hb.tokenize_documents(hb.read_documents("sentences.txt"), tokenizer)[:]["input_ids"]
    ours = min(from_nothing(from_the_file, "sentences.txt", tokenizer) for _ in range(5))
    yield beside_the_old_dataset(tokenizer, tokenized, ours)


def beside_the_old_dataset(tokenizer, tokenized, ours):
    Path("vocab.txt").write_text("\n".join(tokenizer.convert_ids_to_tokens(range(len(tokenizer)))), encoding="utf-8")
    runs = [with_transformers4("nsp_dataset", "vocab.txt", "sentences.txt", 128) for _ in range(2)]
    pairs, corpus = from_the_file("sentences.txt", tokenizer)[:], Corpus(tokenized)
    for who, rows in [("ours", (pairs["input_ids"], pairs["next_sentence_label"])), ("4.40.2", runs[0][1:])]:
        stats = measure(*rows, corpus, tokenizer.sep_token_id, 128)
        stats["over the block size"] = sum(len(row) > 128 for row in rows[0]) / len(rows[0])
        print(f"Quality, {who}:", ", ".join(f"{name} {value:.5g}" for name, value in stats.items()))
    return Result(
        "Text to pairs, BERT", "transformers 4.40's NSP dataset, fast tokenizer", ours, min(run[0] for run in runs)
    )
