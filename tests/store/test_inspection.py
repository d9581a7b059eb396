import re
from functools import partial
from pathlib import Path

from datasets import Dataset
from rich.console import Console

from hf_batching import build_pairs, save_pairs
from hf_batching.store import inspection
from tests.support import ROBERTA, command, pretrained, prose


def test_settings_figures_histogram_pairs_and_plot(tokenizer):
    pairs = build_pairs(prose(40), tokenizer, block_size=32)
    save_pairs(pairs, "pairs")
    assert command("inspect", "pairs").stdout.count("[CLS]") == 4
    Path("pairs/tokenizer").rename("tokenizer")
    assert "No pair is decoded" in command("inspect", "pairs").stdout
    shown = command("inspect", "pairs", "--tokenizer", "tokenizer", "--plot", "lengths.png").stdout
    assert re.search(r"block_size +32", shown) and re.search(r"documents +40", shown) and shown.count("[CLS]") == 4
    counts = re.findall(r"^ \d+-\d+ +(\d+) █* +(\d+)", shown, re.MULTILINE)
    assert [sum(int(row[label]) for row in counts) for label in (0, 1)] == [
        pairs[:]["next_sentence_label"].count(n) for n in (0, 1)
    ]
    assert "[MASK]" in shown and Path("lengths.png").read_bytes().startswith(b"\x89PNG")


def test_text_stays_text_and_halves_have_colours(monkeypatch):
    documents = Dataset.from_dict({"text": ["[bold red]x[/oops] :smile: \x1b[2J \x1b[2J.\nIt ran."] * 8})
    save_pairs(build_pairs(documents, pretrained(ROBERTA)), "pairs")
    monkeypatch.setattr(
        inspection, "Console", partial(Console, force_terminal=True, color_system="standard", no_color=False)
    )
    shown = command("inspect", "pairs").stdout
    plain = re.sub(r"\x1b\[[\d;]*m", "", shown)
    assert "\x1b" not in plain and "😄" not in plain and "\\x1b" in plain and "[/" in plain
    assert "\x1b[36m" in shown and "\x1b[32m" in shown


def test_other_folders_are_refused():
    assert "not a folder of pairs or blocks" in command("inspect", ".").stderr
