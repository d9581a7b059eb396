"""Write docs/api.md from the docstrings, with griffe2md. Run `make docs` after changing a public name or docstring."""

import re
from pathlib import Path

import griffe
import mdformat
from griffe2md import render_object_docs

ROOT = Path(__file__).parent.parent
SECTIONS = {
    "Documents": "read_documents read_fairseq read_dictionary hold_out tokenize_documents",
    "Pairs and blocks": "build_pairs build_blocks BlockPairBuilder save_pairs load_pairs DataCollatorForPreTraining",
    "Training": "MaskedLMTrainer BudgetTrainerMixin BudgetBatchSampler",
    "Batches": "Batch to_device DatasetView",
    "Fields": "DataCollatorForFields TextField LabelField WordsField TagsField pool_words",
    "Tagging": "read_conll write_conll split_windows DataCollatorForTagging tag",
    "Inflection": "read_inflections VocabFileTokenizer DataCollatorForInflection inflect",
    "Graphs": "DataCollatorForGraphormer pad_stack pad_attention_bias",
}
# Users call these members. The others override a base class's, or serve our own collators and trainers.
MEMBERS = """__call__ encode decode batch_decode build_vocab vocab load_vectors id2label label2id from_dataset
from_pretrained save_pretrained push_to_hub set_epoch state_dict load_state_dict download_and_prepare
as_streaming_dataset to pin_memory unpack __getitem__ batch_size device target_fields input_fields pad_ids
target_vocab_size convert_target_tokens_to_ids convert_target_ids_to_tokens source_to_target conversion_matrix"""
ALIASES = """io.listing.Paths corpus.documents.DocumentSource corpus.tables.DatasetT core.view.AnyRows
core.batch.RowIndex training.sampler.Sizes fields.values.Text fields.values.Numbers fields.label.Label
fields.tags.TagNames fields.conll_layout.Column fields.predictions.TaggerOutput vocab.tokenization_vocab_file.Strings
graphs.collator.Graph graphs.stacking.Array"""
PARSING = {"returns_multiple_items": False, "returns_named_value": False, "warnings": False}
OPTIONS = {
    "heading_level": 3,
    "show_root_full_path": False,
    "show_root_members_full_path": False,
    "show_object_full_path": False,
    "show_signature_annotations": True,
    "show_if_no_docstring": False,
    "show_bases": False,
    "inherited_members": False,
    "members_order": "source",
    "summary": False,
    "filters": [f"^({'|'.join(MEMBERS.split())})$"],
    "line_length": 110,
}
_LINK = r"\[([\w.]+)\]\(#[\w.]+\)"
INTRODUCTION = """# API reference

Import every name from `hf_batching`. For the commands, run `hf-batching --help`. `make docs` generates this page
from the docstrings. In the examples, `tokenizer` is BERT's unless the example makes another.
"""


def render(member):
    """Return the Markdown for one public function or class."""
    for each in (member, *member.members.values()):
        if each.docstring:  # Markdown would take a doctest for a quotation.
            each.docstring.value = re.sub(r"^>>> .*", r"```pycon\n\g<0>\n```", each.docstring.value, flags=re.M | re.S)
    text = render_object_docs(member, OPTIONS)
    # A type's links lead to anchors that only a documentation site has.
    return re.sub(r"<code>(.*?)</code>", lambda code: f"`{re.sub(_LINK, lambda link: link[1], code[1])}`", text)


def page():
    package = griffe.load(
        "hf_batching", search_paths=[ROOT], docstring_parser="google", docstring_options=PARSING, allow_inspection=False
    )
    parts = [INTRODUCTION]
    for title, names in SECTIONS.items():
        parts.append(f"- **{title}:** " + ", ".join(f"[`{name}`](#{name.lower()})" for name in names.split()) + "\n")
    for title, names in SECTIONS.items():
        parts += [f"## {title}\n", *(render(package[name].final_target) for name in names.split())]
    aliases = [package[path] for path in ALIASES.split()]
    parts += ["## Type aliases\n", *(f"- `{alias.name}`: `{str(alias.value).strip(chr(39))}`" for alias in aliases)]
    return mdformat.text("\n".join(parts))


if __name__ == "__main__":
    (ROOT / "docs/api.md").write_text(page(), encoding="utf-8")
