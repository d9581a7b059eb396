from types import SimpleNamespace

import pytest
import torch
from datasets import Dataset
from transformers import Trainer, TrainingArguments

from hf_batching import (
    DataCollatorForFields,
    DataCollatorForGraphormer,
    DataCollatorForPreTraining,
    DatasetView,
    TagsField,
    TextField,
    build_blocks,
)
from tests.support import arguments, prose
from tests.training.support import BudgetTrainer, assert_alike, masked_rows, model_of, one_step, padded


# The first ignores Trainer's count of labels, the second divides by it, and the third shifts its labels.
@pytest.mark.parametrize("name", ["BertForMaskedLM", "ModernBertForMaskedLM", "BertLMHeadModel"])
def test_a_step_is_one_mean_over_its_micro_batches(tokenizer, name):
    rows = masked_rows(DataCollatorForPreTraining(tokenizer, seed=0), build_blocks(prose(8), tokenizer, block_size=64))
    ours = one_step(
        BudgetTrainer, model_of(name, tokenizer), rows, padded, {"gradient_accumulation_steps": 20}, budget=128
    )
    assert_alike(ours, one_step(Trainer, model_of(name, tokenizer), rows, padded))


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.costs = torch.nn.Parameter(torch.ones(1)), []

    def forward(self, in_degree, spatial_pos, labels=None, **_):
        self.costs.append(spatial_pos.numel())
        return (self.weight * labels).mean(), (in_degree > 0).sum(1)


SIZES = [1 + row * 7 % 20 for row in range(64)]
GRAPHS = Dataset.from_list([{"num_nodes": size, "edge_index": [[0], [0]], "y": float(size)} for size in SIZES])


def graph_trainer(args, **more):
    more = {"budget": 1200, "sizes": "num_nodes", "power": 2, **more}
    return BudgetTrainer(Counter(), args, DataCollatorForGraphormer(), DatasetView(GRAPHS), **more)


@pytest.mark.parametrize("sizes", ["num_nodes", SIZES])
def test_evaluation_keeps_the_budget_the_order_and_the_mean(sizes):
    trainer = graph_trainer(arguments(per_device_eval_batch_size=64), sizes=sizes)
    predictions, _, metrics = trainer.predict(DatasetView(GRAPHS))
    assert max(trainer.model.costs) <= 1200 and predictions.tolist() == SIZES
    assert metrics["test_loss"] == pytest.approx(sum(SIZES) / 64) and trainer.args.eval_batch_size == 64


def test_without_a_power_training_and_evaluation_have_the_budgets_number_of_rows():
    trainer = graph_trainer(arguments(), budget=16, power=0)
    for loader in (trainer.get_train_dataloader(), trainer.get_eval_dataloader(DatasetView(GRAPHS))):
        assert [batch.batch_size for batch in loader] == [16] * 4


def test_rows_of_unknown_size_can_still_be_predicted():
    bare = DatasetView(GRAPHS.add_column("size", SIZES))
    for training in (bare, None):
        trainer = BudgetTrainer(Counter(), arguments(), DataCollatorForGraphormer(), training, budget=60, sizes="size")
        assert trainer.predict(DatasetView(GRAPHS)).predictions.tolist() == SIZES


def test_each_of_several_gpus_gets_the_budget(monkeypatch):
    trainer = graph_trainer(arguments(dataloader_in_order=False))
    monkeypatch.setattr(TrainingArguments, "n_gpu", 3)
    for loader in (trainer.get_train_dataloader(), trainer.get_eval_dataloader(DatasetView(GRAPHS))):
        batches = [batch.spatial_pos for batch in loader]
        assert max(chunk.numel() for batch in batches for chunk in batch.chunk(3)) <= 1200
        assert max(batch.numel() for batch in batches) > 2400 and loader.in_order is False


def test_options_that_a_budget_cannot_honour_are_refused():
    with pytest.raises(ValueError, match="drop auto_find_batch_size"):
        graph_trainer(arguments(auto_find_batch_size=True)).train()
    trainer = graph_trainer(arguments())
    trainer.is_deepspeed_enabled = True
    trainer.args.hf_deepspeed_config = SimpleNamespace(config={"tensor_parallel": {"autotp_size": 2}})
    with pytest.raises(ValueError, match="plain data parallelism"):
        trainer.get_train_dataloader()


def test_a_loss_function_is_told_its_batchs_labels(tokenizer):
    def summed(outputs, labels, num_items_in_batch):
        return torch.nn.functional.cross_entropy(outputs.logits.mT, labels, reduction="sum") / num_items_in_batch

    rows = masked_rows(DataCollatorForPreTraining(tokenizer, seed=0), build_blocks(prose(8), tokenizer, block_size=64))
    model, settings = model_of("BertForMaskedLM", tokenizer), {"gradient_accumulation_steps": 20}
    ours = one_step(BudgetTrainer, model, rows, padded, settings, budget=128, compute_loss_func=summed)
    assert_alike(ours, one_step(Trainer, model_of("BertForMaskedLM", tokenizer), rows, padded))


def test_one_large_row_does_not_shrink_the_other_batches():
    graphs = [{"num_nodes": size, "edge_index": [[0], [0]], "y": 1.0} for size in [5] * 96 + [34] + [5] * 48]
    trainer = graph_trainer(arguments(accelerator_config={"dispatch_batches": True}))
    assert trainer.predict(DatasetView(Dataset.from_list(graphs))).predictions[95:98].tolist() == [5, 34, 5]
    assert trainer.model.costs == [1200, 1200, 34 * 34, 1200]


class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scores = torch.nn.Parameter(torch.tensor([0.3, -0.2]))

    def forward(self, tags):
        flat = (tags if isinstance(tags, torch.Tensor) else torch.cat([tags.words, tags.gaps], 1)).flatten()
        return {"loss": torch.nn.functional.cross_entropy(self.scores.expand(len(flat), 2), flat)}


@pytest.mark.parametrize("kind", ["flat", "nested", "dict"])
def test_a_target_of_any_name_weighs_the_micro_batches(kind):
    rows = [{"tags": ["a"] * size} for size in (1, 1, 3, 3)] + [{"tags": ["b"] * size} for size in (9, 11)]
    collate = DataCollatorForFields({"tags": TagsField(["a", "b"], gaps=kind == "nested")})
    whole, model = Tagger(), Tagger()
    whole(**collate(rows))["loss"].backward()
    gradients = []
    model.scores.register_hook(lambda gradient: gradients.append(gradient.cpu().clone()))
    args = arguments(max_steps=1, gradient_accumulation_steps=9, label_names=["tags"] if kind == "dict" else None)
    collator = (lambda rows: dict(collate(rows))) if kind == "dict" else collate
    BudgetTrainer(model, args, collator, rows, budget=12, sizes=[len(row["tags"]) for row in rows]).train()
    assert len(gradients) > 1
    torch.testing.assert_close(sum(gradients), whole.scores.grad)


class Writer(torch.nn.Module):
    def __init__(self, padding):
        super().__init__()
        self.scores, self.padding = torch.nn.Parameter(torch.tensor([0.1, 0.0, 0.3, -0.2])), padding

    def forward(self, labels=None, translation=None):
        target = translation if labels is None else labels
        flat = (target[0] if isinstance(target, tuple) else target).flatten()
        logits = self.scores.expand(len(flat), 4)
        return {"loss": torch.nn.functional.cross_entropy(logits, flat, ignore_index=self.padding)}


@pytest.mark.parametrize("options", [{}, {"include_lengths": True}, {"fix_length": 12, "batch_first": False}], ids=str)
@pytest.mark.parametrize(("name", "padding"), [("translation", 1), ("labels", -100)])
def test_a_text_targets_padding_and_lengths_are_no_labels(name, padding, options):
    rows = [{name: ["a"] * size} for size in (1, 1, 2, 4)] + [{name: ["b"] * size} for size in (9, 11)]
    collate = DataCollatorForFields({name: TextField(is_target=True, **options).build_vocab(["a b"])})
    whole, model, gradients = Writer(padding), Writer(padding), []
    whole(**collate(rows))["loss"].backward()
    model.scores.register_hook(lambda gradient: gradients.append(gradient.cpu().clone()))
    args = arguments(max_steps=1, gradient_accumulation_steps=9)

    def own_collator(rows):
        return collate(rows)

    own_collator.fields = [name]
    BudgetTrainer(model, args, own_collator, rows, budget=16, sizes=[len(row[name]) for row in rows]).train()
    assert len(gradients) > 1
    torch.testing.assert_close(sum(gradients), whole.scores.grad)
