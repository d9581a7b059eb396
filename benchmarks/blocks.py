"""Documents to blocks, beside the fastest engines doing nothing but tokenize, and beside run_mlm.py's two maps."""

import json
import os
import subprocess
import sys
import time
from itertools import chain
from pathlib import Path

from datasets import Dataset
from transformers import AutoTokenizer

import hf_batching as hb
from benchmarks.engines import in_two_maps
from benchmarks.harness import BERT, HERE, MODERNBERT, ROBERTA, XLMR, Result, baseline_folder, best, data
from hf_batching.tokenization.bulk_tokenizer import BulkTokenizer, engine_of

ROUNDS = 7
TOKENIZERS = {"BERT": BERT, "ModernBERT": MODERNBERT, "RoBERTa": ROBERTA, "XLM-R": XLMR}


def corpora():
    """Other prose is books, web text and WikiText."""
    yield "Wikipedia", hb.read_documents(data("text/wikipedia-en/articles.jsonl"))[:]["text"]
    files = [data("text/books"), data("text/bert-format"), data("text/wikitext-2-raw")]
    yield "other prose", hb.read_documents(files, boundary="file")[:]["text"]


def from_nothing(build, documents, tokenizer, **options):
    """Seconds for a build, with the tokenizer set up and no word remembered."""
    engine_of(BulkTokenizer.of(tokenizer)).forget()
    # Like the baselines, we get a first call that isn't timed, in which the allocator frees the discarded engine.
    hb.build_blocks(Dataset.from_dict({"text": ["a"]}), tokenizer)
    start = time.perf_counter()
    build(documents, tokenizer, **options)
    return time.perf_counter() - start


def run():
    env = {**os.environ, "PYTHONPATH": os.pathsep.join([str(baseline_folder("tokenizers1")), str(HERE.parent)])}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-m", "benchmarks.engines"], env=env, **pipes) as baseline:

        def ask(*work):
            print(json.dumps([*work, "tokenizer.json", "texts.json"]), file=baseline.stdin, flush=True)
            return float(baseline.stdout.readline())

        for corpus, texts in corpora():
            Path("texts.json").write_text(json.dumps(texts))
            for label, name in TOKENIZERS.items():
                yield from compare(f"{corpus} to blocks, {label}", texts, AutoTokenizer.from_pretrained(name), ask)


def compare(work, texts, tokenizer, ask):
    documents, backend = Dataset.from_dict({"text": texts}), tokenizer.backend_tokenizer
    backend.save("tokenizer.json")

    def stock(texts):
        return tokenizer(texts, return_attention_mask=False, return_token_type_ids=False).input_ids

    ours = hb.tokenize_documents(documents, tokenizer)[:]["input_ids"]
    assert [list(chain(*sentences)) for sentences in ours] == [ids[1:-1] for ids in stock(texts)]
    engines = ["tokenizers 1.0", *["gigatoken"] * (type(backend.model).__name__ == "BPE")]
    rounds = [
        [from_nothing(hb.build_blocks, documents, tokenizer), *(ask("alone", engine) for engine in engines)]
        for _ in range(ROUNDS)
    ]
    seconds, *alone = map(min, zip(*rounds, strict=True))
    for engine, theirs in zip(engines, alone, strict=True):
        yield Result(work, f"{engine} alone", seconds, theirs)
    fastest = min(ask("maps", engine) for engine in engines * 2)
    yield Result(work, "run_mlm.py's maps, fastest engine", seconds, fastest)
    yield Result(work, "run_mlm.py's maps, stock engine", seconds, best(lambda: in_two_maps(documents, stock), 1))
