"""This module reads a dataset of documents, raw or tokenized, as chunks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from hf_batching.corpus.chunks import Chunks
from hf_batching.corpus.columns import GIVEN, find_column, is_tokenized, text_chunks, token_chunks
from hf_batching.corpus.tables import features_of, tables_of
from hf_batching.errors import InputError

if TYPE_CHECKING:
    from datasets import Dataset, IterableDataset


@dataclass(frozen=True)
class Source:
    """A Dataset or a stream of documents. Iterating reads it again."""

    documents: "Dataset | IterableDataset"
    schema: pa.Schema  # These columns are read.
    text_column: str | None  # It is None where the documents are tokenized.
    identity: str  # This is the hash of the tokenizer that the build uses.

    @classmethod
    def of(cls, documents: "Dataset | IterableDataset", text_column: str, identity: str) -> "Source":
        schema = features_of(documents).arrow_schema
        name = None
        if is_tokenized(schema) and (text_column == "text" or text_column not in schema.names):
            names = [n for n in ("input_ids", "part_sentences", "part_bytes", "tokenizer", GIVEN) if n in schema.names]
        elif "input_ids" in schema.names and text_column not in schema.names:
            raise InputError(
                f"Column 'input_ids' holds {schema.field('input_ids').type}. A tokenized document has one "
                "list of ids for each sentence, as tokenize_documents gives."
            )
        else:
            name = find_column(schema.names, text_column, "The dataset")
            names = [name]
        return cls(documents, pa.schema(map(schema.field, names)), name, identity)

    def chunks(self, documents: pa.Table) -> Chunks:
        if self.text_column is not None:
            return text_chunks(documents[self.text_column], self.text_column)
        if "tokenizer" in documents.column_names:
            noted = map(str, pc.unique(documents["tokenizer"]).to_pylist())  # The user's own column may share the name.
            others = {note for note in noted if re.fullmatch("[0-9a-f]{16}", note)} - {self.identity}
            if others:
                raise InputError(
                    f"The documents were tokenized by another tokenizer (content hash {others.pop()}, and this "
                    f"one's is {self.identity}). Pass that tokenizer, or tokenize them again."
                )
        return token_chunks(documents)

    def __iter__(self) -> Iterator[Chunks]:
        return map(self.chunks, tables_of(self.documents, self.schema))
