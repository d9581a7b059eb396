"""What several test files share."""

import copy
import os
import random
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
import torch
from datasets import Dataset
from huggingface_hub import get_hf_file_metadata, hf_hub_url
from tokenizers import Tokenizer
from transformers import AutoTokenizer, BertConfig, TrainingArguments
from typer.testing import CliRunner

from hf_batching.cli import app

ROOT = Path(__file__).parents[1]
BERT, ROBERTA, XLMR = ("google-bert/bert-base-uncased", "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base")
MODERNBERT, ALBERT = "answerdotai/ModernBERT-base", "albert/albert-base-v2"
ESM = "facebook/esm2_t6_8M_UR50D"


def needs_cuda(test):
    """`make gpu` runs the tests that have this mark."""
    return pytest.mark.gpu(pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")(test))


def shared(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"needs ../shared/data/{name}")
    return path


def pretrained(name):
    return reset(_downloaded(name))


def reset(tokenizer):
    """Tests share their tokenizers, and a call leaves its truncation and padding on the backend."""
    if tokenizer.is_fast:
        tokenizer.backend_tokenizer.no_truncation()
        tokenizer.backend_tokenizer.no_padding()
    return tokenizer


def with_added(name, tokens):
    """A published tokenizer with more tokens. It shares the original's model, which a deep copy would parse again."""
    original = pretrained(name)
    backend = Tokenizer(original.backend_tokenizer.model)
    for step in ("normalizer", "pre_tokenizer", "post_processor", "decoder"):
        setattr(backend, step, getattr(original.backend_tokenizer, step))
    backend.add_tokens([token for _, token in sorted(original.added_tokens_decoder.items())])
    tokenizer = copy.deepcopy(original, memo={id(original.backend_tokenizer): backend})
    tokenizer.add_tokens(tokens)
    return tokenizer


@cache
def _downloaded(name):
    try:
        return AutoTokenizer.from_pretrained(name, local_files_only=_is_offline())
    except OSError:
        pytest.skip(f"can't download {name}")


@cache
def _is_offline():
    """Offline, loading retries for minutes. Online, the cache may hold half of what another worker downloads."""
    try:
        get_hf_file_metadata(hf_hub_url(BERT, "config.json"))
    except Exception:  # Its kind depends on the HTTP client.
        return True
    return False


def prose(documents, seed=0, sentences=(2, 12)):
    """Random documents over the test tokenizer's words, one sentence per line."""
    return Dataset.from_dict({"text": _texts(documents, seed, sentences)})


@cache
def _texts(documents, seed, sentences):
    draw = random.Random(seed)

    def sentence():
        return " ".join(f"w{draw.randrange(5000)}" for _ in range(draw.randint(2, 12))) + "."

    return ["\n".join(sentence() for _ in range(draw.randint(*sentences))) for _ in range(documents)]


def made_up_ids(documents, sentences, seed=0):
    """Random tokenized documents over the test tokenizer's words, with sentences as varied in length as real ones."""
    draw = random.Random(seed)

    def sentence():
        return draw.choices(range(200, 5000), k=1 + int(draw.gammavariate(4, 6)))

    return [[sentence() for _ in range(draw.randint(*sentences))] for _ in range(documents)]


def tiny_config(tokenizer, kind=BertConfig, **more):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    sizes |= {"hidden_dim": 16} if kind.model_type == "distilbert" else {}
    return kind(vocab_size=len(tokenizer), pad_token_id=tokenizer.pad_token_id, **sizes, **more)


def arguments(**more):
    """The default TrainingArguments, made short and quiet."""
    return TrainingArguments(**{"output_dir": "out", "max_steps": 2, "disable_tqdm": True, **more})


def same(one, other):
    return list(one) == list(other) and all(
        one[key].dtype == other[key].dtype and torch.equal(one[key].nan_to_num(-7), other[key].nan_to_num(-7))
        for key in one
    )


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def with_path(folder):
    """The environment of a process that imports from `folder` first."""
    return {**os.environ, "PYTHONPATH": f"{folder}{os.pathsep}{os.environ['PYTHONPATH']}"}


def python(*words, **options):
    done = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout
