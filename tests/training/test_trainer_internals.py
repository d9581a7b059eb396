"""Each private name of Trainer's that we use still means what we take it to."""

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import BertForMaskedLM, Trainer, TrainerState

from hf_batching import MaskedLMTrainer
from hf_batching.training.trainer_internals import Hooks, SameBatches, divide_next_loss, shifts_labels
from tests.support import arguments
from tests.training.support import model_of, padded

ROWS = [{"input_ids": [2, 200, 201, 3], "labels": [-100, 200, 201, -100]}] * 4


class Hooked(Hooks, Trainer):
    def make_loader(self, dataset, is_training, usual):
        loader = usual(dataset, 3)
        loader.base_dataloader.collate_fn = lambda rows: padded(rows) | {"made": torch.tensor(is_training)}
        return list(loader)

    def count_for_trainer(self, batches):
        return 77


@pytest.fixture
def trainer(tokenizer):
    args = arguments(dataloader_num_workers=1, dataloader_persistent_workers=True, use_cpu=True)
    return Hooked(model_of("BertForMaskedLM", tokenizer), args, padded, ROWS, ROWS)


def test_get_dataloader_makes_every_loader(trainer):
    loaders = trainer.get_train_dataloader(), trainer.get_eval_dataloader(), trainer.get_test_dataloader(ROWS)
    assert [(len(batches[0]["labels"]), bool(batches[0]["made"])) for batches in loaders] == [
        (3, True),
        (3, False),
        (3, False),
    ]


def test_eval_dataloaders_holds_ours(trainer):
    assert trainer.get_eval_dataloader() is trainer.get_eval_dataloader()


def test_get_num_items_in_batch_does_the_counting(trainer):
    assert trainer.get_batch_samples(iter([padded(ROWS)]), 1, "cpu")[1] == 77


def test_current_gradient_accumulation_steps_divides_the_loss(tokenizer):
    class Dividing(Trainer):
        loss_is_scaled_for_ga = False

        def training_step(self, model, inputs, num_items_in_batch=None):
            divide_next_loss(self, 4.0)
            return super().training_step(model, inputs)

    model = model_of("BertForMaskedLM", tokenizer)
    trainer = Dividing(model, arguments(learning_rate=0, use_cpu=True), padded, ROWS)
    with pytest.raises(RuntimeError, match="Upgrade hf_batching"):
        divide_next_loss(trainer, 4.0)
    assert trainer.train().training_loss == pytest.approx(model(**padded(ROWS)).loss.item() / 4)


@pytest.mark.parametrize(("name", "shifts"), [("BertForMaskedLM", False), ("LlamaForCausalLM", True)])
def test_loss_shifts_labels_tells_causal_models(tokenizer, name, shifts):
    assert shifts_labels(Trainer(model_of(name, tokenizer, bos_token_id=2, eos_token_id=3), arguments())) is shifts


def test_stateful_callbacks_are_saved_with_the_state():
    callback, state = SameBatches(), TrainerState()
    callback.settings = {"budget": 1}
    callback.on_train_begin(arguments(), state, None)
    state.save_to_json("state.json")
    callback.settings = {"budget": 2}
    with pytest.raises(ValueError, match="budget was 1"):
        callback.on_train_begin(arguments(), TrainerState.load_from_json("state.json"), None)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_checkpoints_give_back_every_weight_though_it_came_under_an_older_name(tokenizer, is_compiled):
    model_of("BertForMaskedLM", tokenizer).save_pretrained("old")
    weights = load_file("old/model.safetensors")
    older = {name.replace("Norm.weight", "Norm.gamma"): weight for name, weight in weights.items()}
    save_file(older, "old/model.safetensors")

    def trained(out, checkpoint=None, **settings):
        model = BertForMaskedLM.from_pretrained("old")
        model = torch.compile(model, backend="eager") if is_compiled else model
        args = arguments(output_dir=out, use_cpu=True, save_steps=1, **settings)
        trainer = MaskedLMTrainer(model, args, padded, ROWS, ROWS)
        with torch.compiler.set_stance("force_eager"):  # The wrapper is what matters, and tracing takes long.
            trainer.train(checkpoint)
        trainer.save_model()

    def weights_in(folder):
        return torch.nn.utils.parameters_to_vector(BertForMaskedLM.from_pretrained(folder).parameters())

    trained("whole")
    trained("resumed", "whole/checkpoint-1")
    trained("first", load_best_model_at_end=True, eval_strategy="steps", eval_steps=1, greater_is_better=True)
    assert weights_in("resumed").equal(weights_in("whole"))
    assert weights_in("first").equal(weights_in("whole/checkpoint-1"))
    assert 0 < (weights_in("whole") - weights_in("old")).abs().max() < 1e-3
