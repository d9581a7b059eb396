import copy
import json
import math
from pathlib import Path

import pytest
import torch
from torch.nn.functional import cross_entropy
from transformers import BertForMaskedLM, DataCollatorForLanguageModeling, Trainer

from hf_batching import DataCollatorForPreTraining, MaskedLMTrainer, build_blocks, build_pairs
from tests.support import ROOT, arguments, needs_cuda, prose, tiny_config, two_processes
from tests.training.support import assert_alike, masked_rows, model_of, one_step, padded

FAMILIES = ["Bert", "Roberta", "XLMRoberta", "Albert", "DistilBert", "DebertaV2", "Electra", "ModernBert", "MPNet"]
MODELS = [f"{family}ForMaskedLM" for family in [*FAMILIES, "Camembert"]] + [
    "BertForPreTraining",
    "AlbertForPreTraining",
]


def built(name, tokenizer, documents=8):
    if "PreTraining" not in name:
        return build_blocks(prose(documents), tokenizer, block_size=64)
    return build_pairs(prose(documents), tokenizer, block_size=64, objective="sop" if "Albert" in name else "nsp")


def rows_for(name, tokenizer, count=8):
    return masked_rows(DataCollatorForPreTraining(tokenizer, seed=0), built(name, tokenizer, 16).select(range(count)))


@pytest.mark.filterwarnings("ignore:`torch.jit.script`")
@pytest.mark.parametrize("name", MODELS)
def test_the_gradient_is_stock_trainers_and_the_model_stays_stock(tokenizer, name):
    rows, ours, stock = rows_for(name, tokenizer), model_of(name, tokenizer), model_of(name, tokenizer)
    assert_alike(one_step(MaskedLMTrainer, ours, rows, padded), one_step(Trainer, stock, rows, padded))
    assert not any("forward" in vars(module) or module._forward_hooks for module in ours.modules())
    assert list(ours.state_dict()) == list(stock.state_dict())
    assert ours(**padded(rows))[1].shape == stock(**padded(rows))[1].shape


def test_logits_are_made_only_where_there_is_a_label(tokenizer):
    rows, model, shapes = rows_for("Bert", tokenizer), model_of("BertForMaskedLM", tokenizer), []
    model.cls.register_forward_hook(lambda _, __, logits: shapes.append(logits.shape[:2]))
    one_step(MaskedLMTrainer, model, rows, padded)
    assert shapes == [(1, (padded(rows)["labels"] != -100).sum())]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore:Guards may run slower")
@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [
        ({"bf16": True}, 0.02),
        ({"gradient_checkpointing": True}, 1e-5),
        ({"torch_compile": True, "torch_compile_backend": "aot_eager"}, 1e-5),
        ({"per_device_train_batch_size": 2, "gradient_accumulation_steps": 4}, 1e-5),
        ({"per_device_train_batch_size": 3, "gradient_accumulation_steps": 4}, 1e-5),
    ],
)
def test_trainers_options_leave_the_step_alone(tokenizer, settings, tolerance):
    name = "BertForPreTraining"
    rows, steps = rows_for(name, tokenizer), {"max_steps": 2}
    stock = one_step(Trainer, model_of(name, tokenizer), rows, padded, steps)
    assert_alike(one_step(MaskedLMTrainer, model_of(name, tokenizer), rows, padded, settings | steps), stock, tolerance)


def test_label_smoothing_is_torchs(tokenizer):
    rows, model = rows_for("Bert", tokenizer), model_of("BertForMaskedLM", tokenizer)
    expected = cross_entropy(model(**padded(rows)).logits.mT, padded(rows)["labels"], label_smoothing=0.5).item()
    assert one_step(MaskedLMTrainer, model, rows, padded, {"label_smoothing_factor": 0.5})[0] == pytest.approx(expected)


def test_a_peft_wrapper(tokenizer):
    import peft

    def wrapped():
        return peft.get_peft_model(model_of("BertForMaskedLM", tokenizer), peft.LoraConfig(init_lora_weights=False))

    rows = rows_for("Bert", tokenizer)
    assert_alike(one_step(MaskedLMTrainer, wrapped(), rows, padded), one_step(Trainer, wrapped(), rows, padded))


def test_data_parallel_gets_the_same_loss(tokenizer):
    model, batch = model_of("BertForMaskedLM", tokenizer), padded(rows_for("Bert", tokenizer))
    loss = MaskedLMTrainer(model, arguments(use_cpu=True), padded).compute_loss(torch.nn.DataParallel(model), batch)
    assert loss.item() == pytest.approx(model(**batch).loss.item())


@needs_cuda
def test_it_trains_on_a_gpu(tokenizer):
    model, data = model_of("BertForPreTraining", tokenizer), built("BertForPreTraining", tokenizer)
    trainer = MaskedLMTrainer(model, arguments(bf16=True), None, data, data, tokenizer, budget=256)
    assert trainer.train().training_loss == pytest.approx(trainer.evaluate()["eval_loss"], abs=0.3)


RANKS = """
import json, pathlib, sys, torch, transformers, hf_batching as hb
sys.path.append(ROOT)
from tests.support import arguments
from tests.training.support import model_of, one_step, padded

class Budget(hb.BudgetTrainerMixin, transformers.Trainer): ...

tokenizer, rows = transformers.AutoTokenizer.from_pretrained("tokenizer"), json.loads(pathlib.Path("rows").read_text())
settings, found = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}, {}
found["step"] = one_step(hb.MaskedLMTrainer, model_of("BertForPreTraining", tokenizer), rows[:8], padded, settings)
args = arguments(use_cpu=True, per_device_eval_batch_size=2)
found["scores"] = hb.MaskedLMTrainer(model_of("BertForPreTraining", tokenizer), args, padded).evaluate(rows)
bare = [{name: row[name] for name in ("input_ids", "attention_mask", "labels")} for row in rows[:8]]
settings = {"gradient_accumulation_steps": 8}
found["budget"] = one_step(Budget, model_of("BertForMaskedLM", tokenizer), bare, padded, settings, budget=128)
trainer = Budget(model_of("BertForMaskedLM", tokenizer), args, padded, budget=128)
found["budget loss"] = trainer.evaluate(bare)["eval_loss"]
same = [{"input_ids": list(range(200, 260))}] * 2
trainer = hb.MaskedLMTrainer(model_of("BertForMaskedLM", tokenizer), args, None, same * 8, None, tokenizer)
found["masks"] = next(iter(trainer.get_train_dataloader()))["labels"].tolist()
torch.save(found, f"{args.process_index}.pt")
"""


def test_two_ranks_give_one_processes_loss_gradient_and_scores(tokenizer):
    name = "BertForPreTraining"
    rows = rows_for(name, tokenizer, 11)
    tokenizer.save_pretrained("tokenizer")
    Path("rows").write_text(json.dumps(rows))
    two_processes(RANKS.replace("ROOT", repr(str(ROOT))))
    one, two = torch.load("0.pt"), torch.load("1.pt")
    assert_alike(one["step"], one_step(Trainer, model_of(name, tokenizer), rows[:8], padded))
    bare = [{name: row[name] for name in ("input_ids", "attention_mask", "labels")} for row in rows[:8]]
    stock = one_step(Trainer, model_of("BertForMaskedLM", tokenizer), bare, padded)
    assert_alike(one["budget"], stock)
    scores = MaskedLMTrainer(model_of(name, tokenizer), arguments(), padded).evaluate(rows)
    assert all(one["scores"][key] == pytest.approx(scores[key]) for key in ("eval_loss", "eval_pair_accuracy"))
    assert one["budget loss"] == pytest.approx(stock[0], abs=0.05) and one["masks"] != two["masks"]


@pytest.mark.parametrize("budget", [None, 200])
def test_evaluation_equals_the_models_own_outputs(tokenizer, budget):
    rows, model = rows_for("BertForPreTraining", tokenizer, 11), model_of("BertForPreTraining", tokenizer)
    trainer = MaskedLMTrainer(model, arguments(max_steps=20, learning_rate=0.02), padded, rows, rows, budget=budget)
    trainer.train()
    scores, batch = trainer.evaluate(), padded(rows)
    outputs, masked = model(**batch), batch["labels"] != -100
    logits, labels = outputs.prediction_logits[masked], batch["labels"][masked]
    expected = {
        "eval_loss": outputs.loss.item(),
        "eval_perplexity": math.exp(cross_entropy(logits, labels).item()),
        "eval_masked_accuracy": (logits.argmax(1) == labels).float().mean().item(),
        "eval_pair_accuracy": (outputs[2].argmax(1) == batch["next_sentence_label"]).float().mean().item(),
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected, rel=1e-4) and all(expected.values())
    assert trainer.predict(rows).predictions[0].shape == outputs.prediction_logits.shape
    assert budget is None or all(each["input_ids"].numel() <= budget for each in trainer.get_eval_dataloader())


@pytest.mark.parametrize(
    ("collator", "settings", "more"),
    [
        (None, {}, {}),
        (None, {"dataloader_num_workers": 1, "dataloader_persistent_workers": True}, {"budget": 256}),
        (lambda tokenizer: DataCollatorForPreTraining(tokenizer, seed=3), {}, {}),
        (DataCollatorForLanguageModeling, {}, {}),
        (lambda tokenizer: DataCollatorForLanguageModeling(tokenizer, seed=3), {}, {}),
    ],
)
def test_masks_are_fresh_each_epoch_and_repeat_after_a_resume_and_in_evaluation(tokenizer, collator, settings, more):
    blocks = built("Bert", tokenizer, 12).select(range(12))

    class Recording(MaskedLMTrainer):
        def compute_loss(self, model, inputs, **kwargs):
            seen.append(inputs["labels"].tolist())
            return super().compute_loss(model, inputs, **kwargs)

    runs, losses = [], []
    for checkpoint in (None, "out/checkpoint-4"):
        fixed = {"train_sampling_strategy": "sequential", "learning_rate": 0, "per_device_train_batch_size": 4}
        args = arguments(max_steps=9, save_steps=4, eval_strategy="epoch", **fixed, **settings)
        model = model_of("BertForMaskedLM", tokenizer)
        trainer = Recording(model, args, collator and collator(tokenizer), blocks, blocks, tokenizer, **more)
        runs.append(seen := [])
        trainer.train(checkpoint)
        losses += [entry["eval_loss"] for entry in trainer.state.log_history if "eval_loss" in entry]
    assert runs[1] == runs[0][4:] and len(set(map(str, runs[0]))) == 9
    assert len(losses) > 4 and len(set(losses)) == 1
    assert type(BertForMaskedLM.from_pretrained("out/checkpoint-4")) is BertForMaskedLM


@pytest.mark.parametrize("name", ["BertForMaskedLM", "DistilBertForMaskedLM", "BertForPreTraining"])
def test_it_takes_streams_and_length_grouping(tokenizer, name):
    stream = build_pairs(prose(9).to_iterable_dataset(), tokenizer, block_size=32)
    grouped = arguments(train_sampling_strategy="group_by_length")
    for args, data in [(arguments(max_steps=9), stream), (grouped, build_pairs(prose(9), tokenizer, block_size=32))]:
        trainer = MaskedLMTrainer(None, args, None, data, data, tokenizer, lambda: model_of(name, tokenizer))
        assert trainer.train().training_loss == pytest.approx(trainer.evaluate()["eval_loss"], abs=0.2)


def test_what_it_cannot_serve_is_refused(tokenizer):
    class OwnLoss(BertForMaskedLM):
        def forward(self, **inputs): ...

    blocks, larger = built("Bert", tokenizer), copy.deepcopy(tokenizer)
    larger.add_tokens(["new"])
    for model, more, message in [
        (OwnLoss(tiny_config(tokenizer)), {}, "forward is OwnLoss's"),
        (model_of("BertLMHeadModel", tokenizer, is_decoder=True), {}, "serves transformers' own"),
        (model_of("BertForPreTraining", tokenizer), {}, "For blocks, use BertForMaskedLM"),
        (model_of("BertForMaskedLM", tokenizer), {"processing_class": None}, "processing_class="),
        (model_of("BertForMaskedLM", tokenizer), {"processing_class": larger}, "resize_token_embeddings"),
        (model_of("BertForMaskedLM", tokenizer), {"compute_loss_func": max}, "use Trainer"),
    ]:
        with pytest.raises(ValueError, match=message):
            MaskedLMTrainer(model, arguments(), None, blocks, **{"processing_class": tokenizer, **more}).train()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore:Guards may run slower")
def test_compiling_does_not_start_again_for_each_shape(tokenizer):
    graphs, model = [], model_of("BertForMaskedLM", tokenizer)
    torch.compiler.reset()
    compiled = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph.forward)
    trainer, rows = MaskedLMTrainer(model, arguments(use_cpu=True), padded), rows_for("Bert", tokenizer, 16)
    for batch in (padded(rows[at : at + 2]) for at in range(0, 16, 2)):
        assert trainer.compute_loss(compiled, batch).item() == pytest.approx(model(**batch).loss.item())
    assert 0 < len(graphs) <= 3


def test_a_rank_whose_stream_has_run_out_waits_for_no_other(tokenizer, monkeypatch):
    trainer = MaskedLMTrainer(model_of("BertForMaskedLM", tokenizer), arguments(), padded)
    monkeypatch.setattr(trainer.accelerator, "reduce", None)
    assert trainer.get_batch_samples(iter([]), 2, "cpu") == ([], None)


def test_the_budget_holds_with_a_padding_multiple_and_on_a_stream_and_drops_no_row(tokenizer):
    short, collator = (
        build_blocks(prose(20), tokenizer, block_size=16),
        DataCollatorForPreTraining(tokenizer, pad_to_multiple_of=24),
    )
    args = arguments(dataloader_drop_last=True)
    trainer = MaskedLMTrainer(model_of("BertForMaskedLM", tokenizer), args, collator, short, short, budget=250)
    stream = build_blocks(prose(20).to_iterable_dataset(), tokenizer, block_size=100)
    for loader in (trainer.get_train_dataloader(), trainer.get_eval_dataloader(), trainer.get_eval_dataloader(stream)):
        assert max(batch.input_ids.numel() for batch in loader) == 240
    assert sum(batch.batch_size for batch in trainer.get_eval_dataloader()) == len(short)


def test_metrics_of_the_users_own(tokenizer):
    model, rows = model_of("BertForMaskedLM", tokenizer), rows_for("Bert", tokenizer)
    args = arguments(include_for_metrics=["loss"])
    trainer = MaskedLMTrainer(model, args, padded, compute_metrics=lambda found: {"mean": found.losses.mean()})
    scores = trainer.evaluate(rows)
    assert scores["eval_mean"] == pytest.approx(scores["eval_loss"])
    with pytest.raises(ValueError, match="greater_is_better=False"):
        MaskedLMTrainer(model, arguments(metric_for_best_model="perplexity"), padded)
