"""What the tests do on two ranks. Starting those takes long, so torchrun starts this file once, for all of it."""

import gc
import sys

import datasets
import pytest
import torch
import transformers
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from transformers import AutoTokenizer, BertForNextSentencePrediction, TrainingArguments

import hf_batching as hb
from hf_batching.cli import app
from tests.support import arguments, prose, tiny_config
from tests.training.support import BudgetTrainer, Recording, masked_rows, model_of, one_step, padded

SIZES = [1 + row % 9 for row in range(101)]


def pairs(tokenizer):
    return hb.build_pairs(prose(16), tokenizer, block_size=64).select(range(11))


def masked(tokenizer, names=None):
    rows = masked_rows(hb.DataCollatorForPreTraining(tokenizer, seed=0), pairs(tokenizer))
    return [{name: row[name] for name in names or row} for row in rows]


def single(tokenizer):
    return masked(tokenizer, ("input_ids", "attention_mask", "labels"))


def steps(tokenizer):
    settings = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
    ours = one_step(
        hb.MaskedLMTrainer, model_of("BertForPreTraining", tokenizer), masked(tokenizer)[:8], padded, settings
    )
    model, settings = model_of("BertForMaskedLM", tokenizer), {"gradient_accumulation_steps": 8}
    return ours, one_step(BudgetTrainer, model, single(tokenizer)[:8], padded, settings, budget=128)


def sharded(tokenizer):
    """Trainer sets FSDP up only on a GPU. So the model is wrapped here, and put where Trainer puts it."""
    model, batch = model_of("BertForPreTraining", tokenizer), padded(masked(tokenizer))
    expected = model(**batch).loss.item()
    trainer = hb.MaskedLMTrainer(model, arguments(use_cpu=True), padded)
    layers = ModuleWrapPolicy([type(model.bert.encoder.layer[0])])
    trainer.model = FullyShardedDataParallel(model, auto_wrap_policy=layers, device_id=torch.device("cpu"))
    loss = trainer.compute_loss(trainer.model, batch)
    loss.backward()
    return loss.item(), expected


def scores(tokenizer):
    model, args = model_of("BertForPreTraining", tokenizer), arguments(use_cpu=True, per_device_eval_batch_size=2)
    trainers = (hb.MaskedLMTrainer(model, args, processing_class=tokenizer, budget=budget) for budget in (None, 200))
    found = [trainer.evaluate(pairs(tokenizer))["eval_loss"] for trainer in trainers]
    mixin = BudgetTrainer(model_of("BertForMaskedLM", tokenizer), args, padded, budget=200).predict(single(tokenizer))
    return (
        found,
        mixin.metrics["test_loss"],
        [[label for label in row if label >= 0] for row in mixin.label_ids.tolist()],
    )


def masks(tokenizer):
    rows, model = [{"input_ids": list(range(200, 260))}] * 16, model_of("BertForMaskedLM", tokenizer)
    trainer = hb.MaskedLMTrainer(model, arguments(use_cpu=True), None, rows, None, tokenizer)
    return next(iter(trainer.get_train_dataloader()))["labels"].tolist()


def epochs_by_budget(tokenizer):
    class Noting(BudgetTrainer):
        def compute_loss(self, model, inputs, **_):
            runs[-1].append(inputs.row.tolist())
            return model(inputs.row[:, None].float()).mean()

    data = datasets.Dataset.from_dict({"row": range(101), "words": [[0] * size for size in SIZES]}).shuffle(0)
    collate, runs = hb.DataCollatorForFields({"row": hb.LabelField()}), []
    for checkpoint in (None, "epochs/checkpoint-13"):
        args = TrainingArguments("epochs", use_cpu=True, num_train_epochs=2, save_steps=13)
        runs.append([])
        Noting(torch.nn.Linear(1, 1), args, collate, hb.DatasetView(data), budget=30, sizes="words").train(checkpoint)
        torch.distributed.barrier()
    return runs


def endless_stream(tokenizer):
    """Under stock Trainer."""

    class Noting(transformers.Trainer):
        def compute_loss(self, model, inputs, **_):
            seen.extend(
                row[real > 0].tolist() for row, real in zip(inputs.input_ids, inputs.attention_mask, strict=True)
            )
            return model(**inputs).loss

    stream, seen = hb.build_pairs(prose(60).to_iterable_dataset(), tokenizer, block_size=48, passes=None), []
    args = arguments(
        use_cpu=True, max_steps=12, remove_unused_columns=False, accelerator_config={"dispatch_batches": False}
    )
    collate = hb.DataCollatorForPreTraining(tokenizer, mlm_probability=0)
    Noting(BertForNextSentencePrediction(tiny_config(tokenizer)), args, collate, stream).train()
    return seen


def uneven_stream(tokenizer):
    """One rank's share has five batches, and the other's one. Two passes are six steps."""
    shards = [[[2, 200 + row, 3] for row in rows] for rows in (range(5), range(5, 9), range(9, 11))]
    stream = datasets.IterableDataset.from_generator(_rows, gen_kwargs={"shards": shards})
    by_epoch = dict.fromkeys(["eval_strategy", "logging_strategy", "save_strategy"], "epoch")
    sizes = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
    args = arguments(output_dir="uneven", use_cpu=True, max_steps=6, **by_epoch, **sizes)
    trainer = Recording(model_of("BertForMaskedLM", tokenizer), args, None, stream, pairs(tokenizer), tokenizer)
    trainer.train()
    with pytest.raises(ValueError, match="Evaluate on stored rows"):
        trainer.evaluate(stream)
    return trainer.rows(), [entry["step"] for entry in trainer.state.log_history if "eval_loss" in entry]


def under_lightning(tokenizer):
    import lightning

    class Noting(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(()))

        def training_step(self, batch):
            epochs[self.current_epoch].append(batch.tolist())
            return self.weight * len(batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    epochs, quiet = [[], []], dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    loader = torch.utils.data.DataLoader(range(101), batch_sampler=hb.BudgetBatchSampler(SIZES, 30))
    lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=2, **quiet).fit(Noting(), loader)
    return epochs


def _rows(shards):
    yield from ({"input_ids": row} for shard in shards for row in shard)


if __name__ == "__main__":
    gc.freeze()  # As in conftest.py.
    loaded = AutoTokenizer.from_pretrained("tokenizer")
    works = steps, sharded, scores, masks, epochs_by_budget, endless_stream, uneven_stream, under_lightning
    results = {work.__name__: work(loaded) for work in works}
    hb.save_pairs(pairs(loaded), "saved")
    torch.save(results, f"{torch.distributed.get_rank()}.pt")
    app(sys.argv[1:])
