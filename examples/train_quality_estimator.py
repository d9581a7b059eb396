"""Train a word- and gap-level quality estimator that encodes a translation and its source together.

Give it a folder with train.src, train.mt, train.tags and the same for dev, as in MLQE-PE. With no arguments it
learns to spot planted errors. The encoder is small and untrained, unless --model names a pretrained one.
"""

import argparse
import random
from pathlib import Path

import numpy as np
import torch
from datasets import Dataset
from torch import nn
from transformers import (
    AutoModel,
    AutoTokenizer,
    BertConfig,
    BertModel,
    BertTokenizer,
    Trainer,
    TrainingArguments,
    set_seed,
)

import hf_batching as hb


class Estimator(nn.Module):
    def __init__(self, encoder):
        super().__init__()
        self.encoder, width = encoder, encoder.config.hidden_size
        self.word, self.gap = nn.Linear(width, 2), nn.Linear(2 * width, 2)

    def forward(self, mt, labels=None):
        hidden = self.encoder(mt.input_ids, mt.attention_mask, token_type_ids=mt.get("token_type_ids"))[0]
        words = hb.pool_words(hidden, mt, how="mean")  # The source's words are at mt.pair.
        beside = nn.functional.pad(words, (0, 0, 1, 1))  # A gap is judged from the words on its two sides.
        logits = {"words": self.word(words), "gaps": self.gap(torch.cat([beside[:, :-1], beside[:, 1:]], dim=2))}
        if labels is None:
            return logits
        weights = {"words": [1.0, 4.0], "gaps": [1.0, 20.0]}  # BAD is rare.
        losses = (nn.functional.cross_entropy(logits[k].mT, labels[k], words.new_tensor(weights[k])) for k in logits)
        return {"loss": sum(losses), **logits}


def read(folder, split):
    suffixes = {"src": "src", "mt": "mt", "labels": "tags"}
    texts = {name: Path(folder, f"{split}.{end}").read_text(encoding="utf-8-sig") for name, end in suffixes.items()}
    return Dataset.from_dict({name: text.rstrip("\n").split("\n") for name, text in texts.items()})


def planted():
    """Counting from 1, in which 'oops' is a wrong word and a word is missing after 'and'."""
    words = [random.choices([str(number), "oops", "and"], [8, 1, 1])[0] for number in range(1, random.randint(4, 12))]
    tags = ["OK"] + [tag for word in words for tag in ("BAD" if word == each else "OK" for each in ("oops", "and"))]
    return {"src": " ".join(map(str, range(1, len(words) + 1))), "mt": " ".join(words), "labels": " ".join(tags)}


def mcc(logits, tags):
    """Matthews' coefficient is the correlation of the guessed and the true tags."""
    guesses, truth = logits.argmax(-1)[tags != -100], tags[tags != -100]
    return np.corrcoef(guesses, truth)[0, 1] if guesses.std() and truth.std() else 0.0


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?")
parser.add_argument("--model", help="such as FacebookAI/xlm-roberta-base, which wants a GPU")
parser.add_argument("--out", default="runs/quality")
args = parser.parse_args()
set_seed(0)

if args.folder:
    train, dev = read(args.folder, "train"), read(args.folder, "dev")
else:
    train, dev = (Dataset.from_list([planted() for _ in range(size)]) for size in (800, 100))
if args.model:
    tokenizer, encoder = AutoTokenizer.from_pretrained(args.model), AutoModel.from_pretrained(args.model)
else:
    texts = [*train["src"], *train["mt"]]
    tokenizer = BertTokenizer(do_lower_case=False, model_max_length=512)
    tokenizer = tokenizer.train_new_from_iterator(texts, vocab_size=8000, show_progress=False)
    sizes = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 256}
    encoder = BertModel(BertConfig(vocab_size=len(tokenizer), **sizes), add_pooling_layer=False)

words = hb.WordsField(tokenizer, pair="src")
tags = hb.TagsField(["OK", "BAD"], words="mt", gaps=True)
collator = hb.DataCollatorForFields({"mt": words, "labels": tags})
trainer = Trainer(Estimator(encoder), TrainingArguments(args.out), collator, hb.DatasetView(collator.encode(train)))
trainer.train()
(word_logits, gap_logits), truth, _ = trainer.predict(hb.DatasetView(dev))
print(f"MCC on dev: {mcc(word_logits, truth.words):.3f} for words, {mcc(gap_logits, truth.gaps):.3f} for gaps.")
