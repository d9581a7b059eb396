"""This module reads what a run is to train and score on: documents, or a folder of rows."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow.compute as pc
from datasets import Dataset, DatasetDict
from transformers import PreTrainedTokenizerBase

from hf_batching.adapt.defaults import share_to_hold_out
from hf_batching.adapt.options import Options, flag
from hf_batching.adapt.scoring import clusters_of, rows_to_score
from hf_batching.builders.mapped import build_dataset
from hf_batching.builders.numbered import build_numbered
from hf_batching.builders.recipe import Recipe
from hf_batching.corpus.cache import content_of
from hf_batching.corpus.columns import NoColumn
from hf_batching.corpus.documents import read_listed
from hf_batching.corpus.readers.reader import KeyReader, Reader
from hf_batching.corpus.source import Source
from hf_batching.corpus.tables import selected
from hf_batching.errors import InputError
from hf_batching.holdout.draw import SPLITS, SkewedDraw
from hf_batching.holdout.split import HoldOut, split_documents, without_near_duplicates
from hf_batching.io.split_names import find_split
from hf_batching.io.storage import locate
from hf_batching.objectives.blocks import Blocks
from hf_batching.objectives.pairs import pairs_named
from hf_batching.objectives.registry import objective_of
from hf_batching.store.folder import METADATA
from hf_batching.store.loading import load_pairs
from hf_batching.store.metadata import Metadata

_MOST_SCORED = 1_000_000  # At most this many tokens are scored,
_MOST_COMPARED = 8_000_000  # so at most about this many bytes of --validation are searched for near duplicates.
_NOTHING_TO_HOLD_OUT = (
    "There are too few documents or groups to hold any out, or they are near duplicates of each other."
)


def read_inputs(options: Options) -> "Documents | StoredRows":
    places = map(locate, options.sources)
    found = [not storage.web and storage.read(f"{path}/{METADATA}") is not None for storage, path in places]
    if any(found) and len(found) > 1:
        raise InputError(f"{options.sources[found.index(True)]} is a folder of rows, so it must be the only source.")
    return StoredRows(options) if any(found) else Documents(options)


class Documents:
    """These are the documents in a user's files, from which the rows are yet to be built."""

    def __init__(self, options: Options) -> None:
        self.options, self.objective, self.files = options, options.objective or "blocks", find_split(options.sources)
        self.documents = read_listed(options.sources, self.files, options.reader)
        self.content = [content_of(self.documents)]  # These hashes tell one run's text from another's.
        if options.validation:
            self.validation = read_listed(options.validation, find_split(options.validation), options.reader)
            self.content.append(content_of(self.validation))
        if options.group_column:
            groups = self._read_groups(options.group_column)
            self.content.append(content_of(groups))
            self.documents = self.documents.add_column(
                "group", groups.data["text"], new_fingerprint="".join(self.content)
            )

    def _read_groups(self, column: str) -> Dataset:
        reader = KeyReader(**vars(replace(self.options.reader, text_column=column, unwrap=False)))
        try:
            groups = read_listed(self.options.sources, self.files, reader)
        except NoColumn as error:
            raise InputError(f"{error.args[0]} Choose one with --group-column.") from None
        if (row := pc.index(pc.utf8_trim_whitespace(groups.data["text"]), "").as_py()) >= 0:
            raise InputError(f"Row {row} of the sources, column {column!r}: the group is missing.")
        names = set(pc.unique(groups.data["text"]).to_pylist())
        if twice := sorted(name for name in names if f"{name}.0" in names):
            raise InputError(f"Column {column!r} has the groups {twice[0]} and {twice[0]}.0. Write each in one way.")
        return groups

    @cached_property
    def split(self) -> HoldOut:
        """Return the documents to train on and to score."""
        if not self.options.validation:
            return self._hold_out()
        every = self.validation.data.nbytes // _MOST_COMPARED + 1
        sample = selected(self.validation, np.arange(0, len(self.validation), every))
        unseen = without_near_duplicates(sample, self.documents)
        if not len(unseen):
            raise InputError("Every document of --validation is a copy or a near duplicate of training text.")
        return HoldOut(DatasetDict(train=self.documents, validation=unseen), 0, len(sample) - len(unseen))

    def _hold_out(self) -> HoldOut:
        options, seed = self.options, 0
        share = options.hold_out or share_to_hold_out(len(self.documents), self.documents.data.nbytes)
        while True:
            try:
                return split_documents(self.documents, share, "text", options.group_column and "group", seed)
            except SkewedDraw:  # The documents are one split of an earlier hold-out.
                seed += 1
            except InputError as error:  # Among few documents, or many near duplicates, a share may leave none.
                if options.hold_out or share >= 0.25:
                    problem = f"{error} The share is --hold-out." if options.hold_out else _NOTHING_TO_HOLD_OUT
                    advice = "--boundary says what a document is, and --validation names other text to score on."
                    raise InputError(f"{problem} {advice}") from None
                share *= 2

    def rows(self, tokenizer: PreTrainedTokenizerBase, block_size: int) -> tuple[Dataset, Dataset]:
        """Return the rows to train on, and those to score."""
        kind = Blocks if self.objective == "blocks" else pairs_named(self.objective)
        objective = kind(block_size=block_size)
        recipe = Recipe.of(objective, tokenizer, self.options.language)
        training = build_dataset(
            Source.of(self.split.documents["train"], "text", recipe.bulk_tokenizer.identity), recipe, None
        )
        held_out = build_numbered(self.split.documents["validation"], objective, tokenizer, self.options.language)
        return training, rows_to_score(held_out, _MOST_SCORED)

    def clusters(self, scored: Dataset) -> np.ndarray:
        return clusters_of(scored, self.split.documents["validation"], self.options.group_column and "group")

    def describe(self) -> dict[str, str]:
        (documents, moved, left_out), options = self.split, self.options
        held_out = len(documents["validation"])
        words = [_counted(held_out, "document"), f"after {moved:,} went back to training" if moved else ""]
        words += [f"grouped by {options.group_column}" if options.group_column else ""]
        words += [f"with {_counted(left_out, 'near duplicate')} left out" if left_out else ""]
        if options.validation and held_out + left_out < len(self.validation):
            words += [f"in an even sample from {len(self.validation):,}"]
        return {
            "read": f"{_counted(len(self.files), 'file')}, {_counted(len(self.documents), 'document')}",
            "validation": ", ".join(filter(None, words)),
        }


class StoredRows:
    """These are the splits of a folder of rows, which are trained on as they are."""

    def __init__(self, options: Options) -> None:
        self.folder = folder = options.sources[0]
        self.splits = load_pairs(folder)
        if not set(SPLITS) <= set(self.splits):
            raise InputError(
                f"{folder} holds the splits {list(self.splits)}, and training needs 'train' and 'validation'. Rows "
                "can't be split without a leak, so build with --hold-out, or add other text with --split validation."
            )
        self.objective = objective_of(self.splits["train"].column_names).name
        self.content = [content_of(self.splits[name]) for name in SPLITS]
        self.metadata = Metadata.of(self.splits["train"])
        self._refuse_building_options(options)
        if self.content[0] == self.content[1]:
            raise InputError(f"{folder} holds the same rows in both splits. Build it with --hold-out.")

    def _refuse_building_options(self, options: Options) -> None:
        stored = {name: self.metadata.settings.get(name) for name in ("block_size", "hold_out")}
        stored |= {"objective": self.objective, "vocab_size": None, "validation": None, "group_column": None}
        given = [name for name, value in stored.items() if getattr(options, name) not in (None, value)]
        given += [name for name, value in vars(options.reader).items() if value != getattr(Reader, name)]
        if given := given + ["language"] * (options.language != Options.language):
            raise InputError(f"The rows in {self.folder} are already built, so {flag(given[0])} can't apply.")

    def rows(self, tokenizer: PreTrainedTokenizerBase, block_size: int) -> tuple[Dataset, Dataset]:
        return self.splits["train"], rows_to_score(self.splits["validation"], _MOST_SCORED)

    def clusters(self, scored: Dataset) -> None:
        """Stored rows don't say which document they come from."""

    def describe(self) -> dict[str, str]:
        documents = self.metadata.stats["documents"]
        return {"read": "a folder of rows" + (f", built from {_counted(documents, 'document')}" if documents else "")}


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
