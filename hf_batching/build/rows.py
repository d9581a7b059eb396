"""build_pairs and build_blocks: documents to rows, by the route that suits them."""

from functools import partial
from typing import Any

from datasets import IterableDataset

from hf_batching.build.mapped import build_dataset
from hf_batching.build.recipe import Recipe
from hf_batching.build.stream import build_stream
from hf_batching.build.workers import choose_workers
from hf_batching.corpus.source import Source
from hf_batching.corpus.tables import each_split
from hf_batching.holdout.sides import noted_settings
from hf_batching.objectives.blocks import Blocks
from hf_batching.objectives.pairs import pairs_named


def build_pairs(
    documents: Any,
    tokenizer: Any,
    *,
    block_size: int = 512,
    break_mode: str = "doc",
    objective: str = "nsp",
    short_seq_prob: float = 0.1,
    passes: int | None = 1,
    seed: int = 0,
    text_column: str = "text",
    language: str = "en",
    num_proc: int | None = None,
) -> Any:
    """Sentence pairs for BERT-style pretraining, from raw or tokenized documents.

    Each pass uses every token exactly once, and in half of the pairs B follows A: those have label 0.
    A Dataset gives a Dataset, splits give splits, and a stream gives a stream, for which `passes=None`
    never ends. The rows depend on the documents, the settings and `seed` alone.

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
    documents: Any,
    tokenizer: Any,
    *,
    block_size: int = 512,
    break_mode: str = "doc",
    passes: int | None = 1,
    seed: int = 0,
    text_column: str = "text",
    language: str = "en",
    num_proc: int | None = None,
) -> Any:
    """Rows of one run of text for masked language models, from raw or tokenized documents. Each token is used once.

    "doc" fills a row with whole sentences of one document. "none" fills every row, with the tokenizer's separator
    between documents. A Dataset gives a Dataset, splits give splits, and a stream gives a stream, for which
    `passes=None` never ends. Each pass has the same rows, in another order.

    >>> from datasets import Dataset
    >>> documents = Dataset.from_dict({"text": ["The cat sat.", "It ran."]})
    >>> tokenizer.decode(build_blocks(documents, tokenizer, break_mode="none")[0]["input_ids"])
    '[CLS] the cat sat. [SEP] it ran. [SEP]'
    """
    blocks = Blocks(block_size=block_size, break_mode=break_mode, passes=passes, seed=seed)
    return each_split(documents, partial(_build, Recipe.of(blocks, tokenizer, language), text_column, num_proc))


def _build(recipe: Recipe, text_column: str, num_proc: int | None, documents: Any) -> Any:
    source = Source.of(documents, text_column, recipe.bulk_tokenizer.identity)
    if isinstance(documents, IterableDataset):
        return build_stream(source, recipe, **noted_settings(documents))
    return build_dataset(source, recipe, choose_workers(num_proc))
