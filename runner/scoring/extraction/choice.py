"""Of all the places where a reply seems to answer, picks the one that it commits to."""

import re
from collections.abc import Iterator

from runner.scoring.extraction.boxes import are_alternatives, box_at, json_at, tag_at
from runner.scoring.extraction.excerpt import join_spans, original_span
from runner.scoring.extraction.fences import Layout, layout
from runner.scoring.extraction.mark import Mark
from runner.scoring.extraction.sentences import concludes, concluding_mark, looks_finished
from runner.scoring.extraction.statements import hashes_at, statement_at

_BOXES = ("boxed", "fbox", "framebox")
_WORDS = ("nswer", "NSWER")
_FOREIGN_WORDS = ("答案", "答：", "答え", "정답", "Ответ", "ответ", "éponse")
# Each keyword is tried this many times from the end, which bounds the work on a reply that loops.
_MOST_TRIED = 100
_NEW_QUESTION = re.compile(
    r"\n[#* ]{0,6}(?:(?:(?:New |Next |Another )?(?:Question|Problem|Exercise)(?: \d{1,3})?|Q|User|Human|问题|题目)"
    r"\*{0,2}[:：]|Now,? (?:it's|it is|is) your turn|(?:Please |Now,? )?(?:[Aa]nswer|[Ss]olve) (?:this|the following)"
    r" (?:math )?(?:question|problem))"
)
_CORRECTION = re.compile(
    r"(?i)\b(?:wait|actually|mistake|correction|oops|miscount|miscalculat|re-?(?:check|comput|calculat|count)"
    r"|(?:is|was|that's) (?:wrong|incorrect)|an error|i forgot|on second thought)|等等|不对|更正"
)
_SUM_OF_PARTS = re.compile(r"\b[a-z] ?\+ ?[a-z]\b[^.\n]{0,20}(?:=|\bis\b)")
_NEXT_KEY = re.compile(r"""["']?,?\s{0,40}["']\w{1,40}["']\s?:""")


def choose(text: str, truncated: bool) -> Mark | None:
    """The answer of a reply that is already free of reasoning."""
    parts = layout(text)
    prose = join_spans(text, parts.prose)
    mark = _marked(_before_new_question(prose), truncated)
    if mark is None and not truncated and not parts.cut_in_code:
        if claimed := _claimed_output(text, parts):
            return claimed
        ends_in_block = len(parts.prose) > 1 and not text[parts.prose[-1][0] :].strip()
        mark = _unmarked(prose, ends_in_block)
    if mark is None:
        return None
    start, end = original_span((mark.start, mark.end), parts.prose)
    return Mark(mark.rule, mark.value, start, end)


def _before_new_question(text: str) -> str:
    """A model that misses its stop token goes on to invent, and answer, another problem."""
    for question, _ in zip(_NEW_QUESTION.finditer(text), range(4), strict=False):
        before = text[: question.start() + 1]
        if any(mark.firm for mark in _marks(before, truncated=False)):
            return before
    return text


def _keywords(text: str) -> list[tuple[int, str]]:
    found = []
    for keyword in (*_BOXES, *_WORDS, "####", *(() if text.isascii() else _FOREIGN_WORDS)):
        position = len(text)
        for _ in range(_MOST_TRIED):
            position = text.rfind(keyword, 0, position)
            if position < 0:
                break
            found.append((position, keyword))
    return sorted(found, reverse=True)


def _marks(text: str, truncated: bool) -> Iterator[Mark]:
    """Candidates, from the last to the first."""
    next_box = len(text)
    for position, keyword in _keywords(text):
        end = position + len(keyword)
        if keyword in _BOXES:
            mark = box_at(text, position, next_box)
            next_box = position
        elif keyword == "####":
            mark = hashes_at(text, position, truncated)
        elif keyword in _WORDS:
            mark = tag_at(text, end, truncated) or json_at(text, end, truncated)
            mark = mark or statement_at(text, (max(position - 1, 0), end), truncated)
        else:
            mark = statement_at(text, (position, end - keyword.endswith("：")), truncated)
        if mark is not None:
            yield mark


def _marked(text: str, truncated: bool) -> Mark | None:
    marks = _marks(text, truncated)
    passing = None
    for mark in marks:
        if mark.firm:
            chosen = _against_earlier(text, mark, marks)
            return chosen if truncated else _against_later(text, chosen, passing)
        if passing is None or (passing.value is None and mark.value is not None and passing.rule != "boxed"):
            passing = mark
    if passing is None or truncated:
        return None
    final = concluding_mark(text, passing.end)
    if final and looks_finished(text) and (concludes(text, final) or len(text) - passing.end > 600):
        return final
    return passing._replace(rule="mention") if passing.value is not None else passing


def _against_earlier(text: str, last: Mark, earlier: Iterator[Mark]) -> Mark:
    previous = next((mark for mark in earlier if mark.firm), None)
    if previous is None or previous.value == last.value:
        return last
    if previous.rule == last.rule == "boxed" and are_alternatives(text, previous, last):
        return Mark("several-answers", None, previous.start, last.end)
    if previous.rule == "json" != last.rule and _NEXT_KEY.match(text, previous.end):
        return previous  # the later mark is inside another field of the same object
    if previous.rule == "answer-tag" and last.end <= previous.end:
        return last
    if previous.value is None:
        return last
    if last.value is None and last.rule == "answer-phrase" and previous.rule != last.rule:
        return (
            last if _CORRECTION.search(text, previous.end, last.start) else previous._replace(rule="conflict")
        )
    return last._replace(rule="conflict")


def _against_later(text: str, firm: Mark, passing: Mark | None) -> Mark:
    """What follows an answer is commentary, unless it corrects or completes that answer."""
    if firm.value is None and firm.rule in ("boxed", "answer-phrase", "answer-line"):
        if passing and passing.value is not None and passing.rule != "boxed":
            return passing._replace(rule="conflict")
        final = concluding_mark(text, firm.end)
        if final and final.value is not None and _SUM_OF_PARTS.search(text, firm.end, final.end):
            return final
    elif correction := _CORRECTION.search(text, firm.end):
        if passing and passing.start > correction.start() and passing.value not in (None, firm.value):
            return passing._replace(rule="conflict")
    return firm


def _claimed_output(text: str, parts: Layout) -> Mark | None:
    """A reply that ends with its program's output, and no word after it, means that output."""
    if parts.output is None or any(map(str.isdigit, text[parts.output[1] :])):
        return None
    start, end = parts.output
    output = text[start:end]
    mark = None if "Error" in output else _marked(output, truncated=False) or concluding_mark(output)
    return Mark("code-output", mark.value, start + mark.start, start + mark.end) if mark else None


def _unmarked(prose: str, ends_in_block: bool) -> Mark | None:
    return concluding_mark(prose) if ends_in_block or looks_finished(prose) else None
