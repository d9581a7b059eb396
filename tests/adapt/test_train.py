import json
import math
import os
import random
import re
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from datasets import Dataset
from safetensors.torch import load_file
from transformers import (
    AlbertConfig,
    AutoConfig,
    AutoTokenizer,
    BertForPreTraining,
    Trainer,
    pipeline,
)

import hf_batching as hb
from hf_batching.adapt import defaults, evaluate
from hf_batching.adapt.inputs import read_inputs
from hf_batching.adapt.options import Options
from hf_batching.adapt.scoring import guessing_scores
from hf_batching.adapt.tokenizer import choose_tokenizer
from tests.adapt.support import configured, scores, train
from tests.support import (
    BERT,
    ESM,
    ROBERTA,
    XLMR,
    command,
    pretrained,
    prose,
    tiny_config,
)


@pytest.mark.parametrize("objective", ["blocks", "nsp"])
def test_it_leaves_a_better_model_with_its_scores_and_no_path(objective):
    done = train("--objective", objective, "--model", os.path.abspath("model"), source=os.path.abspath("corpus.txt"))
    assert done.exit_code == 0 and all(word in done.stdout for word in ("budget", "steps", "warm-up", "guessing")), (
        done.output
    )
    names = {"loss", "perplexity", "masked_accuracy"} | ({"pair_accuracy"} if objective == "nsp" else set())
    assert set(scores()["before"]) == set(scores()["after"]) == names
    assert scores()["after"]["perplexity"] < scores()["before"]["perplexity"] / 2
    assert pipeline("fill-mask", "out")("the [MASK] sat.")[0]["token_str"] in "the cat sat it ran dog cats hi ."
    top = {path.name: path.read_bytes() for path in Path("out").iterdir() if path.is_file()}
    assert top["losses.png"].startswith(b"\x89PNG") and b"learning rate" in top["README.md"]
    assert b"1 file, 150 documents" in top["README.md"] and "1 file, 150 documents" in done.stdout
    assert not any(os.getcwd().encode() in data for data in top.values()) and set(top) == set(os.listdir("out"))


@pytest.mark.parametrize("schedule", ["linear", "constant", "greedy", "reduce_lr_on_plateau"])
def test_a_warm_up_is_printed_only_where_there_is_one(schedule, monkeypatch):
    rates, usual = [], Trainer.training_step

    def noting(trainer, *more):
        rates.append(trainer.optimizer.param_groups[0]["lr"])
        return usual(trainer, *more)

    monkeypatch.setattr(Trainer, "training_step", noting)
    config = configured(lr_scheduler_type=schedule, warmup_steps=2, load_best_model_at_end=True)
    printed = train(*config, steps=("--steps", 3)).stdout
    assert (f"warm-up until step 2, then {schedule}" if rates[-3] < 0.01 else f"{schedule} with no warm-up") in printed
    assert (rates[-3] < 0.01) == (schedule == "linear")


def test_a_change_within_the_noise_and_a_model_that_only_guesses_are_called_that():
    printed = train("--learning-rate", 1e-12, *configured(load_best_model_at_end=False)).stdout
    for words in ("within the noise", "no better than guessing"):
        assert words in printed and words in Path("out/README.md").read_text()
    printed = train("--overwrite").stdout
    assert re.search(r"changed by -\d\.\d+, with a standard error of 0\.\d+\.", printed) and "noise" not in printed


def test_the_users_validation_files_are_scored_without_their_copies_of_training_text():
    seen, unseen = Path("corpus.txt").read_text().split("\n\n"), prose(20)[:]["text"]
    Path("unseen.txt").write_text("\n\n".join(unseen))
    Path("dev.txt").write_text("\n\n".join([*unseen, seen[0].upper(), f"{seen[1]} hi hi"]))
    done = train("--validation", "dev.txt", *configured(load_best_model_at_end=False))
    assert "20 documents, with 2 near duplicates left out" in done.stdout
    assert command("evaluate", "unseen.txt", "--model", "model", "--model", "out", "--out", "e.json").exit_code == 0
    found = json.loads(Path("e.json").read_text())
    assert list(found) == ["model", "out"] and list(found["out"]) == ["loss", "perplexity", "masked_accuracy"]
    expected = [scores()[name]["loss"] for name in ("before", "after")]
    assert [each["loss"] for each in found.values()] == pytest.approx(expected, rel=1e-3)
    assert "Every document" in train("--validation", "corpus.txt", "--overwrite").stderr


@pytest.mark.parametrize("form", ["csv", "json", "parquet"])
def test_groups_are_held_out_as_in_python(form):
    documents = Dataset.from_dict({"text": prose(120)[:]["text"], "patient": [row % 17 for row in range(120)]})
    getattr(documents, f"to_{form}")(f"notes.{form}")
    expected = len(hb.hold_out(documents, 0.3, group_column="patient")["validation"])
    done = train("--group-column", "patient", "--hold-out", 0.3, source=f"notes.{form}", steps=("--steps", 1))
    assert re.search(rf"validation +{expected} documents", done.stdout), done.output
    assert "no column 'author'" in train("--group-column", "author", "--out", "other", source=f"notes.{form}").stderr


@pytest.mark.parametrize(("form", "group"), [("json", ["a"]), ("json", 1.5), ("parquet", ["a"])])
def test_a_group_is_a_string_or_an_integer(form, group):
    getattr(Dataset.from_dict({"text": ["the cat sat"], "by": [group]}), f"to_{form}")(f"notes.{form}")
    assert re.search(f"notes.{form}.*'by'.* or .*integer", train("--group-column", "by", source=f"notes.{form}").stderr)


def test_a_split_of_an_earlier_hold_out_gets_its_full_share():
    hb.hold_out(prose(1000), 0.2)["train"].to_json("rest.jsonl")
    done = train("--hold-out", 0.2, source="rest.jsonl", steps=("--steps", 1))
    assert 130 < int(re.search(r"validation +(\d+) documents", done.stdout)[1]) < 190


@pytest.mark.parametrize(
    "names", [("train.txt", "test.txt"), ("a.dev.txt", "a-train1.txt"), ("training/test.txt", "val/b.txt")]
)
def test_files_of_different_splits_are_refused_unless_each_is_named(names):
    paths = [Path("test_data", name) for name in names]
    for seed, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n\n".join(prose(30, seed)["text"]))
    building = ["--tokenizer", "model", "--out", "rows"]
    for done in (
        train(source="test_data"),
        command("pairs", "test_data", *building),
        command("blocks", "test_data/*", *building),
    ):
        assert done.exit_code == 1 and all(name in done.stderr for name in names)
    for read in (hb.read_documents, lambda source: hb.BlockPairBuilder(data_files=source, tokenizer="model")):
        with pytest.raises(ValueError, match="different splits"):
            read("test_data")
    assert command("blocks", *paths, *building).exit_code == 0
    paths[1].rename("test_data/contest.txt")
    assert command("blocks", "test_data", *building, "--overwrite").exit_code == 0


def test_evaluate_refuses_what_cannot_be_compared(tokenizer):
    BertForPreTraining(tiny_config(tokenizer)).save_pretrained("cased")
    AutoTokenizer.from_pretrained("model", do_lower_case=False).save_pretrained("cased")
    BertForPreTraining(tiny_config(tokenizer)).bert.save_pretrained("headless")
    tokenizer.save_pretrained("headless")
    os.truncate(shutil.copytree("model", "cut") + "/model.safetensors", 1000)
    for words, message in [
        (["--model", "cased"], "different tokenizer"),
        (["--model", "headless"], "no trained head"),
        (["--out", "corpus.txt"], "overlap"),
        (["--out", "model/config.json"], "is in a model's folder"),
        (["--out", "cased/config.json"], "is in a model's folder"),
        (["--out", "cased"], "is a folder"),
        (["--model", "cut"], "Can't load the model"),
    ]:
        assert message in command("evaluate", "corpus.txt", "--model", "model", *words).stderr


def test_evaluate_loads_each_model_once_and_replaces_the_file_that_it_is_given(monkeypatch):
    loaded, usual = [], evaluate.load_checkpoint
    monkeypatch.setattr(evaluate, "load_checkpoint", lambda name: loaded.append(name) or usual(name))
    shutil.copytree("model", "before")
    Path("e.json").write_text("Anything.")
    for _ in range(2):
        assert command("evaluate", "corpus.txt", "--model", "before", "--out", "e.json").exit_code == 0
    assert list(json.loads(Path("e.json").read_text())) == ["before"] and loaded == ["before"] * 2


def test_only_a_sample_of_a_large_validation_text_is_searched(monkeypatch):
    monkeypatch.setattr("hf_batching.adapt.inputs._MOST_COMPARED", 20_000)
    Path("dev.txt").write_text("\n\n".join(prose(250)["text"]))
    inputs = read_inputs(Options(["corpus.txt"], "model", "out", validation=["dev.txt"]))
    assert inputs.split.documents["validation"]["text"] == prose(250)["text"][::4]
    assert "sample from 250" in inputs.describe()["validation"]


@pytest.mark.parametrize("name", [BERT, ROBERTA, XLMR])
def test_a_new_vocabulary_holds_no_string_that_the_text_has_once(name, monkeypatch):
    Path("notes.txt").write_text(f"{Path('corpus.txt').read_text()} The password is zq7xkvhunter2 now.")
    Path("dev.txt").write_text("A b c d e f.")
    options = Options(["notes.txt"], name, "out", from_scratch=True, vocab_size=3000, validation=["dev.txt"])
    monkeypatch.setattr("hf_batching.adapt.tokenizer.load_tokenizer", pretrained)
    vocabulary = choose_tokenizer(options, read_inputs(options)).get_vocab()
    assert not any("xk" in token or "hunt" in token for token in vocabulary) and any("cat" in t for t in vocabulary)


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


@pytest.mark.parametrize(
    ("width", "layers", "rows", "rate", "factor", "budget"),
    [
        (128, 2, 100, 1.2e-4, 12, 512),
        (768, 6, 1000, 1e-4, 5, 1024),
        (768, 22, 20_000, 5.2e-5, 22 / 3, 4096),
        (1024, 24, 10**6, 4.3e-5, 8, 16384),
    ],
)
def test_the_defaults_are_the_manuals(width, layers, rows, rate, factor, budget):
    config, lengths = AlbertConfig(hidden_size=width, num_hidden_layers=layers), np.full(rows, 128)
    options = Options([], "model", "out")
    choices = defaults.choose(options, defaults.arguments(options), config, lengths, lengths[:9], 1)
    assert (choices.arguments["learning_rate"], choices.total_budget, choices.rates) == (rate, budget, (0.4, 0.2))
    assert choices.embedding_factor == factor


@pytest.mark.parametrize(("words", "factor"), [([], 12), (["--from-scratch"], 1)])
def test_only_the_token_embeddings_of_a_trained_model_learn_faster(words, factor):
    """Adam's first step moves each weight by its learning rate, unless its gradient is small beside the epsilon."""
    config = configured(weight_decay=0, bf16=False, adam_epsilon=1e-20, load_best_model_at_end=False)
    train(*words, *config, "--learning-rate", 1e-12, "--out", "still", steps=("--steps", 1))
    done = train(*words, *config, steps=("--steps", 1))
    before, after = (load_file(f"{folder}/model.safetensors") for folder in ("still", "out"))
    moved = {name: (after[name] - before[name]).abs() / 0.01 for name in after}
    by_token = moved.pop("bert.embeddings.word_embeddings.weight").amax(1)
    assert max(float(each.max()) for each in moved.values()) == pytest.approx(1, rel=1e-3)
    assert by_token.max() == pytest.approx(factor, rel=0.02)
    assert (by_token.median() < 0.25 * factor) == (factor > 1)  # Nearly all tokens are absent from the corpus.
    assert (f"{factor} times that rate for the token embeddings" in done.stdout) == (factor > 1)


def test_a_tokenizer_with_no_fast_form():
    draw, esm = random.Random(0), pretrained(ESM)
    Path("proteins.txt").write_text("\n".join("M" + "".join(draw.choices("AKL", k=40)) for _ in range(100)))
    esm.save_pretrained("esm")
    AutoConfig.from_pretrained(ESM, hidden_size=20, num_hidden_layers=1, num_attention_heads=2).save_pretrained("esm")
    assert train("--model", "esm", "--from-scratch", "--boundary", "line", source="proteins.txt").exit_code == 0
    assert pipeline("fill-mask", "out")("MAK<mask>L")[0]["token_str"] in "AKL"


@pytest.mark.parametrize("unknown", ["", " ᚠ"])
def test_guessing_by_frequency_equals_a_loop(tokenizer, unknown):
    documents = prose(300).map(lambda row: {"text": row["text"] + unknown})
    rows, collator = hb.build_blocks(hb.hold_out(documents, 0.2), tokenizer), hb.DataCollatorForPreTraining(tokenizer)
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
        ([], {"warmup_ratio": 1}, "not a field of TrainingArguments. Did you mean 'warmup_steps'?"),
        ([], {"metric_for_best_model": "accuracy"}, "masked_accuracy"),
        ([], {"greater_is_better": True}, "the worst loss"),
        ([], {"train_sampling_strategy": "group_by_length"}, "train_sampling_strategy must be"),
        ([], {"report_to": "wandbb"}, "arguments are refused"),
        ([], {"gradient_accumulation_steps": 0}, "must be greater than 0"),
        ([], {"save_only_model": True}, "optimizer's state"),
        ([], {"report_to": "wandb"}, "arguments are refused"),
        ([], {"output_dir": "x"}, "--out names"),
        (["--validation", "corpus.txt", "--hold-out", 0.1], {}, "nothing is held out"),
        ([], {"eval_steps": "often"}, "eval_steps must be a number"),
        ([], {"seed": 1.5}, "seed must be a whole number"),
        ([], {"bf16": "yes please"}, "true or false"),
        ([], {"optim": "best"}, "arguments are refused"),
        ([], {"adam_beta1": 2.0}, "arguments are refused"),
        ([], {"lr_scheduler_type": "cosine_with_min_lr"}, "arguments are refused"),
        ([], {"lr_scheduler_type": "cosine", "lr_scheduler_kwargs": {"cycles": 2}}, "arguments are refused"),
    ],
)
def test_what_is_refused(words, config, message):
    Path("c.json").write_text(json.dumps(config))
    Path("mine").mkdir()
    Path("mine/run.json").write_text('{"run_id": "another tool"}')
    done = train("--config", "c.json", *words)
    assert done.exit_code == 1 and message in done.stderr and not Path("out/scores.json").exists(), done.output


@pytest.mark.parametrize(
    "config",
    [
        {"save_strategy": "best"},
        {"save_strategy": "no"},
        {"eval_strategy": "no"},
        {"eval_strategy": "epoch"},
        {"eval_steps": "1e3"},
    ],
    ids=str,
)
def test_other_ways_of_scoring_and_saving(config):
    assert train(*configured(**config)).exit_code == 0 and scores()["after"]["loss"] < scores()["before"]["loss"]


def test_errors_of_holding_out_give_advice_for_the_shell():
    Path("one.txt").write_text("the cat sat")
    Path("alike.txt").write_text("\n\n".join(f"{prose(1, 0, (9, 9))[0]['text']} {'cat ' * row}" for row in range(30)))
    prose(30).to_csv("notes.csv")
    Path("twice.csv").write_text("text,by\nthe cat,7\nthe dog,7.0\n")
    for source, words, expected in [
        ("one.txt", [], "--validation"),
        ("alike.txt", [], "near duplicates"),
        ("alike.txt", ["--hold-out", 0.2], "--hold-out"),
        ("corpus.txt", ["--group-column", "by"], "--group-column applies only"),
        ("twice.csv", ["--group-column", "by"], "7 and 7.0"),
        ("notes.csv", ["--group-column", "by"], "with --group-column"),
    ]:
        message = train(*words, source=source).stderr
        assert expected in message and not re.search(r"text.column|hold_out|iterable|share of", message), message


@pytest.mark.parametrize(
    ("words", "is_refused"),
    [
        ("a --validation b c", True),
        ("a --validation=b c", True),
        ("a --validation b --steps 1 c", True),
        ("--validation b a --validation c d", True),
        ("a c --validation b --validation d", False),
        ("--validation b a c", False),
    ],
)
def test_sources_on_both_sides_of_validation_are_refused(monkeypatch, words, is_refused):
    runs = []
    monkeypatch.setattr("hf_batching.adapt.train.run_training", lambda options, _: runs.append(options.sources))
    done = command("train", "--model", "model", *words.split(), "--out", "out")
    assert (done.exit_code, runs) == ((2, []) if is_refused else (0, [["a", "c"]]))
    assert ("both sides of --validation" in done.stderr) == is_refused
