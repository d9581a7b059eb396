"""Train a part-of-speech tagger on whole documents that are longer than the model takes, and score every word.

Give it a CoNLL-U file. With no arguments it learns the word classes of a made-up language. The encoder is small and
untrained, and takes 64 pieces, unless --model names a pretrained one.
"""

import argparse
import random
from pathlib import Path

from datasets import Dataset
from transformers import (
    AutoModelForTokenClassification,
    AutoTokenizer,
    BertConfig,
    BertTokenizer,
    Trainer,
    TrainingArguments,
    set_seed,
)

import hf_batching as hb


def read_conllu(path):
    """One row for each `# newdoc`. Ranges such as 3-4 and empty nodes such as 8.1 are no words."""
    documents = [{"words": [], "tags": []}]
    for line in Path(path).read_text(encoding="utf-8-sig").split("\n"):
        if line.startswith("# newdoc") and documents[-1]["words"]:
            documents.append({"words": [], "tags": []})
        elif line.partition("\t")[0].isdigit():
            _, word, _, tag, *_ = line.split("\t")
            documents[-1]["words"].append(word)
            documents[-1]["tags"].append(tag)
    return documents


def made_up():
    """A word's ending gives its class."""
    endings = {"NOUN": "o", "VERB": "as", "ADJ": "a", "ADV": "e"}
    tags = random.choices(list(endings), k=random.randint(20, 300))
    stems = ("".join(map(random.choice, ["bdkmp", "aiu", "lrn"])) for _ in tags)
    return {"words": [stem + endings[tag] for stem, tag in zip(stems, tags, strict=True)], "tags": tags}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("conllu", nargs="?")
parser.add_argument("--model", help="such as distilbert/distilbert-base-uncased")
parser.add_argument("--out", default="runs/tagger")
args = parser.parse_args()
set_seed(0)

rows = read_conllu(args.conllu) if args.conllu else [made_up() for _ in range(60)]
documents = Dataset.from_list(rows).train_test_split(0.2, seed=0)
tags = sorted({tag for row in rows for tag in row["tags"]})
if args.model:
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForTokenClassification.from_pretrained(args.model, num_labels=len(tags))
else:
    texts = [" ".join(words) for words in documents["train"]["words"]]
    tokenizer = BertTokenizer(do_lower_case=False, model_max_length=64)
    tokenizer = tokenizer.train_new_from_iterator(texts, vocab_size=2000, show_progress=False)
    sizes = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 256}
    config = BertConfig(vocab_size=len(tokenizer), max_position_embeddings=64, num_labels=len(tags), **sizes)
    model = AutoModelForTokenClassification.from_config(config)

windows = hb.split_windows(documents, tokenizer, max_length=min(tokenizer.model_max_length, 128))
train, test = hb.DatasetView(windows["train"]), hb.DatasetView(windows["test"])
collator = hb.DataCollatorForTagging(tokenizer, tags)
trainer = Trainer(model, TrainingArguments(args.out, learning_rate=5e-5 if args.model else 2e-3), collator, train)
trainer.train()

guessed = collator.decode(trainer.predict(test), test)  # One list of tags for each document.
pairs = [pair for both in zip(guessed, documents["test"]["tags"], strict=True) for pair in zip(*both, strict=True)]
accuracy = sum(guess == tag for guess, tag in pairs) / len(pairs)
print(f"Accuracy on all {len(pairs):,} words of {len(guessed)} held-out documents: {accuracy:.1%}")
