"""Train a small Transformer to translate, with one TextField for each language, and score it with sacrebleu.

Give it the prefixes of line-aligned files, such as Multi30k's: train_translator.py multi30k/train multi30k/val
With no arguments it learns to translate digits from German to English. It needs: pip install sacrebleu
"""

import argparse
import random
import re
from pathlib import Path

import sacrebleu
from datasets import Dataset
from torch.utils.data import DataLoader
from transformers import MarianConfig, MarianMTModel, Trainer, TrainingArguments, set_seed

import hf_batching as hb

START, END = "<s>", "</s>"
tokenize = re.compile(r"\w+(?:[-']\w+)*|\S").findall


class BucketTrainer(hb.BudgetTrainerMixin, Trainer):
    """With `power=0`, its budget is a number of rows, which are grouped by length as BucketIterator grouped them."""


def read(prefix, source, target):
    """Hugging Face models call the source `input_ids` and the target `labels`."""
    paths = {"input_ids": Path(f"{prefix}.{source}"), "labels": Path(f"{prefix}.{target}")}
    return Dataset.from_dict(
        {name: path.read_text(encoding="utf-8-sig").rstrip("\n").split("\n") for name, path in paths.items()}
    )


def digits(count):
    german, english = "null eins zwei drei vier fünf".split(), "zero one two three four five".split()  # noqa: SIM905
    rows = [random.sample(range(6), random.randint(4, 6)) for _ in range(count)]
    return Dataset.from_dict(
        {
            name: [" ".join(words[digit] for digit in row) for row in rows]
            for name, words in [("input_ids", german), ("labels", english)]
        }
    )


def make_model(source, target, width):
    config = MarianConfig(
        vocab_size=len(source.vocab),
        decoder_vocab_size=len(target.vocab),
        share_encoder_decoder_embeddings=False,
        pad_token_id=target.pad_id,
        decoder_start_token_id=target.pad_id,
        eos_token_id=target.vocab[END],
        forced_eos_token_id=None,
        d_model=width,
        scale_embedding=True,
        init_std=width**-0.5,
        max_position_embeddings=256,
        **{f"{side}_layers": 2 for side in ("encoder", "decoder")},
        **{f"{side}_attention_heads": 4 for side in ("encoder", "decoder")},
        **{f"{side}_ffn_dim": 2 * width for side in ("encoder", "decoder")},
    )
    return MarianMTModel(config)


def translate(model, collator, sentences, num_beams=4):
    """Generate from rows that have no targets, so that the model can't see a reference."""
    translations, rows = [], [{"input_ids": sentence} for sentence in sentences]
    for batch in DataLoader(rows, batch_size=64, collate_fn=collator):
        longest = min(2 * batch.input_ids.shape[1], model.config.max_position_embeddings)
        ids = model.eval().generate(**batch.to(model.device), num_beams=num_beams, max_new_tokens=longest)
        for tokens in collator.fields["labels"].decode(ids):
            translations.append(" ".join(token for token in tokens if token not in (START, END)))
    return translations


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", nargs="?", help="the training files, without their suffixes")
    parser.add_argument("test", nargs="?", help="the files to score on, without their suffixes")
    parser.add_argument("--source", default="de", help="the suffix of the source files")
    parser.add_argument("--target", default="en", help="the suffix of the target files")
    parser.add_argument("--epochs", type=float, default=10)
    parser.add_argument("--out", default="runs/translator")
    args = parser.parse_args()
    set_seed(0)

    train = read(args.train, args.source, args.target) if args.train else digits(1000)
    if args.test:
        test = read(args.test, args.source, args.target)
    else:
        train, test = train.train_test_split(0.1, seed=0).values()

    options = {"tokenize": tokenize, "lower": True, "init_token": START, "eos_token": END}
    source = hb.TextField(**options).build_vocab(train["input_ids"], min_freq=2)
    target = hb.TextField(**options, is_target=True).build_vocab(train["labels"], min_freq=2)
    collator = hb.DataCollatorForFields({"input_ids": source, "labels": target})
    model = make_model(source, target, width=256 if args.train else 64)

    training = TrainingArguments(
        args.out,
        num_train_epochs=args.epochs,
        learning_rate=1e-3 if args.train else 5e-3,
        warmup_steps=0.1,
        save_strategy="no",
    )
    trainer = BucketTrainer(model, training, collator, hb.DatasetView(collator.encode(train)), budget=64, power=0)
    trainer.train()
    trainer.save_model()
    collator.save_pretrained(args.out)

    model = MarianMTModel.from_pretrained(args.out, use_kernels=False).to(model.device)
    collator = hb.DataCollatorForFields.from_pretrained(args.out, custom={"input_ids": tokenize, "labels": tokenize})
    translations = translate(model, collator, test["input_ids"])
    Path(args.out, "translations.txt").write_text("\n".join(translations) + "\n", encoding="utf-8")
    bleu = sacrebleu.corpus_bleu(translations, [test[:]["labels"]], lowercase=True, force=True)
    print(f"BLEU on {len(test):,} sentences: {bleu.score:.1f}")


if __name__ == "__main__":
    main()
