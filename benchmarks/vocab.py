"""One batch call on 100,000 inflections. The garbage collector is on for both."""

from transformers import PreTrainedTokenizerFast

import hf_batching as hb
from benchmarks.harness import Result, data, in_turns


def run():
    rows = hb.read_inflections(data("inflection") / "*-train-high")
    ours = hb.VocabFileTokenizer.from_dataset(rows)
    ours.save_pretrained("inflection")
    lemmas, features = rows[:]["lemma"] * 2, rows[:]["features"] * 2
    spelled = ["\t" + each.replace(";", "\t") for each in features]
    peer = PreTrainedTokenizerFast.from_pretrained("inflection/source")
    assert peer(lemmas, spelled).input_ids == ours(lemmas, features).input_ids
    bare = peer.backend_tokenizer, list(zip(lemmas, spelled, strict=True))
    works = [
        lambda: ours(lemmas, features),
        lambda: peer(lemmas, spelled),
        lambda: [row.ids for row in bare[0].encode_batch_fast(bare[1])],
    ]
    mine, wrapped, unwrapped = in_turns(works, 5)
    yield Result("100,000 inflections", "a Rust-backed PreTrainedTokenizerFast", mine, wrapped)
    yield Result("100,000 inflections", "its Rust tokenizer alone, for ids only", mine, unwrapped)
