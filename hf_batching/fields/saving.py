"""This module saves fields as JSON. Nothing is pickled, and loading runs no code of the folder's."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from hf_batching.core.tokenizer import load_tokenizer
from hf_batching.errors import InputError
from hf_batching.fields.label import LabelField
from hf_batching.fields.tags import TagsField
from hf_batching.fields.text import TextField
from hf_batching.fields.words import WordsField

FILE, TOKENIZER_FOLDER, FORMAT_VERSION = "fields.json", "field_tokenizers", 2

_KINDS: dict[str, Any] = {kind.__name__: kind for kind in (TextField, LabelField, WordsField, TagsField)}
_SPLITTERS = {"str.split": str.split, "list": list}
_LABEL_FLAGS = ("takes_ids", "needs_names", "has_fractions")


def save_fields(fields: Mapping[str, Any], folder: Path) -> None:
    """Write into a `folder` that exists."""
    saved: dict[str, Any] = {}
    for number, (column, field) in enumerate(fields.items()):
        if type(field) not in _KINDS.values():
            saved[column] = {"kind": "custom"}
            continue
        arguments = {each.name: getattr(field, each.name) for each in dataclasses.fields(field)}
        if isinstance(field, TextField):
            arguments["tokenize"] = next((name for name, f in _SPLITTERS.items() if f is field.tokenize), "custom")
        elif isinstance(field, LabelField):
            arguments["dtype"] = field.dtype and str(field.dtype).removeprefix("torch.")
        elif isinstance(field, TagsField) and field.has_names and not field.takes_ids:
            arguments["tags"] = {tag: index for index, tag in enumerate(field.tags)}
        elif isinstance(field, WordsField):
            arguments["tokenizer"] = number
            field.tokenizer.save_pretrained(folder / TOKENIZER_FOLDER / str(number))
        vocab = {"vocab": _saved_vocab(field.vocab)} if hasattr(field, "vocab") else {}
        if isinstance(field, TextField):
            vocab |= {"unk_id": field.unk_id, "pad_id": field.pad_id}
        elif isinstance(field, LabelField):
            vocab |= {name: True for name in _LABEL_FLAGS if getattr(field, name)}
        saved[column] = {"kind": type(field).__name__, "arguments": arguments, **vocab}
    text = json.dumps({"format_version": FORMAT_VERSION, "fields": saved}, indent=1, default=int)
    (folder / FILE).write_text(text + "\n", encoding="utf-8")


def _saved_vocab(vocab: Mapping[str, int]) -> Any:
    return list(vocab) if list(vocab.values()) == list(range(len(vocab))) else dict(vocab)


def load_fields(folder: Path, custom: Mapping[str, Any]) -> dict[str, Any]:
    try:
        saved = json.loads((folder / FILE).read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{folder / FILE} is damaged: {error}") from None
    if saved["format_version"] > FORMAT_VERSION:
        raise InputError(f"{folder / FILE} has format version {saved['format_version']}. Upgrade hf_batching.")

    def supplied(column: str, what: str) -> Any:
        if column not in custom:
            raise InputError(f"JSON can't hold your own {what} for {column!r}. Pass custom={{{column!r}: {what}}}.")
        return custom[column]

    fields = {}
    for column, entry in saved["fields"].items():
        kind, arguments = _KINDS.get(entry["kind"]), entry.get("arguments")
        if kind is None:
            fields[column] = supplied(column, "field")
            continue
        if kind is TextField:
            if isinstance(custom.get(column), TextField):
                raise InputError(f"For {column!r}, pass the tokenize function in custom=, and not a whole TextField.")
            arguments["tokenize"] = _SPLITTERS.get(arguments["tokenize"]) or supplied(column, "tokenize")
        elif kind is LabelField:
            arguments["dtype"] = arguments["dtype"] and getattr(torch, arguments["dtype"])
        elif kind is WordsField:
            arguments.setdefault("split_markers", True)  # Version 1 split them, and its models were trained so.
            arguments["tokenizer"] = load_tokenizer(folder / TOKENIZER_FOLDER / str(int(arguments["tokenizer"])))
        fields[column] = kind(**arguments)
        vocab = entry.get("vocab")
        if isinstance(vocab, list):
            vocab = {token: index for index, token in enumerate(vocab)}
        if kind is TextField:  # In version 1 these two ids are always 0 and 1.
            fields[column].restore(vocab, entry.get("unk_id", 0), entry.get("pad_id", 1))
        elif vocab is not None:
            vars(fields[column]).update({name: entry.get(name, False) for name in _LABEL_FLAGS}, vocab=vocab)
    return fields
