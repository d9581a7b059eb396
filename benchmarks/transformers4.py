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


if __name__ == "__main__":
    call = Path(sys.argv[1])
    function, args = pickle.loads(call.read_bytes())
    call.write_bytes(pickle.dumps(globals()[function](*args)))
