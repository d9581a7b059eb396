"""From fairseq's binarized files to one epoch of masked batches of 64, at block 128, beside fairseq 0.12.3."""

import pickle
import shutil
import subprocess
import tempfile
from pathlib import Path

import datasets
from torch.utils.data import DataLoader
from transformers import AutoTokenizer

import hf_batching as hb
from benchmarks.build import write_sentences
from benchmarks.harness import BASELINES, BERT, HERE, Result, best
from benchmarks.quality import Corpus, measure


def fairseq_program(name):
    """fairseq fails on Python 3.11, so it has an environment of its own."""
    if not (BASELINES / "fairseq").exists():
        if not shutil.which("micromamba"):
            raise SystemExit("This benchmark installs fairseq with micromamba, which is not on the PATH.")
        packages = ["-c", "conda-forge", "fairseq=0.12.3", "pytorch=*=cpu*"]
        subprocess.run(["micromamba", "create", "-y", "-q", "-p", BASELINES / "fairseq", *packages], check=True)
    return BASELINES / "fairseq" / "bin" / name


def binarize(lines, folder):
    Path("pieces.txt").write_text("\n".join(lines) + "\n\n", encoding="utf-8")
    options = ["--only-source", "--task", "legacy_masked_lm", "--trainpref", "pieces.txt", "--destdir", folder]
    subprocess.run([fairseq_program("fairseq-preprocess"), *options], check=True, capture_output=True)


def theirs(folder):
    subprocess.run(
        [fairseq_program("python"), "-I", HERE / "fairseq_side.py", folder, "out"], check=True, capture_output=True
    )
    return pickle.loads(Path("out").read_bytes())


def ours(folder, tokenizer):
    datasets.config.HF_DATASETS_CACHE = Path(tempfile.mkdtemp(dir="."))
    (datasets.config.HF_DATASETS_CACHE / "hf_batching").mkdir()
    # The copy of the tokenizer that builds keep is part of its set-up.
    (datasets.config.HF_DATASETS_CACHE / "hf_batching/tokenizers").symlink_to(Path("tokenizers").absolute())
    pairs = hb.build_pairs(hb.read_fairseq(f"{folder}/train"), tokenizer, block_size=128)
    collator = hb.DataCollatorForPreTraining(tokenizer)
    for _ in DataLoader(hb.DatasetView(pairs), 64, shuffle=True, collate_fn=collator):
        pass
    return pairs


def print_quality(folder, tokenizer, our_pairs, their_pairs):
    """fairseq keeps each sentence's </s>, and its label 1 means that B follows A."""
    cls, sep, end = tokenizer.cls_token_id, tokenizer.sep_token_id, tokenizer.eos_token_id
    rows = [[each for each in (cls, *first, sep, *second, sep) if each != end] for first, second, _ in their_pairs]
    corpus = Corpus(hb.read_fairseq(f"{folder}/train")[:]["input_ids"])
    for who, *own in [
        ("ours", our_pairs["input_ids"], our_pairs["next_sentence_label"]),
        ("fairseq", rows, [1 - is_next for *_, is_next in their_pairs]),
    ]:
        stats = measure(*own, corpus, sep, 128)
        print(f"Quality, {who}:", ", ".join(f"{name} {value:.5g}" for name, value in stats.items()))
    sizes = [len(first) + len(second) + 3 for first, second, _ in their_pairs]
    print(f"fairseq, with its </s>: fill {sum(sizes) / len(sizes) / 128:.2f}, longest {max(sizes)}")


def compare(title, lines, with_quality=False):
    binarize(lines, folder := tempfile.mkdtemp(dir="."))
    tokenizer = hb.read_dictionary(f"{folder}/dict.txt")
    pairs, runs = ours(folder, tokenizer)[:], [theirs(folder) for _ in range(2)]
    warm = best(lambda: ours(folder, tokenizer), 5)
    whole = best(lambda: ours(folder, hb.read_dictionary(f"{folder}/dict.txt")))
    if with_quality:
        print_quality(folder, tokenizer, pairs, runs[0][1])
    title = f"{title}, {len(tokenizer):,} types"
    yield Result(title, "fairseq", warm, min(seconds[1] for seconds, _ in runs))
    yield Result(f"{title}, with reading the dictionary", "fairseq", whole, min(sum(seconds) for seconds, _ in runs))


def run():
    write_sentences()
    Path("tokenizers").mkdir()
    words, wordpiece = (
        Path("sentences.txt").read_text(encoding="utf-8").split("\n"),
        AutoTokenizer.from_pretrained(BERT),
    )
    pieces = [" ".join(row.tokens) for row in wordpiece.backend_tokenizer.encode_batch(words, add_special_tokens=False)]
    yield from compare("Wikipedia in word pieces", pieces, with_quality=True)
    yield from compare("A tenth of it", pieces[: len(pieces) // 10])
    yield from compare("Wikipedia in words", words)
