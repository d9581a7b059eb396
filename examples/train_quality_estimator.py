"""Train a word- and gap-level quality estimator that encodes a translation and its source together.

Give it a folder with train.src, train.mt, train.tags and the same for dev, as in MLQE-PE. If the folder has
.source_tags files, it also tags the source. It writes its predictions for dev as WMT's tag files, and scores those
files. With no arguments it learns to spot planted errors. The encoder is small and untrained, unless --model names a
pretrained one. To tag new.src and new.mt with the model that was saved in --out, give --predict new.
"""

import argparse
import random
from pathlib import Path

import numpy as np
import torch
from datasets import Dataset
from safetensors.torch import load_model
from torch import nn
from transformers import (
    AutoConfig,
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

SUFFIXES = {"src": "src", "mt": "mt", "labels": "tags", "source_labels": "source_tags"}
BAD_WEIGHTS = {"words": 4.0, "gaps": 20.0, "source": 4.0}  # BAD is rare.


class Estimator(nn.Module):
    def __init__(self, encoder):
        super().__init__()
        self.encoder, width = encoder, encoder.config.hidden_size
        self.word, self.gap, self.source = nn.Linear(width, 2), nn.Linear(2 * width, 2), nn.Linear(width, 2)

    def forward(self, mt, labels=None, source_labels=None):
        hidden = self.encoder(mt.input_ids, mt.attention_mask, token_type_ids=mt.get("token_type_ids"))[0]
        words = hb.pool_words(hidden, mt, how="mean")
        beside = nn.functional.pad(words, (0, 0, 1, 1))  # A gap is judged from the words on its two sides.
        logits = {
            "words": self.word(words),
            "gaps": self.gap(torch.cat([beside[:, :-1], beside[:, 1:]], dim=2)),
            "source": self.source(hb.pool_words(hidden, mt.pair, how="mean")),
        }
        if labels is None:
            return logits
        targets = dict(labels) if source_labels is None else {**labels, "source": source_labels}
        losses = (
            nn.functional.cross_entropy(logits[name].mT, target, words.new_tensor([1.0, BAD_WEIGHTS[name]]))
            for name, target in targets.items()
        )
        return {"loss": sum(losses), **logits}


def lines_of(path):
    return path.read_text(encoding="utf-8-sig").rstrip("\n").split("\n")


def read(prefix, required=("src", "mt", "labels")):
    paths = {name: Path(f"{prefix}.{suffix}") for name, suffix in SUFFIXES.items()}
    return Dataset.from_dict(
        {name: lines_of(path) for name, path in paths.items() if name in required or path.exists()}
    )


def planted():
    """Counting from 1, in which 'oops' is a wrong word and a word is missing after 'and'."""
    words = [random.choices([str(number), "oops", "and"], [8, 1, 1])[0] for number in range(1, random.randint(4, 12))]
    tags = ["OK"] + [tag for word in words for tag in ("BAD" if word == each else "OK" for each in ("oops", "and"))]
    return {"src": " ".join(map(str, range(1, len(words) + 1))), "mt": " ".join(words), "labels": " ".join(tags)}


def predict(folder, rows, name):
    """Load the saved model, write the rows' tags in WMT's format, and return the files by column."""
    collator, config = hb.DataCollatorForFields.from_pretrained(folder), AutoConfig.from_pretrained(folder)
    load_model(model := Estimator(AutoModel.from_config(config)), Path(folder, "model.safetensors"))
    encoded = collator.encode(rows.select_columns(["src", "mt"]))  # It has a list of pieces for each word.
    output = Trainer(model, TrainingArguments(folder), collator).predict(hb.DatasetView(encoded))
    words, gaps, source = (logits.argmax(-1) for logits in output.predictions)
    lengths = {column: [len(row) for row in encoded[column]] for column in ("mt", "src")}
    tags = {"labels": collator.fields["labels"].decode(words, lengths["mt"], gaps)}
    if "source_labels" in collator.fields:
        tags["source_labels"] = collator.fields["source_labels"].decode(source, lengths["src"])
    files = {column: Path(folder, f"{name}.predicted.{SUFFIXES[column]}") for column in tags}
    for column, path in files.items():
        path.write_text("".join(" ".join(row) + "\n" for row in tags[column]), encoding="utf-8")
    print("The predictions are in", " and ".join(map(str, files.values())))
    return files


def mcc(guessed_lines, true_lines, places):
    """Matthews' coefficient is the correlation of the guessed and the true tags, at some `places` of each line."""
    guesses, truth = (
        np.array([tag == "BAD" for line in lines for tag in line.split()[places]])
        for lines in (guessed_lines, true_lines)
    )
    return np.corrcoef(guesses, truth)[0, 1] if guesses.std() and truth.std() else 0.0


def train_and_score(args):
    if args.folder:
        train, dev = read(Path(args.folder, "train")), read(Path(args.folder, "dev"))
    else:
        train, dev = (Dataset.from_list([planted() for _ in range(size)]) for size in (800, 100))
    if args.model:
        tokenizer = AutoTokenizer.from_pretrained(args.model)
        encoder = AutoModel.from_pretrained(args.model, use_kernels=False)
    else:
        texts = [*train["src"], *train["mt"]]
        tokenizer = BertTokenizer(do_lower_case=False, model_max_length=512)
        tokenizer = tokenizer.train_new_from_iterator(texts, vocab_size=8000, show_progress=False)
        sizes = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 256}
        encoder = BertModel(BertConfig(vocab_size=len(tokenizer), **sizes))

    fields = {
        "mt": hb.WordsField(tokenizer, pair="src"),
        "labels": hb.TagsField(["OK", "BAD"], words="mt", gaps=True),
        "source_labels": hb.TagsField(["OK", "BAD"], words="src"),
    }
    collator = hb.DataCollatorForFields({name: fields[name] for name in fields if name in train.column_names})
    training = TrainingArguments(args.out, label_names=[name for name in collator.fields if name != "mt"])
    trainer = Trainer(Estimator(encoder), training, collator, hb.DatasetView(collator.encode(train)))
    trainer.train()
    trainer.save_model()
    encoder.config.save_pretrained(args.out)
    collator.save_pretrained(args.out)

    files = predict(args.out, dev, "dev")
    parts = [
        ("words", "labels", slice(1, None, 2)),
        ("gaps", "labels", slice(0, None, 2)),
        ("the source", "source_labels", slice(None)),
    ]
    scores = (
        f"{mcc(lines_of(files[name]), dev[name], places):.3f} for {title}"
        for title, name, places in parts
        if name in files and name in dev.column_names
    )
    print(f"MCC on dev: {', '.join(scores)}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--model", help="such as FacebookAI/xlm-roberta-base, which wants a GPU")
    parser.add_argument("--predict", metavar="PREFIX", help="tag PREFIX.src and PREFIX.mt with the model in --out")
    parser.add_argument("--out", default="runs/quality")
    args = parser.parse_args()
    set_seed(0)
    if args.folder or not args.predict:
        train_and_score(args)
    if args.predict:
        predict(args.out, read(args.predict, required=("src", "mt")), Path(args.predict).name)


if __name__ == "__main__":
    main()
