"""Each page's code blocks run in order, in one namespace, in a folder with the files that they name."""

import inspect
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
import torch
from transformers import (
    AutoModelForPreTraining,
    BertForMaskedLM,
    BertForPreTraining,
    BertModel,
    DataCollatorForLanguageModeling,
    PreTrainedModel,
)

import hf_batching
from hf_batching.adapt import model as adapt_model
from scripts import api_reference
from tests.data_bin import write_folder
from tests.support import BERT, MODERNBERT, ROBERTA, ROOT, XLMR, command, pretrained, prose, tiny_config, with_added

API = ROOT / "docs/api.md"  # Its examples are the docstrings', which run as doctests.
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
FILES = {
    "english-train": "see\tsaw\tV;PST\ngo\tgoes\tV;3;SG\n",
    "english-dev": "sew\tsewed\tV;PST\n",
    "french.tsv": "aban\ta b ɑ̃\n",
    "molecules.csv": "smiles,y\nCCO,1.1\nc1ccccc1,-1.6\n",
    "reviews.csv": "text,label\nA fine film,good\nA dull film,bad\nFine,good\n",
    "train.de": "Ein Hund läuft .\nEin Kind läuft .\n" * 8,
    "train.en": "A dog runs .\nA child runs .\n" * 8,
    "glove.txt": "film 0.1 0.2\nfine 0.3 0.4\n",
    "train.conll": "on O\nto O\nParis B-LOC\n\n" * 300,
}


@pytest.fixture
def small_models(monkeypatch):
    """The real tokenizers, and a small model in place of each one on the Hub."""
    load = PreTrainedModel.from_pretrained.__func__

    def small(kind, name, *more, config=None, **options):
        if os.path.isdir(name):
            return load(kind, name, *more, config=config, **options)
        assert options["use_kernels"] is False, "On a GPU, Hub kernels need the network."
        tags = {key: getattr(config, key) for key in ("id2label", "label2id") if config is not None}
        model = kind(tiny_config(pretrained(name), kind.config_class, **tags))
        return (model, {"missing_keys": []}) if options.get("output_loading_info") else model

    monkeypatch.setattr(PreTrainedModel, "from_pretrained", classmethod(small))
    read = adapt_model._stored_weights
    monkeypatch.setattr(adapt_model, "_stored_weights", lambda name: read(name) if os.path.isdir(name) else {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], anchor


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")  # PyG's imports, and Lightning's.
@pytest.mark.filterwarnings("ignore:Exception ignored in.*reviews.csv")  # datasets 3.6 leaves it open.
@pytest.mark.filterwarnings("ignore:::lightning", "ignore:The model reached the length limit")
@pytest.mark.parametrize("page", [page for page in PAGES if page != API], ids=lambda page: page.name)
def test_code_blocks_run_and_print_what_the_page_shows(page, small_models, capsys):
    text = page.read_text(encoding="utf-8")
    if "--model" in text or BERT in text:
        pretrained(BERT)  # It skips where nothing can be downloaded.
    for name, content in {**FILES, "corpus.txt": "\n\n".join(prose(50, sentences=(2, 3))["text"])}.items():
        Path(name).write_text(content, encoding="utf-8")
    shutil.copytree(ROOT / "examples/tiny-bert", "examples/tiny-bert")
    write_folder()
    prose(60, sentences=(1, 2)).to_csv("tickets.csv")
    for name in ("corpus.jsonl", "test.jsonl"):
        prose(30, 1).to_json(name)
    names, printed = {"__name__": "__main__"}, ""
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        assert language in ("python", "sh", "output", "text")  # The last is what a command printed for real data.
        if language == "output":  # What the block before it printed.
            assert all(line in printed for line in block.splitlines()), printed
        if language == "python":
            exec(compile(block, page.name, "exec"), names)
            printed = capsys.readouterr().out
        for line in block.splitlines() if language == "sh" else ():
            # Ray's command needs a cluster, and torchrun's several ranks. Each has its own test.
            if line.startswith("hf-batching ") and "--ray" not in line:
                done = command(*shlex.split(line, comments=True)[1:])
                assert done.exit_code == 0, done.output
                printed = done.stdout


@pytest.mark.parametrize("name", [BERT, ROBERTA, MODERNBERT, XLMR])
def test_added_words_replace_exactly_their_pieces_in_running_text(name):
    section = (ROOT / "docs/howto.md").read_text(encoding="utf-8").partition("## Add domain words")[2]
    tokenizer = with_added(name, [])
    model, text = BertForMaskedLM(tiny_config(tokenizer)), "Take imatinib daily"
    start, whole, end = (tokenizer.encode(each, add_special_tokens=False) for each in ("Take", text, " daily"))
    expected = model.get_input_embeddings().weight[whole[len(start) : -len(end)]].mean(0)
    exec(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1], {"tokenizer": tokenizer, "model": model})
    new = tokenizer.convert_tokens_to_ids("imatinib")
    assert tokenizer.encode(text, add_special_tokens=False) == [*start, new, *end]
    assert model.get_input_embeddings().weight[new].equal(expected)


def test_the_guides_way_of_saving_keeps_berts_pooler_and_the_trained_weights(tokenizer):
    original = BertForPreTraining(tiny_config(tokenizer))
    original.save_pretrained("base")
    model = BertForMaskedLM(tiny_config(tokenizer))
    text = (ROOT / "docs/pretraining.md").read_text(encoding="utf-8")
    names = {"model": model, "name": "base", "torch": torch, "AutoModelForPreTraining": AutoModelForPreTraining}
    recipe = re.search(r"^whole = .*?^whole.save_pretrained\(.(\w+).\)", text, re.DOTALL | re.MULTILINE)
    exec(recipe[0], names)
    saved = BertModel.from_pretrained(recipe[1])
    assert saved.pooler.dense.weight.equal(original.bert.pooler.dense.weight)
    assert saved.embeddings.word_embeddings.weight.equal(model.bert.embeddings.word_embeddings.weight)


OLD_ARGUMENTS = {
    "Field": "sequential use_vocab init_token eos_token fix_length dtype preprocessing postprocessing lower tokenize "
    "tokenizer_language include_lengths batch_first pad_token unk_token pad_first truncate_first stop_words is_target",
    "build_vocab": "max_size min_freq specials vectors unk_init vectors_cache specials_first",
    "BucketIterator": "dataset batch_size sort_key device batch_size_fn train repeat shuffle sort sort_within_batch",
    "DataCollatorForLanguageModeling": " ".join(inspect.signature(DataCollatorForLanguageModeling).parameters)
    + " tf_experimental_compile",
    "TextDatasetForNextSentencePrediction": "tokenizer file_path block_size overwrite_cache short_seq_probability "
    "nsp_probability",
    "BlockPairDataset": "dataset dictionary sizes block_size break_mode short_seq_prob doc_break_size",
    "MaskedLMDataset": "dataset sizes vocab pad_idx mask_idx classif_token_idx sep_token_idx seed shuffle has_pairs "
    "segment_id masking_ratio masking_prob random_token_prob",
}


@pytest.mark.parametrize("name", OLD_ARGUMENTS)
def test_the_migration_page_has_a_row_for_every_old_argument(name):
    section = (ROOT / "docs/migration.md").read_text(encoding="utf-8").partition(f"### {name}\n")[2].partition("\n#")[0]
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", section, re.MULTILINE))
    assert set(re.findall(r"`(\w+)", first_cells)) == set(OLD_ARGUMENTS[name].split())


def test_the_api_reference_is_current_and_lists_every_public_name():
    text = API.read_text(encoding="utf-8")
    assert text == api_reference.page(), "Run make docs."
    assert sorted(re.findall(r"^### `(\w+)`", text, re.MULTILINE)) == sorted(hf_batching.__all__)
    assert not re.search(r"\b(tokenizer|model|documents|dataset|rows|source): Any\b", text)
