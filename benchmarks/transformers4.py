"""The peers' side of the benchmarks, run under transformers 4.40.2."""

import pickle
import random
import sys
import time
from pathlib import Path

import transformers

assert transformers.__version__ == "4.40.2"
transformers.logging.set_verbosity_error()


def nsp_dataset(vocabulary, text, block_size):
    tokenizer = transformers.BertTokenizerFast(vocabulary)
    build = transformers.TextDatasetForNextSentencePrediction
    random.seed(0)
    start = time.perf_counter()
    examples = build(tokenizer, text, block_size, overwrite_cache=True).examples
    seconds = time.perf_counter() - start
    return (
        seconds,
        [row["input_ids"].tolist() for row in examples],
        [int(row["next_sentence_label"]) for row in examples],
    )


def graphormer(batches, repeats):
    """The seconds for all batches, their greatest size in bytes, and a digest of each."""
    import numpy as np
    import pyximport

    from benchmarks.harness import digest

    pyximport.install(setup_args={"include_dirs": np.get_include()})
    from transformers.models.graphormer.collating_graphormer import GraphormerDataCollator

    collate = GraphormerDataCollator(on_the_fly_processing=True)
    seconds, size, digests = 0, 0, []
    for rows in batches:
        for row in rows:  # It can't tell the width of no features.
            row["edge_attr"] = row["edge_attr"] or np.zeros((0, 3), np.int64)
        times = []
        for _ in range(repeats):
            copies, batch = [dict(row) for row in rows], None
            start = time.perf_counter()
            batch = collate(copies)
            times.append(time.perf_counter() - start)
        seconds, size = seconds + min(times), max(size, sum(tensor.nbytes for tensor in batch.values()))
        # Its model keeps only the first 5 edges of each path, and makes floats of the labels.
        digests.append(
            digest({**batch, "input_edges": batch["input_edges"][:, :, :, :5], "labels": batch["labels"].float()})
        )
    return seconds, size, digests


if __name__ == "__main__":
    call = Path(sys.argv[1])
    function, args = pickle.loads(call.read_bytes())
    call.write_bytes(pickle.dumps(globals()[function](*args)))
