"""Pretrain a tiny BERT in Python, on sentence pairs from your corpus or else from Python's own help texts.

`hf-batching train` does this and more from the shell.
"""

import argparse
from pydoc_data.topics import topics

from datasets import Dataset
from transformers import BertConfig, BertForPreTraining, BertTokenizer, TrainingArguments, set_seed

import hf_batching as hb

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("corpus", nargs="?", help="a file, a folder or a URL")
parser.add_argument("--max-steps", type=int, default=-1, help="stop here, and not after three epochs")
args = parser.parse_args()
set_seed(0)

if args.corpus:
    documents = hb.read_documents(args.corpus)
else:  # The help texts are hard-wrapped, and a line break would end a sentence.
    documents = Dataset.from_dict({"text": [" ".join(text.split()) for text in sorted(set(topics.values()))]})
documents = hb.hold_out(documents, share=0.2)
texts = documents["train"]["text"]
tokenizer = BertTokenizer().train_new_from_iterator(texts, 1500, min_frequency=2, show_progress=False)
pairs = hb.build_pairs(documents, tokenizer, block_size=128)

config = BertConfig(
    vocab_size=len(tokenizer), hidden_size=128, num_hidden_layers=2, num_attention_heads=2, intermediate_size=256
)
trainer = hb.MaskedLMTrainer(
    BertForPreTraining(config),
    TrainingArguments("runs/bert", max_steps=args.max_steps, learning_rate=1e-3),
    train_dataset=pairs["train"],
    eval_dataset=pairs["validation"],
    processing_class=tokenizer,
    budget=1024,
    mask_schedule=(0.4, 0.15),
)
before = trainer.evaluate()
trainer.train()
print(f"Held-out loss: {before['eval_loss']:.3f} before training, {trainer.evaluate()['eval_loss']:.3f} after.")
