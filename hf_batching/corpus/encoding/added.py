"""Added tokens, which a tokenizer finds in the text before it cuts the text into words.

Most lie within one unit, as long as their own punctuation doesn't end it, and then the unit's ids are right as they
are. The others *reach* past their unit: a phrase, a token that swallows the space after it, and one that must stand
as a single word. A unit in which such a token may begin is *doubtful*, and its sentence is tokenized whole.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

_PHRASE = re.compile(r"(\S+) ")


class Added(NamedTuple):
    """An added token, as the tokenizer looks for it."""

    text: str
    normalized: bool  # It is looked for in normalized text, and `text` is normalized too.
    rstrip: bool
    single_word: bool


def added_tokens(description: dict[str, Any], hidden: list[int], normalize: Callable[[str], str]) -> list[Added]:
    return [
        Added(
            normalize(token["content"]) if token["normalized"] else token["content"],
            token["normalized"],
            token["rstrip"],
            token["single_word"],
        )
        for token in description["added_tokens"]
        if token["id"] not in hidden
    ]


def doubt_pattern(tokens: list[Added], normalized: bool) -> str:
    """A pattern that is found in each doubtful unit, raw or `normalized`. It is empty where no token reaches."""
    patterns = set()
    for token in tokens:
        if token.normalized != normalized:
            continue
        if phrase := _PHRASE.search(token.text):
            patterns.add(re.escape(phrase[1]) + r"\s*$")
        if token.rstrip:
            patterns.add(re.escape(token.text.strip()) + r"\s*$")
        if token.single_word:
            patterns.add(re.escape(token.text.strip()))
    return "|".join(sorted(patterns))
