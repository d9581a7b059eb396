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

    view, collator, stock = (
        hb.DatasetView(pairs),
        hb.DataCollatorForPreTraining(tokenizer),
        DataCollatorForLanguageModeling(tokenizer),
    )
    batches = list(islice(DataLoader(view, 64, shuffle=True, collate_fn=list), BATCHES))
    batch = collator(batches[0])
    works = {
        **{form or "plain": loading(plain.with_format(form), stock) for form in (None, "numpy", "torch")},
        "ours, plain": loading(plain, collator),
        "ours": loading(view, collator),
        "words": loading(view, hb.DataCollatorForPreTraining(tokenizer, whole_word_mask=True)),
        "alone": lambda: all(map(collator, batches)),
        "copy": lambda: all([each.clone() for each in batch.values()] for _ in range(BATCHES)),
    }
    times = {name: seconds / BATCHES for name, seconds in zip(works, in_turns(list(works.values()), 8), strict=True)}
    print(
        "The stock collator, ms a batch:", {form: round(1000 * times[form], 2) for form in ("plain", "numpy", "torch")}
    )
    best = min(times[form] for form in ("plain", "numpy", "torch"))
    yield Result("Masked batch, DatasetView", "the stock collator, in its best format", times["ours"], best)
    yield Result("Masked batch, whole words", "the stock collator, in its best format", times["words"], best)
    yield Result("Masked batch, plain rows", "the stock collator, on plain rows", times["ours, plain"], times["plain"])
    yield Result("Masked batch, the collator alone", "a plain copy of the output", times["alone"], times["copy"])
