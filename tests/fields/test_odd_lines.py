"""One odd line of a CoNLL file changes no other line's meaning, and a copy reads back with the same words."""

import random
import re
from itertools import chain
from pathlib import Path

import pytest

from hf_batching import read_conll, write_conll
from tests.fields.test_conll import read
from tests.support import shared

# Each has a header, and the line of a word from its sentence's number, its own, the word and its tag.
LAYOUTS = {
    "spaces": ("", "{2} NN B-NP {3}"),
    "tabs": ("", "{2}\t{3}"),
    "tags first": ("", "{3}\t{2}"),
    "a header": ("Wort\tTag\n", "{2}\t{3}"),
    "text and label": ("text label\n", "{2} {3}"),
    "numbered": ("", "{1}\t{2}\t{3}\tO"),
    "CoNLL-U": ("# sent_id = 1\n", "{1}\t{2}\t_\t{3}\t_\t_\t0\troot\t_\t_"),
    "sentence ids": ("sentence_id words labels\n", "{0} {2} {3}"),
    "Kaggle": ("Sentence #\tWord\tPOS\tTag\n", "Sentence: {0}\t{2}\tNN\t{3}"),
}
ODDITIES = [
    lambda line: re.sub(r"[ \t]", r" \g<0>", line, count=1),
    lambda line: f" {line}",
    lambda line: line.replace("\t", " ") if "\t" in line else line.replace(" ", "\t"),
    lambda line: re.split(r"[ \t](?=\S+$)", line)[0],
    lambda line: f"{line}\tmore",
    lambda line: re.sub(r"\b(O|B-X)\b", "odd", line),
    lambda line: re.sub(r"^\d+", "x", line),
    lambda line: "a title above",
]


def made_up(name):
    """Return the lines of a file, the places of its words among them, and what it holds."""
    (header, form), draw = LAYOUTS[name], random.Random(name)
    words = [[f"w{row}x{at}" for at in range(draw.randint(2, 5))] for row in range(8)]
    tags = [draw.choices(["O", "B-X"], k=len(own)) for own in words]
    lines = header.splitlines()
    for row, pairs in enumerate(map(zip, words, tags)):
        own = [form.format(row, at, *pair) for at, pair in enumerate(pairs, 1)]
        lines += own[:1] + [line.removeprefix(f"Sentence: {row}") for line in own[1:]] + [""] * ("{0}" not in form)
    return lines, [at for at, line in enumerate(lines) if re.search(r"w\dx", line)], {"words": words, "tags": tags}


def pairs_of(found):
    return list(zip(chain(*found["words"]), chain(*found["tags"]), strict=True))


@pytest.mark.parametrize("name", LAYOUTS)
def test_an_odd_line_is_refused_by_its_number_or_changes_no_other(name):
    (lines, places, clean), draw = made_up(name), random.Random(0)
    assert read("\n".join(lines)) == clean
    for oddity in ODDITIES:
        for at in [places[0], *draw.sample(places, 3)]:
            try:
                found = read("\n".join([*lines[:at], oddity(lines[at]), *lines[at + 1 :]]))
            except ValueError as error:
                assert f"line {at + 1}:" in str(error), oddity(lines[at])
                continue
            ours, expected = pairs_of(found), pairs_of(clean)
            del ours[places.index(at)], expected[places.index(at)]
            assert ours == expected, oddity(lines[at])


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_comment_may_stand_between_words(name):
    lines, places, clean = made_up(name)
    commented = [f"# file: page_{at}\n# line: 2\n{line}" if at in places else line for at, line in enumerate(lines)]
    assert read("\n".join(commented)) == clean


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_copy_reads_back_with_the_same_words(name):
    lines, _, clean = made_up(name)
    new = [["B-new"] * len(own) for own in clean["words"]]
    read("\n".join(lines))
    write_conll("data", new, "added")
    assert read_conll("added", tags_column=-1)[:] == clean | {"tags": new}
    place = re.split("\t" if "\t" in LAYOUTS[name][1] else " ", LAYOUTS[name][1]).index("{3}")
    write_conll("data", new, "replaced", tags_column=place)
    assert read_conll("replaced")[:] == clean | {"tags": new}
    write_conll("replaced", clean["tags"], "restored", tags_column=place)
    assert Path("restored").read_bytes() == Path("data").read_bytes()


def test_replaced_tags_leave_a_treebank_as_it_was_but_for_that_column():
    path = shared("qe/en_ewt-ud-dev.conllu")
    write_conll(path, read_conll(path, tags_column="xpos")[:]["tags"], "copy", tags_column="upos")
    for line, copied in zip(*(each.read_text("utf-8").split("\n") for each in (path, Path("copy"))), strict=True):
        cells = line.split("\t")
        assert copied.split("\t") == ([*cells[:3], cells[4], *cells[4:]] if cells[0].isdigit() else cells)
    with pytest.raises(ValueError, match="holds the words"):
        write_conll(path, read_conll(path)[:]["tags"], "copy", tags_column="form")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Mot Étiquette\nà O\nParis B-LOC\n", "line 1: .* header"),
        pytest.param("word category\n" + "Paris NNP\nis VBZ\n\n" * 101, "line 1: .* header", id="word category"),
        ("<HEADLINE>\t\t\na\tO\tO\nb\tO\tO\n", "line 1: 1 columns, where"),
        ("token\tlang\nin\ten\nNew\tes\n", "line 1: .* header"),
        ("0 to O\n0 Paris B-LOC\n1 Hi O\n", "line 2: .* sentence_id"),
        ("Sentence #,Word,Tag\nSentence: 1,to,O\n,Paris,B-LOC\n,now,O\n,then,O\n", "tabs or spaces"),
    ],
)
def test_what_could_be_read_in_two_ways_is_refused(content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize("first", ["s{row}", "bc/x", "{row}-{at}", "{row}.{at}"])
def test_a_first_column_of_ids_is_not_taken_for_the_words(first):
    rows = ([f"{first.format(row=row, at=at)} {word} O\n" for at, word in enumerate(["a", "b"], 1)] for row in (1, 2))
    content = "\n".join(map("".join, rows))
    with pytest.raises(ValueError, match="holds ids"):
        read(content)
    assert read(content, words_column=1, tags_column=2)["words"] == [["a", "b"]] * 2


def test_hipes_documents_and_its_new_column():
    read("TOKEN\tNE-COARSE\tMISC\n" + "".join(f"# hipe2022:document_id = {row}\nSalt\tO\t_\n\n" for row in range(3)))
    write_conll("data", [["B-X"]] * 3, "copy")
    assert read_conll("copy", documents=True)["tags"] == [["B-X"]] * 3


def test_plain_bio_tags_may_come_first_and_a_named_last_column_may_be_empty():
    assert read("O\tin\nB\tNew\nI\tYork\n") == {"words": [["in", "New", "York"]], "tags": [["O", "B", "I"]]}
    content = "TOKEN\tNE-COARSE\tMISC\nin\tO\t\nto\tO\t\nPoole\tB-LOC\tNoSpaceAfter\n"
    assert read(content) == {"words": [["in", "to", "Poole"]], "tags": [["O", "O", "B-LOC"]]}
    write_conll("data", [["B-X"] * 3], "copy")
    assert Path("copy").read_text().splitlines()[1::2] == ["in\tO\t\tB-X", "Poole\tB-LOC\tNoSpaceAfter\tB-X"]
