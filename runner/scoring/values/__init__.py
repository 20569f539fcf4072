"""Exact values: from their notation to a tree, and from that to a key that equal values share.

The grammar is imported at its first use, so that a set of integers never pays for it.
"""

import re
from collections.abc import Sequence
from functools import lru_cache

from runner.core.records import MAX_ANSWER_DIGITS, Answer

# Room for the longest legal integer with its separators.
MAX_VALUE_CHARS = MAX_ANSWER_DIGITS * 2 + 200

_SPACING_AT_ENDS = re.compile(r"\A(?:\\[,;:! ]|[ *,])+|(?:(?<!\\)\\(?:[,;:! ]|\Z)|[ *,]){1,20}\Z")

# An integer is its own key. That of any other value is a digest, and not for showing.
Key = int | str


@lru_cache(maxsize=2**14)
def key_of_text(text: str) -> Key | None:
    """The key of the value that all of `text` denotes, or None if it denotes none."""
    from runner.scoring.values.keys import key_of
    from runner.scoring.values.shapes import parse

    return None if (tree := parse(text)) is None else key_of(tree)


def as_written(text: str) -> str:
    """A value's text on one line, without the dollars, spacing and full stop around its mathematics."""
    text = re.sub(r"\$ ?, ?\$", ", ", " ".join(text.split()))
    text = re.sub(r"(?<!\\)(?:\$|\\[()\[\]])", "", text)
    return _SPACING_AT_ENDS.sub("", _SPACING_AT_ENDS.sub("", text).removesuffix("."))


def read_value(text: str) -> Answer | None:
    """The value that all of `text` denotes: an integer as such, and any other as it was written."""
    from runner.scoring.values.expressions import variables
    from runner.scoring.values.shapes import parse

    if len(text) > MAX_VALUE_CHARS or (tree := parse(text := as_written(text))) is None:
        return None
    if variables(tree):
        return text  # every formula has a key, which is slow to find and often never needed
    key = key_of_text(text)
    return text if isinstance(key, str) else key


def answer_key(answer: Answer) -> Key:
    if isinstance(answer, int):
        return answer
    key = key_of_text(answer)
    return answer if key is None else key  # stored by a release that read more


def are_equal(one: Answer | None, other: Answer | None) -> bool:
    return one == other or (one is not None and other is not None and answer_key(one) == answer_key(other))


def accepted_keys(golds: Sequence[Answer]) -> Sequence[Key]:
    """The votes that are right. A set of integers gets its golds back."""
    if str not in map(type, golds):
        return golds
    return [key for gold in golds for key in _accepted(gold)]


@lru_cache(maxsize=2**14)
def _accepted(gold: Answer) -> tuple[Key, ...]:
    """Problem sets write `3, 5` for a pair as well as for two solutions, so `(3, 5)` is right too."""
    from runner.scoring.values.keys import key_of
    from runner.scoring.values.shapes import as_tuple

    ordered = as_tuple(gold) if isinstance(gold, str) and "," in gold else None
    other = None if ordered is None else key_of(ordered)
    return (answer_key(gold),) if other is None else (answer_key(gold), other)
