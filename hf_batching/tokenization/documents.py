"""`tokenize_documents` stores each document's sentences as ids, so that they are tokenized only once."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from datasets import Dataset, Features, IterableDataset, Value
from datasets.fingerprint import Hasher

from hf_batching.core.ragged import is_list, to_arrow
from hf_batching.corpus import limits
from hf_batching.corpus.cache import map_cache_file
from hf_batching.corpus.columns import GIVEN, find_column, text_chunks
from hf_batching.corpus.tables import STREAM_ROWS, DatasetT, each_split, features_of, rows_a_pool
from hf_batching.tokenization.bulk_tokenizer import BulkTokenizer
from hf_batching.tokenization.sentence_splitting import base_language

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_SCHEMA = pa.schema(
    {
        "input_ids": pa.list_(pa.list_(pa.int32())),
        "part_sentences": pa.list_(pa.int32()),
        "part_bytes": pa.list_(pa.int32()),
        "tokenizer": pa.string(),
    }
)


def tokenize_documents(
    documents: DatasetT,
    tokenizer: "PreTrainedTokenizerBase",
    *,
    text_column: str = "text",
    language: str = "en",
    num_proc: int | None = None,
) -> DatasetT:
    """Replace the text by `input_ids`, one list of ids per sentence, so that later builds tokenize nothing.

    Args:
        documents: A Dataset or an IterableDataset with one document per row, or a DatasetDict or an IterableDatasetDict
            of those. A document is a string or a list of sentences.
        tokenizer: A Hugging Face tokenizer. Its padding and truncation are ignored, and it adds no special tokens.
        text_column: The column that holds the documents.
        language: The code of the language by whose rules sentences are split, such as "de" or "zh".
        num_proc: The number of processes for `Dataset.map`. It never changes the result, and a stream ignores it.

    Returns:
        A dataset of the same kind, with `input_ids` in place of the text. Other columns stay. The new columns
        `part_sentences` and `part_bytes` give the size of each chunk of a document, so that builds give the same rows
        as from the text, and `tokenizer` holds a hash, so that they refuse another tokenizer. Documents that were lists
        of sentences also get `sentences_given`.

    >>> from datasets import Dataset
    >>> documents = Dataset.from_dict({"text": ["The cat sat. It ran."]})
    >>> [tokenizer.decode(ids) for ids in tokenize_documents(documents, tokenizer)[0]["input_ids"]]
    ['the cat sat.', 'it ran.']
    """
    language = base_language(language)
    return each_split(documents, partial(_tokenize, BulkTokenizer.of(tokenizer), text_column, language, num_proc))


def _tokenize(
    bulk_tokenizer: BulkTokenizer,
    text_column: str,
    language: str,
    num_proc: int | None,
    documents: Dataset | IterableDataset,
) -> Dataset | IterableDataset:
    features = features_of(documents)
    name = find_column(list(features), text_column, "The dataset")
    kept = {column: kind for column, kind in features.items() if column not in (name, GIVEN, *_SCHEMA.names)}
    function = _Tokenize(bulk_tokenizer, name, language, tuple(kept))
    new = Features({**kept, **Features.from_arrow_schema(_SCHEMA)})
    kind = features.arrow_schema.field(name).type
    if is_list(kind):
        new[GIVEN] = Value("bool")
    if isinstance(documents, IterableDataset):
        on_lists = partial(function.on_lists, kind)
        return documents.with_format(None).map(
            on_lists, batched=True, batch_size=STREAM_ROWS, remove_columns=name, features=new
        )
    fingerprint = Hasher.hash((documents._fingerprint, bulk_tokenizer.key, name, *kept, language, limits.CHUNK_BYTES))
    tokenized = documents.with_format("arrow").map(
        function,
        batched=True,
        batch_size=rows_a_pool(documents),
        remove_columns=documents.column_names,
        features=new,
        num_proc=num_proc,
        cache_file_name=map_cache_file(documents, fingerprint),
        new_fingerprint=fingerprint,
        desc="Tokenizing",
    )
    return tokenized.with_format(None)


@dataclass(frozen=True)
class _Tokenize:
    bulk_tokenizer: BulkTokenizer
    column: str
    language: str
    kept: tuple[str, ...]

    def on_lists(self, kind: pa.DataType, documents: dict[str, list[Any]]) -> dict[str, list[Any]]:
        return replace(self, kept=())(pa.table({self.column: pa.array(documents[self.column], kind)})).to_pydict()

    def __call__(self, documents: pa.Table) -> pa.Table:
        chunks = text_chunks(documents[self.column], self.column)
        # It tokenizes a pool's worth at a time, so that one huge document isn't held as Python strings.
        pool_numbers = np.cumsum(chunks.sizes) // limits.POOL_BYTES
        bounds = [0, *(np.flatnonzero(np.diff(pool_numbers)) + 1).tolist(), len(chunks)]
        tokenized = (self.bulk_tokenizer.tokenize(chunks[a:b], self.language) for a, b in pairwise(bounds))
        by_chunk = pa.concat_arrays([to_arrow(ids.values, *ids.offsets) for ids in tokenized])
        firsts = np.append(np.flatnonzero(chunks.opens), len(chunks))
        sentences = by_chunk.offsets.to_numpy()
        new = [
            pa.ListArray.from_arrays(sentences[firsts], by_chunk.values),
            to_arrow(np.diff(sentences), firsts),
            to_arrow(chunks.sizes.astype(np.int32), firsts),
            pa.repeat(self.bulk_tokenizer.identity, len(documents)),
        ]
        columns = {name: documents[name] for name in self.kept} | dict(zip(_SCHEMA.names, new, strict=True))
        if is_list(documents[self.column].type):
            columns[GIVEN] = pa.repeat(True, len(documents))
        return pa.table(columns)
