"""Runs whose loss and gradient can be compared. The scripts of two ranks import this too."""

import torch
import transformers
from transformers import TrainerCallback, set_seed

from hf_batching import BudgetTrainerMixin, MaskedLMTrainer
from tests.support import arguments, tiny_config


def model_of(name, tokenizer, **more):
    kind = getattr(transformers, name)
    if "ModernBert" in name:
        more = {"bos_token_id": 2, "cls_token_id": 2, "eos_token_id": 3, "sep_token_id": 3, **more}
    config = tiny_config(tokenizer, kind.config_class, **more)
    for setting, value in config.to_dict().items():
        if "dropout" in setting and value:
            setattr(config, setting, 0.0)
    set_seed(0)
    return kind(config)


class Recording(MaskedLMTrainer):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.seen = []

    def compute_loss(self, model, inputs, **kwargs):
        self.seen.append(inputs)
        return super().compute_loss(model, inputs, **kwargs)

    def rows(self):
        """Those that had labels, as they were before masking."""
        return [
            torch.where(labels == -100, ids, labels)[real > 0].tolist()
            for batch in self.seen
            for ids, labels, real in zip(batch["input_ids"], batch["labels"], batch["attention_mask"], strict=True)
            if (labels != -100).any()
        ]


class BudgetTrainer(BudgetTrainerMixin, transformers.Trainer):
    pass


class Gradients(TrainerCallback):
    def on_pre_optimizer_step(self, args, state, control, model, **_):
        self.last = torch.cat([each.grad.flatten() for each in model.parameters() if each.grad is not None])


def one_step(kind, model, rows, collator, settings=None, **more):
    """The loss and the gradient of one step over `rows`, which are masked already."""
    settings = {"per_device_train_batch_size": len(rows), "max_steps": 1, "max_grad_norm": 0, **(settings or {})}
    args, gradients = arguments(use_cpu=True, save_strategy="no", logging_steps=1, **settings), Gradients()
    loss = kind(model, args, collator, rows, callbacks=[gradients], **more).train().training_loss
    return loss, gradients.last


def masked_rows(collator, dataset):
    return [{name: value[0].tolist() for name, value in collator([row]).items()} for row in dataset]


def padded(rows):
    def column(name):
        values = [torch.tensor(row[name]) for row in rows]
        if not values[0].dim():
            return torch.stack(values)
        return torch.nn.utils.rnn.pad_sequence(values, batch_first=True, padding_value=-100 if name == "labels" else 0)

    return {name: column(name) for name in rows[0]}


def assert_alike(one, other, tolerance=1e-5):
    assert abs(one[0] - other[0]) <= tolerance * abs(other[0]), (one[0], other[0])
    assert (one[1] - other[1]).norm() <= tolerance * other[1].norm() and other[1].norm() > 0
