"""Pretrain a tiny BERT on next-sentence pairs with the stock Trainer.

The corpus is a text file, a fairseq data-bin folder or, by default, Python's own help texts.
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

from datasets import Dataset
from transformers import (
    AutoTokenizer,
    BertConfig,
    BertForPreTraining,
    BertTokenizer,
    Trainer,
    TrainingArguments,
    set_seed,
)
from transformers.trainer_utils import get_last_checkpoint

import hf_batching as hb

BLOCK_SIZE = 128


def read_data_bin(folder, task):
    """Return the documents to train on and to score, and their tokenizer."""
    documents = hb.read_fairseq(folder)
    if "validation" not in documents:
        documents["train"], documents["validation"] = documents["train"].train_test_split(0.1, seed=0).values()
    documents.pop("test", None)
    return documents, hb.read_dictionary(Path(folder, "dict.txt"), task)


def read_text(corpus, checkpoint):
    """Return the documents to train on and to score, and a tokenizer that is trained on the former."""
    if corpus:
        documents = hb.read_documents(corpus)
    else:  # The help texts are hard-wrapped, and a line break would end a sentence.
        documents = Dataset.from_dict({"text": [" ".join(text.split()) for text in sorted(set(topics.values()))]})
    documents = hb.hold_out(documents, share=0.2)
    if checkpoint:  # Training a tokenizer twice may give two vocabularies.
        return documents, AutoTokenizer.from_pretrained(checkpoint)
    texts = documents["train"]["text"]
    return documents, BertTokenizer().train_new_from_iterator(texts, 1500, min_frequency=2, show_progress=False)


def best_ids(logits, labels):
    """Keep only each prediction, since the logits of a whole evaluation would not fit in memory."""
    token_logits, pair_logits = logits
    return token_logits.argmax(-1), pair_logits.argmax(-1)


def accuracies(predictions):
    (tokens, pairs), (labels, pair_labels) = predictions.predictions, predictions.label_ids
    return {"masked_accuracy": (tokens == labels)[labels != -100].mean(), "nsp_accuracy": (pairs == pair_labels).mean()}


def make_trainer(model, tokenizer, pairs, out, max_steps=-1):
    model.accepts_loss_kwargs = False  # Otherwise Trainer multiplies BERT's loss by the accumulation steps.
    training = TrainingArguments(
        out,
        max_steps=max_steps,
        learning_rate=1e-3,
        per_device_train_batch_size=8,
        gradient_accumulation_steps=2,
        eval_strategy="epoch",
        save_strategy="epoch",
        save_total_limit=2,
    )
    return Trainer(
        model,
        training,
        # With a seed, masks follow a batch's content. Evaluation has the same batches each time, and training others.
        hb.DataCollatorForPreTraining(tokenizer, seed=0),
        train_dataset=hb.DatasetView(pairs["train"]),  # Through a view, the collator checks the rows' tokenizer.
        eval_dataset=hb.DatasetView(pairs["validation"]),
        processing_class=tokenizer,
        preprocess_logits_for_metrics=best_ids,
        compute_metrics=accuracies,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="?", help="a file, a folder or a URL of text, or a data-bin folder")
    parser.add_argument("--task", help="legacy_masked_lm or masked_lm, for a data-bin folder with no preprocess.log")
    parser.add_argument("--out", default="runs/bert", help="the folder for the checkpoints and the model")
    parser.add_argument("--max-steps", type=int, default=-1, help="stop here, and not after three epochs")
    parser.add_argument("--resume", action="store_true", help="resume from the last checkpoint in --out")
    args = parser.parse_args()
    checkpoint = get_last_checkpoint(args.out) if args.resume and Path(args.out).is_dir() else None
    if args.resume and not checkpoint:
        parser.error(f"{args.out} holds no checkpoint.")
    set_seed(0)

    is_binarized = args.corpus and any(Path(args.corpus).glob("*.idx"))
    documents, tokenizer = read_data_bin(args.corpus, args.task) if is_binarized else read_text(args.corpus, checkpoint)
    pairs = hb.build_pairs(documents, tokenizer, block_size=BLOCK_SIZE)
    config = BertConfig(
        vocab_size=len(tokenizer),
        pad_token_id=tokenizer.pad_token_id,
        max_position_embeddings=BLOCK_SIZE,
        hidden_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=256,
    )
    trainer = make_trainer(BertForPreTraining(config), tokenizer, pairs, args.out, args.max_steps)
    before = trainer.evaluate()["eval_loss"]
    trainer.train(resume_from_checkpoint=checkpoint)
    trainer.save_model()

    saved = BertForPreTraining.from_pretrained(args.out, use_kernels=False)
    after = make_trainer(saved, AutoTokenizer.from_pretrained(args.out), pairs, args.out).evaluate()
    print(
        f"Held-out loss: {before:.3f} before training, {after['eval_loss']:.3f} after. Masked-token accuracy "
        f"{after['eval_masked_accuracy']:.1%}, NSP accuracy {after['eval_nsp_accuracy']:.1%}."
    )


if __name__ == "__main__":
    main()
