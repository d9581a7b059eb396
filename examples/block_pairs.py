"""A loading script, for datasets 3.6: load_dataset("block_pairs.py", data_files=..., tokenizer=..., ...).

Later versions run no scripts: use BlockPairBuilder directly, as docs/scaling.md shows.
"""

from hf_batching import BlockPairBuilder


class BlockPairs(BlockPairBuilder):
    """Sentence pairs for BERT-style pretraining."""
