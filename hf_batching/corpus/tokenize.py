"""tokenize_documents: each document's sentences as ids, stored once."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Dataset, DatasetDict, Features, IterableDataset, IterableDatasetDict

from hf_batching.core.errors import InputError
from hf_batching.core.ragged import to_arrow
from hf_batching.corpus.documents import each_split
from hf_batching.corpus.encoder import Encoder
from hf_batching.corpus.parts import POOL_BYTES, find_column, text_parts
from hf_batching.corpus.sentences import require_language

VERSION = 1  # Part of the cache key: raise it when the same text would give other ids.

_SCHEMA = pa.schema(
    {
        "input_ids": pa.list_(pa.list_(pa.int32())),
        "part_sentences": pa.list_(pa.int32()),
        "part_bytes": pa.list_(pa.int32()),
        "tokenizer": pa.string(),
    }
)


def tokenize_documents(
    documents: Any, tokenizer: Any, *, text_column: str = "text", language: str = "en", num_proc: int | None = None
) -> Any:
    """Replace the text by `input_ids`, one list of ids a sentence, so that later builds tokenize nothing.

    Other columns stay. The three new ones let `build_pairs` give the same rows as from the text, and
    refuse another tokenizer. `language` is a code for sentence splitting, such as "de" or "zh".

    >>> documents = Dataset.from_dict({"text": ["The cat sat. It ran."]})
    >>> [tokenizer.decode(ids) for ids in tokenize_documents(documents, tokenizer)[0]["input_ids"]]
    ['the cat sat.', 'it ran.']
    """
    if isinstance(documents, DatasetDict | IterableDatasetDict):
        options: dict[str, Any] = {"text_column": text_column, "language": language, "num_proc": num_proc}
        return each_split(documents, partial(tokenize_documents, tokenizer=tokenizer, **options))
    require_language(language)
    features = features_of(documents)
    name = find_column(list(features), text_column, "The dataset")
    kept = {column: kind for column, kind in features.items() if column not in (name, *_SCHEMA.names)}
    function = _Tokenize(Encoder.of(tokenizer), name, language, tuple(kept), VERSION)
    run = partial(
        documents.with_format("arrow").map,
        function,
        batched=True,
        features=Features({**kept, **Features.from_arrow_schema(_SCHEMA)}),
    )
    if isinstance(documents, IterableDataset):
        return run(batch_size=100).with_format(None)
    average = documents.data.column(name).nbytes // documents.data.num_rows + 1
    batch_size = min(max(POOL_BYTES // average, 1), 10_000)
    tokenized = run(batch_size=batch_size, remove_columns=list(features), num_proc=num_proc, desc="Tokenizing")
    return tokenized.with_format(None)


def features_of(documents: Any) -> Features:
    """The columns of a Dataset or a stream, or an error for anything else."""
    if not isinstance(documents, Dataset | IterableDataset):
        raise TypeError(
            f"Expected a Dataset of documents, not a {type(documents).__name__}. For files, call read_documents."
        )
    if isinstance(documents, Dataset) and len(documents):
        return documents.features
    if isinstance(documents, IterableDataset):
        if documents.features is not None:
            return documents.features
        for first in documents.with_format("arrow").iter(100):
            return Features.from_arrow_schema(first.schema)
    raise InputError("The dataset holds no documents.")


@dataclass(frozen=True)
class _Tokenize:
    encoder: Encoder
    column: str
    language: str
    kept: tuple[str, ...]
    version: int

    def __call__(self, documents: pa.Table) -> pa.Table:
        parts = text_parts(documents[self.column], self.column)
        # A pool's worth at a time, so that one huge document isn't held as Python strings.
        stops = np.cumsum(parts["size"].to_numpy()) // POOL_BYTES
        bounds = [0, *(np.flatnonzero(np.diff(stops)) + 1).tolist(), len(parts)]
        encoded = (self.encoder.encode(parts[a:b], self.language) for a, b in pairwise(bounds))
        by_part = pa.concat_arrays([to_arrow(ids.values, *ids.offsets) for ids in encoded])
        firsts = np.append(np.flatnonzero(parts["opens"].to_numpy()), len(parts))
        sentences = by_part.offsets.to_numpy()
        new = [
            pa.ListArray.from_arrays(sentences[firsts], by_part.values),
            to_arrow(np.diff(sentences), firsts),
            to_arrow(parts["size"].to_numpy().astype(np.int32), firsts),
            pa.repeat(self.encoder.identity, len(documents)),
        ]
        return pa.table({**{name: documents[name] for name in self.kept}, **dict(zip(_SCHEMA.names, new, strict=True))})
