"""Train a small Marian with separate vocabularies to inflect words, and score it in a new process.

Give it SIGMORPHON files (lemma, form, features). With no arguments it learns the endings of made-up verbs.
For G2P, with a word and its phonemes on each line, add: --columns lemma,form --target-separator " "
"""

import argparse
import random
import subprocess
import sys

from datasets import Dataset
from transformers import MarianConfig, MarianMTModel, Seq2SeqTrainer, Seq2SeqTrainingArguments, set_seed

import hf_batching as hb


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", nargs="?")
    parser.add_argument("dev", nargs="?")
    parser.add_argument("--columns", default="lemma,form,features", type=lambda names: names.split(","))
    parser.add_argument("--target-separator", default="")
    parser.add_argument("--max-steps", type=int, help="3,000 for files, and 400 for the made-up verbs")
    parser.add_argument("--out", default="runs/inflection")
    parser.add_argument("--score-only", action="store_true", help="score the checkpoint in --out")
    args = parser.parse_args()
    set_seed(0)

    if args.dev:
        train, dev = (hb.read_inflections(file, columns=args.columns) for file in (args.train, args.dev))
    elif args.train:
        train, dev = hb.read_inflections(args.train, columns=args.columns).train_test_split(0.1, seed=0).values()
    else:
        endings = {"V;PST": "ed", "V;3;SG": "s", "V.PTCP;PRS": "ing"}
        stems = sorted({"".join(map(random.choice, ["bdfgklmp", "aeiou", "lrn", "kmpt"])) for _ in range(2000)})
        rows = [{"lemma": stem, "form": stem + end, "features": tag} for stem in stems for tag, end in endings.items()]
        train, dev = Dataset.from_list(rows).train_test_split(0.1, seed=0).values()

    if args.score_only:
        tokenizer = hb.VocabFileTokenizer.from_pretrained(args.out)
        model = MarianMTModel.from_pretrained(args.out, use_kernels=False)
        guesses = hb.inflect(model, tokenizer, dev)
        right = sum(guess == form for guess, form in zip(guesses, dev["form"], strict=True))
        print(f"Exact match: {right / len(dev):.1%}. Word error rate: {1 - right / len(dev):.1%}.")
        return

    tokenizer = hb.VocabFileTokenizer.from_dataset(train, target_separator=args.target_separator)
    config = MarianConfig(
        vocab_size=len(tokenizer),
        decoder_vocab_size=tokenizer.target_vocab_size,
        share_encoder_decoder_embeddings=False,
        pad_token_id=tokenizer.pad_token_id,
        decoder_start_token_id=tokenizer.bos_token_id,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        forced_eos_token_id=None,
        d_model=128,
        scale_embedding=True,
        max_position_embeddings=256,
        **{f"{side}_layers": 2 for side in ("encoder", "decoder")},
        **{f"{side}_attention_heads": 4 for side in ("encoder", "decoder")},
        **{f"{side}_ffn_dim": 256 for side in ("encoder", "decoder")},
    )
    model = MarianMTModel(config)
    collator = hb.DataCollatorForInflection(tokenizer, model=model)
    trainer = Seq2SeqTrainer(
        model,
        Seq2SeqTrainingArguments(
            args.out,
            max_steps=args.max_steps or (3000 if args.train else 400),
            per_device_train_batch_size=64,
            learning_rate=2e-3,
            warmup_steps=0.1,
            label_smoothing_factor=0.1,
            save_strategy="no",
        ),
        train_dataset=hb.DatasetView(collator.encode(train)),
        data_collator=collator,
        processing_class=tokenizer,
    )
    trainer.train()
    trainer.save_model()
    print(subprocess.check_output([sys.executable, __file__, *sys.argv[1:], "--score-only"], text=True), end="")


if __name__ == "__main__":
    main()
