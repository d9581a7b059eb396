"""This module holds `build_pairs` and `build_blocks`, which turn a Dataset or a stream of documents into rows."""

from functools import partial
from typing import TYPE_CHECKING, Literal

from datasets import Dataset, IterableDataset

from hf_batching.builders.mapped import build_dataset
from hf_batching.builders.recipe import Recipe
from hf_batching.builders.stream import build_stream
from hf_batching.corpus.source import Source
from hf_batching.corpus.tables import DatasetT, each_split
from hf_batching.errors import require_integer
from hf_batching.objectives.blocks import Blocks
from hf_batching.objectives.pairs import pairs_named

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


def build_pairs(
    documents: DatasetT,
    tokenizer: "PreTrainedTokenizerBase",
    *,
    block_size: int = 512,
    break_mode: Literal["doc", "none"] = "doc",
    objective: Literal["nsp", "sop"] = "nsp",
    short_seq_prob: float = 0.1,
    passes: int | None = 1,
    seed: int = 0,
    text_column: str = "text",
    language: str = "en",
    num_proc: int | None = None,
) -> DatasetT:
    """Build sentence pairs for BERT-style pretraining. On a Dataset, `datasets.map` makes and caches them.

    Each pass uses every token exactly once, and in half of the pairs B follows A.

    Args:
        documents: A Dataset, a stream or their splits, with one document per row: a string, a list of sentences, or
            what `tokenize_documents` gives.
        tokenizer: The model's tokenizer. The rows hold its own ids and special tokens.
        block_size: The maximum number of ids in a row, special tokens included.
        break_mode: "doc" fills a row with whole sentences of one document. "none" fills it with two equal halves.
        objective: Under "nsp" a false pair has another pair's B. Under "sop" it has its halves swapped.
        short_seq_prob: The chance that a row aims for a random shorter length.
        passes: How many times each token is used, each time in new pairs. On a stream, None never ends.
        seed: The rows depend on the documents, the settings and this alone.
        text_column: The column that holds the documents.
        language: The code of the language whose rules split sentences, such as "de" or "zh".
        num_proc: The number of processes for `datasets.map`. It never changes the rows, and a stream doesn't use it.

    Returns:
        A Dataset, a stream or their splits, like `documents`. The columns are `input_ids`, `token_type_ids` if the
        model takes them, `next_sentence_label` or `sentence_order_label`, which is 0 where B follows A, and `length`.

    >>> from datasets import Dataset
    >>> documents = Dataset.from_dict({"text": ["The cat sat. It ran."]})
    >>> row = build_pairs(documents, tokenizer, block_size=32)[0]
    >>> tokenizer.decode(row["input_ids"]), row["next_sentence_label"]
    ('[CLS] the cat sat. [SEP] it ran. [SEP]', 0)
    """
    pairs = pairs_named(objective)(
        block_size=block_size, break_mode=break_mode, short_seq_prob=short_seq_prob, passes=passes, seed=seed
    )
    return each_split(documents, partial(_build, Recipe.of(pairs, tokenizer, language), text_column, num_proc))


def build_blocks(
    documents: DatasetT,
    tokenizer: "PreTrainedTokenizerBase",
    *,
    block_size: int = 512,
    break_mode: Literal["doc", "none"] = "doc",
    passes: int | None = 1,
    seed: int = 0,
    text_column: str = "text",
    language: str = "en",
    num_proc: int | None = None,
) -> DatasetT:
    """Build rows of running text for masked language models. On a Dataset, `datasets.map` makes and caches them.

    Args:
        documents: A Dataset, a stream or their splits, with one document per row: a string, a list of sentences, or
            what `tokenize_documents` gives.
        tokenizer: The model's tokenizer. The rows hold its own ids and special tokens.
        block_size: The maximum number of ids in a row, special tokens included.
        break_mode: "doc" fills a row with whole sentences of one document. "none" fills every row, with the
            tokenizer's separator between documents.
        passes: How many times each token is used. Each pass has the same rows in another order. On a stream, None
            never ends.
        seed: The rows depend on the documents, the settings and this alone.
        text_column: The column that holds the documents.
        language: It has no effect on blocks, whose sentence ends are found among the ids.
        num_proc: The number of processes for `datasets.map`. It never changes the rows, and a stream doesn't use it.

    Returns:
        A Dataset, a stream or their splits, like `documents`. The columns are `input_ids` and `length`.

    >>> from datasets import Dataset
    >>> documents = Dataset.from_dict({"text": ["The cat sat.", "It ran."]})
    >>> tokenizer.decode(build_blocks(documents, tokenizer, break_mode="none")[0]["input_ids"])
    '[CLS] the cat sat. [SEP] it ran. [SEP]'
    """
    blocks = Blocks(block_size=block_size, break_mode=break_mode, passes=passes, seed=seed)
    return each_split(documents, partial(_build, Recipe.of(blocks, tokenizer, language), text_column, num_proc))


def _build(
    recipe: Recipe, text_column: str, num_proc: int | None, documents: Dataset | IterableDataset
) -> Dataset | IterableDataset:
    source = Source.of(documents, text_column, recipe.bulk_tokenizer.identity)
    if isinstance(documents, IterableDataset):
        return build_stream(source, recipe)
    if num_proc is not None:
        require_integer("num_proc", num_proc, 1)
    return build_dataset(source, recipe, num_proc)
