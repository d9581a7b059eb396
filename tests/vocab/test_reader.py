from pathlib import Path

import pytest

from hf_batching import VocabFileTokenizer, read_inflections
from tests.support import command, contents, shared

TEXT = 'null\tnan\tN;PL\n"a\t e\u0301 b" \tV;PST\n'
ROWS = [
    {"lemma": "null", "form": "nan", "features": "N;PL"},
    {"lemma": '"a', "form": ' e\u0301 b" ', "features": "V;PST"},
]


def read(content, **options):
    Path("data").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_inflections("data", **options).to_list()


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        "\ufeff" + TEXT.replace("\n", "\r\n\r\n"),
        TEXT.replace("\n", "\t\n"),
        "\nLemma\tForm\tFeatures\n" + TEXT,
    ],
)
def test_fields_stay_as_written(content):
    assert read(content) == ROWS


def test_test_sets_and_other_orders():
    assert read("go\t\tV;PST\n") == read("go\tV;PST\n") == [{"lemma": "go", "form": "", "features": "V;PST"}]
    assert read("lemma\tform\ngo\twent\n") == [{"lemma": "go", "form": "went", "features": ""}]
    assert read("go\tV;PST\twent\n", columns=("lemma", "features", "form"))[0]["form"] == "went"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT + "\ngo\tV;PST\n", "line 4: expected 3 columns"),
        (TEXT + "a\tb\tc\td\n", "line 3: expected 3 columns"),
        ("My verbs\t\t\n" + TEXT, "line 1: only one field"),
        ("My verbs\nLemma\tForm\tFeatures\n" + TEXT, "line 1: expected 3 columns"),
        ("go,went,V;PST\n", "line 1: .*tabs"),
        ("go\tV;PST\twent\n", "line 1: .*columns="),
        ("go\tpos=V,tense=PST\twent\n", "line 1: .*columns="),
        ('go\twent\t"V;PST"\n', "line 1: .*quotes"),
        ("a\tb\tN\né\te\tN".encode("cp1252"), "line 2: not utf-8"),
        ("\n", "is empty"),
    ],
)
def test_bad_files(content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_every_shared_file_is_read_exactly():
    for path in shared("inflection").iterdir():
        columns = ["lemma", "form"] if path.name.startswith("g2p") else ["lemma", "form", "features"]
        lines = ["\t".join(row.values()) + "\n" for row in read_inflections(path, columns=columns).to_list()]
        assert "".join(lines) == path.read_text(encoding="utf-8"), path


def test_the_command():
    Path("train").write_text("see\tsaw\tV;PST\ngo\tgoes\tV;3;SG\n")
    Path("dev").write_text("wax\twaVV\tV;PL\n")
    assert [" ".join(line.split()) for line in command("vocab", "train", "dev", "--out", "t").stdout.splitlines()] == [
        "source size 14",
        "target size 10",
        "unseen in source 'x' (1), 'PL' (1)",
        "unseen in target 'V' (2)",
        "folder t",
    ]
    assert len(VocabFileTokenizer.from_pretrained("t")) == 14
    assert "no such file" in command("vocab", "absent", "--out", "t").stderr


def test_forms_are_not_taken_for_features():
    with pytest.raises(ValueError, match=r"line 1: .*'went' is not. Give columns=\('lemma', 'form'\)"):
        read("go\twent\nsee\tsaw\n")
    assert read("go\tpast\n", columns=("lemma", "form", "features")) == [
        {"lemma": "go", "form": "", "features": "past"}
    ]
    assert read("go\tV;PST\nsee\tV;PRS\nbe\tV\n")[2] == {"lemma": "be", "form": "", "features": "V"}


@pytest.mark.parametrize("features", ["V;PST ", " V;PST", "V; PST", "V ;PST\xa0"])
def test_white_space_around_a_feature_is_dropped(features):
    assert {row["features"] for row in read(f"go\twent\tV;PST\nsee\tsaw\t{features}\n")} == {"V;PST"}


def test_other_names_for_features_and_a_file_of_words_alone():
    assert read("lemma\tform\ttags\n" + TEXT) == read("Lemma\tForm\tGrammar\n" + TEXT) == ROWS
    assert read("abc\ndef\n", columns=("lemma", "form")) == [{"lemma": word, "form": ""} for word in ("abc", "def")]
    Path("data").write_text(TEXT)
    for name in ("feats", "grammar"):
        assert f"called '{name}'" in command("vocab", "data", "--columns", f"lemma,form,{name}", "--out", "t").stderr


@pytest.mark.parametrize(
    "header", ["lemma inflection tags", "lemma word feats", "source target features", "input output tags"]
)
def test_other_tools_headers(header):
    Path("train").write_text(header.replace(" ", "\t") + "\nsee\tsaw\tV;PST\n")
    assert read_inflections({"train": "train"})["train"].to_list() == [
        {"lemma": "see", "form": "saw", "features": "V;PST"}
    ]


def test_two_columns_with_a_header_or_with_commas():
    Path("train").write_text("word\tpronunciation\nas\ta s\n")
    assert read_inflections("train", columns=("lemma", "form")).to_list() == [{"lemma": "as", "form": "a s"}]
    Path("train").write_text("as,a s\n")
    with pytest.raises(ValueError, match="separated by tabs"):
        read_inflections("train", columns=("lemma", "form"))


@pytest.mark.parametrize("line", ["input input V;PST", "word word N", "source target V", "input input", "lemma lemmas"])
def test_a_first_row_of_words_that_could_be_headings_is_kept(line):
    cells = line.split()
    columns = ("lemma", "form", "features")[: len(cells)]
    assert read("\t".join(cells), columns=columns) == [dict(zip(columns, cells, strict=True))]


def test_spaces_do_not_separate_columns_but_may_stand_in_lemmas():
    with pytest.raises(ValueError, match=r"line 1: .*separated by tabs"):
        read("blick B L IH1 K\n", columns=("lemma", "form"))
    assert read("give up\tgave up\tV;PST\n")[0]["lemma"] == "give up"
    assert read("give up\ngo\n", columns=("lemma", "form"))[0] == {"lemma": "give up", "form": ""}
    assert read("give up\n", columns=("lemma",)) == [{"lemma": "give up"}]


@pytest.mark.parametrize("line", ["pos=V,tense=PST\tsaw\tpos=V,tense=PRS", "see\tV;PST\tV;PRS"])
def test_features_in_another_column_are_refused_though_their_own_has_some_too(line):
    Path("task2").write_text(f"{line}\n" * 3)
    with pytest.raises(ValueError, match=r"line 1: .* looks like features"):
        read_inflections("task2")


def test_phonemes_are_not_taken_for_features():
    Path("dev.tsv").write_text("aban\ta b ɑ̃\nami\ta m i\n", encoding="utf-8")
    with pytest.raises(ValueError, match="second of two columns must be features"):
        read_inflections("dev.tsv")
    assert read_inflections("dev.tsv", columns=("lemma", "features"))[1]["features"] == "a m i"


@pytest.mark.parametrize("words", [["other"], ["train", "--target-separator", " "]], ids=str)
def test_the_command_replaces_no_other_vocabularies_unasked(tokenizer, words):
    Path("train").write_text("s\ta\tV;PST\n")
    Path("other").write_text("go\twent\tV;PST\n")
    command("vocab", "train", "--out", "t")
    VocabFileTokenizer.from_pretrained("t", model_max_length=9).save_pretrained("t")
    assert command("vocab", "train", "--out", "t").exit_code == 0
    assert VocabFileTokenizer.from_pretrained("t").model_max_length == 9
    tokenizer.save_pretrained("bert")
    for folder in ("t", "bert"):
        before = contents(folder)
        assert "--overwrite" in command("vocab", *words, "--out", folder).stderr and contents(folder) == before
    assert command("vocab", *words, "--out", "t", "--overwrite").exit_code == 0
    assert VocabFileTokenizer.from_pretrained("t").model_max_length != 9
