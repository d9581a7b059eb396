"""Encoded rows give the batches of raw ones, and their true lengths."""

import dataclasses
import pickle
import random
import re

import pytest
import torch
from datasets import ClassLabel, Dataset, DatasetDict, Features, Sequence, Value
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils import _pytree as pytree
from transformers import BertForTokenClassification, BertTokenizer, Trainer

import hf_batching as hb
from hf_batching.fields.collator import _SETTINGS
from tests.support import arguments, tiny_config
from tests.training.support import BudgetTrainer

TAGS = ["O", "B", "I"]


@pytest.fixture(scope="module")
def rows():
    draw = random.Random(0)

    def row(number):
        words = ["".join(draw.choices("xyz", k=draw.randint(1, 3))) for _ in range(draw.randint(0, 12))]
        text = {"words": words, "text": " ".join(words), "source": "the cat " * draw.randint(0, 3), "id": f"r{number}"}
        tags = {"tags": draw.choices(TAGS, k=len(words)), "gaps": draw.choices([7, 5], k=2 * len(words) + 1)}
        labels = {
            "kind": draw.choice("ab"),
            "stars": draw.randint(1, 5),
            "topics": draw.sample(TAGS, draw.randint(0, 2)),
        }
        forms = {"lemma": "".join(words), "form": "".join(words[1:]), "features": "V;PST"}
        return text | tags | labels | forms | {"score": draw.random(), "labels": "x y", "input_ids": text["text"]}

    return Dataset.from_list(list(map(row, range(60)))).shuffle(0)


def collators(rows, tokenizer):
    def text(**options):
        return hb.TextField(**options).build_vocab(rows["text"], min_freq=9)

    labels = {name: hb.LabelField().build_vocab(rows[name]) for name in ("kind", "stars", "topics", "score")}
    return {
        "labels": hb.DataCollatorForFields({"text": text(tokenize=re.compile(".").findall), "id": len_of, **labels}),
        "specials": hb.DataCollatorForFields(
            {
                "text": text(init_token="<s>", eos_token="</s>", fix_length=8, include_lengths=True, batch_first=False),
                "tags": hb.TagsField(TAGS, words="text"),
            }
        ),
        "names": hb.DataCollatorForFields({"input_ids": text(eos_token="$"), "labels": text(eos_token="$")}),
        "words": hb.DataCollatorForFields(
            {
                "words": hb.WordsField(tokenizer, pair="source", max_length=20),
                "gaps": hb.TagsField([7, 5], words="words", gaps=True),
            }
        ),
        "tagging": hb.DataCollatorForTagging(tokenizer, TAGS, max_length=20),
        "inflection": hb.DataCollatorForInflection(hb.VocabFileTokenizer.from_dataset(rows.select_columns(FORMS))),
    }


FORMS = ["lemma", "form", "features"]


def len_of(values):
    return torch.tensor(list(map(len, values)))


def flat(batch):
    leaves, shape = pytree.tree_flatten(batch)
    return [(leaf.dtype, leaf.tolist()) for leaf in leaves], shape, batch.target_fields


@pytest.mark.parametrize("name", ["labels", "specials", "names", "words", "tagging", "inflection"])
def test_the_batches_are_the_same(rows, tokenizer, name):
    collator = collators(rows, tokenizer)[name]
    rows = rows if name == "names" else rows.remove_columns(["input_ids", "labels"])
    encoded = collator.encode(DatasetDict(train=rows))["train"]
    assert encoded["id"] == rows["id"] and len(encoded) == len(rows)
    for indices in [range(60), *([row] for row in range(60))]:
        expected = flat(collator([rows[row] for row in indices]))
        for source in (hb.DatasetView(encoded), encoded, encoded.with_format("torch")):
            assert flat(collator([source[row] for row in indices])) == expected


def test_length_is_true(rows, tokenizer):
    rows, found = rows.remove_columns(["input_ids", "labels"]), collators(rows, tokenizer)
    for name, lengths in [
        ("specials", lambda batch: batch.text[1]),
        ("words", lambda batch: batch.words.lengths),
        ("tagging", lambda batch: batch.attention_mask.sum(1)),
        ("inflection", lambda batch: batch.attention_mask.sum(1)),
    ]:
        assert found[name].encode(rows)["length"] == lengths(found[name](rows.to_list())).tolist()
    encoded = hb.DatasetView(found["specials"].encode(rows))
    for indices in hb.BudgetBatchSampler(encoded.dataset["length"], 40):
        ids, lengths = found["specials"](encoded.__getitems__(indices)).text
        assert len(pack_padded_sequence(ids, lengths).data) == lengths.sum()


@pytest.mark.parametrize("how", ["encoded", "by words", "by default"])
def test_a_budget_counts_pieces(rows, tokenizer, how):
    collator, rows = hb.DataCollatorForTagging(tokenizer, TAGS), rows.select_columns(["words", "tags"])
    data = collator.encode(rows) if how == "encoded" else hb.DatasetView(rows)
    model = BertForTokenClassification(tiny_config(tokenizer, num_labels=3))
    trainer = BudgetTrainer(model, arguments(), collator, data, budget=64, sizes="words" if how == "by words" else None)
    assert 50 < max(batch.input_ids.numel() for batch in trainer.get_train_dataloader()) <= 64
    assert list(map(len, collator.decode(trainer.predict(data), data))) == list(map(len, rows["words"]))


def test_class_labels_are_read_by_name(tokenizer):
    names = ClassLabel(names=["I", "O", "B"])
    features = Features({"words": Sequence(Value("string")), "tags": Sequence(names), "kind": names})
    rows = Dataset.from_dict({"words": [["hi", "cat"]], "tags": [[0, 1]], "kind": [2]}, features)
    assert hb.DataCollatorForTagging(tokenizer, TAGS).encode(rows)["labels"][0] == [-100, 2, 0, -100]
    collator = hb.DataCollatorForFields(
        {"tags": hb.TagsField(TAGS), "kind": hb.LabelField().build_vocab(["B", "O", "O"])}
    )
    batch = collator(list(hb.DatasetView(collator.encode(rows))))
    assert (batch.tags.tolist(), batch.kind.tolist()) == ([[2, 0]], [1])


def test_errors_name_the_datasets_row_and_foreign_ids_are_refused(rows, tokenizer):
    bad = Dataset.from_dict({"words": ["hi"] * 5001, "tags": ["O"] * 5000 + ["X"]})
    with pytest.raises(ValueError, match="Row 5000 of the dataset, column 'tags'"):
        hb.DataCollatorForTagging(tokenizer, TAGS).encode(bad)
    large, small = (
        hb.DataCollatorForFields({"text": hb.TextField().build_vocab(rows["text"], max_size=n)}) for n in (30, 2)
    )
    with pytest.raises(ValueError, match="is not among the 4 ids"):
        small(list(large.encode(rows)))


def test_trainer_takes_encoded_rows_as_they_are(rows, tokenizer):
    collator = hb.DataCollatorForTagging(tokenizer, TAGS)
    encoded = collator.encode(rows.select_columns(["words", "tags"]).filter(lambda row: row["words"]))
    args = arguments(train_sampling_strategy="group_by_length")
    trainer = Trainer(BertForTokenClassification(tiny_config(tokenizer, num_labels=3)), args, collator, encoded)
    assert trainer.train().training_loss == pytest.approx(1.1, abs=0.1)


def test_ids_of_another_vocabulary_are_refused(tokenizer):
    def pair(make, one, other):
        return make(one), make(other)

    rows = Dataset.from_list(
        [{"words": "hi cat", "tags": "O B", "kind": "a", "lemma": "ab", "form": "ba", "features": ""}]
    )
    lower = BertTokenizer(vocab={piece: 2 * (n // 2) + 1 - n % 2 for piece, n in tokenizer.get_vocab().items()})
    cased = BertTokenizer(vocab=tokenizer.get_vocab(), do_lower_case=False)
    for first, second in [
        pair(lambda each: hb.DataCollatorForTagging(each, TAGS), tokenizer, cased),
        pair(lambda each: hb.DataCollatorForFields({"words": hb.WordsField(each)}), tokenizer, cased),
        pair(lambda tags: hb.DataCollatorForTagging(tokenizer, tags), TAGS, TAGS[::-1]),
        pair(lambda each: hb.DataCollatorForTagging(each, TAGS), tokenizer, lower),
        pair(lambda most: hb.DataCollatorForTagging(tokenizer, TAGS, max_length=most), None, 3),
        pair(lambda text: hb.DataCollatorForFields({"words": hb.TextField().build_vocab([text])}), "hi cat", "a b"),
        pair(lambda kinds: hb.DataCollatorForFields({"kind": hb.LabelField().build_vocab([*kinds])}), "aab", "abb"),
        pair(
            lambda form: hb.DataCollatorForInflection(
                hb.VocabFileTokenizer.from_dataset([{"lemma": "ab", "form": form}])
            ),
            "aab",
            "abb",
        ),
    ]:
        first.encode(rows).shuffle(0).save_to_disk("rows")
        view = hb.DatasetView(Dataset.load_from_disk("rows", keep_in_memory=True))
        assert pickle.loads(pickle.dumps(first))([view[0]]).batch_size == 1
        for act in (lambda: second([view[0]]), lambda: second.encode(view)):  # noqa: B023
            with pytest.raises(ValueError, match="encoded with another vocabulary"):
                act()


@pytest.mark.parametrize("names", [["neg", "neu", "pos"], ["1", "10", "2"]])
@pytest.mark.parametrize(
    ("values", "expected"), [([0, 2, -1], [0, 2, -1]), ([[0, 2], [], [1]], [[1, 0, 1], [0, 0, 0], [0, 1, 0]])]
)
def test_a_label_field_keeps_a_class_labels_ids(names, values, expected):
    feature = Sequence(ClassLabel(names=names)) if isinstance(values[0], list) else ClassLabel(names=names)
    rows = Dataset.from_dict({"label": values}, Features({"label": feature}))
    columns = [rows["label"]] * hasattr(rows["label"], "features")  # Before datasets 4 a column is a plain list.
    for source in (*columns, feature, {name: names.index(name) for name in sorted(names, reverse=True)}):
        hb.DataCollatorForFields({"label": hb.LabelField(dtype=torch.long).build_vocab(source)}).save_pretrained(
            "saved"
        )
        collator = hb.DataCollatorForFields.from_pretrained("saved")
        assert list(collator.fields["label"].vocab) == names
        plain = [] if isinstance(source, dict) else [rows]  # Under a mapping, their nameless ids are refused.
        for each in (*plain, hb.DatasetView(rows), collator.encode(rows), hb.DatasetView(collator.encode(rows))):
            assert collator(list(each)).label.tolist() == expected


def test_labels_that_spell_one_number_stay_two_and_a_table_is_no_column():
    rows = Dataset.from_dict({"label": ["01", "1", "2"]})
    collator = hb.DataCollatorForFields({"label": hb.LabelField().build_vocab(rows["label"])})
    assert collator(list(collator.encode(rows))).label.tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="one or more columns"):
        hb.TextField().build_vocab(rows.to_pandas())
    for wrong in (rows.to_pandas(), rows[:], rows.to_iterable_dataset()):
        with pytest.raises(TypeError, match="encode takes a Dataset"):
            collator.encode(wrong)


@pytest.mark.parametrize("kind", ["tagging", "fields"])
def test_datasets_that_were_stored_with_a_hash_of_sampled_pieces_are_accepted(tokenizer, kind):
    """The rows and descriptions are those that `encode` wrote before it stored the tokenizer's identity."""

    def collator(tags):
        fields = {"words": hb.WordsField(tokenizer), "tags": hb.TagsField(tags)}
        return hb.DataCollatorForTagging(tokenizer, tags) if kind == "tagging" else hb.DataCollatorForFields(fields)

    row, description = {
        "tagging": (
            {"input_ids": [2, 119, 110, 3], "labels": [-100, 0, 1, -100], "word_starts": [1, 2], "words_cut": 0},
            '{"hf_batching_ids": {"input_ids": "aa035c1c3a454e3e", "labels": "225e4adbd7388de2"}}',
        ),
        "fields": (
            {"words": [[119], [110]], "tags": [0, 1]},
            '{"hf_batching_ids": {"words": "3110be481c7ff80b", "tags": "225e4adbd7388de2"}}',
        ),
    }[kind]
    stored = Dataset.from_list([row | {"length": 4}])
    stored.info.description = description
    stored.save_to_disk("rows")
    rows = list(hb.DatasetView(Dataset.load_from_disk("rows", keep_in_memory=True)))
    assert flat(collator(TAGS)(rows)) == flat(collator(TAGS)([{"words": "hi cat", "tags": "O B"}]))
    with pytest.raises(ValueError, match="encoded with another vocabulary"):
        collator(TAGS[::-1])(rows)


@pytest.mark.parametrize("kind", ["tagging", "words", "text", "tags alone"])
def test_integer_tags_under_a_mapping_need_their_names(tokenizer, kind):
    label2id = {"O": 0, "B-MISC": 1, "B-PER": 2, "B-ORG": 3}
    names = ClassLabel(names=["O", "B-PER", "B-ORG", "B-MISC"])
    features = Features({"words": Sequence(Value("string")), "tags": Sequence(names)})
    rows = Dataset.from_dict({"words": [["hi", "cat", "dog"]], "tags": [[1, 0, 2]]}, features)
    words = {"words": {"words": hb.WordsField(tokenizer)}, "text": {"words": hb.TextField().build_vocab(["hi"])}}
    hb.DataCollatorForFields(words.get(kind, {}) | {"tags": hb.TagsField(label2id)}).save_pretrained("saved")
    collate = hb.DataCollatorForFields.from_pretrained("saved")
    if kind == "tagging":
        collate = hb.DataCollatorForTagging(tokenizer, label2id)
    with pytest.raises(ValueError, match=r"Row 0 of the batch, column 'tags'.*encode.*list"):
        collate(list(rows))
    encoded = collate.encode(rows)
    for each in (hb.DatasetView(rows), encoded, hb.DatasetView(encoded), collate.encode(encoded)):
        tags = collate(list(each)).unpack()[1]
        assert tags[tags != -100].tolist() == [2, 0, 3]
    assert hb.TagsField(list(label2id))([[1, 0, 2]]).tolist() == [[1, 0, 2]]


@pytest.mark.parametrize("score", ["0.315789", "-.5", "1e-3"])
def test_strings_that_spell_fractions_are_classes_only_on_request(score):
    with pytest.raises(ValueError, match=r"is a string.*torch.long"):
        hb.LabelField().build_vocab(["1", score, "n/a"])
    assert hb.LabelField(dtype=torch.long).build_vocab([score, score, "1"])(["1", score]).tolist() == [1, 0]
    assert list(hb.LabelField().build_vocab(["1.2.3", "2020-01"]).vocab) == ["1.2.3", "2020-01"]


def test_a_models_mapping_takes_no_class_ids_whose_names_are_unseen():
    rows = Dataset.from_dict({"label": ["bad", "good"]}).class_encode_column("label")
    hb.DataCollatorForFields({"label": hb.LabelField().build_vocab({"good": 0, "bad": 1})}).save_pretrained("saved")
    collate = hb.DataCollatorForFields.from_pretrained("saved")
    with pytest.raises(ValueError, match="Row 0 of the batch, column 'label': the label 0 has no name"):
        collate(list(rows))
    for readable in (hb.DatasetView(rows), collate.encode(rows), [{"label": "bad"}, {"label": "good"}]):
        assert collate(list(readable)).label.tolist() == [1, 0]


OTHER_SETTINGS = [
    (hb.TextField, {"fix_length": 2}),
    (hb.TextField, {"lower": True}),
    (hb.TextField, {"tokenize": list}),
    (hb.TextField, {"init_token": "a"}),
    (hb.TextField, {"eos_token": "a"}),
    (hb.WordsField, {"max_length": 4}),
    (hb.WordsField, {"split_markers": True}),
]


@pytest.mark.parametrize(("kind", "settings"), OTHER_SETTINGS)
def test_rows_that_were_encoded_under_other_settings_are_refused(tokenizer, kind, settings):
    def collator(**own):
        field = kind(tokenizer, **own) if kind is hb.WordsField else kind(**own)
        if kind is hb.TextField:
            field.vocab = ["<unk>", "<pad>", "a", "b"]
        return hb.DataCollatorForFields({"text": field})

    for ours, theirs in (({}, settings), (settings, {})):
        row = hb.DatasetView(collator(**theirs).encode([{"text": "A b a"}]))[0]
        assert collator(**theirs)([row]).batch_size == 1
        with pytest.raises(ValueError, match="other settings"):
            collator(**ours)([row])


def test_every_setting_decides_the_ids_or_only_shapes_a_batch():
    others = {
        "include_lengths",
        "batch_first",
        "is_target",
        "tokenizer",
        "tags",
    }  # The last two have hashes of their own.
    assert all(
        {each.name for each in dataclasses.fields(kind)} - others == set(names) for kind, names in _SETTINGS.items()
    )


def test_the_users_own_length_is_not_overwritten(tokenizer):
    rows = [{"words": "the cat", "lemma": "cat", "length": 99}]
    symbols = hb.VocabFileTokenizer.from_dataset([{"lemma": "cat", "form": "cats"}])
    fields, tagging = (
        hb.DataCollatorForFields({"words": hb.WordsField(tokenizer)}),
        hb.DataCollatorForTagging(tokenizer, []),
    )
    for collator in (fields, tagging, hb.DataCollatorForInflection(symbols)):
        with pytest.raises(ValueError, match=r"'length'.*Rename"):
            collator.encode(rows)
    assert fields.encode(fields.encode([{"words": "the cat"}]))["length"] == [4]


@pytest.mark.parametrize("scores", [[0, 0.5, 1], [[0, 1], [0.5, 1], [1, 1]]])
def test_scores_are_floats_in_every_batch_whether_raw_encoded_or_reloaded(scores):
    collator = hb.DataCollatorForFields({"y": hb.LabelField().build_vocab(scores)})
    collator.save_pretrained("saved")
    rows = [{"y": score} for score in scores[::2]]
    for each in (collator, hb.DataCollatorForFields.from_pretrained("saved")):
        assert each(rows).y.dtype == each(each.encode(rows).to_list()).y.dtype == torch.float32


@pytest.mark.parametrize("lower", [False, True])
def test_tokens_that_are_no_strings_are_refused(tokenizer, lower):
    with pytest.raises(ValueError, match="Row 0: tokenize must give strings"):
        hb.TextField(tokenize=tokenizer.encode, lower=lower).build_vocab(["the cat"])


def test_a_number_is_a_class_of_the_vocabulary_whatever_its_type_or_is_refused():
    collator = hb.DataCollatorForFields({"y": hb.LabelField().build_vocab([1, 2, 3, 4, 5])})
    rows = [{"y": 1.0}, {"y": 4.0}]
    assert collator(rows).y.tolist() == collator(collator.encode(rows).to_list()).y.tolist() == [0, 3]
    assert hb.LabelField(dtype=torch.long).build_vocab([1.0, 5.0])([5.0, 1]).tolist() == [1, 0]
    mixed = hb.DataCollatorForFields({"y": hb.LabelField().build_vocab(["3", "3", "1", "other"])})
    assert mixed(mixed.encode([{"y": "1"}, {"y": "3"}]).to_list()).y.tolist() == [1, 0]
    with pytest.raises(ValueError, match="give it as a string"):
        mixed([{"y": 1}])
    for field, value in [(collator.fields["y"], 1.5), (hb.LabelField().build_vocab(ClassLabel(names=["1", "2"])), 2)]:
        with pytest.raises(ValueError, match="not among"):
            field([value])
