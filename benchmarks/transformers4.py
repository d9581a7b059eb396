"""The baselines' side of the benchmarks, run under transformers 4.40.2."""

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


def graphormer(batches, runs):
    """Seconds for all batches in both set-ups, what precomputing costs, and each batch's size and digest."""
    import numpy as np
    import pyximport

    from benchmarks.harness import digest

    pyximport.install(setup_args={"include_dirs": np.get_include()})
    from transformers.models.graphormer.collating_graphormer import GraphormerDataCollator, preprocess_item

    def shortest(work, rows):
        times = []
        for _ in range(runs):
            copies, result = [dict(row) for row in rows], None  # It writes into its rows.
            start = time.perf_counter()
            result = work(copies)
            times.append(time.perf_counter() - start)
        return min(times), result

    found = {"on the fly": 0, "preparing": 0, "precomputed": 0, "held": 0, "largest": 0, "digests": []}
    for rows in batches:
        for row in rows:  # It can't tell the width of no features.
            row["edge_attr"] = row["edge_attr"] or np.zeros((0, 3), np.int64)
        found["on the fly"] += shortest(GraphormerDataCollator(on_the_fly_processing=True), rows)[0]
        seconds, prepared = shortest(lambda copies: list(map(preprocess_item, copies)), rows)
        found["preparing"] += seconds
        found["held"] += sum(getattr(value, "nbytes", 0) for row in prepared for value in row.values())
        seconds, batch = shortest(GraphormerDataCollator(), prepared)
        found["precomputed"] += seconds
        found["largest"] = max(found["largest"], sum(tensor.nbytes for tensor in batch.values()))
        # Its model keeps only the first 5 edges of each path, and makes floats of the labels.
        batch = {**batch, "input_edges": batch["input_edges"][:, :, :, :5].clone(), "labels": batch["labels"].float()}
        found["digests"].append(digest(batch))
    return found


if __name__ == "__main__":
    call = Path(sys.argv[1])
    function, args = pickle.loads(call.read_bytes())
    call.write_bytes(pickle.dumps(globals()[function](*args)))
