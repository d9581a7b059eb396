"""fairseq's side of the benchmark. It runs in fairseq's own environment, as a script."""

import pickle
import sys
import time

import numpy as np
from fairseq.data import data_utils
from fairseq.data.legacy.block_pair_dataset import BlockPairDataset
from fairseq.data.legacy.masked_lm_dataset import MaskedLMDataset
from fairseq.data.legacy.masked_lm_dictionary import BertDictionary


def epoch(folder, vocabulary):
    lines = data_utils.load_indexed_dataset(f"{folder}/train", vocabulary)
    pairs = BlockPairDataset(lines, vocabulary, lines.sizes, 128, break_mode="doc", doc_break_size=1)
    specials = vocabulary.pad(), vocabulary.mask(), vocabulary.cls(), vocabulary.sep()
    masked = MaskedLMDataset(pairs, pairs.sizes, vocabulary, *specials)
    order = masked.ordered_indices()
    for at in range(0, len(order), 64):
        masked.collater([masked[row] for row in order[at : at + 64]])
    return pairs


def main(folder, out):
    np.random.seed(0)
    start = time.perf_counter()
    vocabulary = BertDictionary.load(f"{folder}/dict.txt")
    loaded = time.perf_counter()
    pairs = epoch(folder, vocabulary)
    seconds = loaded - start, time.perf_counter() - loaded
    rows = [
        (first.tolist(), second.tolist(), int(is_next))
        for first, second, is_next in map(pairs.__getitem__, range(len(pairs)))
    ]
    with open(out, "wb") as file:
        pickle.dump((seconds, rows), file)


if __name__ == "__main__":
    main(*sys.argv[1:])
