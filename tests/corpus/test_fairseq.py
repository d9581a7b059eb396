"""fairseq's binary files and dictionaries, against the text that the real fairseq-preprocess was given."""

import random
import struct
import tracemalloc
from itertools import groupby
from pathlib import Path

import pytest
from datasets import Dataset
from transformers import AddedToken, AutoTokenizer, PreTrainedTokenizerFast

import hf_batching as hb
from hf_batching.corpus import fairseq
from tests.data_bin import write_folder, write_part
from tests.support import BERT, ROOT, command, shared, with_added


@pytest.mark.parametrize(
    ("folder", "size", "layout"), [("bert", 6896, [5, 7, 6, 8, 6]), ("roberta", 6889, [0, 4, 2, 2, 5, 2])]
)
def test_real_folders_hold_the_ids_that_their_tokenizer_gives_for_the_text(folder, size, layout):
    splits = hb.read_fairseq(shared(f"fairseq/{folder}"))
    hb.read_dictionary(shared(f"fairseq/{folder}/dict.txt")).save_pretrained("saved")
    tokenizer = AutoTokenizer.from_pretrained("saved", trust_remote_code=False)
    assert list(splits) == ["train", "validation"] and len(tokenizer) == size
    assert tokenizer("the", "to").input_ids == layout and tokenizer.mask_token_id == (
        4 if folder == "bert" else size - 1
    )
    for split, name in zip(splits.values(), ("dev", "test"), strict=True):
        texts = shared(f"text/bert-format/ewt-{name}.txt").read_text(encoding="utf-8").strip().split("\n\n")
        assert split[:]["input_ids"] == [
            tokenizer(text.split("\n"), add_special_tokens=False).input_ids for text in texts
        ]
    pairs = hb.build_pairs(splits["train"], tokenizer, block_size=128)
    assert ("token_type_ids" in pairs.column_names) == (folder == "bert") and 0.4 < sum(
        pairs["next_sentence_label"]
    ) / len(pairs) < 0.6
    assert hb.read_fairseq(shared(f"fairseq/{folder}") / "valid")[:] == splits["validation"][:]


@pytest.mark.parametrize("seed", range(8))
def test_documents_equal_a_loops_in_any_type_and_with_parts_in_order(monkeypatch, seed):
    draw, expected = random.Random(seed), []
    monkeypatch.setattr(fairseq, "_LINES", draw.choice([1, 3, 1000]))
    for part in ["", *range(1, 12)]:
        lines = [draw.choices(range(3, 60_000), k=draw.choice([0, 1, 5, 5])) for _ in range(draw.randrange(12))]
        write_part(f"bin/train{part}", lines, *draw.choice([(8, "<u2"), (9, "<u4"), (4, "<i4"), (5, "<i8")]))
        expected += [list(document) for is_filled, document in groupby(lines, bool) if is_filled]
    assert hb.read_fairseq("bin/")["train"][:]["input_ids"] == expected


def test_the_fingerprint_follows_the_content():
    def fingerprint(prefix, lines):
        write_part(prefix, lines)
        return hb.read_fairseq(prefix)._fingerprint

    assert fingerprint("a", [[7, 8]]) == fingerprint("b", [[7, 8]]) != fingerprint("a", [[8, 7]])


def test_memory_is_flat(monkeypatch):
    monkeypatch.setattr(fairseq, "_LINES", 500)
    peaks = []
    for documents in (500, 5000):
        write_part(f"part{documents}", [*[[7] * 20] * 5, []] * documents)
        tracemalloc.start()
        assert len(hb.read_fairseq(f"part{documents}")) == documents
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


def as_megatrons(index):
    return index[:26] + struct.pack("<Q", 2) + index[26:] + struct.pack("<QQ", 0, 120)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("train.bin", lambda data: data[:-3], "train.bin is cut short"),
        ("train.bin", lambda data: data + data, "longer than"),
        ("train.bin", lambda data: data[2:] + data[:2], "line 1: no </s>"),
        ("train.idx", lambda data: data[:-8], "train.idx is cut short"),
        ("train.idx", lambda data: data[:20], "train.idx is cut short"),
        ("train.idx", lambda data: b"", "train.idx is cut short"),
        ("train.idx", as_megatrons, "Megatron"),
        ("train.idx", lambda data: b"TNTIDX\0\0" + data[8:], "--dataset-impl mmap"),
        ("train.idx", None, "train.idx: no such file"),
        ("valid.bin", None, "valid.bin: no such file"),
    ],
)
def test_other_files_are_refused_by_their_cause(name, change, message):
    write_folder()
    path = Path("data-bin", name)
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        hb.read_fairseq("data-bin")


@pytest.mark.parametrize(("folder", "message"), [("cached", "older format"), ("translation", "language pairs")])
def test_real_folders_of_other_kinds(folder, message):
    with pytest.raises(ValueError, match=message):
        hb.read_fairseq(shared(f"fairseq/{folder}"))


def test_the_readers_of_text_point_to_read_fairseq_and_its_advice_works():
    write_folder()
    with pytest.raises(ValueError, match="read_fairseq"):
        hb.read_documents("data-bin")
    model = ["--model", ROOT / "examples/tiny-bert", "--out", "out"]
    for words in (["train", *model], ["evaluate", *model], ["pairs", "--tokenizer", "none", "--out", "out"]):
        assert "read_fairseq" in command(*words, "data-bin").stderr
    hb.save_pairs(hb.build_pairs(hb.read_fairseq("data-bin"), hb.read_dictionary("data-bin/dict.txt")), "rows")
    assert command("train", "rows", *model, "--from-scratch", "--steps", 20).exit_code == 0


@pytest.mark.parametrize("content", ["a 3\nb 2\n", "\ufeffa\t3\r\n\r\nb\t2", "a 3 \nb 0\n\n"])
def test_the_task_decides_the_ids(content):
    Path("dict.txt").write_text(content, encoding="utf-8", newline="")
    bert, roberta = (hb.read_dictionary("dict.txt", task) for task in ("legacy_masked_lm", "masked_lm"))
    assert type(bert) is PreTrainedTokenizerFast and bert.pad_token_id == roberta.pad_token_id == 1
    text = "a\xa0b\x1c<mask> a<s> <s>"
    assert dict(bert(text, "b", return_attention_mask=False)) == {
        "input_ids": [5, 7, 8, 4, 3, 0, 6, 8, 6],
        "token_type_ids": [0] * 7 + [1] * 2,
    }
    assert dict(roberta(text, "b", return_attention_mask=False)) == {"input_ids": [0, 4, 5, 6, 3, 0, 2, 2, 5, 2]}


def test_an_overwritten_token_takes_the_later_id_and_a_listed_mask_keeps_its_own():
    lines = ["<unk> 9 #fairseq:overwrite", "a 3", "<mask> 1", "\ufeffa 1", "a 1 #fairseq:overwrite", "b 1"]
    Path("dict.txt").write_text("\n".join(lines), encoding="utf-8")
    tokenizer = hb.read_dictionary("dict.txt", "masked_lm")
    assert (
        tokenizer("a b c <mask> \ufeffa", add_special_tokens=False).input_ids == [8, 9, 3, 6, 7]
        and len(tokenizer) == 10
    )


@pytest.mark.parametrize(
    ("content", "logged", "task", "message"),
    [
        ("a 1", [], None, "Give task="),
        ("a 1", ["translation", "legacy_masked_lm"], None, "Give task="),
        ("a 1", ["legacy_masked_lm"], "masked_lm", "has the task legacy_masked_lm"),
        ("a 1", ["translation"], "legacy_masked_lm", "has the task translation"),
        ("a 1", ["cross_lingual_lm"], None, "has the task cross_lingual_lm"),
        ("a 1", [], "bert", "task must be"),
        ("a 1\nb\n", [], "masked_lm", "line 2: expected a token and its count"),
        ("a 1\né 1\n", [], "masked_lm", "line 2: .*UTF-8"),
        ("a 1\nb 1\na 1\n", [], "masked_lm", "line 3: 'a' has an id already"),
        ("<cls> 1\n", [], "legacy_masked_lm", "line 1: '<cls>' has an id already"),
        ("\n", [], "masked_lm", "is empty"),
    ],
)
def test_bad_dictionaries(content, logged, task, message):
    Path("dict.txt").write_text(content, encoding="latin-1")
    if logged:
        Path("preprocess.log").write_text("".join(f"Namespace(seed=1, task='{name}')\n" for name in logged))
    with pytest.raises(ValueError, match=message):
        hb.read_dictionary("dict.txt", task)


@pytest.mark.filterwarnings("ignore:.*unknown to the tokenizer")
def test_ids_that_users_bring_may_hold_no_special_token_but_the_unknown_one():
    write_folder()
    tokenizer = hb.read_dictionary("data-bin/dict.txt")
    tokenizer.add_special_tokens({"additional_special_tokens": ["<eod>"]})
    for token in tokenizer.all_special_ids:
        documents = Dataset.from_dict({"input_ids": [[[7, 8, token], [9, 10, token]]]})
        if token == tokenizer.unk_token_id:
            assert hb.build_pairs(documents, tokenizer)[0]["input_ids"].count(token) == 2
            continue
        for build in (hb.build_pairs, hb.build_blocks):
            with pytest.raises(ValueError, match=f"special token {token}"):
                build(documents, tokenizer)


@pytest.mark.parametrize("text", ["Take [DRUG] now. Rest.", ["Take [DRUG] now.", "Rest."]], ids=["text", "sentences"])
def test_a_marker_that_the_text_spells_stays_through_tokenize_documents(text):
    tokenizer, documents = with_added(BERT, [AddedToken("[DRUG]", special=True)]), Dataset.from_dict({"text": [text]})
    rows = hb.build_pairs(hb.tokenize_documents(documents, tokenizer), tokenizer)
    assert tokenizer.convert_tokens_to_ids("[DRUG]") in rows[0]["input_ids"]
