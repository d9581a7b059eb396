import re
from pathlib import Path

import pytest
import torch

from hf_batching import DataCollatorForTagging, read_conll, read_inflections, write_conll
from tests.support import shared

TEXT = """-DOCSTART- -X- -X- O

# # B-NP O
"null NN I-NP B-ORG

10\xa0000 CD B-NP O

-DOCSTART- -X- -X- O

#1 NN B-NP B-MISC
"""
WORDS, TAGS = [["#", '"null'], ["10\xa0000"], ["#1"]], [["O", "B-ORG"], ["O"], ["B-MISC"]]


def read(content, **options):
    Path("data").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_conll("data", **options)[:]


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        TEXT.replace(" ", "\t"),
        "\ufeff" + TEXT.replace("\n\n", "\n \n\n").replace("\n", " \r\n"),
        "# id = 1\n" + TEXT[:-1],
    ],
)
def test_words_stay_as_written(content):
    assert read(content) == {"words": WORDS, "tags": TAGS}
    assert read(content, documents=True)["words"] == [WORDS[0] + WORDS[1], WORDS[2]]
    assert read(content, tags_column="chunk")["tags"][0] == read(content, tags_column=2)["tags"][0] == ["B-NP", "I-NP"]


def test_words_alone_numbered_words_and_splits():
    assert read("1\n2\n\nc\n") == {"words": [["1", "2"], ["c"]]}
    assert read("1\tNew York\tB\n2\t_\tO\n") == {"words": [["New York", "_"]], "tags": [["B", "O"]]}
    assert read_conll({"train": "data", "test": ["data"]}).num_rows == {"train": 1, "test": 1}


@pytest.mark.parametrize(
    "content",
    [
        "#newparents\tB-X\n#newdoc\tO\n\n#id\tO\n",
        "# id 1\tdomain=en\n#newparents _ _ B-X\n#newdoc _ _ O\n\n# id 2\tdomain=en\n#id _ _ O\n",
        "1\t#newparents\tB-X\n2\t#newdoc\tO\n\n3\t#id\tO\n",
        "Word \tTag \n#newparents\tB-X\n#newdoc\tO\n\n#id\tO\n",
        "Word\tTag\n\n#newparents\tB-X\n#newdoc\tO\n\n#id\tO\n",
        "B-X\t#newparents\nO\t#newdoc\n\nO\t#id\n",
    ],
)
def test_other_corporas_layouts(content):
    assert read(content) == {"words": [["#newparents", "#newdoc"], ["#id"]], "tags": [["B-X", "O"], ["O"]]}
    assert read(content, documents=True)["tags"] == [["B-X", "O", "O"]]


CONLL_U = "{}\t{}\t_\t{}\t_\t_\t0\troot\t_\t_\n"
PUBLISHED = {
    "KLUE": ("## id-7\tSalt from <Orra:LOC>\nSalt\tO\n#\tB-X\n\n## id-8\t#rain\n#rain\tO\n", {}),
    "GermEval": ("#\thttp://a.example\t[2011]\n1\tSalt\tO\tO\n2\t#\tB-X\tO\n\n#\ta\tb\tc\n1\t#rain\tO\tO\n", {}),
    "OntoNotes": (
        "#begin document (a); part 0\na/b 0 0 Salt O * -\na/b 0 1 # B-X * -\n\na/b 0 0 #rain O -\n\n#end document\n",
        {"words_column": 3, "tags_column": 4},
    ),
    "CoNLL-U": (
        "# source\tweb\n"
        + "".join(CONLL_U.format(*c) for c in [("1-2", "Salt#", "_"), (1, "Salt", "O"), (2, "#", "B-X")])
        + "\n"
        + CONLL_U.format(1, "#rain", "O"),
        {},
    ),
    "HIPE": ("TOKEN\tNE-COARSE\tMISC\n# corp:id = 4\nSalt\tO\t_\n# corp:line = 2\n#\tB-X\t_\n\n#rain\tO\t_\n", {}),
    "HIPE, by name": ("TOKEN\tNE-COARSE\tMISC\nSalt\tO\t_\n#\tB-X\t_\n\n#rain\tO\t_\n", {"tags_column": "NE-COARSE"}),
    "CoNLL-U Plus": ("# global.columns = ID UPOS FORM HEAD\n1\tO\tSalt\t0\n2\tB-X\t#\t1\n\n1\tO\t#rain\t0\n", {}),
    "a remark": ("# Made by hand\nSalt O\n# B-X\n\n#rain O\n", {}),
}


@pytest.mark.parametrize("name", PUBLISHED)
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_published_layouts_there_and_back(name, ending):
    content, options = PUBLISHED[name]
    content, words = f"\ufeff{content}".replace("\n", ending), [["Salt", "#"], ["#rain"]]
    assert read(content, **options) == {"words": words, "tags": [["O", "B-X"], ["O"]]}
    for tags in ([["B-new", "I-new"], ["S-new"]], [["B-new", "I-new", "S-new"]]):
        write_conll("data", tags, "copy")
        assert re.sub("[ \t][BIS]-new", "", Path("copy").read_bytes().decode()) == content
        again = read_conll("copy", **options | {"tags_column": -1})[:]
        assert again == {"words": words, "tags": [["B-new", "I-new"], ["S-new"]]}


def test_a_first_word_that_could_name_a_column_is_a_word():
    assert read("Token\tB-X\nform\tO\n")["words"] == [["Token", "form"]]
    assert read("word\tNOUN\nruns\tVERB\n")["words"] == [["word", "runs"]]
    assert read("Price TAG\nruns VERB\n")["words"] == [["Price", "runs"]]


@pytest.mark.parametrize("word", ["#Orra cup", "# Orra", "# id = 4", "# file: 2", "#"])
def test_a_line_with_the_columns_and_a_valid_tag_is_a_word(word):
    for tag in ("B-EV", "NOUN"):
        content = f"{word}\t{tag}\nis\t{tag}\n# scan:\t\tp2\n# old url: x\n{word}\t{tag}\n"
        assert read(content)["words"] == [[word, "is", word]]
    assert read("to X X O\n# old url: x\n# scan:\t\tp2\nOrra X X B-LOC\n")["words"] == [["to", "Orra"]]


def test_the_only_column_of_bio_tags_is_the_default():
    for form in ("{} {} -", "{} NN {} -", "{}\t{}\t_\t0"):
        assert read("\n".join([form.format("to", "O"), form.format("Orra", "B-LOC")]))["tags"] == [["O", "B-LOC"]]


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_size_of_a_stretch_changes_nothing(monkeypatch, name):
    content, options = PUBLISHED[name]

    def results():
        rows = read(f"{content}\n" * 5, documents=True, **options)
        write_conll("data", [["B-new"] * len(words) for words in rows["words"]], "copy")
        with pytest.raises(ValueError, match=f"line {5 * content.count(chr(10)) + 7}:"):
            read(f"{content}\n" * 5 + f"{content.splitlines()[1]}\nodd\n", **options)
        return rows, read(f"{content}\n" * 5, **options), Path("copy").read_bytes()

    whole = results()
    monkeypatch.setattr("hf_batching.fields.conll_lines.BUFFER_BYTES", 1)
    assert results() == whole and sum(map(len, whole[0]["words"])) == 15


def test_a_file_in_latin_1_keeps_its_bytes_and_gets_a_column_on_every_line():
    assert read("-DOCSTART- O\n\nCoruña B-LOC\n".encode("latin-1"), encoding="latin-1")["words"] == [["Coruña"]]
    write_conll("data", [["B-ORG"]], "copy")
    assert Path("copy").read_text("latin-1") == "-DOCSTART- O O\n\nCoruña B-LOC B-ORG\n"


@pytest.mark.parametrize(
    ("tags", "path", "message"),
    [
        ([["O", "O"], ["O"], ["O"], ["O"]], "copy", "4 rows, but .* has 3 sentences in 2 documents"),
        ([["O", "O"], ["O", "O"], ["O"]], "copy", "line 6: row 1 needs 1 tags"),
        ([[0, 1], [0], [0]], "copy", "each a string"),
        (TAGS, "data", "overlap"),
    ],
)
def test_tags_that_do_not_fit_write_nothing(tags, path, message):
    read(TEXT)
    with pytest.raises(ValueError, match=message):
        write_conll("data", tags, path)
    assert not Path("copy").exists() and Path("data").read_text() == TEXT


def test_each_rows_logits_go_back_into_a_real_file(tokenizer):
    path = shared("qe/en_ewt-ud-dev.conllu")
    rows = read_conll(path)
    collator = DataCollatorForTagging(tokenizer, sorted({tag for tags in rows["tags"] for tag in tags}))
    labels = (torch.tensor(own).clamp(min=0) for own in collator.encode(rows)["labels"])
    logits = [torch.nn.functional.one_hot(own, len(collator.tags)).float() for own in labels]
    write_conll(path, collator.decode(logits, rows), "copy")
    for line, copied in zip(*(each.read_text("utf-8").split("\n") for each in (path, Path("copy"))), strict=True):
        cells = line.split("\t")
        assert copied == (f"{line}\t{cells[3]}" if cells[0].isdigit() else line)


def test_conll_u_equals_a_plain_loop():
    path = shared("qe/en_ewt-ud-dev.conllu")
    text = path.read_text(encoding="utf-8")
    blocks = [
        [line.split("\t") for line in block.split("\n") if line.partition("\t")[0].isdigit()]
        for block in text.strip().split("\n\n")
    ]
    for name, place in [(None, 3), ("xpos", 4), ("DEPREL", 7)]:
        expected = {
            key: [[cells[at] for cells in block] for block in blocks] for key, at in [("words", 1), ("tags", place)]
        }
        assert read_conll(path, tags_column=name)[:] == expected
    documents = read_conll(path, documents=True)["words"]
    assert len(documents) == text.count("# newdoc") and sum(map(len, documents)) == sum(map(len, blocks))


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a O\nNew York B\nb O\n", {}, "line 2: 3 columns"),
        ("a,O\nb,O\n", {}, "tabs or spaces"),
        (TEXT, {"tags_column": "upos"}, "one of word, pos, chunk, ner"),
        ("1\ta\tX\t-\t-\n", {}, "give a number from 0 to 4"),
        ("# global.columns = ID FORM HEAD\n1\ta\t0\n", {}, "one of id, form, head"),
        (TEXT, {"words_column": 4}, "As words_column, give a number from 0 to 3"),
        ("é O".encode("cp1252"), {}, "line 1: not utf-8"),
        ('"a"\t"O"\n', {}, "in quotes"),
        ("\n", {}, "is empty"),
    ],
)
def test_bad_files(content, options, message):
    with pytest.raises(ValueError, match=message):
        read(content, **options)


@pytest.mark.parametrize(("reader", "line"), [(read_conll, "to O\n"), (read_inflections, "see\tsaw\tV;PST\n")])
def test_a_folder_of_several_splits_is_refused(reader, line):
    Path("data").mkdir()
    for name in ("train", "valid", "test"):
        Path(f"data/{name}.txt").write_text(line)
    for source in ("data", "data/*.txt"):
        with pytest.raises(ValueError, match="different splits"):
            reader(source)
    assert len(reader(["data/train.txt", "data/valid.txt"])) == 2


@pytest.mark.parametrize("mark", ",;")
@pytest.mark.parametrize("later", ["", "Sentence: 1"])
def test_a_csv_file_is_refused(mark, later):
    with pytest.raises(ValueError, match="line 1: the columns must be separated by tabs or spaces"):
        read(f"Sentence #,Word,POS,Tag\nSentence: 1,in,IN,O\n{later},Paris,NNP,B-geo\n".replace(",", mark))


def test_tags_never_replace_the_only_column():
    Path("words").write_text("to\nParis\n")
    with pytest.raises(ValueError, match="holds the words"):
        write_conll("words", [["O", "B-LOC"]], "out", tags_column=-1)
