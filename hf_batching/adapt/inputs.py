"""The tokenizer, the model and the rows of a run."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np
import torch
from datasets import DatasetDict
from transformers import (
    MODEL_FOR_MASKED_LM_MAPPING,
    AutoConfig,
    AutoModelForMaskedLM,
    AutoModelForPreTraining,
    BertTokenizer,
)

from hf_batching.adapt.defaults import share_to_hold_out
from hf_batching.adapt.options import Options, flag
from hf_batching.build.rows import build_blocks, build_pairs
from hf_batching.core.tokenizer import is_fast, load_tokenizer
from hf_batching.corpus.cache import content_of
from hf_batching.corpus.documents import read_documents
from hf_batching.corpus.readers.reader import Reader
from hf_batching.corpus.tables import tables_of
from hf_batching.errors import InputError
from hf_batching.holdout.split import hold_out
from hf_batching.io.storage import locate
from hf_batching.objectives.registry import objective_of
from hf_batching.store.folder import METADATA, Folder
from hf_batching.store.loading import load_pairs, tokenizer_of
from hf_batching.store.metadata import Metadata
from hf_batching.training.sizes import column_sizes

_MOST_SCORED = 1_000_000  # Tokens.
_TOKENIZER_BYTES = 200_000_000  # Of text. More changes a vocabulary little, and takes much memory.
_TOKENIZER_FILE = re.compile(r"tokenizer|vocab\.|.*\.model$")
_TOKEN_ROLES = ("pad", "bos", "eos", "cls", "sep", "mask")


class Inputs:
    """What the sources hold: documents, or a folder of rows."""

    def __init__(self, options: Options) -> None:
        self.options, self.is_built = options, _is_folder_of_rows(options.sources)
        if self.is_built:
            self.splits = _stored_rows(options)
            self.objective = objective_of(self.splits["train"].column_names).name
            self.content = [content_of(self.splits[side]) for side in ("train", "validation")]
            self._refuse_building_options()
            if self.content[0] == self.content[1]:
                raise InputError(f"{options.sources[0]} holds the same rows in both splits. Build it with --hold-out.")
        else:
            sources = options.sources[0] if len(options.sources) == 1 else options.sources
            self.documents = read_documents(sources, **vars(options.reader))
            if isinstance(self.documents, DatasetDict):
                raise InputError(f"{sources} holds the splits {list(self.documents)}. Name one split's folder.")
            self.objective, self.content = options.objective or "blocks", [content_of(self.documents)]

    def _refuse_building_options(self) -> None:
        options, settings = self.options, Metadata.of(self.splits["train"]).settings
        stored = {"block_size": settings.get("block_size"), "hold_out": settings.get("hold_out")}
        stored |= {"objective": self.objective, "vocab_size": None}
        given = [name for name, value in stored.items() if getattr(options, name) not in (None, value)]
        given += [name for name, value in vars(options.reader).items() if value != getattr(Reader, name)]
        for name in given + ["language"] * (options.language != Options.language):
            raise InputError(f"The rows in {options.sources[0]} are built already, so {flag(name)} can't apply.")

    @cached_property
    def sides(self) -> Any:
        share = self.options.hold_out
        if share is not None:
            return hold_out(self.documents, share)
        share = share_to_hold_out(len(self.documents), self.documents.data.nbytes)
        while share < 0.25:  # Among few documents, or many near copies, a share may leave none.
            with suppress(InputError):
                return hold_out(self.documents, share)
            share *= 2
        try:
            return hold_out(self.documents, share)
        except InputError as error:
            raise InputError(f"{error} The share is --hold-out, and --boundary says what a document is.") from None

    def tokenizer(self) -> Any:
        options = self.options
        if self.is_built and options.from_scratch:
            return tokenizer_of(Folder(options.sources[0]), Metadata.of(self.splits["train"]))
        config = _config(options)
        has_tokenizer = options.hub_name or any(map(_TOKENIZER_FILE.match, os.listdir(options.model)))
        if options.vocab_size is None:
            if not has_tokenizer:
                raise InputError(f"{options.model} holds no tokenizer. To train one, give --from-scratch --vocab-size.")
            return load_tokenizer(options.model)
        if has_tokenizer:
            pattern = load_tokenizer(options.model)
        else:
            typed = ["token_type_ids"] * (getattr(config, "type_vocab_size", 0) > 1)
            pattern = BertTokenizer(do_lower_case=False, model_input_names=["input_ids", *typed, "attention_mask"])
        if not is_fast(pattern):
            raise InputError(f"{type(pattern).__name__} has no fast form, so it can't be trained. Drop --vocab-size.")
        return pattern.train_new_from_iterator(_texts(self.sides["train"]), options.vocab_size, show_progress=False)

    def rows(self, tokenizer: Any, block_size: int) -> tuple[Any, Any]:
        """To train on, and to score."""
        building: dict[str, Any] = {"block_size": block_size, "language": self.options.language}
        if self.is_built:
            rows = self.splits
        elif self.objective == "blocks":
            rows = build_blocks(self.sides, tokenizer, **building)
        else:
            rows = build_pairs(self.sides, tokenizer, objective=self.objective, **building)
        lengths = column_sizes(rows["validation"], ["length"])
        scored = np.arange(0, len(lengths), lengths.sum() // _MOST_SCORED + 1)
        return rows["train"], rows["validation"].select(scored[np.argsort(lengths[scored], kind="stable")])


def _is_folder_of_rows(sources: list[str]) -> bool:
    places = (locate(source) for source in sources)
    found = [not storage.web and storage.read(f"{path}/{METADATA}") is not None for storage, path in places]
    if any(found) and len(found) > 1:
        raise InputError(f"{sources[found.index(True)]} is a folder of rows, so it must be the only source.")
    return found[0]


def _stored_rows(options: Options) -> Any:
    splits = load_pairs(options.sources[0])
    if not {"train", "validation"} <= set(splits):
        raise InputError(
            f"{options.sources[0]} holds the splits {list(splits)}, and training needs 'train' and 'validation'. Rows "
            "can't be split without a leak, so build with --hold-out, or add other text with --split validation."
        )
    return splits


def _texts(documents: Any) -> Iterator[list[str]]:
    documents = documents.shard(documents.data.nbytes // _TOKENIZER_BYTES + 1, 0, contiguous=False)
    for table in tables_of(documents, documents.features.arrow_schema):
        yield [" ".join(text) if isinstance(text, list) else text for text in table[0].to_pylist()]


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise InputError(f"Can't load the model {name!r}: {str(error).strip().splitlines()[0]}") from None


def _config(options: Options) -> Any:
    if options.hub_name and options.model.startswith((".", "/")):
        raise InputError(f"Can't load the model {options.model!r}: there is no such folder.")
    with _loading(options.model):
        return AutoConfig.from_pretrained(options.model, trust_remote_code=False)


def load_model(options: Options, tokenizer: Any, objective: str) -> Any:
    config = _config(options)
    kind = AutoModelForMaskedLM if objective == "blocks" else AutoModelForPreTraining
    if objective != "blocks" and config.model_type != {"nsp": "bert", "sop": "albert"}[objective]:
        raise InputError(
            f"Only BERT has a head for 'nsp' and only ALBERT one for 'sop', and this model is {config.model_type!r}. "
            "Train it on blocks."
        )
    if type(config) not in MODEL_FOR_MASKED_LM_MAPPING:
        raise InputError(f"{options.model} is a {config.model_type!r} model, which has no head for masked tokens.")
    with _loading(options.model):
        if not options.from_scratch:
            return kind.from_pretrained(options.model, dtype=torch.float32, trust_remote_code=False)
        config.vocab_size = len(tokenizer)
        for name in (f"{role}_token_id" for role in _TOKEN_ROLES):
            if getattr(config, name, None) is not None:
                setattr(config, name, getattr(tokenizer, name))
        return kind.from_config(config, dtype=torch.float32)
