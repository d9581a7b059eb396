import copy
import math
from pathlib import Path

import pytest
import torch
from torch.nn.functional import cross_entropy
from transformers import BertForMaskedLM, DataCollatorForLanguageModeling, Trainer, TrainerCallback

from hf_batching import DataCollatorForPreTraining, MaskedLMTrainer, build_blocks, build_pairs
from tests.support import arguments, needs_cuda, prose, tiny_config
from tests.training.support import Recording, assert_alike, masked_rows, model_of, one_step, padded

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
        ({"activation_checkpointing": True}, 1e-5),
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


class Replicas(torch.nn.DataParallel):
    """What DataParallel does on two GPUs: each replica gets half of the rows, and their outputs are joined."""

    def forward(self, **inputs):
        halves = [self.module(**{name: value.chunk(2)[half] for name, value in inputs.items()}) for half in (0, 1)]
        return [torch.cat(outputs) for outputs in zip(*(each.to_tuple() for each in halves), strict=True)]


def test_data_parallel_gets_the_same_loss(tokenizer):
    model, rows = model_of("BertForPreTraining", tokenizer), built("BertForPreTraining", tokenizer)
    trainer = MaskedLMTrainer(model, arguments(use_cpu=True), None, rows, None, tokenizer)
    batch = next(iter(trainer.get_train_dataloader()))
    expected = model(**{name: value for name, value in batch.items() if name != "masked_places"}).loss.item()
    assert trainer.compute_loss(Replicas(model), batch).item() == pytest.approx(expected)


@needs_cuda
def test_it_trains_on_a_gpu(tokenizer):
    model, data = model_of("BertForPreTraining", tokenizer), built("BertForPreTraining", tokenizer)
    trainer = MaskedLMTrainer(model, arguments(bf16=True), None, data, data, tokenizer, budget=256)
    assert trainer.train().training_loss == pytest.approx(trainer.evaluate()["eval_loss"], abs=0.3)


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

    runs, losses = [], []
    for checkpoint in (None, "out/checkpoint-4"):
        fixed = {"train_sampling_strategy": "sequential", "learning_rate": 0, "per_device_train_batch_size": 4}
        args = arguments(max_steps=9, save_steps=4, eval_strategy="epoch", **fixed, **settings)
        model = model_of("BertForMaskedLM", tokenizer)
        trainer = Recording(model, args, collator and collator(tokenizer), blocks, blocks, tokenizer, **more)
        trainer.train(checkpoint)
        runs.append([batch["labels"].tolist() for batch in trainer.seen])
        losses += [entry["eval_loss"] for entry in trainer.state.log_history if "eval_loss" in entry]
    assert runs[1] == runs[0][4:] and len(set(map(str, runs[0]))) == 9
    assert len(losses) > 4 and len(set(losses)) == 1
    assert type(BertForMaskedLM.from_pretrained("out/checkpoint-4")) is BertForMaskedLM


@pytest.mark.parametrize("name", ["BertForMaskedLM", "DistilBertForMaskedLM", "BertForPreTraining"])
def test_it_takes_streams_and_length_grouping(tokenizer, name):
    stored = build_pairs(prose(120), tokenizer, block_size=64)
    stream = build_pairs(prose(120).to_iterable_dataset(), tokenizer, block_size=64)
    padding, scores = {}, []
    for rows, order in [(stream, "random"), (stored, "group_by_length")]:
        args = arguments(max_steps=math.ceil(len(stored) / 8), train_sampling_strategy=order, learning_rate=0)
        trainer = Recording(None, args, None, rows, rows, tokenizer, lambda: model_of(name, tokenizer))
        trainer.train()
        assert sorted(trainer.rows()) == sorted(stored["input_ids"])
        padding[order] = sum(int((batch["attention_mask"] == 0).sum()) for batch in trainer.seen)
        scores.append(trainer.evaluate()["eval_loss"])
    assert padding["group_by_length"] < padding["random"] / 4 and scores[0] == pytest.approx(scores[1])


def test_what_it_cannot_serve_is_refused(tokenizer):
    class OwnLoss(BertForMaskedLM):
        def forward(self, **inputs): ...

    blocks, larger = built("Bert", tokenizer), copy.deepcopy(tokenizer)
    larger.add_tokens(["new"])
    for model, more, message in [
        (OwnLoss(tiny_config(tokenizer)), {}, "forward is OwnLoss's"),
        (model_of("BertLMHeadModel", tokenizer, is_decoder=True), {}, "AutoModelForMaskedLM, if it is an encoder.$"),
        (model_of("ElectraForPreTraining", tokenizer), {}, "AutoModelForMaskedLM, if it is an encoder.$"),
        (model_of("BertForMaskedLM", tokenizer), {"mask_schedule": (0.4, 0)}, "a first and a last rate"),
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


def test_scores_depend_on_the_rows_and_the_model_alone(tokenizer):
    rows, model, scores = built("BertForPreTraining", tokenizer, 30), model_of("BertForPreTraining", tokenizer), []
    MaskedLMTrainer(model, arguments(max_steps=20, learning_rate=0.02), None, rows, None, tokenizer).train()
    heavy = DataCollatorForPreTraining(tokenizer, mlm_probability=0.4, span_length=3, seed=1)
    for settings, collator, budget, data in [
        ({}, None, None, rows),
        ({"per_device_eval_batch_size": 3, "seed": 5}, heavy, None, rows.shuffle(0)),
        ({"dataloader_num_workers": 1}, None, 100, rows.to_list()),
        ({"accelerator_config": {"dispatch_batches": True}}, None, 1000, rows),
    ]:
        found = MaskedLMTrainer(model, arguments(**settings), collator, None, data, tokenizer, budget=budget).evaluate()
        scores.append([found[f"eval_{name}"] for name in ("loss", "perplexity", "masked_accuracy", "pair_accuracy")])
    assert all(each == pytest.approx(scores[0], rel=1e-5) for each in scores)


def test_the_schedule_is_exact_with_workers_and_after_a_resume(tokenizer):
    rows, runs = [{"input_ids": [2, *range(200 + row, 300 + row), 3]} for row in range(12)], []
    for checkpoint in (None, "out/checkpoint-4"):
        sizes = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
        args = arguments(max_steps=6, save_steps=4, dataloader_num_workers=2, **sizes)
        trainer = Recording(
            model_of("BertForMaskedLM", tokenizer), args, None, rows, None, tokenizer, mask_schedule=(0.4, 0.15)
        )
        trainer.train(checkpoint)
        runs.append([batch["labels"] for batch in trainer.seen])
    counts = [count for labels in runs[0] for count in (labels != -100).sum(1).tolist()]
    assert counts == [percent for percent in (40, 35, 30, 25, 20, 15) for _ in range(4)]
    assert torch.equal(torch.stack(runs[1]), torch.stack(runs[0][8:]))


def test_a_callback_may_change_the_rate(tokenizer):
    rows, collator = [{"input_ids": [2, *range(200, 300), 3]}] * 40, DataCollatorForPreTraining(tokenizer, seed=1)

    class Raising(TrainerCallback):
        def on_step_end(self, *_, **__):
            collator.mlm_probability += 0.1

    args = arguments(max_steps=3, dataloader_num_workers=1)
    trainer = Recording(model_of("BertForMaskedLM", tokenizer), args, collator, rows, callbacks=[Raising()])
    trainer.train()
    assert [int((batch["labels"][0] != -100).sum()) for batch in trainer.seen] == [15, 25, 35]


@pytest.mark.parametrize("passes", [1, None])
@pytest.mark.parametrize("stop", [2, 3, 7])  # A pass has three steps, the last with one batch.
def test_a_stream_resumes_in_any_pass(tokenizer, passes, stop):
    stream, runs = build_blocks(prose(18).to_iterable_dataset(), tokenizer, passes=passes), []
    for checkpoint in (None, f"out/checkpoint-{stop}"):
        args = arguments(max_steps=10, save_steps=stop, per_device_train_batch_size=4, gradient_accumulation_steps=2)
        trainer = Recording(model_of("BertForMaskedLM", tokenizer), args, None, stream, None, tokenizer)
        trainer.train(checkpoint)
        runs.append([batch["input_ids"].tolist() for batch in trainer.seen])
    assert runs[1] == runs[0][2 * stop - (stop // 3 if passes else 0) :] and len(runs[1]) > 4


@pytest.mark.parametrize("change", [{"budget": 128}, {"gradient_accumulation_steps": 2}, {"data_seed": 1}])
def test_a_resume_on_other_batches_is_refused(tokenizer, change):
    def trainer(budget=256, **settings):
        model, args = model_of("BertForMaskedLM", tokenizer), arguments(max_steps=4, save_steps=2, **settings)
        return MaskedLMTrainer(model, args, None, built("Bert", tokenizer, 30), None, tokenizer, budget=budget)

    trainer().train()
    with pytest.raises(ValueError, match="other batches"):
        trainer(**change).train("out/checkpoint-2")
    assert trainer(**change, ignore_data_skip=True).train("out/checkpoint-2").global_step == 4


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_model_that_the_user_has_compiled(tokenizer):
    rows, compiled = built("Bert", tokenizer), torch.compile(model_of("BertForMaskedLM", tokenizer), backend="eager")
    steps = [
        one_step(MaskedLMTrainer, model, rows, None, processing_class=tokenizer)
        for model in (compiled, model_of("BertForMaskedLM", tokenizer))
    ]
    assert_alike(*steps)


def test_rows_that_the_model_has_no_room_for_are_refused_at_the_start(tokenizer):
    documents = prose(3, sentences=(30, 30))
    roberta = model_of("RobertaForMaskedLM", tokenizer, max_position_embeddings=64)
    for source in (documents, documents.to_iterable_dataset()):
        fitting, long = (build_blocks(source, tokenizer, block_size=size, break_mode="none") for size in (63, 64))
        assert MaskedLMTrainer(roberta, arguments(), None, fitting, None, tokenizer).train().global_step == 2
        with pytest.raises(ValueError, match="block size of 63"):
            MaskedLMTrainer(roberta, arguments(), None, fitting, long, tokenizer)
        untyped = model_of("BertForPreTraining", tokenizer, type_vocab_size=1)
        with pytest.raises(ValueError, match="type_vocab_size=2"):
            MaskedLMTrainer(untyped, arguments(), None, build_pairs(source, tokenizer), None, tokenizer)


def test_a_search_minimises_the_loss(tokenizer, monkeypatch):
    monkeypatch.setattr(Trainer, "hyperparameter_search", lambda self, space, objective: objective(self.evaluate()))
    trainer = MaskedLMTrainer(
        model_of("BertForPreTraining", tokenizer),
        arguments(),
        None,
        None,
        built("BertForPreTraining", tokenizer),
        tokenizer,
    )
    assert trainer.hyperparameter_search() == trainer.evaluate()["eval_loss"]


def test_the_speed_and_the_card_count_the_rows_of_a_budget(tokenizer):
    rows = [{"input_ids": [2, *range(200, 208), 3]}] * 120
    trainer = MaskedLMTrainer(
        model_of("BertForMaskedLM", tokenizer), arguments(), None, rows, None, tokenizer, budget=300
    )
    metrics = trainer.train().metrics
    assert metrics["train_samples_per_second"] / metrics["train_steps_per_second"] == pytest.approx(30, rel=0.01)
    trainer.create_model_card()
    assert "train_batch_size: 30" in Path("out/README.md").read_text() and trainer.args.train_batch_size == 8


@needs_cuda
def test_a_device_map_that_puts_the_head_elsewhere(tokenizer):
    from accelerate.hooks import AlignDevicesHook, add_hook_to_module

    rows, model = rows_for("Bert", tokenizer), model_of("BertForMaskedLM", tokenizer, tie_word_embeddings=False)
    expected = model(**padded(rows)).loss.item()
    trainer = MaskedLMTrainer(model, arguments(), padded)
    for module in (model.bert.encoder, model.cls):
        add_hook_to_module(module.cpu(), AlignDevicesHook("cpu"))
    batch = {name: value.cuda() for name, value in padded(rows).items()}
    loss = trainer.compute_loss(model, batch)
    assert loss.is_cuda and loss.item() == pytest.approx(expected, rel=1e-4)
