"""Inflections: one batch call, an epoch, and decoding. The garbage collector is on for both sides."""

import torch
from torch.utils.data import DataLoader
from transformers import PreTrainedTokenizerFast

import hf_batching as hb
from benchmarks.harness import Result, data, in_turns


def run():
    rows = hb.read_inflections(data("inflection") / "*-train-high")
    ours = hb.VocabFileTokenizer.from_dataset(rows)
    ours.save_pretrained("inflection")
    lemmas, features = rows[:]["lemma"] * 2, rows[:]["features"] * 2
    spelled = ["\t" + each.replace(";", "\t") for each in features]
    baseline = PreTrainedTokenizerFast.from_pretrained("inflection/source")
    assert baseline(lemmas, spelled).input_ids == ours(lemmas, features).input_ids
    bare = baseline.backend_tokenizer, list(zip(lemmas, spelled, strict=True))
    works = [
        lambda: ours(lemmas, features),
        lambda: baseline(lemmas, spelled),
        lambda: [row.ids for row in bare[0].encode_batch_fast(bare[1])],
    ]
    mine, wrapped, unwrapped = in_turns(works, 5)
    yield Result("100,000 inflections", "a Rust-backed PreTrainedTokenizerFast", mine, wrapped)
    yield Result("100,000 inflections", "its Rust tokenizer alone, for ids only", mine, unwrapped)
    yield from epochs(rows.shuffle(0).select(range(10_000)), ours)


def epochs(rows, tokenizer):
    """The baseline is what people write by hand: a list of rows, and a dict from symbols to ids."""
    source, listed = tokenizer.get_vocab(), rows.to_list()
    spellings = tokenizer.convert_target_ids_to_tokens(list(range(tokenizer.target_vocab_size)))
    target = {token: index for index, token in enumerate(spellings)}

    def padded(lists, fill):
        width = max(map(len, lists))
        return torch.tensor([ids + [fill] * (width - len(ids)) for ids in lists])

    def by_hand(batch):
        ids = padded([[1, *(source[s] for s in (*row["lemma"], *row["features"].split(";"))), 2] for row in batch], 0)
        labels = padded([[*(target[symbol] for symbol in row["form"]), 2] for row in batch], -100)
        return {"input_ids": ids, "attention_mask": (ids != 0).long(), "labels": labels}

    collator = hb.DataCollatorForInflection(tokenizer)
    view = hb.DatasetView(encoded := collator.encode(rows))
    for size in (8, 64):
        loaders = [DataLoader(view, size, collate_fn=collator), DataLoader(listed, size, collate_fn=by_hand)]
        assert all(ours[key].equal(theirs[key]) for ours, theirs in zip(*loaders, strict=True) for key in theirs)
        times = in_turns([lambda loader=loader: all(loader) for loader in loaders], 7)
        yield Result(f"Inflection epoch, batch {size}", "a dict look-up over a list", *times)
    labels = encoded[:]["labels"]
    works = [
        lambda: tokenizer.batch_decode(labels, skip_special_tokens=True),
        lambda: ["".join([spellings[index] for index in ids if index > 3]) for ids in labels],
    ]
    assert works[0]() == works[1]()
    yield Result("batch_decode of 10,000 forms", "a list look-up", *in_turns(works, 7))
