"""This module gives a run its tokenizer: the model's own, a folder of rows', or a newly trained one."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from datasets import Dataset
from transformers import BertTokenizer, PreTrainedConfig, PreTrainedTokenizerBase

from hf_batching.adapt.inputs import Documents, StoredRows
from hf_batching.adapt.model import load_config
from hf_batching.adapt.options import Options
from hf_batching.core.tokenizer import is_fast, load_tokenizer, save_tokenizer
from hf_batching.corpus.tables import tables_of
from hf_batching.errors import InputError, writing_to
from hf_batching.store.folder import Folder
from hf_batching.store.loading import tokenizer_of
from hf_batching.tokenization.bulk_tokenizer import BulkTokenizer

_MOST_BYTES = 200_000_000  # More text changes a vocabulary little, and takes much memory.
_TOKENIZER_FILE = re.compile(r"tokenizer|vocab\.|.*\.model$")
# The trainer needs about 100 bytes for each byte of a text, so it gets short ones. They end where a word does.
_STRETCH = re.compile(r".{1,4096}\S{0,256}", re.DOTALL)


def choose_tokenizer(options: Options, inputs: Documents | StoredRows) -> PreTrainedTokenizerBase:
    if isinstance(inputs, StoredRows) and options.from_scratch:
        return tokenizer_of(Folder(inputs.folder), inputs.metadata)
    config = load_config(options.model)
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
    assert isinstance(inputs, Documents), "Stored rows refuse --vocab-size."
    # A string that the text holds once may be a password, and must not become a token. Unigram takes none anyway.
    least = {} if type(pattern.backend_tokenizer.model).__name__ == "Unigram" else {"min_frequency": 2}
    texts = _stretches(inputs.split.documents["train"].select_columns("text"))
    return pattern.train_new_from_iterator(texts, options.vocab_size, show_progress=False, **least)


def _stretches(documents: Dataset) -> Iterator[list[str]]:
    documents = documents.shard(documents.data.nbytes // _MOST_BYTES + 1, 0, contiguous=False)
    for table in tables_of(documents, documents.features.arrow_schema):
        for text in table[0].to_pylist():
            yield _STRETCH.findall(" ".join(text) if isinstance(text, list) else text)


def require_round_trip(tokenizer: PreTrainedTokenizerBase, config: PreTrainedConfig, beside: list[Path]) -> None:
    """Refuse a tokenizer that would give other ids once it is saved with the model's `config`, `beside` some files."""
    with tempfile.TemporaryDirectory() as folder:
        with writing_to(tempfile.gettempdir()):
            config.save_pretrained(folder)
            save_tokenizer(tokenizer, folder)
        others = [path for path in beside if not Path(folder, path.name).exists()]
        for path in others:
            Path(folder, path.name).symlink_to(path)
        saved = None
        with suppress(Exception):  # Beside another tokenizer's files it may not work at all.
            saved = BulkTokenizer.of(load_tokenizer(folder)).identity
        if saved != BulkTokenizer.of(tokenizer).identity:
            cause = f" beside {', '.join(path.name for path in others):.200}. Move them, or choose another --out"
            raise InputError(f"The tokenizer would give other ids once it is saved{cause if others else ''}.")
