"""The fastest tokenizing engines, in a process of their own: transformers can't be imported beside tokenizers 1.0.

Each line of standard input names a work, an engine, a tokenizer's file and a file of texts. The answer is the seconds
that it took, with the engine set up beforehand and its cache empty.
"""

import json
import sys
import time
from itertools import chain
from pathlib import Path


def in_two_maps(documents, encode):
    """run_mlm.py's method, less the columns that it makes and the collator can do without."""

    def group(batch):
        ids = list(chain.from_iterable(batch["input_ids"]))
        return {"input_ids": [ids[at : at + 512] for at in range(0, len(ids) - 511, 512)]}

    # Named fingerprints, or `map` would spend its time on pickling the engine.
    options = {"batched": True, "remove_columns": documents.column_names, "new_fingerprint": "ids"}
    tokenized = documents.map(lambda batch: {"input_ids": encode(batch["text"])}, **options)
    return tokenized.map(group, batched=True, new_fingerprint="blocks")


def load(engine, file):
    """Two functions of texts: the engine's quickest call, and one that gives lists."""
    if engine == "gigatoken":
        import gigatoken

        loaded = gigatoken.Tokenizer(file)
        return (
            lambda texts: loaded.encode_batch(texts, parallel=False),
            lambda texts: loaded.encode_batch_list(texts, parallel=False),
        )
    import tokenizers

    tokenizers.set_max_threads(1)
    loaded = tokenizers.Tokenizer.from_file(file).compile()
    return (
        lambda texts: loaded.encode_batch(texts, add_special_tokens=False),
        lambda texts: [each.ids for each in loaded.encode_batch(texts)],
    )


def serve():
    import datasets

    datasets.disable_progress_bars()
    for work, engine, file, corpus in map(json.loads, sys.stdin):
        texts, (alone, as_lists) = json.loads(Path(corpus).read_text()), load(engine, file)
        documents = datasets.Dataset.from_dict({"text": texts})
        alone([""])
        start = time.perf_counter()
        alone(texts) if work == "alone" else in_two_maps(documents, as_lists)
        print(time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    serve()
