"""A shuffled DataLoader over stored pairs, to masked batches of 64 x 512."""

from itertools import islice

from torch.utils.data import DataLoader
from transformers import AutoTokenizer, DataCollatorForLanguageModeling

import hf_batching as hb
from benchmarks.harness import BERT, Result, data, in_turns

BATCHES = 100


def run():
    tokenizer = AutoTokenizer.from_pretrained(BERT)
    pairs = hb.build_pairs(hb.read_documents(data("text/wikipedia-en/articles.jsonl")), tokenizer)
    plain = pairs.remove_columns("length")  # As Trainer would.

    def loading(dataset, collator):
        return lambda: all(islice(DataLoader(dataset, 64, shuffle=True, collate_fn=collator), BATCHES))

    view, collator = hb.DatasetView(pairs), hb.DataCollatorForPreTraining(tokenizer)
    batches = list(islice(DataLoader(view, 64, shuffle=True, collate_fn=list), BATCHES))
    batch = collator(batches[0])
    works = [
        loading(plain, DataCollatorForLanguageModeling(tokenizer)),
        loading(plain, collator),
        loading(view, collator),
        loading(view, hb.DataCollatorForPreTraining(tokenizer, whole_word_mask=True)),
        lambda: all(map(collator, batches)),
        lambda: all([each.clone() for each in batch.values()] for _ in range(BATCHES)),
    ]
    stock, from_lists, ours, words, alone, copy = (seconds / BATCHES for seconds in in_turns(works, 8))
    peer = "DataCollatorForLanguageModeling"
    yield Result("Masked batch, DatasetView", peer, ours, stock, 50)
    yield Result("Masked batch, whole words", peer, words, stock)
    yield Result("Masked batch, plain Dataset", peer, from_lists, stock, 5)
    yield Result("Masked batch, DatasetView", "a plain copy of the output", ours, copy)
    yield Result("Masked batch, the collator alone", "a plain copy of the output", alone, copy, 1 / 3)
