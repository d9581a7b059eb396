"""This module reads SIGMORPHON and UniMorph files."""

from collections.abc import Mapping, Sequence
from itertools import chain

import pyarrow as pa
from datasets import Dataset, DatasetDict

from hf_batching.errors import InputError
from hf_batching.io.files import File
from hf_batching.io.lines import read_lines
from hf_batching.io.listing import Paths, find_files
from hf_batching.vocab.tokenization_vocab_file import FEATURE_NAMES, FEATURES, refuse_misnamed_features

_HEADINGS = {  # Other tools write these names in a file's header.
    **dict.fromkeys(FEATURE_NAMES, "features"),
    **dict.fromkeys(["forms", "inflected", "inflected form", "inflected_form", "wordform", "target"], "form"),
    **dict.fromkeys(["inflection", "tgt", "output", "pronunciation"], "form"),
}


def read_inflections(
    path: Paths | Mapping[str, Paths], *, columns: Sequence[str] = ("lemma", "form", "features")
) -> Dataset | DatasetDict:
    """Read tab-separated rows, with every field as written.

    Args:
        path: A path, a glob, a folder, a list of those, or a dict of them by split.
        columns: The names of the fields, in the order in which the file has them. One must be `lemma`.

    Returns:
        A Dataset of strings, or a DatasetDict for a dict. A test set may leave the form empty or leave its column out,
        and either way the form is "".

    >>> from pathlib import Path
    >>> _ = Path("english-train").write_text("null\\tnulls\\tN;PL\\n")
    >>> read_inflections("english-train")[0]
    {'lemma': 'null', 'form': 'nulls', 'features': 'N;PL'}
    """
    columns = list(columns)
    if "lemma" not in columns or len(set(columns)) < len(columns):
        raise InputError(f"columns= needs 'lemma', and no name twice, but is {columns}.")
    if isinstance(path, Mapping):
        return DatasetDict({name: read_inflections(files, columns=columns) for name, files in path.items()})
    rows = [row for file in find_files(path) for row in _read(file, columns)]
    try:
        refuse_misnamed_features(dict.fromkeys(columns) | rows[0])
    except ValueError as error:
        raise InputError(f"In columns={tuple(columns)} (--columns): {error}") from None
    return Dataset(pa.table({name: [row.get(name, "") for row in rows] for name in columns}))


def _read(file: File, columns: list[str]) -> list[dict[str, str]]:
    lines = {number: line.split("\t") for number, line in enumerate(read_lines(file), 1) if line.strip()}
    if names := _header(next(iter(lines.values()), []), columns):
        del lines[min(lines)]
    names = names or columns
    if not lines:
        raise InputError(f"{file} is empty.")
    if "form" in names and sum(len(cells) == len(names) - 1 for cells in lines.values()) > len(lines) / 2:
        names = [name for name in names if name != "form"]
    for number, cells in lines.items():
        if len(cells) < len(names) or any(cells[len(names) :]):
            raise InputError(
                f"{file}, line {number}: expected {len(names)} columns separated by tabs ({', '.join(names)}), "
                f"but found {len(cells)}: {chr(9).join(cells)!r:.80}. Other columns are named with columns=."
            )
    if len(names) == 1 < len(columns) and all(set(",; ") & set(cells[0]) for cells in lines.values()):
        raise InputError(
            f"{file}, line {min(lines)}: the columns must be separated by tabs. "
            "If each line is one lemma of several words, give columns=('lemma',)."
        )
    if (
        "form" in columns
        and names[1:] == ["features"]
        and not any(map(FEATURES.search, chain(*lines.values())))
        and sum(" " in cells[1] for cells in lines.values()) > len(lines) / 2
    ):
        raise InputError(
            f"{file}, line {min(lines)}: two columns are taken for lemmas and features, but the second has spaces, as "
            "phonemes do. Give columns=('lemma', 'form'), or columns=('lemma', 'features')."
        )
    rows = [dict(zip(names, cells, strict=False)) for cells in lines.values()]
    if any(row.get("features") for row in rows):
        for number, row in zip(lines, rows, strict=True):
            if sum(map(bool, row.values())) == 1:
                raise InputError(f"{file}, line {number}: only one field is filled. If it is a title, remove it.")
    _check_order(file, list(lines), rows)
    return rows


def _header(cells: list[str], columns: list[str]) -> list[str]:
    """Return the columns that a first line names, in its order. If a cell names none, it is a row and names nothing."""
    headings = [cell.strip().lower() for cell in cells if cell.strip()]
    names = [name if name in columns else _meant(name, place) for place, name in enumerate(headings)]
    if headings[:2] == ["lemma", "form"] and len(names) == len(columns):  # The rest may have any names.
        names = [name if name in columns else given for name, given in zip(names, columns, strict=True)]
    is_header = "lemma" in names and 1 < len(names) == len(set(headings)) == len(set(names) & set(columns))
    return names if is_header else []


def _meant(heading: str, place: int) -> str:
    if heading in ("word", "source", "src", "input"):
        return "form" if place else "lemma"
    return _HEADINGS.get(heading, heading)


def _check_order(file: File, numbers: list[int], rows: list[dict[str, str]]) -> None:
    def tagged(name: str) -> list[int]:
        return [at for at, row in enumerate(rows) if FEATURES.fullmatch(row.get(name, "").strip('"'))]

    proper = tagged("features")
    for name in ("form", "lemma"):
        if len(found := tagged(name)) > min(len(proper), len(rows) / 2):
            raise InputError(
                f"{file}, line {numbers[found[0]]}: the {name} {rows[found[0]][name]!r} looks like features. "
                "Give the file's order with columns= (--columns), such as ('lemma', 'features', 'form')."
            )
    for at in proper:
        if rows[at]["features"].startswith('"'):
            raise InputError(
                f"{file}, line {numbers[at]}: the features are in quotes, as a spreadsheet adds them. "
                "Quotes are read as written, so save the file without."
            )
