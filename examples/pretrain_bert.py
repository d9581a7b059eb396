"""Pretrain a tiny encoder, and score it on held-out documents.

With no arguments it trains a tokenizer and a BERT on Python's own help texts, and needs no download. Or give it a
corpus and a tokenizer, or a folder that `hf-batching pairs` or `hf-batching blocks` wrote.
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

from datasets import Dataset, load_dataset
from transformers import (
    AutoConfig,
    AutoModelForMaskedLM,
    AutoModelForPreTraining,
    AutoTokenizer,
    BertTokenizer,
    TrainingArguments,
    set_seed,
)

import hf_batching as hb

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("source", nargs="?", help="a corpus, or a folder of pairs or blocks")
parser.add_argument("--tokenizer", help="by default the folder's own, or one trained on the corpus")
parser.add_argument("--model-type", default="bert", choices=["bert", "albert", "roberta", "modernbert"])
parser.add_argument("--max-steps", type=int, default=-1, help="stop here, and not after three epochs")
parser.add_argument("--out", default="runs/bert")
args = parser.parse_args()
set_seed(0)

if args.source and Path(args.source, "hf_batching.json").exists():
    tokenizer = AutoTokenizer.from_pretrained(args.tokenizer or Path(args.source, "tokenizer"))
    rows = load_dataset(args.source)
else:
    if args.source:
        documents = hb.read_documents(args.source)
    else:  # The help texts are hard-wrapped, and a line break would end a sentence.
        documents = Dataset.from_dict({"text": [" ".join(text.split()) for text in sorted(set(topics.values()))]})
    documents = hb.hold_out(documents, share=0.1)
    if args.tokenizer:
        tokenizer = AutoTokenizer.from_pretrained(args.tokenizer)
    else:
        tokenizer = BertTokenizer().train_new_from_iterator(documents["train"]["text"], 1500, show_progress=False)
    if args.model_type in ("bert", "albert"):
        objective = "nsp" if args.model_type == "bert" else "sop"
        rows = hb.build_pairs(documents, tokenizer, block_size=128, objective=objective)
    else:
        rows = hb.build_blocks(documents, tokenizer, block_size=128)

longest = max(max(split["length"][:]) for split in rows.values())
config = AutoConfig.for_model(
    args.model_type,
    vocab_size=len(tokenizer),
    pad_token_id=tokenizer.pad_token_id,
    max_position_embeddings=longest + 2,  # RoBERTa counts positions from 2.
    hidden_size=128,
    num_hidden_layers=2,
    num_attention_heads=2,
    intermediate_size=256,
)
has_pairs = any(name.endswith("_label") for name in rows["train"].column_names)
trainer = hb.MaskedLMTrainer(
    (AutoModelForPreTraining if has_pairs else AutoModelForMaskedLM).from_config(config),
    TrainingArguments(args.out, max_steps=args.max_steps, learning_rate=1e-3),
    train_dataset=rows["train"],
    eval_dataset=rows.get("validation"),
    processing_class=tokenizer,
    budget=max(1024, longest),
)
if trainer.eval_dataset is None:
    print(f"Training loss: {trainer.train().training_loss:.3f}. For a held-out score, build with --hold-out.")
else:
    before = trainer.evaluate()
    trainer.train()
    after = trainer.evaluate()
    print(f"Held-out masked tokens guessed right: {after['eval_masked_accuracy']:.1%}.")
    print(f"Held-out loss: {before['eval_loss']:.3f} before training, {after['eval_loss']:.3f} after.")
