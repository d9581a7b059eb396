from pathlib import Path

import pytest

from hf_batching import read_conll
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
        "Word\tTag\n\n#newparents\tB-X\n#newdoc\tO\n\n#id\tO\n",
        "B-X\t#newparents\nO\t#newdoc\n\nO\t#id\n",
    ],
)
def test_other_corporas_layouts(content):
    assert read(content) == {"words": [["#newparents", "#newdoc"], ["#id"]], "tags": [["B-X", "O"], ["O"]]}
    assert read(content, documents=True)["tags"] == [["B-X", "O", "O"]]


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
        ("1\ta\tO\t-\t-\n", {}, "give a number from 0 to 4"),
        ("é O".encode("cp1252"), {}, "line 1: not utf-8"),
        ('"a"\t"O"\n', {}, "in quotes"),
        ("\n", {}, "is empty"),
    ],
)
def test_bad_files(content, options, message):
    with pytest.raises(ValueError, match=message):
        read(content, **options)
