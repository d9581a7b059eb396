import random
import re
import string
import uuid
from collections import Counter
from itertools import chain
from pathlib import Path

import pytest
from datasets import Dataset, DatasetDict, load_dataset

from hf_batching import build_pairs, hold_out, load_pairs, read_documents, tokenize_documents
from hf_batching.holdout.split import draw_values
from hf_batching.store.metadata import Metadata
from tests.support import command, prose, shared

FOOTER = "\n" + " ".join(f"w{number}" for number in range(100, 400))


def splits(documents, *share, **options):
    documents = Dataset.from_dict({"text": documents}) if isinstance(documents, list) else documents
    return {name: [row["text"] for row in side] for name, side in hold_out(documents, *share, **options).items()}


def in_letters(documents, fewest, most, seed=0):
    """Random texts of words with no digits."""
    draw = random.Random(seed)
    words = ["".join(draw.choices(string.ascii_lowercase, k=5)) for _ in range(5000)]
    return [" ".join(draw.choices(words, k=draw.randint(fewest, most))) for _ in range(documents)]


def with_near_duplicates(found):
    """The validation documents that share most of their runs of five words with training, by plain sets."""

    def grams(text):
        words = re.findall(r"\w+", text.lower())
        return zip(*(words[at:] for at in range(5)), strict=False)

    held = {text: set(grams(text)) for text in found["validation"]}
    training = set().union(*held.values()).intersection(chain.from_iterable(map(grams, found["train"])))
    return [text for text in found["validation"] if len(held[text] & training) > len(held[text]) / 2]


def test_copies_fall_on_one_side_whatever_the_order():
    texts = prose(2000)[:]["text"]
    once = splits(Dataset.from_dict({"text": texts}), 0.1)
    assert 160 < len(once["validation"]) < 240 and sorted(once["train"] + once["validation"]) == sorted(texts)
    twice = splits(Dataset.from_dict({"text": texts + [text + "\n" for text in texts]}).shuffle(0), 0.1)
    assert sorted(text.strip() for text in twice["validation"]) == sorted(once["validation"] * 2)
    assert splits(Dataset.from_dict({"text": texts}).to_iterable_dataset(3), 0.1) == once
    assert set(splits(Dataset.from_dict({"text": texts}))["validation"]) < set(once["validation"])


@pytest.mark.parametrize("stream", [False, True])
def test_an_empty_side_names_the_smallest_share_that_would_do(stream):
    documents = Dataset.from_dict({"text": [*prose(5)["text"], "", None]})
    documents = documents.to_iterable_dataset() if stream else documents
    with pytest.raises(ValueError, match="smallest share") as refusal:
        hold_out(documents, 0.001)
    share = float(re.findall(r"0\.\d+", str(refusal.value))[-1])
    assert len(splits(documents, share)["validation"]) == 1
    with pytest.raises(ValueError, match="holds out no document"):
        hold_out(documents, share * 0.9)
    with pytest.raises(ValueError, match="no document to train on"):
        hold_out(documents, 0.9999)


def test_what_cannot_be_held_out(tokenizer):
    for documents, share, message in [
        (prose(9), 1, "between 0 and 1"),
        (Dataset.from_dict({"text": ["hi", "hi"]}), 0.5, "two different documents"),
        (DatasetDict(train=prose(9)), 0.5, "Pass one of them"),
        (build_pairs(prose(9), tokenizer), 0.5, "before they are tokenized"),
        (tokenize_documents(prose(9), tokenizer), 0.5, "before they are tokenized"),
    ]:
        with pytest.raises(ValueError, match=message):
            hold_out(documents, share)


@pytest.mark.parametrize(("share", "workers"), [(0.1, 1), (0.9, 2)])  # The long document falls on each side.
def test_the_command_writes_the_same_split(tokenizer, corpus, small_pools, share, workers, monkeypatch):
    monkeypatch.setattr("hf_batching.corpus.readers.byte_ranges._POOLS_A_TASK", 99)
    words = ["pairs", "corpus.txt", "--tokenizer", "tokenizer", "--block-size", 48, "--num-proc", workers]
    assert "smallest share" in command(*words, "--out", "x", "--hold-out", 1e-9).stderr and not Path("x").exists()
    assert "held out" in command(*words, "--out", "pairs", "--hold-out", share).stdout
    expected = build_pairs(hold_out(read_documents("corpus.txt"), share), tokenizer, block_size=48)
    assert {name: rows[:] for name, rows in load_dataset("pairs").items()} == {n: r[:] for n, r in expected.items()}


@pytest.mark.parametrize("stream", [False, True])
def test_white_space_case_and_composition_do_not_change_a_side(stream):
    texts = [f"Straße, café. {text}" for text in prose(300)["text"]]
    held = set(splits(texts, 0.2)["validation"])
    for change in (
        lambda text: "\ufeff " + text.replace("\n", "\r\n").replace(" ", "\xa0\t"),
        str.upper,
        lambda text: text.replace("é", "e\u0301"),
        lambda text: text.split("\n"),
    ):
        documents = Dataset.from_dict({"text": list(map(change, texts))})
        expected = [change(text) for text in texts if text in held]
        assert splits(documents.to_iterable_dataset() if stream else documents, 0.2)["validation"] == expected


@pytest.mark.parametrize("source", ["made up", "wikipedia-en/articles.jsonl", "non-english/drcd-zh-hant.jsonl"])
def test_near_duplicates_go_to_training(source):
    texts = in_letters(600, 100, 400) if source == "made up" else read_documents(shared(f"text/{source}"))[:]["text"]
    texts = [text for text in texts if len(text) > 500][:600]
    copied = texts[: len(texts) * 2 // 3]
    documents = [*texts, *(f"{text}\nSee the terms of use, page {page}." for page, text in enumerate(copied))]
    random.Random(0).shuffle(documents)
    found = splits(documents, 0.2)
    held = set(found["validation"])
    assert found["train"] == [text for text in documents if text not in held] and len(held) > len(texts) / 20
    assert not with_near_duplicates(found)
    assert {text[:400] for text in held}.isdisjoint(text[:400] for text in found["train"])
    drawn = splits(Dataset.from_dict({"text": documents}).to_iterable_dataset(), 0.2)["validation"]
    assert len(set(drawn) & set(texts[len(copied) :]) - held) <= 1  # Those with no copy stay.


def test_a_near_duplicate_of_a_document_that_moves_moves_too():
    words = [f"w{number}" for number in range(4000)]
    linked = [
        " ".join(words[at : at + 100]) for at in range(0, 3900, 30)
    ]  # Each is a near duplicate of its neighbours alone.
    found = splits([*linked, *prose(300)["text"]], 0.8)
    assert set(linked) <= set(found["train"]) and len(found["validation"]) > 200


def test_a_footer_that_all_share_moves_none():
    documents = Dataset.from_dict({"text": [text + FOOTER for text in prose(300)["text"]]})
    assert splits(documents, 0.2) == splits(documents.to_iterable_dataset(), 0.2)


@pytest.mark.parametrize("stream", [False, True])
def test_groups_stay_on_one_side(stream):
    texts = prose(900)[:]["text"]
    documents = Dataset.from_dict({"text": texts + texts[:9], "patient": [n % 90 for n in range(900)] + [999] * 9})
    found = hold_out(documents.to_iterable_dataset() if stream else documents, 0.3, group_column="patient")
    patients = [{row["patient"] for row in side} for side in found.values()]
    assert patients[0].isdisjoint(patients[1]) and len(patients[0] | patients[1]) == 91 and 12 < len(patients[1]) < 42
    assert stream or set(found["train"]["text"]).isdisjoint(found["validation"]["text"])
    with pytest.raises(ValueError, match="no column 'author'"):
        hold_out(documents, group_column="author")
    for missing in (None, float("nan")):
        with pytest.raises(ValueError, match="Row 1, column 'id': the group is missing"):
            hold_out(Dataset.from_dict({"text": ["a", "b"], "id": [1, missing]}), group_column="id")


@pytest.mark.parametrize(("pools", "workers"), [("one", 1), ("many", 1), ("many", 2)])
def test_the_command_moves_the_same_documents(tokenizer, corpus, request, pools, workers):
    if pools == "many":
        request.getfixturevalue("small_pools")
    texts = read_documents("corpus.txt")[:]["text"]
    Path("more.txt").write_text("\n\n".join(f"{text}\nThe cat sat." for text in texts[::2] if len(text) > 200))
    words = ["corpus.txt", "more.txt", "--tokenizer", "tokenizer", "--hold-out", 0.2, "--num-proc", workers]
    done = command("pairs", *words, "--out", "pairs")
    expected, found = build_pairs(hold_out(read_documents(words[:2]), 0.2), tokenizer), load_pairs("pairs")
    for side, rows in expected.items():
        assert Counter(i for row in found[side]["input_ids"] for i in row if i > 4) == Counter(
            i for row in rows["input_ids"] for i in row if i > 4
        )
        assert Metadata.of(rows).settings.items() <= Metadata.of(found[side]).settings.items()
        assert pools == "many" or found[side][:] == rows[:]
    moved = Metadata.of(found["train"]).settings["moved_to_training"]
    drawn = splits(read_documents(words[:2]).to_iterable_dataset(), 0.2)["validation"]
    assert moved == len(drawn) - Metadata.of(expected["validation"]).stats["documents"]
    assert (
        moved > 30 and re.search(rf"moved +{moved} documents", done.stdout) and not Path("pairs/.unfinished").exists()
    )
    assert "from an earlier run" in command("pairs", *words, "--out", "pairs").stdout


def test_a_validation_side_of_nothing_but_near_duplicates_is_refused():
    texts = prose(30, sentences=(9, 12))[:]["text"]
    with pytest.raises(ValueError, match="near duplicate in training"):
        splits([f"{text} {copy}" for text in texts for copy in range(9)], 0.1)


def test_many_revisions_of_one_text_are_no_footer():
    first, *others = prose(400, sentences=(20, 30))["text"]
    assert not with_near_duplicates(splits([f"{first} rev {number}" for number in range(150)] + others, 0.1))


def test_a_footer_on_short_texts_moves_no_more_than_their_own_words_do():
    texts = read_documents(shared("fields/banking77/train.csv"))[:3000]["text"]
    footer = " This message is confidential and intended only for the named recipient, please delete it otherwise."
    plain, footed = (
        set(
            hold_out(Dataset.from_dict({"text": own, "row": range(3000)}), 0.2, group_column="row")["validation"]["row"]
        )
        for own in (texts, [f"Dear team at the bank, {text}{footer}" for text in texts])
    )
    # Under five words, a text amid boilerplate can't be told from a name in a form.
    assert all(len(re.findall(r"\w+", texts[row])) < 5 for row in plain - footed) and len(footed) > 450
    held = splits(texts + [text + footer for text in texts], 0.1)
    own = {name: [text.removesuffix(footer) for text in split] for name, split in held.items()}
    assert len(with_near_duplicates(own)) <= 0.01 * len(held["validation"])


def by_every_route(texts, share):
    """The held-out documents, once it is seen that the command holds out as many."""
    held = splits(texts, share)["validation"]
    Path("texts.txt").write_text("\n\n".join(texts))
    done = command("blocks", "texts.txt", "--tokenizer", "tokenizer", "--hold-out", share, "--out", "rows")
    assert f" {len(held):,} more documents" in done.stdout
    return held


def test_digits_make_no_difference_to_a_text_of_five_words(corpus):
    draw, messages = random.Random(0), in_letters(200, 3, 12)
    texts = [
        f"Ticket INC{draw.randrange(10**6)}, 2024-{draw.randint(1, 12)}-{draw.randint(1, 28)}: {message}"
        for message in messages * 5
    ]
    stream = Dataset.from_dict({"text": texts}).to_iterable_dataset()
    held = by_every_route(texts, 0.1)
    assert set(Counter(text.partition(": ")[2] for text in held).values()) == {5} and 60 < len(held) < 150
    assert splits(stream, 0.1)["validation"] == held
    keyed = Dataset.from_dict({"text": messages, "id": [f"ward 1 bed 2 no {row}" for row in range(200)]})
    assert 25 < len(hold_out(keyed, 0.2, group_column="id")["validation"]) < 55


@pytest.mark.parametrize(("words", "blanks"), [(30, 1), (150, 4), (2000, 9)])
def test_a_form_with_a_name_filled_in_is_a_copy(corpus, words, blanks):
    stretches, others = in_letters(blanks + 1, words // (blanks + 1), words // (blanks + 1), 1), in_letters(300, 30, 60)
    forms = [f" {name} ".join(stretches) for name in in_letters(700, 1, 3, 2)]
    assert by_every_route(forms + others, 0.1) == splits(others, 0.1)["validation"]


@pytest.mark.parametrize("every", [1, 2, 20])
@pytest.mark.parametrize("source", ["made up", "banking77"])
def test_a_footer_skews_nothing(corpus, source, every):
    tickets, [footer] = in_letters(3000, 5, 15), in_letters(1, 30, 30, 1)
    if source == "banking77":
        tickets = [" ".join(text.split()) for text in read_documents(shared("fields/banking77/test.csv"))["text"]]
    held = by_every_route([f"{text} {footer}" if row % every == 0 else text for row, text in enumerate(tickets)], 0.3)
    assert sum(footer in text for text in held) / len(held) == pytest.approx(1 / every, abs=0.04) and len(held) > 500


def test_a_word_of_thanks_moves_no_group():
    texts = [*prose(400, sentences=(20, 30))["text"], *["Thanks!"] * 40]
    documents = Dataset.from_dict({"text": texts, "author": [bytes([200, row % 40]) for row in range(440)]})
    assert len(hold_out(documents, 0.3, group_column="author")["validation"]) > 60


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("split", "share"), [("train", 0.1), ("train", 0.11), ("train", 0.2), ("validation", 0.05)])
def test_a_split_is_divided_again_only_with_another_seed(stream, split, share):
    hold_out(prose(4000), 0.1)[split].to_parquet("split.parquet")
    documents = Dataset.from_parquet("split.parquet")
    source = documents.to_iterable_dataset() if stream else documents
    with pytest.raises(ValueError, match=r"are due.*another seed"):
        hold_out(source, share)
    assert len(splits(source, share, seed=1)["validation"]) == pytest.approx(share * len(documents), rel=0.3)


def test_a_command_refuses_a_skewed_draw_but_not_one_that_copies_skew(corpus):
    first = hold_out(prose(2000), 0.1)
    first["train"].to_parquet("train.parquet")
    words = ["--tokenizer", "tokenizer", "--out", "rows", "--hold-out", 0.11]
    assert "another seed" in command("blocks", "train.parquet", *words).stderr and not Path("rows").exists()
    Path("copies.txt").write_text("\n\n".join([*prose(200)["text"], *first["train"][-1:]["text"] * 2000]))
    assert command("blocks", "copies.txt", *words).exit_code == 0


def test_fresh_documents_are_not_refused_and_seeds_draw_independently():
    documents = prose(400)
    drawn = [set(splits(documents, 0.25, seed=seed)["validation"]) for seed in range(30)]
    assert sum(len(drawn[0] & other) for other in drawn[1:]) / 29 == pytest.approx(len(drawn[0]) / 4, rel=0.15)
    assert hold_out(documents, 0.25)["train"].info.description == ""


def test_the_draw_never_changes():
    """Users compare models across releases on these splits. Only which of the drawn documents stay may change."""
    texts = [
        "Hi",
        "Order 12 failed",
        "Straße, café: one two three 456",
        "中文文本",
        f"id B12 {'word ' * 9}",
        ["A.", "B."],
    ]
    documents = [Dataset.from_dict({"text": [text]}) for text in texts]
    assert [round(float(draw_values(each)[0]), 6) for each in documents] == [
        0.580689,
        0.980322,
        0.029935,
        0.859872,
        0.201973,
        0.611153,
    ]
    rows = Dataset.from_dict({"text": in_letters(40, 5, 9), "row": range(40)})
    drawn = [
        hold_out(rows, 0.2, **options)["validation"]["row"][:] for options in ({}, {"seed": 1}, {"group_column": "row"})
    ]
    assert drawn == [[5, 6, 12, 18, 22, 37], [6, 12, 13, 18, 19, 20, 33], [7, 25, 31, 32, 34]]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("grouped", [False, True])
def test_validation_has_at_most_twice_its_share_of_the_text_or_only_one_document_or_group(seed, grouped):
    draw = random.Random(seed)
    sizes = [int(5 * draw.paretovariate(0.7)) % 3000 + 5 for _ in range(draw.choice([4, 30]))]
    texts = [in_letters(1, size, size, 50 * seed + row)[0] for row, size in enumerate(sizes)]
    rows = Dataset.from_dict({"text": texts, "by": [row // (1 + grouped) for row in range(len(texts))]})
    share, options = draw.choice([0.25, 0.3]), {"group_column": "by"} if grouped else {}
    drawn = [row for row, value in zip(rows, draw_values(rows, *options.values()), strict=True) if value < share]
    weights = Counter()
    for row in drawn:
        weights[row["by"]] += len(row["text"])
    while len(weights) > 1 and weights.total() > 2 * share * sum(map(len, texts)):
        del weights[weights.most_common(1)[0][0]]
    if 0 < len(drawn) < len(rows):
        found = splits(rows, share, **options)
        assert found["validation"] == [row["text"] for row in drawn if row["by"] in weights]
        assert sorted(found["train"] + found["validation"]) == sorted(texts)


def test_the_largest_documents_go_back_by_every_route(corpus):
    small, large = in_letters(100, 20, 30), in_letters(40, 400, 400, 1)
    large = [text for text in large if draw_values(Dataset.from_dict({"text": [text]}))[0] < 0.2]
    held = by_every_route(small + large, 0.2)
    assert set(splits(small, 0.2)["validation"]) < set(held) and len(set(held) & set(large)) < len(large) - 1


@pytest.mark.parametrize("tickets", [20, 50])
def test_a_groups_near_duplicates_are_left_out_and_counted(tickets, caplog):
    rows = read_documents(shared("fields/banking77/train.csv")).shuffle(0)[:]
    rows = Dataset.from_dict(rows | {"customer": [row // tickets for row in range(len(rows["text"]))]})
    found = hold_out(rows, 0.1, group_column="customer")
    drawn = int((draw_values(rows, "customer") < 0.1).sum())
    assert len(found["train"]) == len(rows) - drawn and 0.7 * drawn < len(found["validation"]) < drawn
    assert f"{drawn - len(found['validation'])} held-out documents" in caplog.text
    assert len(with_near_duplicates({name: split[:]["text"] for name, split in found.items()})) < 0.01 * drawn


@pytest.mark.parametrize("form", ["{} (ref {})", "{1}: {0}", "{} trace={}."])
def test_copies_that_differ_by_a_code_do_not_leak(form):
    draw, messages = random.Random(0), in_letters(600, 1, 9)
    copies = {
        form.format(text, uuid.UUID(int=draw.getrandbits(128))): text for text in messages[:300] * 5 + messages[300:]
    }
    found = {name: {copies[text] for text in texts} for name, texts in splits(list(copies), 0.1).items()}
    assert found["train"].isdisjoint(found["validation"]) and len(found["validation"]) > 15
