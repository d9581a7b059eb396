"""A sentence-per-line file to pairs."""

from functools import partial
from itertools import chain
from pathlib import Path

from transformers import AutoTokenizer

import hf_batching as hb
from benchmarks.harness import BERT, ROBERTA, XLMR, Result, data, in_turns, with_transformers4
from benchmarks.quality import Corpus, measure
from hf_batching.corpus.encoding import encoder
from hf_batching.corpus.encoding.sentences import add_sentences

IDS_ONLY = {"add_special_tokens": False, "return_attention_mask": False, "return_token_type_ids": False}


def sentence_file():
    """The articles as documents of sentences, also written to sentences.txt."""
    documents = []
    for text in hb.read_documents(data("text/wikipedia-en/articles.jsonl"))["text"]:
        add_sentences(sentences := [], text, True, "en")
        documents += [[sentence.strip() for sentence in sentences]] * bool(sentences)
    Path("sentences.txt").write_text("\n\n".join(map("\n".join, documents)) + "\n", encoding="utf-8")
    return documents


def forget_words():
    encoder.load_backend.cache_clear()
    encoder._lexicon.cache_clear()


def only_calling(documents, tokenizer):
    return [tokenizer(document, **IDS_ONLY).input_ids for document in documents]


def from_nothing(tokenizer):
    forget_words()
    return hb.build_pairs(hb.read_documents("sentences.txt"), tokenizer, block_size=128)


def run():
    documents = sentence_file()
    for name, label in [(BERT, "BERT"), (ROBERTA, "RoBERTa"), (XLMR, "XLM-R")]:
        tokenizer = AutoTokenizer.from_pretrained(name)
        tokenized = hb.tokenize_documents(hb.read_documents("sentences.txt"), tokenizer)[:]["input_ids"]
        whole = tokenizer([" ".join(document) for document in documents], **IDS_ONLY).input_ids
        differ = sum(list(chain(*ours)) != theirs for ours, theirs in zip(tokenized, whole, strict=True))
        print(f"{label}: {differ} of {len(whole)} documents' ids differ from one tokenizer call on the document")
        assert name != BERT or not differ
        ours, calling = in_turns([partial(from_nothing, tokenizer), partial(only_calling, documents, tokenizer)], 3)
        if name == BERT:
            yield beside_the_old_dataset(tokenizer, tokenized, ours)
        yield Result(f"Text to pairs, {label}", "only calling the tokenizer", ours, calling)


def beside_the_old_dataset(tokenizer, tokenized, ours):
    Path("vocab.txt").write_text("\n".join(tokenizer.convert_ids_to_tokens(range(len(tokenizer)))), encoding="utf-8")
    runs = [with_transformers4("nsp_dataset", "vocab.txt", "sentences.txt", 128) for _ in range(2)]
    pairs, corpus = from_nothing(tokenizer)[:], Corpus(tokenized)
    for who, rows in [("ours", (pairs["input_ids"], pairs["next_sentence_label"])), ("4.40.2", runs[0][1:])]:
        figures = measure(*rows, corpus, tokenizer.sep_token_id, 128)
        figures["over the block size"] = sum(len(row) > 128 for row in rows[0]) / len(rows[0])
        print(f"Quality, {who}:", ", ".join(f"{name} {value:.5g}" for name, value in figures.items()))
    return Result(
        "Text to pairs, BERT", "transformers 4.40's NSP dataset, fast tokenizer", ours, min(run[0] for run in runs)
    )
