"""`read_dictionary` turns a count vocabulary, such as fairseq's dict.txt, into a fast tokenizer with fairseq's ids."""

import os
import re
from typing import Literal

from tokenizers import Regex, Tokenizer, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

from hf_batching.errors import InputError, require_choice
from hf_batching.io.files import File
from hf_batching.io.listing import find_files

_BERT, _ROBERTA = "legacy_masked_lm", "masked_lm"
_ROLES = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}  # These are ids 0 to 3.
_BERT_ROLES = {"mask_token": "<mask>", "cls_token": "<cls>", "sep_token": "<sep>"}  # These are ids 4 to 6.
_ROBERTA_ROLES = {"mask_token": "<mask>", "cls_token": "<s>", "sep_token": "</s>"}
_LINE = re.compile(r"(?P<token>.+)[ \t]-?\d+(?P<overwrite> #fairseq:overwrite)?\s*")


def read_dictionary(
    path: str | os.PathLike[str], task: Literal["legacy_masked_lm", "masked_lm"] | None = None
) -> PreTrainedTokenizerFast:
    """Read a count vocabulary as a tokenizer that splits at white space, and has exactly fairseq's ids.

    Args:
        path: A file such as `data-bin/dict.txt`. Each line is a token and its count, separated by a space or a tab.
        task: "legacy_masked_lm" for BERT's special tokens, pair layout and token types, or "masked_lm" for RoBERTa's.
            The same file has other ids under each. By default the `preprocess.log` beside the file tells.

    Returns:
        A stock tokenizer, which `AutoTokenizer` loads with no remote code once it is saved.

    >>> tokenizer = read_dictionary("data-bin/dict.txt")
    >>> ids = tokenizer("the cat", "the bird").input_ids
    >>> ids, tokenizer.decode(ids)
    ([5, 7, 8, 6, 7, 3, 6], '<cls> the cat <sep> the <unk> <sep>')
    """
    if task is not None:
        require_choice("task", task, (_BERT, _ROBERTA))
    file, *_ = find_files(path)
    if not file.named:
        raise InputError(f"{path} is not one file. Name the dictionary, such as data-bin/dict.txt.")
    is_bert = _task_of(file, task) == _BERT
    roles = _ROLES | (_BERT_ROLES if is_bert else _ROBERTA_ROLES)
    ids = _read_ids(file, list((roles if is_bert else _ROLES).values()))
    ids.setdefault("<mask>", len(ids))
    backend = Tokenizer(models.WordLevel(ids, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\x1c-\x1f]+"), "removed")  # This is Python's white space.
    first, between = roles["cls_token"], roles["sep_token"]
    backend.post_processor = processors.TemplateProcessing(
        single=f"{first} $A {between}",
        pair="<cls> $A <sep> $B:1 <sep>:1" if is_bert else "<s> $A </s> </s> $B </s>",
        special_tokens=[(first, ids[first]), (between, ids[between])],
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        model_input_names=["input_ids", *["token_type_ids"] * is_bert, "attention_mask"],
        split_special_tokens=True,  # As in fairseq, only a whole word spells a special token.
        clean_up_tokenization_spaces=False,
        **roles,
    )


def _task_of(file: File, given: str | None) -> str:
    """Return the task whose ids the file has. Each run of fairseq-preprocess adds its arguments to the log."""
    log = file.storage.read(f"{file.path.rpartition('/')[0]}/preprocess.log") or b""
    logged = {name.decode() for name in re.findall(rb"[( ]task='(\w+)'", log)}
    tasks = {name if name in (_BERT, "cross_lingual_lm") else _ROBERTA for name in logged}  # All others number alike.
    if "cross_lingual_lm" in tasks or (given and tasks and given not in tasks):
        raise InputError(
            f"The preprocess.log beside {file} has the task {' and '.join(sorted(logged))}, whose ids are not those of "
            f"{given or 'legacy_masked_lm or masked_lm'}. "
            "Leave task out, or run fairseq-preprocess with the task that you need."
        )
    if given is None and len(tasks) != 1:
        raise InputError(
            f"The ids of {file} depend on the task, and no preprocess.log beside it names one alone. Give "
            f"task={_BERT!r} if fairseq-preprocess had that task, or else task={_ROBERTA!r}."
        )
    return given or tasks.pop()


def _read_ids(file: File, specials: list[str]) -> dict[str, int]:
    """Return the id of each token. A byte order mark is dropped only at the start, since a word may hold one."""
    ids = {token: index for index, token in enumerate(specials)}
    with file.open() as stream:
        lines = re.split(r"\r\n?|\n", stream.read().decode("utf-8-sig", "surrogateescape"))
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        entry = _LINE.fullmatch(line)
        if entry is None or re.search("[\0\udc80-\udcff]", line):
            raise InputError(f"{file}, line {number}: expected a token and its count, in UTF-8, not {line!r:.60}.")
        token, index = entry["token"], len(ids)
        if token in ids:
            if not entry["overwrite"]:
                raise InputError(
                    f"{file}, line {number}: {token!r} has an id already, as a special token or from above."
                )
            # The token takes the later id, unless it is special. The other id gets a name that no word can have.
            ids[f"<unused {index}>"], index = (index, ids[token]) if token in specials else (ids[token], index)
        ids[token] = index
    if len(ids) == len(specials):
        raise InputError(f"{file} is empty.")
    return ids
