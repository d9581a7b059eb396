"""What adapting gains a task: Banking77's test accuracy, after fine-tuning on ten examples of each intent.

The base model is set beside the baseline's and ours. Each of those has made one pass over the unlabelled training
questions, with its defaults. A seed chooses the same examples for all three, so their differences are paired.
"""

import numpy as np
from datasets import load_dataset
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    PrinterCallback,
    Trainer,
    TrainingArguments,
    set_seed,
)

from benchmarks.adapting import CASES, HAS_BF16, QUIET, Rows, ours, theirs
from benchmarks.harness import apart, data
from hf_batching.adapt.device import keep_freed_memory

# These are the learning rate, the epochs and the number of seeds of fine-tuning.
TUNING = {"BERT-tiny": (1e-3, 20, 5), "DistilBERT": (1.5e-4, 8, 3)}


def accuracy(name, tokenizer, rate, epochs, seed):
    files = {split: str(data(f"fields/banking77/{split}.csv")) for split in ("train", "test")}
    splits = load_dataset("csv", data_files=files).class_encode_column("category").rename_column("category", "label")
    splits = splits.map(lambda rows: tokenizer(rows["text"]), batched=True)
    shuffled = splits["train"].shuffle(seed)
    labels = np.array(shuffled["label"][:])
    examples = shuffled.select(np.concatenate([np.flatnonzero(labels == label)[:10] for label in range(77)]))
    set_seed(seed)
    model = AutoModelForSequenceClassification.from_pretrained(name, num_labels=77, attn_implementation="eager")
    settings = {
        "num_train_epochs": epochs,
        "learning_rate": rate,
        "warmup_steps": 0.1,
        "per_device_train_batch_size": 32,
    }
    settings |= {"per_device_eval_batch_size": 64, "train_sampling_strategy": "group_by_length"}
    args = TrainingArguments("out", seed=seed, bf16=HAS_BF16, use_cpu=True, **settings, **QUIET)
    trainer = Trainer(model, args, train_dataset=examples, processing_class=tokenizer)
    trainer.remove_callback(PrinterCallback)
    keep_freed_memory()
    trainer.train()
    found = trainer.predict(splits["test"])
    return 100 * float((found.predictions.argmax(1) == found.label_ids).mean())


def with_error(values):
    return f"{np.mean(values):.1f} ± {np.std(values, ddof=1) / np.sqrt(len(values)):.1f}"


def run(*titles):
    for title in titles or TUNING:
        case, (rate, epochs, seeds) = CASES["DistilBERT"]._replace(model=CASES[title].model), TUNING[title]
        tokenizer, found = AutoTokenizer.from_pretrained(case.model), {}
        rows = Rows.of(case, tokenizer)
        for name, work in {"base": None, "the baseline's": (theirs, None), "ours": (ours, None, 1)}.items():
            adapted = work and apart(work[0], case, tokenizer, rows, 42, *work[1:])
            start = "last" if adapted else case.model
            found[name] = np.array([apart(accuracy, start, tokenizer, rate, epochs, seed) for seed in range(seeds)])
            gain = with_error(found[name] - found["base"])
            print(
                f"{title}, {name}: {with_error(found[name])}%, gain {gain}, {found[name].round(1)}, {adapted}",
                flush=True,
            )
    return []
