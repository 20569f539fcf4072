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
_SENTENCE_END = re.compile(r"[.?!][$”\"]?\s+|(?<![:\s]) *\n\s*")
_VERBS = "find|compute|determine|calculate|evaluate"
_ASKS = re.compile(rf"\?|\b(?:{_VERBS.title()})\b|, (?:{_VERBS})\b")
_RESULT = re.compile(
    r"(?=[\\aA#=i])"  # rules out most places at once
    r"(?:(?P<box>\\boxed ?\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})++\})"
    r"|(?:(?P<label>(?i:(?<!his )(?<!her )(?<!'s )(?<!their )answer(?::| is:?))|####)|=|\bis\b)[\s*$]{0,6}"
    r"(?P<last>(?:(?!\\boxed)[^\s=]){1,60}?)(?(label)(?: [a-z]+)?)(?:[$*.\s]|\\[)\]])*\Z)"
)
_SOLUTION = re.compile(r"\b(?:Solution|SOLUTION|(?<![a-z] )solution)(?: \d)?\**:")
_NEXT_QUESTION = re.compile(r"\b(?:Q|Question|Problem)(?: \d+)?\**:")  # what came before was an example
# A sentence that asks, or that tells how to answer, may hold the gold by chance.
_REQUEST = re.compile(
    rf"(?i)^\W*(?:now |then |please )?(?:{_VERBS}|what|which|how|solve|simplify|prove|show|write|give|put"
    r"|output|return|respond|reply|answer (?!is\b))\b"
    r"|\be\.g\b|\b(?:like|such as|example|instance|format|if|when|unless|otherwise|in case)\b"
)
_CONCLUSION = re.compile(r"(?i)\b(?:thus|therefore|hence)\b")
# Only words that begin no part of a question, as "We call", "First," and "By a path we mean" do.
_WORKING = re.compile(
    r"We (?:first )?(?:find|get|see|claim|proceed|apply|use|divide \w+ \w+ into|will (?:show|prove|use))\b"
    r"|By [^.,]{0,40}(?i:theorem|formula|lemma|inequality|law|symmetry)|(?:Notice|Observe) that\b"
)
_POINTS_ON = re.compile(r"(?i)\bfollow(?:ing|s)\b")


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
    if not _SOLUTION.search(_NEXT_QUESTION.split(text[start : result.start()])[-1]):
        ends = [start, *(end.end() for end in _SENTENCE_END.finditer(text, start, result.start()))]
        sentence = text[ends[-1] : result.end()]
        asks = list(_ASKS.finditer(text, start))
        is_concluded = asks and _CONCLUSION.search(sentence)
        if _REQUEST.search(sentence) or not (result["box"] or result["label"] or is_concluded):
            return text
        if len(asks) == 1 and (end := _working_at(text, asks[0].start(), ends)):
            return text[:end].rstrip()
    raise RowError("the problem's text ends by giving its answer; take the solution out of it")


def _working_at(text: str, asked: int, sentences: list[int]) -> int | None:
    """Where several sentences of working begin, if that is right after a question that needs no more."""
    later = [start for start in sentences if start > asked]
    if len(later) < 3 or not _WORKING.match(text, later[0]):
        return None
    return None if _POINTS_ON.search(text, sentences[-len(later) - 1], later[0]) else later[0]


def _is_gold(result: re.Match[str], golds: Collection[Answer]) -> bool:
    written = result["box"] or result["last"]
    if not result["box"] and str not in map(type, golds) and re.search("[A-Za-z]", written):
        return False  # statements often end in a formula, which is slow to read
    if "(" not in written:
        written = written.removesuffix(")")  # as in "(Answer: 7)"
    try:
        return not set(map(answer_key, read_answers(written))).isdisjoint(map(answer_key, golds))
    except RowError:
        return False
