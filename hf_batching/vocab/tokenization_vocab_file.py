"""This module defines a tokenizer over two `token<TAB>count` files, one for sources and one for targets.

This file is copied into each saved tokenizer, and runs where hf_batching is not installed. So it imports nothing of
that package, and holds all that a later save needs.
"""

import json
import os
import re
import tempfile
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from huggingface_hub import CommitInfo, CommitOperationAdd, HfApi, ModelCard
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import BatchEncoding, PreTrainedTokenizer

if TYPE_CHECKING:
    import torch

Strings = str | Iterable[str | Sequence[str] | None]  # This is one row's text, or a column of them.

SPECIALS = ("<pad>", "<s>", "</s>", "<unk>")
PAD, BOS, EOS, UNK = range(4)
IGNORED = -100
_ROLES = dict(zip(("pad_token", "bos_token", "eos_token", "unk_token"), SPECIALS, strict=True))
_DEFAULT_SEPARATORS = {"source_separator": "", "target_separator": "", "feature_separator": ";"}
# This matches pos=V,mood=IND and Case=Nom|Number=Sing.
_KEYED_FEATURES = re.compile(r"[^\s=;,|]+=[^=;]+?([,|] ?| )[^\s=;,|]+=[^;]+")
FEATURES = re.compile(r"[A-Z][A-Z0-9.]*(;[^;]+)+|\w+=[^,]+(,\w+=[^,]+)+")  # It matches V;PST and pos=V,tense=PST.
FEATURE_NAMES = ("features", "feature", "feats", "feat", "tags", "tag", "msd", "morph", "morphology")


class _Ids(dict[str, int]):
    def __missing__(self, token: str) -> int:
        return UNK


class _Vocabulary:
    """This class reads one vocabulary file.

    `tokens` has None for a blank line. `ids` has no special token, so no text spells one.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        try:
            lines = Path(path).read_text(encoding="utf-8-sig").split("\n")
        except UnicodeDecodeError as error:
            number = error.object.count(b"\n", 0, error.start) + 1
            raise ValueError(f"{path}, line {number}: not UTF-8. Save the file as UTF-8.") from None
        ending = ""
        while lines and not lines[-1].strip():
            del lines[-1]
            ending = "\n"
        if not lines:
            raise ValueError(f"{path} is empty.")
        self.text = "\n".join(lines) + ending
        self.tokens: list[str | None] = list(SPECIALS)
        self.ids = _Ids()
        for number, line in enumerate(lines, 1):
            where = f"{path}, line {number}"
            token, tab, count = line.rstrip("\t").rpartition("\t")
            if not line.strip() and line != " \t":  # That is a space without its count.
                warnings.warn(f"{where} is blank, so id {len(self.tokens)} stays unused.", stacklevel=3)
                self.tokens.append(None)
                continue
            if not (tab and token and count.strip().isdecimal()) or ("\t" in token and token != "\t"):
                raise ValueError(f"{where}: expected a token, a tab and a count, not {line!r:.60}.")
            if token in SPECIALS:
                raise ValueError(f"{where}: {token} is a special token, which has a fixed id and is not listed.")
            if token in self.ids:
                raise ValueError(f"{where}: {token!r} is already on line {self.ids[token] - len(SPECIALS) + 1}.")
            self.ids[token] = len(self.tokens)
            self.tokens.append(token)

    def token(self, index: int) -> str:
        return (self.tokens[index] if 0 <= index < len(self.tokens) else None) or SPECIALS[UNK]

    def id(self, token: str) -> int:
        return SPECIALS.index(token) if token in SPECIALS else self.ids[token]

    def as_dict(self) -> dict[str, int]:
        # A blank line gets a name that no file can list, or `add_tokens` would give its id away.
        return {token or f"<unused\t{index}>": index for index, token in enumerate(self.tokens)}


def _write(path: Path, text: str) -> str:
    scratch = path.with_name(f".{path.name}.partial")
    # A first token that is U+FEFF needs a byte order mark before it, or it would be read as one.
    scratch.write_text(text, encoding="utf-8-sig" if text.startswith("\ufeff") else "utf-8", newline="\n")
    scratch.replace(path)
    return str(path)


def refuse_misnamed_features(row: Mapping[str, Any]) -> None:
    """Raise if a row has no `features`, but a column with another tool's name for them or a value in their notation.

    Features are an optional input, so a model would train without them and nothing would fail.
    """
    if "features" in row:
        return
    for name, value in row.items():
        holds_features = name not in _COLUMNS and isinstance(value, str) and FEATURES.fullmatch(value)
        if holds_features or str(name).strip().lower() in FEATURE_NAMES:
            raise ValueError(
                f"There is no column 'features', but one called {name!r}, which would be ignored. Rename or remove it."
            )


def split_symbols(text: str | Sequence[str] | None, separator: str) -> list[str]:
    """Split a text at `separator`, or with none into code points. A list is split already."""
    if not isinstance(text, str | list | tuple | None):
        raise ValueError(f"Features are a string or a list of strings, not {text!r:.60}.")
    return [each for each in (text.split(separator) if isinstance(text, str) and separator else text or ()) if each]


class VocabFileTokenizer(PreTrainedTokenizer):
    """This character-level tokenizer has one vocabulary for sources and another for targets.

    `input_ids` is `<s>`, the characters, the features and `</s>`. `labels` is the target's characters and `</s>`.
    Decoding uses the target vocabulary, and the standard conversions the source's.

    Args:
        source_vocab_file: A UTF-8 file with a source token, a tab and its count on each line.
        target_vocab_file: Such a file of the target tokens.
        source_separator: What separates a source's symbols. If it is empty, each character is one.
        target_separator: What separates a target's symbols, such as a space between phonemes.
        feature_separator: What separates features.
        **kwargs: The options of `PreTrainedTokenizer`. The special tokens are fixed.

    >>> rows = [{"lemma": "see", "form": "saw", "features": "V;PST"},
    ...         {"lemma": "go", "form": "goes", "features": "V;3;SG"}]
    >>> tokenizer = VocabFileTokenizer.from_dataset(rows)
    >>> encoded = tokenizer("see", "V;PST", text_target="saw")
    >>> encoded.input_ids, encoded.labels, tokenizer.decode(encoded.labels)
    ([1, 4, 5, 5, 8, 11, 2], [4, 8, 9, 2], 'saw</s>')
    """

    vocab_files_names = {"source_vocab_file": "vocab-input", "target_vocab_file": "vocab-output"}  # noqa: RUF012
    model_input_names = ["input_ids", "attention_mask"]  # noqa: RUF012

    def __init__(
        self,
        source_vocab_file: str | os.PathLike[str],
        target_vocab_file: str | os.PathLike[str],
        *,
        source_separator: str = "",
        target_separator: str = "",
        feature_separator: str = ";",
        **kwargs: Any,
    ) -> None:
        if source_vocab_file is None or target_vocab_file is None:
            raise ValueError("A saved VocabFileTokenizer has the files vocab-input and vocab-output. One is missing.")
        self._source, self._target = _Vocabulary(source_vocab_file), _Vocabulary(target_vocab_file)
        self.source_separator, self.target_separator = source_separator, target_separator
        self.feature_separator = feature_separator
        for name, default in _DEFAULT_SEPARATORS.items():
            if not isinstance(separator := getattr(self, name), str):
                raise ValueError(f"{name} must be a string, which is empty for single characters, not {separator!r}.")
            if separator != default:  # The base class saves what it is given.
                kwargs[name] = separator
        super().__init__(**{"clean_up_tokenization_spaces": False, **kwargs, **_ROLES, "split_special_tokens": True})

    @classmethod
    def from_dataset(
        cls,
        dataset: Iterable[Mapping[str, Any]],
        *,
        source_separator: str = "",
        target_separator: str = "",
        feature_separator: str = ";",
    ) -> Self:
        """Count both vocabularies from a training set.

        Args:
            dataset: Rows with `lemma`, `form` and, optionally, `features`.
            source_separator: What separates a source's symbols. If it is empty, each character is one.
            target_separator: What separates a target's symbols, such as a space between phonemes.
            feature_separator: What separates features.

        Returns:
            A tokenizer whose tokens are numbered from 4, by falling count.
        """
        separators = dict(
            zip(_DEFAULT_SEPARATORS, (source_separator, target_separator, feature_separator), strict=True)
        )
        if (form := getattr(dataset, "format", None)) and form["type"] != "custom":
            stored: Any = dataset  # A Dataset gives its rows several times as fast at once.
            dataset = (stored if form["output_all_columns"] else stored.select_columns(form["columns"])).to_list()
        rows = list(dataset)
        for number, row in enumerate(rows):
            if not isinstance(row, Mapping):
                raise ValueError(
                    f"Row {number} is {row!r:.60}, not a mapping. For a DatasetDict, pass one split, and for a "
                    'DataFrame, to_dict("records").'
                )
            if not number:
                refuse_misnamed_features(row)
            if not isinstance(row.get("lemma"), str) or not isinstance(row.get("form", 0), str | None):
                raise ValueError(f"Row {number} needs a string in 'lemma' and in 'form', but is {dict(row)!r:.120}.")
            if feature_separator == ";":
                _refuse_other_separator(number, row.get("features"))
        lemmas, forms, features = map(partial(_counted, rows), _COLUMNS, separators.values())
        if not lemmas or not forms:
            raise ValueError(
                "The rows hold no lemma or no form. A file with one column fewer than columns= (--columns) names is "
                "read as a test set, without forms. By default the columns are lemma, form and features."
            )
        with tempfile.TemporaryDirectory() as folder:
            # Sums of counters keep the order of first appearance, and `most_common` keeps it among ties.
            sides = {"input": lemmas + forms + features, "output": lemmas + forms}
            texts = {name: "".join(f"{t}\t{n}\n" for t, n in counts.most_common()) for name, counts in sides.items()}
            return cls(*(_write(Path(folder, name), text) for name, text in texts.items()), **separators)

    # The standard names serve the source.

    @property
    def vocab_size(self) -> int:
        """Return the number of source ids, without added tokens."""
        return len(self._source.tokens)

    def get_vocab(self) -> dict[str, int]:
        """List the source vocabulary.

        Returns:
            The source ids by token, with the special and the added tokens.
        """
        return self._source.as_dict() | self.added_tokens_encoder

    def _tokenize(self, text: str, **kwargs: Any) -> list[str]:
        return split_symbols(text, self.source_separator)

    def _convert_token_to_id(self, token: str) -> int:
        return self._source.id(token)

    def _convert_id_to_token(self, index: int) -> str:
        return self._source.token(index)

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        """Join source tokens.

        Args:
            tokens: The tokens.

        Returns:
            One string, with the source's separator between the tokens.
        """
        return self.source_separator.join(tokens)

    def build_inputs_with_special_tokens(
        self, token_ids_0: list[int], token_ids_1: list[int] | None = None
    ) -> list[int]:
        """Put the special tokens around a source.

        Args:
            token_ids_0: The lemma's ids.
            token_ids_1: The features' ids, or None.

        Returns:
            The ids of `<s>`, the lemma, the features and `</s>`.
        """
        return [BOS, *token_ids_0, *(token_ids_1 or ()), EOS]

    def create_token_type_ids_from_sequences(
        self, token_ids_0: list[int], token_ids_1: list[int] | None = None
    ) -> list[int]:
        """Mark the features of a source.

        Args:
            token_ids_0: The lemma's ids.
            token_ids_1: The features' ids, or None.

        Returns:
            A type for each id: 1 for the features and the `</s>` after them, and otherwise 0.
        """
        return [0] * (len(token_ids_0) + 1) + ([0] if token_ids_1 is None else [1] * (len(token_ids_1) + 1))

    def get_special_tokens_mask(
        self, token_ids_0: list[int], token_ids_1: list[int] | None = None, already_has_special_tokens: bool = False
    ) -> list[int]:
        """Mark the special tokens of a source.

        Args:
            token_ids_0: The lemma's ids.
            token_ids_1: The features' ids, or None.
            already_has_special_tokens: Whether `token_ids_0` is a whole row already.

        Returns:
            A list with 1 for each special token of the whole row, and 0 for each other.
        """
        if already_has_special_tokens:
            return super().get_special_tokens_mask(token_ids_0, token_ids_1, True)
        return [1, *[0] * (len(token_ids_0) + len(token_ids_1 or ())), 1]

    # These names serve the target.

    @property
    def target_vocab_size(self) -> int:
        """Return the number of target ids."""
        return len(self._target.tokens)

    def convert_target_tokens_to_ids(self, tokens: str | Iterable[str]) -> int | list[int]:
        """Look tokens up in the target vocabulary.

        Args:
            tokens: One token or several.

        Returns:
            One id or a list of them. An unseen token has the id of `<unk>`.
        """
        return self._target.id(tokens) if isinstance(tokens, str) else [self._target.id(token) for token in tokens]

    def convert_target_ids_to_tokens(
        self, ids: int | Iterable[int], skip_special_tokens: bool = False
    ) -> str | list[str]:
        """Look ids up in the target vocabulary.

        Args:
            ids: One id, or a list, array or tensor of them.
            skip_special_tokens: Whether to leave out `<pad>`, `<s>`, `</s>` and `<unk>`.

        Returns:
            One token or a list of them. An id out of range is `<unk>`.
        """
        ids = ids.tolist() if hasattr(ids, "tolist") else ids
        if isinstance(ids, int):
            return self._target.token(ids)
        tokens = [self._target.token(int(index)) for index in ids]
        return [token for token in tokens if token not in SPECIALS] if skip_special_tokens else tokens

    @property
    def source_to_target(self) -> list[int]:
        """Return, for each source id, the target id of the same token, or that of `<unk>`."""
        return list(map(self._target.id, self.convert_ids_to_tokens(list(range(len(self))))))

    def conversion_matrix(
        self, device: "torch.device | str | None" = None, dtype: "torch.dtype | None" = None
    ) -> "torch.Tensor":
        """Make `source_to_target` a matrix, for a model that copies from its source.

        Args:
            device: The matrix's device.
            dtype: The matrix's dtype. By default it is torch's default.

        Returns:
            A one-hot tensor of shape [source ids, target ids].
        """
        import torch

        matrix = torch.nn.functional.one_hot(torch.tensor(self.source_to_target), self.target_vocab_size)
        return matrix.to(device=device, dtype=dtype or torch.get_default_dtype())

    # In tokenizing and decoding, the target is an argument and never a mode, so nothing can leave it switched.

    def __call__(
        self,
        text: Strings | None = None,
        text_pair: Strings | None = None,
        text_target: Strings | None = None,
        text_pair_target: None = None,
        *args: Any,
        features: Strings | None = None,
        max_target_length: int | None = None,
        **kwargs: Any,
    ) -> BatchEncoding:
        """Tokenize one row or many.

        Args:
            text: A lemma, or a column of them.
            text_pair: The features of each lemma, as a string or a list.
            text_target: The form of each lemma.
            text_pair_target: It must be None, since a target has no features.
            *args: The base class's further arguments.
            features: Another name for `text_pair`.
            max_target_length: The forms' `max_length`, where it differs from the sources'.
            **kwargs: The usual options, such as `padding`, `truncation` and `return_tensors`.

        Returns:
            A BatchEncoding with `input_ids`, `attention_mask` and, given forms, `labels`. Given forms alone, their ids
            are the `input_ids`.
        """
        # The columns of a Dataset, of pandas and of NumPy become lists.
        text, text_pair, text_target = (
            value if isinstance(value, str | None) else list(value)
            for value in (text, text_pair if features is None else features, text_target)
        )
        if text_pair_target is not None:
            raise ValueError("A target has no features, so there is no text_pair_target.")
        if text_target is None:
            return super().__call__(text, text_pair, None, None, *args, **kwargs)
        limit = {} if max_target_length is None else {"max_length": max_target_length}
        options = {**kwargs, **limit, "target_side": True} | ({} if text is None else {"return_attention_mask": False})
        targets = super().__call__(text_target, None, None, None, *args, **options)
        if text is None:
            return targets
        if not kwargs.get("is_split_into_words") and (isinstance(text, list) or isinstance(text_target, list)):
            _require_as_many(text, text_target, "targets")
        encoded = super().__call__(text, text_pair, None, None, *args, **kwargs)
        encoded["labels"] = targets["input_ids"]
        return encoded

    def encode(
        self, text: str | list[str], text_pair: str | list[str] | None = None, *args: Any, **kwargs: Any
    ) -> list[int]:
        """Tokenize one source.

        Args:
            text: A lemma, as a string or a list of its symbols.
            text_pair: Its features, or None.
            *args: The base class's further arguments.
            **kwargs: The usual options, such as `add_special_tokens`.

        Returns:
            The source ids.
        """
        return super().encode(text, text_pair, *args, **{"is_split_into_words": isinstance(text, list), **kwargs})

    def _encode_plus(
        self,
        text: Any,
        text_pair: Any = None,
        add_special_tokens: bool = True,
        target_side: bool = False,
        max_length: int | None = None,
        **options: Any,
    ) -> BatchEncoding:
        """Tokenize a column at a time. The base class goes row by row through several layers."""
        if options.get("return_offsets_mapping"):
            raise NotImplementedError("Offsets need a fast tokenizer: load the saved source/ or target/ folder.")
        split = bool(options.get("is_split_into_words"))  # Then a word is a list of its symbols.
        single = isinstance(text, str) or (split and len(text) > 0 and isinstance(text[0], str))
        text, text_pair = ([text], [text_pair]) if single else (text, text_pair)
        words, features = self._look_up(text, text_pair, target_side, split)
        head = [BOS] if add_special_tokens and not target_side else []
        tail = [EOS] if add_special_tokens else []
        extra = {}
        if max_length is not None and options.get("truncation_strategy", "do_not_truncate") != "do_not_truncate":
            words = list(map(list, words))
            extra = self._truncate(words, features, max_length - len(head + tail), options)
        ids = [[*head, *word, *(tags or ()), *tail] for word, tags in zip(words, features, strict=True)]

        def wanted(name: str) -> bool:
            asked = options.get(f"return_{name}")
            return name in self.model_input_names if asked is None else asked

        columns = {"input_ids": (ids, PAD)}
        if wanted("token_type_ids"):
            ones = (0 if tags is None else len(tags) + len(tail) for tags in features)
            columns["token_type_ids"] = [[0] * (len(row) - n) + [1] * n for row, n in zip(ids, ones, strict=True)], 0
        if wanted("special_tokens_mask"):
            inner = (len(row) - len(head + tail) for row in ids)
            columns["special_tokens_mask"] = [[1] * len(head) + [0] * n + [1] * len(tail) for n in inner], 1
        if wanted("attention_mask"):
            columns["attention_mask"] = [[1] * len(row) for row in ids], 0
        encoded: dict[str, Any] = self._padded(columns, max_length, options) | extra
        if wanted("length"):
            encoded["length"] = list(map(len, encoded["input_ids"] if single else ids))
        if single and options.get("return_tensors") is None:
            encoded = {name: rows[0] for name, rows in encoded.items()}
        return BatchEncoding(encoded, tensor_type=options.get("return_tensors"))

    def _look_up(self, words: Any, features: Any, target_side: bool, split: bool) -> tuple[Any, list[Any]]:
        words = list(words)
        if features is None and not split and words and isinstance(words[0], tuple | list):
            words, features = zip(*words, strict=True)  # The batch holds pairs of a lemma and its features.
        features = [None] * len(words) if features is None else features
        _require_as_many(words, features, "lists of features")
        added = {token: index for token, index in self.added_tokens_encoder.items() if index >= self.vocab_size}
        look_up = (self._target.ids if target_side else _Ids(self._source.ids | added)).__getitem__
        keys = [tuple(tags) if isinstance(tags, list) else tags for tags in features]
        known = {
            key: None if key is None else list(map(look_up, split_symbols(key, self.feature_separator)))
            for key in set(keys)
        }
        if not set(map(type, words)) <= {str}:
            for row, word in enumerate(words):
                if not isinstance(word, str | list) or not all(isinstance(symbol, str) for symbol in word):
                    raise ValueError(f"Row {row}: expected a string, not {word!r:.60}.")
        if separator := self.target_separator if target_side else self.source_separator:
            words = [split_symbols(word, separator) for word in words]
        return (map(look_up, word) for word in words), list(map(known.__getitem__, keys))

    def _truncate(self, words: list[Any], features: list[Any], room: int, options: dict[str, Any]) -> dict[str, Any]:
        overflow: list[list[int]] = [[] for _ in words]
        excesses = [max(len(word) + len(tags or ()) - room, 0) for word, tags in zip(words, features, strict=True)]
        for row, excess in enumerate(excesses):
            if excess and features[row] and options["truncation_strategy"] == "longest_first":
                # The base class would log a warning for each such row.
                word, tags = words[row], features[row]
                kept = max(min(len(word), max((room + (len(word) > len(tags))) // 2, room - len(tags))), 0)
                for rows, ids, size in ((words, word, kept), (features, tags, max(room - kept, 0))):
                    rows[row] = ids[:size] if self.truncation_side == "right" else ids[len(ids) - size :]
            elif excess:
                how = options["truncation_strategy"], options.get("stride", 0)
                words[row], features[row], overflow[row] = self.truncate_sequences(
                    words[row], features[row], excess, *how
                )
        if options.get("return_overflowing_tokens") and options.get("return_tensors") is None:
            return {"overflowing_tokens": overflow, "num_truncated_tokens": excesses}
        return {}

    def _padded(self, columns: dict[str, Any], max_length: int | None, options: dict[str, Any]) -> dict[str, Any]:
        strategy = options.get("padding_strategy", "do_not_pad")
        if strategy == "do_not_pad":
            return {name: rows for name, (rows, _) in columns.items()}
        width = max(map(len, columns["input_ids"][0]), default=0) if strategy == "longest" else max_length or 0
        width += -width % (options.get("pad_to_multiple_of") or 1)
        if (options.get("padding_side") or self.padding_side) == "left":
            return {name: [[fill] * (width - len(row)) + row for row in rows] for name, (rows, fill) in columns.items()}
        return {name: [row + [fill] * (width - len(row)) for row in rows] for name, (rows, fill) in columns.items()}

    def batch_decode(
        self, sequences: Iterable[Any], skip_special_tokens: bool = False, *args: Any, **kwargs: Any
    ) -> list[str]:
        """Turn rows of target ids into strings, skipping -100.

        This looks each id up in one table, where the base class goes through several layers.

        Args:
            sequences: Rows of ids, as lists, an array or a tensor.
            skip_special_tokens: Whether to leave out `<pad>`, `<s>`, `</s>` and `<unk>`.
            *args: The base class's further arguments.
            **kwargs: The base class's options. `use_source_tokenizer=True` decodes source ids.

        Returns:
            One string for each row.
        """
        rows = sequences.tolist() if hasattr(sequences, "tolist") else list(sequences)
        if kwargs.get("use_source_tokenizer") or not all(hasattr(row, "__len__") for row in rows):
            return super().batch_decode(rows, skip_special_tokens, *args, **kwargs)
        skipped = self.all_special_tokens if skip_special_tokens else ()
        spellings = [
            "" if token in skipped else token for token in map(self._target.token, range(self.target_vocab_size))
        ]
        spell = defaultdict(lambda: spellings[UNK], [*enumerate(spellings), (IGNORED, "")]).__getitem__
        rows = [row.tolist() if hasattr(row, "tolist") else row for row in rows]
        if separator := self.target_separator:
            return [separator.join(filter(None, map(spell, row))) for row in rows]
        return ["".join(map(spell, row)) for row in rows]

    def _decode(
        self, token_ids: Any, skip_special_tokens: bool = False, use_source_tokenizer: bool = False, **kwargs: Any
    ) -> str:
        ids = [index for index in ([token_ids] if isinstance(token_ids, int) else token_ids) if index != IGNORED]
        tokens = (self.convert_ids_to_tokens if use_source_tokenizer else self.convert_target_ids_to_tokens)(ids)
        skipped = self.all_special_tokens if skip_special_tokens else ()
        separator = self.source_separator if use_source_tokenizer else self.target_separator
        return separator.join(token for token in tokens if token not in skipped)

    # These methods save and publish.

    def save_vocabulary(self, save_directory: str, filename_prefix: str | None = None) -> tuple[str, ...]:
        """Write the two vocabulary files alone.

        Args:
            save_directory: A folder that exists.
            filename_prefix: What to put, with a hyphen, before each file's name.

        Returns:
            The paths of the source's file and the target's.
        """
        prefix = f"{filename_prefix}-" if filename_prefix else ""
        sides = zip(self.vocab_files_names.values(), (self._source, self._target), strict=True)
        return tuple(_write(Path(save_directory, prefix + name), side.text) for name, side in sides)

    def save_pretrained(
        self,
        save_directory: str | os.PathLike[str],
        legacy_format: bool | None = None,
        filename_prefix: str | None = None,
        push_to_hub: bool = False,
        **kwargs: Any,
    ) -> tuple[str, ...]:
        """Write both vocabularies, this module, a fast tokenizer for each vocabulary and, if there is none, a card.

        Args:
            save_directory: The folder, which is made if necessary. It must hold no tokenizer.json.
            legacy_format: It is passed to the base class.
            filename_prefix: What to put, with a hyphen, before the names of the vocabularies and the config.
            push_to_hub: Whether to upload the tokenizer too.
            **kwargs: The options of `push_to_hub`. By default `repo_id` is the folder's name.

        Returns:
            The paths of the files that were written.
        """
        folder = Path(save_directory)
        folder.mkdir(parents=True, exist_ok=True)
        if (folder / "tokenizer.json").exists():
            raise ValueError(f"{folder} holds another tokenizer's tokenizer.json, which could load in place of this.")
        limits = {name: getattr(self, name) for name in ("model_max_length", "padding_side", "truncation_side")}
        # No file is replaced until all are whole. This module stands alone, so it can't use the package's helper.
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
            super().save_pretrained(scratch, legacy_format, filename_prefix)
            if any("\t" in token for token in (*self._source.ids, *self.added_tokens_encoder)):
                warnings.warn(
                    "A source token is a tab, which marks features in source/, so that is not saved.", stacklevel=2
                )
                for name in ("tokenizer.json", "tokenizer_config.json"):
                    (folder / "source" / name).unlink(missing_ok=True)
            else:
                _export(Path(scratch, "source"), self.get_vocab(), self.source_separator, limits, source=True)
            _export(Path(scratch, "target"), self._target.as_dict(), self.target_separator, limits, source=False)
            if not (folder / "README.md").exists():
                _write(Path(scratch, "README.md"), _CARD)
            files = {path: folder / path.relative_to(scratch) for path in Path(scratch).rglob("*") if path.is_file()}
            last = next(iter(self.vocab_files_names.values()))  # Until it is back, no mixture can load.
            (folder / f"{filename_prefix}-{last}" if filename_prefix else folder / last).unlink(missing_ok=True)
            for path, target in sorted(files.items(), key=lambda item: item[0].name.endswith(last)):
                target.parent.mkdir(exist_ok=True)
                path.replace(target)
        if push_to_hub:
            self.push_to_hub(kwargs.pop("repo_id", folder.resolve().name), **kwargs)
        return tuple(map(str, files.values()))

    def push_to_hub(
        self,
        repo_id: str,
        *,
        commit_message: str | None = None,
        private: bool | None = None,
        token: bool | str | None = None,
        revision: str | None = None,
        tags: list[str] | None = None,
        max_shard_size: int | str | None = None,
        **commit: Any,
    ) -> CommitInfo:
        """Upload what `save_pretrained` writes. The base class would put a blank card in place of ours.

        Args:
            repo_id: The repository, which is made if necessary.
            commit_message: The commit's message.
            private: Whether a new repository is private.
            token: The Hub's access token. By default it is the one that you logged in with.
            revision: The branch, which is made if necessary, or a pull request's ref.
            tags: Tags to add to the repository's card.
            max_shard_size: It is ignored, since a tokenizer has no shards.
            **commit: The options of `HfApi.create_commit`, such as `create_pr`.

        Returns:
            The Hub's `CommitInfo`.
        """
        api = HfApi(token=token)
        repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
        if revision is not None and not revision.startswith("refs/pr"):
            api.create_branch(repo_id, branch=revision, exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            self.save_pretrained(scratch)
            readme = Path(scratch, "README.md")
            theirs = api.file_exists(repo_id, "README.md", revision=revision)
            if tags:
                card = ModelCard.load(
                    api.hf_hub_download(repo_id, "README.md", revision=revision) if theirs else readme
                )
                card.data.tags = list(dict.fromkeys(chain(card.data.tags or (), tags)))
                card.save(readme)
            elif theirs:
                readme.unlink()
            paths = sorted(path for path in Path(scratch).rglob("*") if path.is_file())
            operations = [CommitOperationAdd(path.relative_to(scratch).as_posix(), path) for path in paths]
            message = commit_message or "Upload tokenizer"
            return api.create_commit(repo_id, operations, commit_message=message, revision=revision, **commit)


VocabFileTokenizer.register_for_auto_class()

_COLUMNS = ("lemma", "form", "features")


def _counted(rows: list[Mapping[str, Any]], name: str, separator: str) -> Counter[str]:
    """Count one column's symbols, and refuse those that a vocabulary file can't hold."""
    values = [row.get(name) for row in rows]
    are_characters = not separator and set(map(type, values)) == {str}
    symbols = values if are_characters else [split_symbols(value, separator) for value in values]
    counts = Counter[str](chain.from_iterable(cast(list[str], symbols)))
    for token in counts:
        if token in SPECIALS or (token != "\t" and any(mark in token for mark in "\t\r\n")):
            row = next(row for row, value in enumerate(values) if token in split_symbols(value, separator))
            raise ValueError(f"Row {row}, column {name!r}: a vocabulary can't list {token!r}.")
    return counts


def _refuse_other_separator(row: int, features: Any) -> None:
    if isinstance(features, str) and "=" in features and (keyed := _KEYED_FEATURES.fullmatch(features)):
        raise ValueError(
            f"Row {row}: the features {features!r:.80} would be one symbol. "
            f'Give feature_separator="{keyed[1]}" (--feature-separator "{keyed[1]}").'
        )


def _require_as_many(words: Sequence[Any], others: Sequence[Any], name: str) -> None:
    if isinstance(words, str) or isinstance(others, str) or len(others) != len(words):
        raise ValueError(f"The lemmas {words!r:.60} need as many {name}, not {others!r:.60}.")


def _export(folder: Path, vocabulary: dict[str, int], separator: str, limits: dict[str, Any], source: bool) -> None:
    """Write one vocabulary as a `tokenizers` file.

    Such a file can't tell a pair's halves apart, so a tab marks each feature.
    """
    fast = Tokenizer(models.WordLevel(vocabulary, unk_token=SPECIALS[UNK]))
    if separator:
        between = "".join(f"\\x{{{ord(mark):x}}}" for mark in separator)
        between = rf"\t|(?<!\t[^\t]*){between}" if source else between  # A feature may hold the source's separator.
        fast.pre_tokenizer = pre_tokenizers.Split(Regex(between), "removed")
        spaced = decoders.WordPiece(prefix="\t\t", cleanup=False)  # It puts a space before each symbol but the first.
        fast.decoder = decoders.Sequence([spaced, decoders.Replace(Regex(r"\A "), separator), decoders.Fuse()])
    else:
        symbol = r"(?<=\t)[^\t]+|[^\t]" if source else r"[\s\S]"
        fast.pre_tokenizer = pre_tokenizers.Split(Regex(symbol), "removed", invert=True)
        fast.decoder = decoders.Fuse()
    start = "<s> " if source else ""
    fast.post_processor = processors.TemplateProcessing(
        single=f"{start}$A </s>", pair=f"{start}$A $B:1 </s>:1", special_tokens=[("<s>", BOS), ("</s>", EOS)]
    )
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"],
        "clean_up_tokenization_spaces": False,
        "split_special_tokens": True,
        **limits,
        **_ROLES,
    }
    folder.mkdir(exist_ok=True)
    _write(folder / "tokenizer.json", fast.to_str(pretty=True))
    _write(folder / "tokenizer_config.json", json.dumps(config, indent=2) + "\n")


_CARD = r"""---
library_name: transformers
tags:
- hf_batching
---

# A character-level tokenizer with two vocabularies

`vocab-input` lists the source tokens and `vocab-output` the target tokens, each with a tab and its count.
`<pad>`, `<s>`, `</s>` and `<unk>` are 0 to 3, and the first line is 4. Decoders start from `<s>`.

```python
from transformers import AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(REPO, trust_remote_code=True)  # REPO: this repository or folder
encoded = tokenizer("see", "V;PST", text_target="saw")
tokenizer.decode(encoded["labels"])  # decoding uses the target vocabulary
```

That runs `tokenization_vocab_file.py`. Without `trust_remote_code=True` loading fails, and the error may tell
you to install sentencepiece. That won't help: the root has no `tokenizer.json`, on purpose, because one would
encode targets with source ids. With hf_batching, `VocabFileTokenizer.from_pretrained(REPO)` runs no remote code.

## With no custom code

`source/` and `target/` each hold a `tokenizers` file that gives the same ids. Each is one-sided, and not for
`text_target=`. For the source, write a tab before each feature, in place of the semicolons between them. So there
is no `source/` if a source token is a tab.

```python
source = AutoTokenizer.from_pretrained(REPO, subfolder="source")
target = AutoTokenizer.from_pretrained(REPO, subfolder="target")
assert source("see", "\tV\tPST")["input_ids"] == encoded["input_ids"]
assert target("saw")["input_ids"] == encoded["labels"]
```
"""
