"""From your files to batches for Hugging Face Trainer. Each name is imported when first used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hf_batching.builders.builder import BlockPairBuilder as BlockPairBuilder
    from hf_batching.builders.rows import build_blocks as build_blocks
    from hf_batching.builders.rows import build_pairs as build_pairs
    from hf_batching.core.batch import Batch as Batch
    from hf_batching.core.nested import to_device as to_device
    from hf_batching.core.view import DatasetView as DatasetView
    from hf_batching.corpus.documents import read_documents as read_documents
    from hf_batching.corpus.fairseq import read_fairseq as read_fairseq
    from hf_batching.fields.collator import DataCollatorForFields as DataCollatorForFields
    from hf_batching.fields.conll import read_conll as read_conll
    from hf_batching.fields.conll import write_conll as write_conll
    from hf_batching.fields.label import LabelField as LabelField
    from hf_batching.fields.pooling import pool_words as pool_words
    from hf_batching.fields.tagger import tag as tag
    from hf_batching.fields.tagging import DataCollatorForTagging as DataCollatorForTagging
    from hf_batching.fields.tags import TagsField as TagsField
    from hf_batching.fields.text import TextField as TextField
    from hf_batching.fields.windows import split_windows as split_windows
    from hf_batching.fields.words import WordsField as WordsField
    from hf_batching.graphs.collator import DataCollatorForGraphormer as DataCollatorForGraphormer
    from hf_batching.graphs.stacking import pad_attention_bias as pad_attention_bias
    from hf_batching.graphs.stacking import pad_stack as pad_stack
    from hf_batching.holdout.split import hold_out as hold_out
    from hf_batching.masking.collator import DataCollatorForPreTraining as DataCollatorForPreTraining
    from hf_batching.store.loading import load_pairs as load_pairs
    from hf_batching.store.saving import save_pairs as save_pairs
    from hf_batching.tokenization.documents import tokenize_documents as tokenize_documents
    from hf_batching.training.budget_trainer import BudgetTrainerMixin as BudgetTrainerMixin
    from hf_batching.training.masked_lm_trainer import MaskedLMTrainer as MaskedLMTrainer
    from hf_batching.training.sampler import BudgetBatchSampler as BudgetBatchSampler
    from hf_batching.vocab.collator import DataCollatorForInflection as DataCollatorForInflection
    from hf_batching.vocab.dictionary import read_dictionary as read_dictionary
    from hf_batching.vocab.generation import inflect as inflect
    from hf_batching.vocab.reader import read_inflections as read_inflections
    from hf_batching.vocab.tokenization_vocab_file import VocabFileTokenizer as VocabFileTokenizer

_MODULES = {
    "Batch": "core.batch",
    "to_device": "core.nested",
    "DatasetView": "core.view",
    "read_documents": "corpus.documents",
    "read_fairseq": "corpus.fairseq",
    "read_dictionary": "vocab.dictionary",
    "tokenize_documents": "tokenization.documents",
    "build_pairs": "builders.rows",
    "build_blocks": "builders.rows",
    "hold_out": "holdout.split",
    "MaskedLMTrainer": "training.masked_lm_trainer",
    "save_pairs": "store.saving",
    "load_pairs": "store.loading",
    "DataCollatorForPreTraining": "masking.collator",
    "VocabFileTokenizer": "vocab.tokenization_vocab_file",
    "read_inflections": "vocab.reader",
    "DataCollatorForInflection": "vocab.collator",
    "inflect": "vocab.generation",
    "DataCollatorForGraphormer": "graphs.collator",
    "pad_stack": "graphs.stacking",
    "pad_attention_bias": "graphs.stacking",
    "BudgetBatchSampler": "training.sampler",
    "BudgetTrainerMixin": "training.budget_trainer",
    "TextField": "fields.text",
    "LabelField": "fields.label",
    "WordsField": "fields.words",
    "TagsField": "fields.tags",
    "pool_words": "fields.pooling",
    "DataCollatorForFields": "fields.collator",
    "DataCollatorForTagging": "fields.tagging",
    "tag": "fields.tagger",
    "read_conll": "fields.conll",
    "write_conll": "fields.conll",
    "split_windows": "fields.windows",
    "BlockPairBuilder": "builders.builder",
}

__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
