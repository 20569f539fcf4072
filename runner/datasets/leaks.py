"""Statements that give their own answer away, as when a scraper took the solution along."""

import re
from collections.abc import Collection

from runner.core.records import Answer
from runner.datasets.gold import read_answers
from runner.datasets.rows import RowError
from runner.scoring.values import answer_key

_AFTER_BOX_CHARS = 300  # an instruction may follow it
_LAST_WORDS_CHARS = 80
_SOLUTION_CHARS = 20_000
_SENTENCE_END = re.compile(r"[.?!]\$?\s+|\n\s*")
_ASKS = re.compile(r"\?|\b(?:Find|Compute|Determine|Calculate|Evaluate)\b|, (?:find|compute|determine)\b")
_RESULT = re.compile(
    r"(?=[\\aA#=i])"  # rules out most places at once
    r"(?:(?P<box>\\boxed ?\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})++\})"
    r"|(?:(?P<label>(?i:answer(?::| is:?))|####)|=|\bis\b)[\s*$]{0,6}"
    r"(?P<last>(?:(?!\\boxed)[^\s=]){1,60}?)(?:[$*.\s]|\\[)\]])*\Z)"
)
_LABEL = re.compile(r"(?i)\b(?:solution|answer)(?: \d)?\**:")
_EXAMPLE = re.compile(r"(?i)\be\.g\b|\b(?:like|such as|example|instance|format|if)\b")
_WORKING = re.compile(r"(?:We|By|First|Since|Notice|Observe)\b")


def without_solution(text: str, golds: Collection[Answer]) -> str:
    """The statement, less a worked solution that plainly follows its question.

    Raises RowError if it gives the gold answer in any other way, since the problem's end is then a guess.
    """
    if text.endswith("?"):
        return text
    reach = _AFTER_BOX_CHARS if "\\boxed" in text else _LAST_WORDS_CHARS
    results = list(_RESULT.finditer(text, max(len(text) - reach, 0)))
    result = next((found for found in reversed(results) if _is_gold(found, golds)), None)
    if result is None or _ASKS.search(text, result.start()):
        return text
    start = max(len(text) - _SOLUTION_CHARS, 0)
    asked = max((ask.start() for ask in _ASKS.finditer(text, start)), default=start)
    ends = list(_SENTENCE_END.finditer(text, asked, result.start()))
    if not ends and _ASKS.match(text, asked) and not result["label"]:
        return text  # it is part of the question
    if len(ends) > 2 and _ASKS.match(text, asked) and _WORKING.match(text, ends[0].end()):
        return text[: ends[0].end()].rstrip()
    sentence = text[ends[-1].end() if ends else asked : result.start()]
    is_marked = result["box"] or result["label"] or _LABEL.search(text, asked, result.start())
    if is_marked and not _EXAMPLE.search(sentence):
        raise RowError("the problem's text ends by giving its answer; take the solution out of it")
    return text


def _is_gold(result: re.Match[str], golds: Collection[Answer]) -> bool:
    written = result["box"] or result["last"]
    if not result["box"] and str not in map(type, golds) and re.search("[A-Za-z]", written):
        return False  # statements often end in a formula, which is slow to read
    try:
        return not set(map(answer_key, read_answers(written))).isdisjoint(map(answer_key, golds))
    except RowError:
        return False
