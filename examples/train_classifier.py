"""Train a bag-of-words classifier on TextField and LabelField, under default TrainingArguments.

Give it two CSV files, such as Banking77's. With no arguments it learns which of Python's help topics a line is from.
"""

import argparse
import re
from pydoc_data.topics import topics

from datasets import Dataset, load_dataset
from torch import nn
from transformers import Trainer, TrainingArguments, set_seed

import hf_batching as hb


class Classifier(nn.Module):
    def __init__(self, words, classes, width=512):
        super().__init__()
        self.embed = nn.EmbeddingBag(words, width, mode="sum", padding_idx=1)
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Dropout(0.1), nn.Linear(width, classes))
        nn.init.normal_(self.embed.weight, std=0.003)  # Small, so that the default learning rate moves it far.

    def forward(self, text, labels=None):
        logits = self.head(self.embed(text))
        return {**({} if labels is None else {"loss": nn.functional.cross_entropy(logits, labels)}), "logits": logits}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", nargs="?")
    parser.add_argument("test", nargs="?")
    parser.add_argument("--text-column", default="text")
    parser.add_argument("--label-column", default="category")
    parser.add_argument("--out", default="runs/classifier")
    args = parser.parse_args()
    set_seed(0)

    if args.train:
        files = [file for file in (args.train, args.test) if file]
        splits = [load_dataset("csv", data_files=file, split="train", keep_default_na=False) for file in files]
        splits = [
            Dataset.from_dict({"text": s[:][args.text_column], "labels": s[:][args.label_column]}) for s in splits
        ]
    else:
        names = ["debugger", "formatstrings", "string-methods", "import"]
        lines = [(line, name) for name in names for line in topics[name].splitlines() if len(line.split()) > 6]
        splits = [Dataset.from_list([{"text": line, "labels": name} for line, name in lines])]
    train, test = splits if len(splits) == 2 else splits[0].train_test_split(0.2, seed=0).values()

    text = hb.TextField(tokenize=re.compile(r"\w+|\S").findall, lower=True).build_vocab(train["text"])
    labels = hb.LabelField().build_vocab(train["labels"])
    collator = hb.DataCollatorForFields({"text": text, "labels": labels})

    model = Classifier(len(text.vocab), len(labels.vocab))
    trainer = Trainer(
        model, TrainingArguments(args.out), data_collator=collator, train_dataset=hb.DatasetView(collator.encode(train))
    )
    trainer.train()
    collator.save_pretrained(args.out)
    logits, truth, _ = trainer.predict(hb.DatasetView(test))
    print(f"{test[0]['text']!r} is predicted to be {labels.decode(logits.argmax(1))[0]!r}.")
    print(f"Accuracy: {100 * (logits.argmax(1) == truth).mean():.1f}%")


if __name__ == "__main__":
    main()
