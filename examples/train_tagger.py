"""Train a tagger on whole documents that are longer than the model takes, and score every word.

Give it a file in CoNLL-2003's columns or in CoNLL-U. With no arguments it learns the names of a made-up language. The
encoder is small and untrained, and takes 64 pieces, unless --model names a pretrained one.
"""

import argparse
import random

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


def made_up():
    """A word's ending tells whether it is of a name, and of which kind."""
    endings = {"O": "as", "B-PER": "o", "I-PER": "a", "B-LOC": "e"}
    phrases = random.choices([["O"], ["B-PER"], ["B-PER", "I-PER"], ["B-LOC"]], [4, 1, 1, 1], k=random.randint(20, 250))
    tags = [tag for phrase in phrases for tag in phrase]
    stems = ("".join(map(random.choice, ["bdkmp", "aiu", "lrn"])) for _ in tags)
    return {"words": [stem + endings[tag] for stem, tag in zip(stems, tags, strict=True)], "tags": tags}


def entities(documents):
    """Each entity's document, first and last word, and kind. An I- after another kind opens one too."""
    found = []
    for number, tags in enumerate(documents):
        for at, (before, tag) in enumerate(zip(["O", *tags], tags, strict=False)):
            if tag.startswith("I-") and before[2:] == tag[2:]:
                found[-1] = (*found[-1][:2], at, tag[2:])
            elif tag != "O":
                found.append((number, at, at, tag[2:]))
    return set(found)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conll", nargs="?")
    parser.add_argument("--tags-column", help="such as xpos or chunk; by default UPOS, or the last column")
    parser.add_argument("--model", help="such as distilbert/distilbert-base-cased")
    parser.add_argument("--out", default="runs/tagger")
    args = parser.parse_args()
    set_seed(0)

    if args.conll:
        rows = hb.read_conll(args.conll, tags_column=args.tags_column, documents=True)
        if len(rows) < 5:  # The file marks no documents, so its sentences are held out.
            rows = hb.read_conll(args.conll, tags_column=args.tags_column)
    else:
        rows = Dataset.from_list([made_up() for _ in range(60)])
    documents = rows.train_test_split(0.2, seed=0)
    tags = sorted({tag for own in rows["tags"] for tag in own})
    names = {"id2label": dict(enumerate(tags)), "label2id": {tag: index for index, tag in enumerate(tags)}}
    if args.model:
        tokenizer = AutoTokenizer.from_pretrained(args.model)
        model = AutoModelForTokenClassification.from_pretrained(
            args.model, ignore_mismatched_sizes=True, use_kernels=False, **names
        )
    else:
        texts = [" ".join(words) for words in documents["train"]["words"]]
        tokenizer = BertTokenizer(do_lower_case=False, model_max_length=64)
        tokenizer = tokenizer.train_new_from_iterator(texts, vocab_size=2000, show_progress=False)
        sizes = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 256}
        config = BertConfig(vocab_size=len(tokenizer), max_position_embeddings=64, **names, **sizes)
        model = AutoModelForTokenClassification.from_config(config)

    # The length is saved with the tokenizer, so `tag` cuts the same windows when the model is loaded again.
    size = tokenizer.model_max_length = min(tokenizer.model_max_length, 128)
    collator = hb.DataCollatorForTagging(tokenizer, model.config.label2id)
    train = hb.DatasetView(collator.encode(hb.split_windows(documents["train"], tokenizer, max_length=size)))
    training = TrainingArguments(args.out, learning_rate=5e-5 if args.model else 2e-3)
    trainer = Trainer(model, training, collator, train, processing_class=tokenizer)
    trainer.train()
    trainer.save_model()

    guessed = hb.tag(model, collator, documents["test"])  # It has a list of tags for each document.
    true = documents["test"][:]["tags"]
    pairs = [pair for both in zip(guessed, true, strict=True) for pair in zip(*both, strict=True)]
    accuracy = sum(guess == tag for guess, tag in pairs) / len(pairs)
    print(f"Accuracy on all {len(pairs):,} words of {len(guessed)} held-out documents: {accuracy:.1%}.", end="")
    if all(tag == "O" or tag[:2] in ("B-", "I-") for tag in tags):
        ours, theirs = entities(guessed), entities(true)
        print(f" Entity F1: {2 * len(ours & theirs) / max(len(ours) + len(theirs), 1):.1%}.", end="")
    print()


if __name__ == "__main__":
    main()
