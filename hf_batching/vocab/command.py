"""This module does the work of `hf-batching vocab`."""

from collections import Counter
from collections.abc import Iterable, Sequence

from hf_batching.errors import InputError
from hf_batching.vocab.reader import read_inflections
from hf_batching.vocab.tokenization_vocab_file import UNK, VocabFileTokenizer, split_symbols


def write_vocabularies(
    train_file: str, dev_file: str | None, out: str, columns: Sequence[str], **separators: str
) -> dict[str, object]:
    """Save a tokenizer, and return the summary."""
    train = read_inflections(train_file, columns=columns)
    dev = None if dev_file is None else read_inflections(dev_file, columns=columns).to_list()
    try:
        tokenizer = VocabFileTokenizer.from_dataset(train, **separators)
        tokenizer.save_pretrained(out)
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


def _listed(symbols: Iterable[str]) -> str:
    return ", ".join(f"{symbol!r} ({count})" for symbol, count in Counter(symbols).most_common()) or "none"
