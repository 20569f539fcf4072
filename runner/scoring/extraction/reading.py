"""The public functions, and the short way through for a reply that simply ends in a box."""

import re

from runner.core.records import MAX_ANSWER_DIGITS, Answer, Reading
from runner.scoring.extraction.fences import last_python
from runner.scoring.extraction.places import Mark, Span, join_spans, original_span
from runner.scoring.extraction.reasoning import split_reasoning

# Raise this whenever a change can alter a reading: journals record it.
GRADER_VERSION: int = 3
# The oldest grader that reads a sound host's replies as this one does, so that its counts can be pooled.
COUNTS_AS_GRADER: int = 2

DOUBTFUL_RULES: frozenset[str] = frozenset(
    {
        "conflict",
        "several-answers",
        "mention",
        "conclusion",
        "last-integer",
        "code-output",
        "unclosed-reasoning",
    }
)

_CLOSING_BOX = re.compile(
    r"\\boxed\{(-?[0-9]{1,18})\}[\s$.*\\\])]{0,20}"
    r"(?:(?<=\n)(?i:(?:final )?answer): (\1)\s{0,20})?\Z"  # many prompts ask for such a line too
)
# Words that may keep a box from being the answer. One of them in its sentence calls for the full grammar.
_CAVEAT = re.compile(r"would|instead|not|n't|rather|e\.g|for [ei]|format|common|tempt|naive|earl|prev|不是")
_UP_TO_LAST_DIGIT = re.compile(r".*[0-9]", re.DOTALL)
_DIGITS = "0123456789"
_REASONING_CHARS = 2500  # of unclosed reasoning, only the end is read


def read_answer(text: str, *, truncated: bool = False, any_value: bool = False) -> Reading:
    """Both extractors' readings of a reply. A truncated one counts only if it had marked an answer.

    With `any_value`, the stated answer need not be an integer.
    """
    mark, spoken, _ = _read(text, truncated, any_value)
    if mark is None:
        return Reading(None, None if truncated else _last_integer(spoken))
    return Reading(mark.value, None if truncated and mark.value is None else _last_integer(spoken), mark.rule)


def answer_span(text: str, *, truncated: bool = False, any_value: bool = False) -> Span | None:
    """Where the stated answer stands in `text`: its digits, or the expression that gives it."""
    mark, _, spans = _read(text, truncated, any_value)
    if mark is None or mark.value is None:
        return None
    start, end = original_span((mark.start, mark.end), spans)
    piece = text[start:end]
    if piece == str(mark.value):
        return start, end  # with no pattern to compile
    if literals := list(re.finditer(_literal(mark.value), piece)):
        return start + literals[-1].start(), start + literals[-1].end()
    return start + len(piece) - len(piece.lstrip()), start + len(piece.rstrip())


def _literal(answer: Answer) -> str:
    """A pattern for the answer as a reply may have written it."""
    if isinstance(answer, str):
        return re.escape(answer)
    digits = r"(?:[, ]|\{,\}|,?\\[,!])?".join(str(abs(answer))[:60])
    return rf"(?<![\d^]){'[-−]' if answer < 0 else ''}0*{digits}(?![\d^])"


def last_python_block(text: str) -> str | None:
    """The code of the last closed Python fence outside reasoning."""
    if "`" not in text and "~" not in text:
        return None
    return last_python(without_reasoning(text))


def without_reasoning(text: str) -> str:
    return join_spans(text, split_reasoning(text)[0])


def _read(text: str, truncated: bool, any_value: bool) -> tuple[Mark | None, str, list[Span]]:
    """The answer, the text that it was read from, and where that text's parts stand in the reply."""
    spans, open_reasoning = split_reasoning(text)
    spoken = join_spans(text, spans)
    mark = _choose(spoken, truncated, any_value)
    if open_reasoning and not truncated and (mark is None or mark.rule in DOUBTFUL_RULES):
        from runner.scoring.extraction.choice import last_word

        start, end = max(open_reasoning[0], open_reasoning[1] - _REASONING_CHARS), open_reasoning[1]
        if last := last_word(text[start:end], any_value):
            return last._replace(rule="unclosed-reasoning"), text[start:end], [(start, end)]
    return mark, spoken, spans


def _choose(spoken: str, truncated: bool, any_value: bool) -> Mark | None:
    if not truncated and (mark := _only_closing_box(spoken)):
        return mark
    # Compiling the full grammar takes longer than grading a thousand ordinary replies.
    from runner.scoring.extraction.choice import choose

    return choose(spoken, truncated, any_value)


def _only_closing_box(text: str) -> Mark | None:
    """The box that ends the reply, if no other box disagrees with it."""
    position = text.rfind("\\boxed")
    box = _CLOSING_BOX.match(text, position) if position >= 0 else None
    if box is None:
        return None
    same = text[position : box.end(1) + 1]
    if _holds(text[:position], "\\boxed") and text.count("\\boxed") != text.count(same):
        return None
    lead = text[max(position - 240, 0) : position].rpartition("\n")[2].rpartition(". ")[2].lower()
    if _CAVEAT.search(lead):
        return None
    in_code = "`" in text and text[text.rfind("```") + 3 :][:1].isalpha()
    if in_code or _poses_a_question(text):
        return None
    if box[2]:
        return Mark("answer-line", int(box[2]), *box.span(2))
    return Mark("boxed", int(box[1]), *box.span(1))


def _poses_a_question(text: str) -> bool:
    return _holds(text[1:], "Question:") or _holds(text[1:], "Problem:")


def _holds(text: str, word: str) -> bool:
    """A search for one character is many times faster, and often enough."""
    return word[0] in text and word in text


def _last_integer(text: str) -> int | None:
    """The historical rule: the last run of digits, whatever it is part of, with its sign."""
    found = _UP_TO_LAST_DIGIT.match(text)
    if found is None:
        return None
    window = text[max(found.end() - MAX_ANSWER_DIGITS - 2, 0) : found.end()]
    before = window.rstrip(_DIGITS)
    if len(window) - len(before) > MAX_ANSWER_DIGITS:
        return None
    number = int(window[len(before) :])
    return -number if before.endswith("-") and not before[-2:-1].isalnum() else number
