"""This module reads SIGMORPHON and UniMorph files."""

import re
from collections.abc import Mapping, Sequence
from typing import overload

import numpy as np
import pyarrow as pa
from datasets import Dataset, DatasetDict

from hf_batching.errors import InputError
from hf_batching.io.cells import Cells, between
from hf_batching.io.files import File
from hf_batching.io.lines import joined, read_buffers
from hf_batching.io.listing import Paths
from hf_batching.io.split_names import find_split
from hf_batching.io.tables import fingerprinted
from hf_batching.vocab.tokenization_vocab_file import FEATURE_NAMES, FEATURES, refuse_misnamed_features

_USUAL_COLUMNS = ("lemma", "form", "features")
_HEADINGS = {  # Other tools write these names in a file's header.
    **dict.fromkeys(FEATURE_NAMES, "features"),
    **dict.fromkeys(["forms", "inflected", "inflected form", "inflected_form", "wordform", "target"], "form"),
    **dict.fromkeys(["inflection", "tgt", "output", "pronunciation", "ipa", "phoneme", "phonemes"], "form"),
}
_SAMPLE = 200  # The first rows of a file show what its columns hold.


@overload
def read_inflections(path: Mapping[str, Paths], *, columns: Sequence[str] | None = ...) -> DatasetDict: ...
@overload
def read_inflections(path: Paths, *, columns: Sequence[str] | None = ...) -> Dataset: ...
def read_inflections(
    path: Paths | Mapping[str, Paths], *, columns: Sequence[str] | None = None
) -> Dataset | DatasetDict:
    """Read tab-separated rows. Lemmas and forms stay as written, and white space around a feature is dropped.

    Args:
        path: A path, a glob, a folder, a list of those, or a dict of them by split.
        columns: The names of the fields, in the order in which the file has them. One must be `lemma`. By default they
            are lemma, form and features, and the second of only two must be features such as `V;PST`.

    Returns:
        A Dataset of strings, or a DatasetDict for a dict. A test set may leave the form empty or leave its column out,
        and either way the form is "".

    >>> from pathlib import Path
    >>> _ = Path("english-train").write_text("null\\tnulls\\tN;PL\\n")
    >>> read_inflections("english-train")[0]
    {'lemma': 'null', 'form': 'nulls', 'features': 'N;PL'}
    """
    names = list(_USUAL_COLUMNS if columns is None else columns)
    if "lemma" not in names or len(set(names)) < len(names):
        raise InputError(f"columns= needs 'lemma', and no name twice, but is {names}.")
    if isinstance(path, Mapping):
        return DatasetDict({name: read_inflections(files, columns=columns) for name, files in path.items()})
    table = pa.concat_tables(_read(file, names, are_given=columns is not None) for file in find_split(path))
    try:
        refuse_misnamed_features(table[:1].to_pylist()[0])
    except ValueError as error:
        raise InputError(f"In columns={tuple(names)} (--columns): {error}") from None
    return fingerprinted(table)


def _read(file: File, columns: list[str], are_given: bool) -> pa.Table:
    cells = Cells(joined(read_buffers(file)), at_tabs=True)
    lines = np.flatnonzero(cells.widths)
    header = _header(cells.row(lines[0]), columns) if len(lines) else []
    names, lines = header or columns, lines[1:] if header else lines
    if not len(lines):
        raise InputError(f"{file} is empty.")
    counts = cells.counts[lines]
    if np.mean(counts == len(names) - 1) > 0.5:  # It is a test set.
        names = [name for name in names if name != "form"]
    for line in lines[(counts < len(names)) | (cells.widths[lines] > len(names))][:1]:
        raise InputError(
            f"{file}, line {line + 1}: expected {len(names)} columns separated by tabs ({', '.join(names)}), "
            f"but found {cells.counts[line]}: {chr(9).join(cells.row(line))!r:.80}. Name other columns with columns=."
        )
    spans = {name: cells.spans(lines, place) for place, name in enumerate(names)}
    found = {name: between(cells.text, *span).cast(pa.string()) for name, span in spans.items()}
    sample = {name: values[:_SAMPLE].to_pylist() for name, values in found.items()}
    _check_columns(f"{file}, line {lines[0] + 1}", sample, columns, are_named=are_given or bool(header))
    if any(sample.get("features", ())):
        for line in lines[sum(ends > starts for starts, ends in spans.values()) == 1][:1]:
            raise InputError(f"{file}, line {line + 1}: only one field is filled. If it is a title, remove it.")
    if "features" in found:
        found["features"] = _trimmed(found["features"])
    return pa.table({name: found[name] if name in found else pa.repeat("", len(lines)) for name in columns})


def _header(cells: list[str], columns: list[str]) -> list[str]:
    """Return the columns that a first line names, in its order. If a cell names none, it is a row and names nothing."""
    headings = [cell.strip().lower() for cell in cells if cell.strip()]
    names = [name if name in columns else _meant(name, place) for place, name in enumerate(headings)]
    if headings[:2] == ["lemma", "form"] and len(names) == len(columns):  # The rest may have any names.
        names = [name if name in columns else given for name, given in zip(names, columns, strict=True)]
    is_header = "lemma" in names and 1 < len(names) == len(set(headings)) == len(set(names) & set(columns))
    return names if is_header else []


def _meant(heading: str, place: int) -> str:
    if heading in ("word", "source", "src", "input", "grapheme", "graphemes"):
        return "form" if place else "lemma"
    return _HEADINGS.get(heading, heading)


def _check_columns(where: str, sample: dict[str, list[str]], columns: list[str], are_named: bool) -> None:
    """Refuse a file whose first rows, given by column, show that the columns hold something else."""
    in_notation = {
        name: [value for value in sample.get(name, ()) if FEATURES.fullmatch(value.strip().strip('"'))]
        for name in _USUAL_COLUMNS
    }
    half = len(sample["lemma"]) / 2
    if len(sample) == 1 < len(columns) and all(set(",; ") & set(lemma) for lemma in sample["lemma"]):
        raise InputError(
            f"{where}: the columns must be separated by tabs. If each line is one lemma of several words, give "
            "columns=('lemma',)."
        )
    for name in ("form", "lemma"):
        if len(in_notation[name]) > min(len(in_notation["features"]), half):
            raise InputError(
                f"{where}: the {name} {in_notation[name][0]!r} looks like features. Give the file's order with "
                "columns= (--columns), such as ('lemma', 'features', 'form')."
            )
    if not (are_named or "form" in sample or len(in_notation["features"]) > half):
        raise InputError(
            f"{where}: the second of two columns must be features such as V;PST, and {sample['features'][0]!r:.40} is "
            "not. Give columns=('lemma', 'form') (--columns lemma,form), or columns=('lemma', 'features')."
        )
    if any(features.startswith('"') for features in in_notation["features"]):
        raise InputError(
            f"{where}: the features are in quotes, as a spreadsheet adds them. Quotes are read as written, so save the "
            "file without."
        )


def _trimmed(features: pa.Array) -> pa.Array:
    """Drop the white space around each feature. A file has few distinct lists of them."""
    encoded = features.dictionary_encode()
    written = encoded.dictionary.to_pylist()
    trimmed = [re.sub(r"\s*;\s*", ";", text.strip()) for text in written]
    return features if trimmed == written else pa.array(trimmed).take(encoded.indices)
