"""A function that writes a file writes it whole or not at all."""

import os
import resource
from pathlib import Path

import pytest

import hf_batching as hb
from hf_batching.adapt.output import write_json
from hf_batching.io.whole_files import written_whole
from tests.support import contents, prose


def writers(tokenizer, size):
    words = [f"w{number}" for number in range(size)]
    Path("source").write_text("".join(f"{word} O\n" for word in words))
    fields = {"text": hb.TextField().build_vocab(words), "words": hb.WordsField(tokenizer)}
    symbols = hb.VocabFileTokenizer.from_dataset([{"lemma": " ".join(words), "form": "a"}], source_separator=" ")
    return {
        "conll": lambda: hb.write_conll("source", [["B-X"] * size], "out/copy"),
        "packed conll": lambda: hb.write_conll("source", [["B-X"] * size], "out/copy.gz"),
        "fields": lambda: hb.DataCollatorForFields(fields).save_pretrained("out"),
        "tokenizer": lambda: symbols.save_pretrained("out"),
        "vocabulary": lambda: symbols.save_vocabulary("out"),
        "scores": lambda: write_json(Path("out/scores.json"), words),
    }


@pytest.mark.parametrize("name", ["conll", "packed conll", "fields", "tokenizer", "vocabulary", "scores"])
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # A file fails again when it is closed.
def test_a_full_disk_leaves_the_earlier_output(tokenizer, name):
    Path("out").mkdir()
    writers(tokenizer, 3)[name]()
    before, write, limits = contents("out"), writers(tokenizer, 2000)[name], resource.getrlimit(resource.RLIMIT_FSIZE)
    for room in (10, 2000):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            with pytest.raises(Exception, match="too large"):
                write()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert {path: data for path, data in contents("out").items() if path.suffix != ".partial"} == before
    write()
    assert contents("out").keys() == before.keys() and contents("out") != before


def test_a_file_keeps_its_mode_and_its_link_and_a_device_is_written_to():
    Path("real").touch(0o600)
    Path("link").symlink_to("real")
    for name in ("link", os.devnull):
        with written_whole(name) as scratch:
            scratch.write_text("new")
    assert Path("link").is_symlink() and Path("real").read_text() == "new" and Path(os.devnull).is_char_device()
    assert Path("real").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("name", ["a::b", "a:b", "memory::b", "a b", "a#b", "a?b", "a%20b", "a*b", "a[1]"])
def test_a_local_path_names_itself(tokenizer, name):
    Path("source").write_text("word O\n")
    Path("out").mkdir()
    hb.write_conll("source", [["B-X"]], f"out/{name}.txt")
    hb.save_pairs(hb.build_blocks(prose(5), tokenizer), f"out/{name}")
    assert sorted(os.listdir("out")) == [name, f"{name}.txt"]
    assert Path(f"out/{name}.txt").read_text() == "word O B-X\n"


@pytest.mark.parametrize("name", ["/dev/fd/{}", "/proc/self/fd/{}", "link"])
@pytest.mark.parametrize("mode", ["a", "w"])
def test_an_open_descriptor_is_written_to_in_its_turn(name, mode):
    """That is what `--out /dev/stdout >> job.log` names."""
    Path("job.log").write_text("earlier\n")
    with open("job.log", mode, buffering=1) as log:
        Path("link").symlink_to(f"/dev/fd/{log.fileno()}")
        print("before", file=log)
        write_json(Path(name.format(log.fileno())), 1)
        print("after", file=log)
    assert Path("job.log").read_text() == "earlier\n" * (mode == "a") + "before\n1\nafter\n"
