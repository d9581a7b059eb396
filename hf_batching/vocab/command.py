"""This module does the work of `hf-batching vocab`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from hf_batching.errors import InputError
from hf_batching.vocab.reader import read_inflections
from hf_batching.vocab.tokenization_vocab_file import UNK, VocabFileTokenizer, split_symbols


def write_vocabularies(
    train_file: str, dev_file: str | None, out: str, columns: Sequence[str] | None, overwrite: bool, **separators: str
) -> dict[str, object]:
    """Save a tokenizer, and return the summary."""
    train = read_inflections(train_file, columns=columns)
    dev = None if dev_file is None else read_inflections(dev_file, columns=columns).to_list()
    try:
        tokenizer = VocabFileTokenizer.from_dataset(train, **separators)
        (tokenizer if overwrite else _unless_replacing(tokenizer, out)).save_pretrained(out)
    except ValueError as error:  # The tokenizer's module stands alone, and so has no InputError.
        raise InputError(str(error)) from None
    summary: dict[str, object] = {"source size": tokenizer.vocab_size, "target size": tokenizer.target_vocab_size}
    if dev is not None:
        source = [symbol for row in dev for symbol in split_symbols(row["lemma"], tokenizer.source_separator)]
        source += [symbol for row in dev for symbol in split_symbols(row.get("features"), tokenizer.feature_separator)]
        target = [symbol for row in dev for symbol in split_symbols(row.get("form"), tokenizer.target_separator)]
        summary["unseen in source"] = _listed(s for s in source if tokenizer.convert_tokens_to_ids(s) == UNK)
        summary["unseen in target"] = _listed(s for s in target if tokenizer.convert_target_tokens_to_ids(s) == UNK)
    return summary | {"folder": out}


def _unless_replacing(new: VocabFileTokenizer, out: str) -> VocabFileTokenizer:
    """Return the tokenizer to save: the folder's own, with its settings, if that has the same vocabularies."""
    if not any(Path(out, name).exists() for name in (*new.vocab_files_names.values(), "tokenizer_config.json")):
        return new
    with suppress(OSError, ValueError, TypeError):  # The folder has another kind of tokenizer, or a damaged one.
        old = VocabFileTokenizer.from_pretrained(out)
        if _content(old) == _content(new):
            return old
    raise InputError(
        f"{out} holds other vocabularies, which a model there may need. Give --overwrite to replace them, or another "
        "--out."
    )


def _content(tokenizer: VocabFileTokenizer) -> list[object]:
    separators = [getattr(tokenizer, f"{side}_separator") for side in ("source", "target", "feature")]
    return [tokenizer._source.text.rstrip("\n"), tokenizer._target.text.rstrip("\n"), *separators]


def _listed(symbols: Iterable[str]) -> str:
    return ", ".join(f"{symbol!r} ({count})" for symbol, count in Counter(symbols).most_common()) or "none"
