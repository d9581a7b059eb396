"""Each page's code blocks run in order, in one namespace, in a folder with the files that they name."""

import re
import shlex
from pathlib import Path

import pytest
import transformers

from tests.support import BERT, ROOT, command, pretrained, prose, tiny_config

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch", "ignore::FutureWarning:torch")  # PyG's imports.
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks_run_and_links_lead_somewhere(page, monkeypatch, capsys):
    text = page.read_text(encoding="utf-8")
    for link in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / link).exists(), link
    if BERT in text:  # The real tokenizer, and a small model in place of the real one.
        config = tiny_config(pretrained(BERT))
        monkeypatch.setattr(transformers.PreTrainedModel, "from_pretrained", classmethod(lambda kind, _: kind(config)))
    Path("corpus.txt").write_text("\n\n".join(prose(100, sentences=(2, 3))["text"]))
    prose(12).to_json("corpus.jsonl")
    Path("english-train").write_text("see\tsaw\tV;PST\ngo\tgoes\tV;3;SG\n")
    Path("molecules.csv").write_text("smiles,y\nCCO,1.1\nc1ccccc1,-1.6\n")
    Path("french.tsv").write_text("aban\ta b ɑ̃\n", encoding="utf-8")
    Path("reviews.csv").write_text("text,label\nA fine film,good\nA dull film,bad\nFine,good\n")
    Path("glove.txt").write_text("film 0.1 0.2\nfine 0.3 0.4\n")
    Path("english-dev").write_text("sew\tsewed\tV;PST\n")
    names, printed = {"__name__": "__main__"}, ""
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "text":  # What the blocks before it printed.
            assert all(line.strip() in printed for line in block.splitlines()), printed
        if language == "python":
            exec(compile(block, page.name, "exec"), names)
            printed += capsys.readouterr().out
        for line in block.splitlines():
            # Ray's command needs a cluster, and has its own test.
            if language == "sh" and line.startswith("hf-batching ") and "--ray" not in line:
                done = command(*shlex.split(line, comments=True)[1:])
                assert done.exit_code == 0, done.output
                printed += done.stdout
