"""Pretrain a tiny BERT on sentence pairs, under default TrainingArguments.

With no arguments it builds pairs from Python's own help texts, and needs no download. Or give it a folder
that `hf-batching pairs` wrote.
"""

import argparse
import json
from pathlib import Path
from pydoc_data.topics import topics

from datasets import Dataset, load_dataset
from transformers import (
    AutoTokenizer,
    BertConfig,
    BertForPreTraining,
    BertTokenizer,
    Trainer,
    TrainingArguments,
    set_seed,
)

import hf_batching as hb

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("pairs", nargs="?", help="a folder of pairs")
parser.add_argument("--tokenizer", help="by default, the one that the folder's record names")
parser.add_argument("--max-steps", type=int, default=-1, help="stop here, and not after three epochs")
parser.add_argument("--out", default="runs/bert")
args = parser.parse_args()
set_seed(0)

if args.pairs:
    record = json.loads(Path(args.pairs, "hf_batching.json").read_text())["splits"]["train"]
    tokenizer = AutoTokenizer.from_pretrained(args.tokenizer or record["tokenizer"]["name"])
    pairs = load_dataset(args.pairs, split="train")
else:
    texts = sorted(set(topics.values()))[::2]
    tokenizer = BertTokenizer().train_new_from_iterator(texts, vocab_size=1500, show_progress=False)
    # The help texts are hard-wrapped, and a line break would end a sentence.
    documents = Dataset.from_dict({"text": [" ".join(text.split()) for text in texts]})
    pairs = hb.build_pairs(documents, tokenizer, block_size=64)

pairs = pairs.train_test_split(min(200, max(len(pairs) // 10, 1)), seed=0)
config = BertConfig(
    vocab_size=len(tokenizer),
    pad_token_id=tokenizer.pad_token_id,
    max_position_embeddings=max(512, *(max(split["length"][:]) for split in pairs.values())),
    hidden_size=128,
    num_hidden_layers=2,
    num_attention_heads=2,
    intermediate_size=256,
)
trainer = Trainer(
    BertForPreTraining(config),
    TrainingArguments(args.out, max_steps=args.max_steps),
    train_dataset=hb.DatasetView(pairs["train"]),
    eval_dataset=hb.DatasetView(pairs["test"]),
    data_collator=hb.DataCollatorForPreTraining(tokenizer, seed=0),  # Seeded: both evaluations mask alike.
    processing_class=tokenizer,
)
before = trainer.evaluate()["eval_loss"]
trainer.train()
print(f"Held-out loss: {before:.3f} before training, {trainer.evaluate()['eval_loss']:.3f} after.")
