"""A shuffled DataLoader over stored pairs, to masked batches of 64 x 512."""

from itertools import islice

from torch.utils.data import DataLoader
from transformers import AutoTokenizer, DataCollatorForLanguageModeling

import hf_batching as hb
from benchmarks.harness import BERT, Result, best, data

BATCHES = 100


def run():
    tokenizer = AutoTokenizer.from_pretrained(BERT)
    pairs = hb.build_pairs(hb.read_documents(data("text/wikipedia-en/articles.jsonl")), tokenizer)
    plain = pairs.remove_columns("length")  # As Trainer would.

    def a_batch(dataset, collator, repeats):
        loader = DataLoader(dataset, 64, shuffle=True, collate_fn=collator)
        return best(lambda: all(islice(loader, BATCHES)), repeats) / BATCHES

    collator = hb.DataCollatorForPreTraining(tokenizer)
    stock = a_batch(plain, DataCollatorForLanguageModeling(tokenizer), 3)
    ours = a_batch(hb.DatasetView(pairs), collator, 20)
    words = a_batch(hb.DatasetView(pairs), hb.DataCollatorForPreTraining(tokenizer, whole_word_mask=True), 20)
    batch = collator(hb.DatasetView(pairs).__getitems__(range(64)))
    copy = best(lambda: all([each.clone() for each in batch.values()] for _ in range(BATCHES)), 20) / BATCHES
    batches = list(islice(DataLoader(hb.DatasetView(pairs), 64, shuffle=True, collate_fn=list), BATCHES))
    alone = best(lambda: all(map(collator, batches)), 20) / BATCHES
    peer = "DataCollatorForLanguageModeling"
    yield Result("Masked batch, DatasetView", peer, ours, stock, 50)
    yield Result("Masked batch, whole words", peer, words, stock)
    yield Result("Masked batch, plain Dataset", peer, a_batch(plain, collator, 3), stock, 5)
    yield Result("Masked batch, DatasetView", "a plain copy of the output", ours, copy)
    yield Result("Masked batch, the collator alone", "a plain copy of the output", alone, copy, 1 / 3)
