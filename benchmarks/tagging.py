"""An epoch of tagging on the English Web Treebank's dev set, and windows over one long document."""

from itertools import chain

from datasets import Dataset
from torch.utils.data import DataLoader
from transformers import AutoTokenizer, DataCollatorForTokenClassification

import hf_batching as hb
from benchmarks.harness import BERT, XLMR, Result, best, data, in_turns


def run():
    rows, tokenizer = hb.read_conll(data("qe/en_ewt-ud-dev.conllu")), AutoTokenizer.from_pretrained(BERT)
    collator = hb.DataCollatorForTagging(tokenizer, sorted(set(chain(*rows["tags"]))))
    encoded, stock = collator.encode(rows), DataCollatorForTokenClassification(tokenizer)
    stored = encoded.select_columns(["input_ids", "labels"])
    for size in (8, 32):
        loaders = [
            DataLoader(hb.DatasetView(encoded), size, collate_fn=collator),
            DataLoader(stored, size, collate_fn=stock),
        ]
        assert all(ours[key].equal(theirs[key]) for ours, theirs in zip(*loaders, strict=True) for key in theirs)
        times = in_turns([lambda loader=loader: all(loader) for loader in loaders], 7)
        yield Result(f"Tagging epoch, batch {size}", "DataCollatorForTokenClassification, on stored ids", *times)

    xlmr, words = AutoTokenizer.from_pretrained(XLMR), list(chain(*rows["words"]))
    one, long = (Dataset.from_dict({"words": [own], "text": [" ".join(own)]}) for own in (words[:2000], words * 8))
    hb.split_windows(one, xlmr, max_length=512)
    seconds = best(lambda: hb.split_windows(one, xlmr, max_length=512))
    print(f"split_windows, XLM-R: {seconds * 1000:.0f} ms for 2,000 words, after the first call")
    seconds, size = (
        best(lambda: hb.split_windows(long, xlmr, max_length=512)),
        hb.split_windows(long, xlmr, max_length=512).data.nbytes,
    )
    print(f"split_windows, XLM-R: {seconds:.2f} s and {size / 1e6:.1f} MB for {len(words) * 8:,} words with their text")
