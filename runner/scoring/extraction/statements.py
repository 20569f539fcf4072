"""Answers in words: `Final answer: 42`, `so the answer is 42`, `#### 42`, `答案是 42`."""

import re

from runner.core.records import Answer
from runner.scoring.extraction.boxes import HYPOTHESIS, NO_VALUE, sentence_lead
from runner.scoring.extraction.integers import integer_of, is_equation, leading_maths, undress
from runner.scoring.extraction.places import Mark, Span
from runner.scoring.extraction.quantities import STRONG, leading_value
from runner.scoring.extraction.sentences import (
    read_sentence,
    sentences,
    with_units_apart,
    without_exclamation,
)
from runner.scoring.values import MAX_VALUE_CHARS, read_value

_LINK = re.compile(
    r"(?i)(?: (?:to|for|of) (?:the|this|your|our) (?:\w+ )?(?:problem|question|puzzle)| final"
    r"| ?\([^()\n]{1,40}\))?[ *_}$]{0,6}"
    r"(?:(?P<verb>(?:(?:should|must|will|would|seems to|appears to|has to) be|is|equals|remains|becomes"
    r"|comes out to|est|es|ist|lautet|ni)\b(?:,? (?:indeed|therefore|thus|simply|just|exactly|actually|still"
    r"|likely|probably|then|equal to|most likely|definitely|approximately|about)\b,?)*"
    r"|(?:应该|应|就|即)?[是为]|[は은는]|คือ)[ *_}]{0,4}[:：]?"
    r"|(?P<label>[:：=]|[-–—→|](?= )|】|(?=\r?\n)))"
)
_VALUE_FIRST = re.compile(
    r"(?i)(?:^|[ $*(])(-?\d+(?:,\d{3})*)[$*\\)]{0,4} (?:is|as) (?:the|my|our) (?:final |correct )?\Z"
)
_CLAUSE = re.compile(r"\b(?:is|are|so)\b")
_WORD_OR_TWO = re.compile(r"(?!.*(?:below|above|follows))[A-Za-z]{2,}(?: [a-z]{2,})?")
_RANGE = re.compile(r"(?i)(?:either|between) [$\\(]{0,2}-?\d")
_PADDING = re.compile(r"(?:[\s*_:：>]|\}|\\\\|-{3,}|- (?=[*$\\])|(?<=\n)- ){0,200}")
_DISPLAY = re.compile(r"\\\[.{0,600}?\\\]|\$\$.{1,600}?\$\$", re.DOTALL)
_STOP = re.compile(r"\.(?!\d|\\overline|\\dot|\\bar)|[\n。]|\\n(?![a-z])")
_DECISIVE = re.compile(
    r"(?i)(?:final|correct(?:ed)?|actual|true|revised|right|最终的?|正确的?|最后的?)[ *_]*\Z"
)
_FILLER = re.compile(
    r"(?i)\b(?:the|my|our|so|thus|hence|therefore|and|then|finally|actually|wait|no|yes|in conclusion|i think"
    r"|i believe|required|desired|requested|short|exact|numerical|text(?:bf)?|mathbf|step \d+)\b"
    r"|因此|所以|综上所述|综上|故|本题|[\W_]"
)
_DISOWNED = re.compile(
    r"(?i)\b(?:if|whether|suppose|assum(?:e|ing)|unless|wrong|incorrect|previous|earlier|initial|first"
    r"|expected|claimed|that|verify(?:ing)?|check(?:ing)?)\b"
)
_CONDITIONAL = re.compile(r"(?i)[^,.]{0,30}?\b(?:if|when|unless|for [a-z] ?=)|[^.]{0,30}\?")
# The result of a test on a small case is said to agree with something.
CONFIRMS = re.compile(r"(?i)\b(?:match(?:es|ing)|agree(?:s|ing)|consistent|as expected|as it should)")
_FOLLOWS = re.compile(r"(?i)\W*(?:so|thus|hence|therefore)\b")
# A list or a fraction may only be on the way to the integer that was asked for.
_COMBINES = re.compile(r"(?i)\b(?:sum|product|remainder|[a-z] ?\+ ?[a-z])\b")
_OUTPUT_LEAD = re.compile(r"(?i)(?:output|prints?)[\s:*`]{1,8}\Z")
_HASHES = re.compile(r"#### ?([*\\]{0,3}[-$€£\d][^\n]{0,200}?)[ \t\r]*(\n|\Z)")
# In a problem about a quiz, a correct answer is a thing that earns points.
_QUIZ = re.compile(r"(?i)(?:correct|right)[ *_]*\Z")


def statement_at(text: str, word: Span, next_keyword: int, truncated: bool, any_value: bool) -> Mark | None:
    """What follows the word `answer`, if that word introduces a value."""
    link = _LINK.match(text, word[1])
    if link is None:
        return (
            None if any_value and "/" in text[max(word[0] - 30, 0) : word[0]] else _value_first(text, word[0])
        )
    lead = sentence_lead(text, word[0])
    if link["label"] == "=" and text[word[0]] == "a" and not re.search(r"\w +\Z", lead[-8:]):
        return None  # an assignment, in code that has no fence
    decisive = _DECISIVE.search(lead[-24:])
    plain_lead = not _FILLER.sub("", lead[: len(lead) - len(decisive[0])] if decisive else lead)
    if link["label"] == "" and not plain_lead:
        return None
    padding = _PADDING.match(text, link.end())
    start = padding.end() if padding else link.end()
    end = _value_end(text, start, min(max(next_keyword, start + 200), start + MAX_VALUE_CHARS))
    if truncated and not text[end : end + 2].strip("."):
        return None  # more digits may have been on their way
    rule = "answer-phrase" if link["verb"] else "answer-line"
    piece = with_units_apart(text, (start, end))
    piece = without_exclamation(piece.removesuffix(" |") if link["label"] == "|" else piece)
    if "boxed" in piece:
        return None  # read as a box
    if "=" in piece and is_equation(undress(piece), is_asserted=bool(link["verb"])) and not any_value:
        return Mark(rule, None, start, end, firm=False)
    maths = leading_maths(piece)
    value: Answer | None = None if maths is None else integer_of(maths)
    if any_value:
        is_set_off = link["label"] or decisive or "**" in text[word[1] : start + 2]
        is_word = is_set_off and _WORD_OR_TWO.fullmatch(piece)
        value = read_value(piece) if is_word else leading_value(piece)
    if value is None and (maths is None or (link["label"] is not None and _CLAUSE.search(piece))):
        return _in_words(text, (start, end), rule, any_value)
    if value is not None and _is_list_number(text, start, end):
        return None
    in_quiz = _QUIZ.search(lead[-24:]) and (link["label"] == "=" or re.search(r"\d[$ ]+[a-z]{3}", piece))
    firm = (
        (plain_lead or bool(decisive))
        and not in_quiz
        and not _is_doubted(text, word[0], lead, text[start:end])
    )
    return Mark(rule, value, start, end, firm)


def _value_first(text: str, position: int) -> Mark | None:
    """As in `42 is the answer`."""
    found = _VALUE_FIRST.search(text, max(position - 60, 0), position)
    if found is None:
        return None
    return Mark("answer-phrase", integer_of(found[1].replace(",", "")), *found.span(1), firm=False)


def _value_end(text: str, start: int, limit: int) -> int:
    if display := _DISPLAY.match(text, start):
        return display.end()
    stop = _STOP.search(text, start, limit)
    return stop.start() if stop else min(len(text), limit)


def _is_list_number(text: str, start: int, end: int) -> bool:
    """Whether this is the `1.` of a numbered list below an `Answer:` heading."""
    starts_line = text[start - 1 : start] == "\n"
    return starts_line and text[start:end] == "1" and bool(re.match(r"\. +\S", text[end : end + 8]))


def _is_doubted(text: str, position: int, lead: str, piece: str) -> bool:
    if HYPOTHESIS.search(lead) or _DISOWNED.search(lead.rpartition(",")[2]) or _CONDITIONAL.match(piece):
        return True
    return bool(_OUTPUT_LEAD.search(text, max(position - 20, 0), position) or CONFIRMS.search(piece[:80]))


def _in_words(text: str, span: Span, rule: str, any_value: bool) -> Mark | None:
    """A label above a sentence, or a statement that there is no value."""
    start, end = span
    if NO_VALUE.match(text[start:end].lstrip("$\\(").removeprefix("text{")) or _RANGE.match(text, start):
        return Mark(rule, None, start, end, firm=False)
    if rule != "answer-line":
        return None
    found = None
    for sentence in sentences(text, start, min(len(text), start + 800))[:4]:
        combines = found and found.value is None and _COMBINES.search(text, *sentence)
        if found and not combines and not _FOLLOWS.match(text, *sentence):
            break
        if (read := read_sentence(text, sentence, any_value)) and (
            read[0].rule == "conclusion" or read[1] >= STRONG
        ):
            found = read[0]
    return found._replace(rule=rule) if found else None


def hashes_at(text: str, position: int, truncated: bool, any_value: bool) -> Mark | None:
    """GSM8K's closing line. A Markdown heading has words in it, or text below it."""
    line = _HASHES.match(text, position)
    if line is None or (truncated and not line[2]):
        return None
    if re.match(r"\**\d+[.)] +\S", line[1]):
        return None
    if re.search(r"\.\Z|[^\W\d]", line[1]) and text[line.end() : line.end() + 80].strip():
        return None
    maths = leading_maths(line[1])
    if not maths:
        return None
    return Mark("answer-line", leading_value(line[1]) if any_value else integer_of(maths), *line.span(1))
