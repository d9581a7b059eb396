import itertools
import pickle
from pathlib import Path

import pytest
import torch
from datasets import Dataset
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from hf_batching import VocabFileTokenizer

CLEAN = "a\t007\n \t3\n\u2028\t2\n\t\t1\nPST\t1\n"


def load(content):
    for name in ("x-input", "x-output"):
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        Path(name).chmod(0o444)
    return VocabFileTokenizer("x-input", Path("x-output"))


def test_the_worked_example(tok):
    encoded = tok("see", "V;PST", text_target="saw")
    assert dict(encoded) == {"input_ids": [1, 4, 5, 5, 8, 11, 2], "attention_mask": [1] * 7, "labels": [4, 8, 9, 2]}
    assert tok.source_to_target == [0, 1, 2, 3, 4, 5, 6, 7, 3, 8, 9, 3, 3, 3]
    assert (tok.vocab_size, len(tok), tok.target_vocab_size) == (14, 14, 10)
    matrix = tok.conversion_matrix(dtype=torch.float16)
    assert matrix.shape == (14, 10) and matrix.dtype == torch.float16 and matrix.sum() == 14
    assert matrix.argmax(1).tolist() == tok.source_to_target and tok.conversion_matrix(device="meta").is_meta
    assert tok("see", ["V", "PST"], return_token_type_ids=True).token_type_ids == [0, 0, 0, 0, 1, 1, 1]
    assert tok("V").input_ids == tok("", "V").input_ids == [1, 8, 2]


def test_counts_are_saved(tok):
    tok.save_pretrained("saved")
    assert Path("saved/vocab-output").read_text() == "s\t3\ne\t3\ng\t2\no\t2\na\t1\nw\t1\n"


def test_decoding_and_conversions(tok):
    assert tok.decode(torch.tensor([1, 4, 8, 9, 2, -100])) == "<s>saw</s>"
    assert tok.batch_decode([[4, 8, 9, 2, -100], [6, 7, 0]], skip_special_tokens=True) == ["saw", "go"]
    assert tok.batch_decode([[4, 8, 9]], use_source_tokenizer=True) == ["sVa"]
    assert tok.convert_ids_to_tokens([8, 99, -1]) == ["V", "<unk>", "<unk>"]
    assert tok.convert_target_ids_to_tokens([8, 10, -1]) == ["a", "<unk>", "<unk>"]
    assert tok.convert_target_tokens_to_ids(["a", "V", "</s>"]) == [8, 3, 2] and tok.convert_tokens_to_ids("a") == 9


def test_text_never_spells_a_special_token(tok):
    encoded = tok("<s>", "<pad>", text_target="</s>")
    assert encoded.input_ids == [1, 3, 4, 3, 3, 2] and encoded.labels == [3, 3, 4, 3, 2]
    assert tok.tokenize("<s>") == ["<", "s", ">"]


def test_an_exception_leaves_it_on_the_source_side(tok):
    for bad in (
        {"text_target": ["saw", None]},
        {"text": ["a"], "text_target": ["a", "b"]},
        {"text": ["a"], "text_target": "a"},
    ):
        with pytest.raises(ValueError, match=r"Row 1|as many"):
            tok(**bad)
        assert tok.encode("a") == [1, 9, 2]


def test_the_usual_call_equals_a_fast_tokenizers(tok):
    tok.save_pretrained("saved")
    source, target = (PreTrainedTokenizerFast.from_pretrained(f"saved/{side}") for side in ("source", "target"))
    lemmas, features = ["see", "go", "sew<s>saw"], ["V;PST", "V", "V;3;SG"]
    spelled = ["\t" + each.replace(";", "\t") for each in features]
    paddings = [{}, {"padding": True, "pad_to_multiple_of": 4}, {"padding": "max_length", "max_length": 20}]
    cuts = [{}, {"truncation": "only_first", "max_length": 8, "padding": "max_length"}]
    cuts += [
        {"truncation": True, "max_length": size, "padding": "max_length", "pad_to_multiple_of": None}
        for size in (4, 5, 7)
    ]
    for padding, cut, side, special in itertools.product(paddings, cuts, ("left", "right"), (True, False)):
        options = {"padding_side": side, "add_special_tokens": special, **padding, **cut}
        options |= {"return_token_type_ids": True, "return_special_tokens_mask": True}
        assert dict(tok(lemmas, features, **options)) == dict(source(lemmas, spelled, **options)), options
        assert dict(tok(lemmas[2], **options)) == dict(source(lemmas[2], **options))
        assert dict(tok(text_target=lemmas, **options)) == dict(target(lemmas, **options))
    assert tok(lemmas, features, truncation=True, max_length=6).input_ids[2] == [1, 4, 5, 8, 12, 2]
    assert tok("see", text_target="saw", return_tensors="pt").labels.tolist() == [[4, 8, 9, 2]]
    assert tok("see", text_target="saw", truncation=True, max_length=9, max_target_length=2).labels == [4, 2]


def test_other_forms_of_input(tok, rows):
    expected = tok(["see", "go"], ["V;PST", "V;3;SG"]).input_ids
    data = Dataset.from_list(rows)
    assert tok("see", features="V;PST").input_ids == tok.encode(list("see"), ["V", "PST"]) == expected[0]
    assert tok([("see", "V;PST"), ("go", "V;3;SG")]).input_ids == expected
    assert pickle.loads(pickle.dumps(tok))(data["lemma"], data["features"]).input_ids == expected
    assert tok([list("see"), list("go")], [["V", "PST"], "V;3;SG"], is_split_into_words=True).input_ids == expected


@pytest.mark.parametrize("content", [CLEAN, CLEAN + "\n \n", "\ufeff" + CLEAN.replace("\n", "\r\n")])
def test_a_file_saves_as_the_clean_one(content):
    tok = load(content)
    assert tok("a \u2028\t", "PST").input_ids == [1, 4, 5, 6, 7, 8, 2] and len(tok) == 9
    with pytest.warns(UserWarning, match="is a tab"):
        tok.save_pretrained("saved")
    assert Path("saved/vocab-input").read_bytes() == CLEAN.encode()


def test_a_spreadsheets_empty_last_column():
    assert load("a\t2\t\n\t\t1\t\n")("a\t").input_ids == [1, 4, 5, 2]


def test_a_blank_line_keeps_its_id():
    with pytest.warns(UserWarning, match="line 2 is blank"):
        tok = load("a\t1\n\nb\t1\n")
    assert (tok("b").input_ids, len(tok), tok.target_vocab_size) == ([1, 6, 2], 7, 7)
    assert tok.source_to_target == [0, 1, 2, 3, 4, 3, 6] and tok.decode([5]) == "<unk>"
    tok.add_tokens(["NEW"])
    tok.save_pretrained("saved")
    with pytest.warns(UserWarning, match="line 2 is blank"):
        assert VocabFileTokenizer.from_pretrained("saved")("b", "NEW").input_ids == [1, 6, 7, 2]


@pytest.mark.parametrize(
    "line", [b"a\t2", b"<unk>\t1", b"b 1", b"b\t", b" \t\nb\t1", b"b\tmany", b"\t1", b"b\t1\t2", b"\xe9\t1"]
)
def test_a_bad_line_is_named(line):
    with pytest.raises(ValueError, match="x-input, line 2: "):
        load(b"a\t1\n" + line)


def test_odd_symbols_in_data():
    tok = VocabFileTokenizer.from_dataset([{"lemma": "\ufeffé", "form": "e\u0301"}])
    assert tok("\ufeffée\u0301").input_ids == [1, 4, 5, 6, 7, 2]
    with pytest.raises(ValueError, match="columns="):
        VocabFileTokenizer.from_dataset([{"lemma": "see", "form": "", "features": "saw"}])
    with pytest.raises(ValueError, match="Row 0, column 'form'"):
        VocabFileTokenizer.from_dataset([{"lemma": "a", "form": "a\n"}])


def test_each_saved_side_cuts_and_pads_as_the_whole_does(rows):
    tok = VocabFileTokenizer.from_dataset(rows)
    tok.model_max_length, tok.padding_side = 4, "left"
    tok.save_pretrained("saved")
    source, options = AutoTokenizer.from_pretrained("saved", subfolder="source"), {"truncation": True, "padding": True}
    assert source(["sees", "g"], **options).input_ids == tok(["sees", "g"], **options).input_ids
