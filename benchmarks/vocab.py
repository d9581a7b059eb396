"""One batch call on 100,000 inflections."""

from transformers import PreTrainedTokenizer, PreTrainedTokenizerFast

import hf_batching as hb
from benchmarks.harness import Result, data, in_turns


class HooksOnly(PreTrainedTokenizer):
    """The standard hooks, and nothing else."""

    def __init__(self, ids):
        self.ids = ids
        super().__init__(pad_token="<pad>", bos_token="<s>", eos_token="</s>", unk_token="<unk>")

    @property
    def vocab_size(self):
        return len(self.ids)

    def get_vocab(self):
        return dict(self.ids)

    def _tokenize(self, text):
        return text[1:].split("\t") if text.startswith("\t") else list(text)

    def _convert_token_to_id(self, token):
        return self.ids.get(token, 3)

    def build_inputs_with_special_tokens(self, first, second=None):
        return [1, *first, *(second or []), 2]


def run():
    rows = hb.read_inflections(data("inflection") / "*-train-high")
    ours = hb.VocabFileTokenizer.from_dataset(rows)
    ours.save_pretrained("inflection")
    lemmas, features = rows[:]["lemma"] * 2, rows[:]["features"] * 2
    spelled = ["\t" + each.replace(";", "\t") for each in features]
    peers = [
        ("a subclass with only the hooks", HooksOnly(ours.get_vocab()), 8),
        ("the Rust-backed wrapper", PreTrainedTokenizerFast.from_pretrained("inflection/source"), 1),
    ]
    for name, peer, target in peers:
        assert peer(lemmas, spelled).input_ids == ours(lemmas, features).input_ids
        times = in_turns([lambda: ours(lemmas, features), lambda peer=peer: peer(lemmas, spelled)], 3)
        yield Result("100,000 inflections", name, *times, target)
