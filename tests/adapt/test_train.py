import json
import math
import os
import random
import shutil
from collections import Counter
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import (
    AlbertConfig,
    AutoConfig,
    AutoModelForMaskedLM,
    AutoTokenizer,
    BertForPreTraining,
    Trainer,
    pipeline,
)

import hf_batching as hb
from hf_batching.adapt.report import guessing_scores
from tests.support import ESM, arguments, command, contents, needs_cuda, pretrained, prose, tiny_config


@pytest.fixture(autouse=True)
def material(tokenizer):
    """A model with dropout, and a corpus of few words."""
    draw = random.Random(0)
    words = ["the", "cat", "sat", "it", "ran", "dog", "cats", "hi"]
    texts = ("\n".join(" ".join(draw.choices(words, k=9)) + "." for _ in range(6)) for _ in range(150))
    Path("corpus.txt").write_text("\n\n".join(texts))
    BertForPreTraining(tiny_config(tokenizer, max_position_embeddings=48)).save_pretrained("model")
    tokenizer.save_pretrained("model")


def train(*words, source="corpus.txt", steps=("--steps", 12)):
    return command("train", source, "--model", "model", "--out", "out", *steps, "--learning-rate", 0.01, *words)


def scores(folder="out"):
    return json.loads(Path(folder, "scores.json").read_text())


@pytest.mark.parametrize("objective", ["blocks", "nsp"])
def test_it_leaves_a_better_model_with_its_scores_and_no_path(objective):
    done = train("--objective", objective, "--model", os.path.abspath("model"), source=os.path.abspath("corpus.txt"))
    assert done.exit_code == 0 and all(word in done.stdout for word in ("budget", "steps", "warm-up", "guessing")), (
        done.output
    )
    names = {"loss", "perplexity", "masked_accuracy"} | ({"pair_accuracy"} if objective == "nsp" else set())
    assert {key: set(own) for key, own in scores().items()} == {"before": names, "after": names}
    assert scores()["after"]["perplexity"] < scores()["before"]["perplexity"] / 2
    assert pipeline("fill-mask", "out")("the [MASK] sat.")[0]["token_str"] in "the cat sat it ran dog cats hi ."
    top = {path.name: path.read_bytes() for path in Path("out").iterdir() if path.is_file()}
    assert top["losses.png"].startswith(b"\x89PNG") and b"learning rate" in top["README.md"]
    assert (
        not any(os.getcwd().encode() in data for data in top.values())
        and len(list(Path("out").glob("checkpoint-*"))) <= 2
    )


@pytest.mark.filterwarnings(
    "ignore:Training did not lower"
)  # Its rate is far too high, so that the last is not the best.
def test_the_scores_are_those_of_the_best_model_on_the_held_out_rows(tokenizer):
    Path("c.yaml").write_text("eval_steps: 1\nsave_steps: 12\nlr_scheduler_type: constant\nadam_epsilon: 1e-8\n")
    assert train("--config", "c.yaml", "--learning-rate", 3, "--hold-out", 0.1).exit_code == 0
    history = json.loads(Path("out/checkpoint-12/trainer_state.json").read_text())["log_history"]
    losses = [entry["eval_loss"] for entry in history if "eval_loss" in entry][1:]
    rows = hb.build_blocks(hb.hold_out(hb.read_documents("corpus.txt"), 0.1)["validation"], tokenizer, block_size=48)
    trainer = hb.MaskedLMTrainer(AutoModelForMaskedLM.from_pretrained("out"), arguments(), processing_class=tokenizer)
    assert scores()["after"]["loss"] == min(losses) < losses[-1]
    assert trainer.evaluate(rows)["eval_loss"] == pytest.approx(
        min(losses), rel=0.02 if torch.cuda.is_available() else 1e-4
    )


class Killed(BaseException):
    pass


@pytest.mark.parametrize("where", ["before a checkpoint", "in a checkpoint", "at the end"])
def test_killed_and_run_again_it_gives_the_same_weights(monkeypatch, where):
    Path("c.json").write_text('{"save_steps": 4, "use_cpu": true}')
    words = ["--config", "c.json", "--from-scratch", "--vocab-size", 60, "--span-length", 2]
    target, name, step = {
        "before a checkpoint": (Trainer, "training_step", 2),
        "in a checkpoint": (Trainer, "_save_rng_state", 8),
        "at the end": (Trainer, "_finish_current_push", 12),
    }[where]
    usual = getattr(target, name)

    def dying(trainer, *more):
        if trainer.state.global_step == step:
            raise Killed
        return usual(trainer, *more)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(target, name, dying)
        train(*words)
    shutil.copytree("out", "undisturbed", ignore=shutil.ignore_patterns("checkpoint-*"))  # With the same tokenizer.
    Path("c.json").write_text('{"save_steps": 4, "use_cpu": true, "activation_checkpointing": true}')
    Path("model/checkpoint-1").mkdir()  # Neither makes it another run.
    assert ("going on from" in train(*words).stdout) == (step > 2) and train(
        *words, "--out", "undisturbed"
    ).exit_code == 0
    ours, theirs = (load_file(f"{folder}/model.safetensors") for folder in ("out", "undisturbed"))
    assert all(torch.equal(ours[name], theirs[name]) for name in theirs) and scores() == scores("undisturbed")


def test_a_finished_run_stays_and_another_is_refused():
    train()
    Path("out/notes.txt").write_text("Mine.")
    before = contents("out")
    Path("corpus.txt").touch()
    assert "it has finished" in train().stdout and "another --mask" in train("--mask", "0.3").stderr
    Path("other.txt").write_text(Path("corpus.txt").read_text().replace("cat", "dog"))
    assert "other text" in train(source="other.txt").stderr
    assert "positions for only 48" in train("--overwrite", "--block-size", 64).stderr and contents("out") == before
    Path("c.yaml").write_text("optim: adamw_8bit")  # Trainer asks for its library only when it is about to start.
    assert "bitsandbytes" in train("--overwrite", "--config", "c.yaml").stderr and contents("out") == before
    Path("out/model.safetensors").unlink()
    assert "The model is in" in train("--overwrite").stdout and Path("out/model.safetensors").exists()
    assert "from 30% to 10%" in train("--mask", "0.3:0.1", "--overwrite", steps=("--epochs", 0.05)).stdout
    assert Path("out/notes.txt").exists() and not Path("out/checkpoint-12").exists()


def test_a_folder_of_rows_is_trained_on_as_it_is(tokenizer):
    build = ["pairs", "corpus.txt", "--tokenizer", "model", "--objective", "sop", "--block-size", 32]
    command(*build, "--out", "bare")
    command(*build, "--hold-out", 0.2, "--out", "rows")
    tiny_config(tokenizer, AlbertConfig).save_pretrained("albert")
    assert (
        "--hold-out" in train(source="bare").stderr
        and "--block-size can't" in train("--block-size", 40, source="rows").stderr
    )
    command(*build, "--split", "validation", "--out", "bare")
    assert "same rows in both" in train(source="bare").stderr
    assert "sop pairs of up to" in train("--model", "albert", "--from-scratch", source="rows").stdout
    assert "pair_accuracy" in scores()["after"] and AutoTokenizer.from_pretrained("out").vocab == tokenizer.vocab


@pytest.mark.parametrize("kind", ["modernbert", "roberta", "distilbert"])
def test_a_bare_config_gets_a_tokenizer_from_the_training_side(kind):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 40}
    AutoConfig.for_model(kind, **sizes).save_pretrained("bare")
    odd = hb.hold_out(prose(50, 1).map(lambda row: {"text": row["text"] + " Ж"}), 0.2)["validation"]["text"]
    Path("corpus.txt").write_text("\n\n".join([*prose(100)["text"], *odd]))
    done = train("--model", "bare", "--from-scratch", "--vocab-size", 100, "--hold-out", 0.2)
    assert done.exit_code == 0, done.output
    fill = pipeline("fill-mask", "out")
    assert (
        len(fill.tokenizer) == fill.model.config.vocab_size == 100
        and "Ж" not in fill.tokenizer.vocab
        and fill("w1 [MASK]")
    )
    assert (
        fill.model(**fill.tokenizer("w1 " * 99, truncation=True, return_tensors="pt").to(fill.device)).logits.shape[1]
        > 37
    )


def test_a_tokenizer_with_no_fast_form():
    draw, esm = random.Random(0), pretrained(ESM)
    Path("proteins.txt").write_text("\n".join("M" + "".join(draw.choices("AKL", k=40)) for _ in range(100)))
    esm.save_pretrained("esm")
    AutoConfig.from_pretrained(ESM, hidden_size=20, num_hidden_layers=1, num_attention_heads=2).save_pretrained("esm")
    assert train("--model", "esm", "--from-scratch", "--boundary", "line", source="proteins.txt").exit_code == 0
    assert pipeline("fill-mask", "out")("MAK<mask>L")[0]["token_str"] in "AKL"


def test_guessing_by_frequency_equals_a_loop(tokenizer):
    rows, collator = hb.build_blocks(hb.hold_out(prose(300), 0.2), tokenizer), hb.DataCollatorForPreTraining(tokenizer)
    counts = Counter(token for row in rows["train"]["input_ids"] for token in row[1:-1])
    targets = [
        label for row in rows["validation"] for label in collator.for_scoring([row]).labels[0].tolist() if label >= 0
    ]
    loss = -sum(math.log((counts[label] + 1) / (counts.total() + len(tokenizer))) for label in targets) / len(targets)
    expected = {
        "loss": loss,
        "perplexity": math.exp(loss),
        "masked_accuracy": targets.count(counts.most_common(1)[0][0]) / len(targets),
    }
    assert guessing_scores(rows["train"], rows["validation"], collator) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("words", "config", "message"),
    [
        (["--learning-rate", 1e30], {}, "became NaN"),
        (["--vocab-size", 99], {}, "needs --from-scratch"),
        (["--epochs", 1], {}, "not both"),
        (["--mask", "15"], {}, "--mask is a rate"),
        (["--budget", 8], {}, "less than a row"),
        (["--objective", "sop"], {}, "only ALBERT"),
        (["--out", "model"], {}, "overlap"),
        (["--out", "mine"], {}, "holds run.json"),
        (["--model", "./absent/model"], {}, "Can't load"),
        ([], {"warmup_ratio": 1}, "no field of TrainingArguments. Did you mean 'warmup_steps'?"),
        ([], {"metric_for_best_model": "accuracy"}, "masked_accuracy"),
        ([], {"save_only_model": True}, "optimizer's state"),
        ([], {"report_to": "wandb"}, "arguments are refused"),
        ([], {"output_dir": "x"}, "--out names"),
        ([], {"optim": "best"}, "arguments are refused"),
    ],
)
def test_what_is_refused(words, config, message):
    Path("c.json").write_text(json.dumps(config))
    Path("mine").mkdir()
    Path("mine/run.json").write_text('{"run_id": "another tool"}')
    done = train("--config", "c.json", *words)
    assert done.exit_code == 1 and message in done.stderr and not Path("out/scores.json").exists(), done.output


def test_only_the_best_may_be_saved():
    Path("c.yaml").write_text("save_strategy: best")
    assert train("--config", "c.yaml").exit_code == 0 and scores()["after"]["loss"] < scores()["before"]["loss"]


@needs_cuda
def test_on_a_gpu_it_takes_bf16():
    assert "cuda, bf16" in train().stdout and scores()["after"]["loss"] < scores()["before"]["loss"]
