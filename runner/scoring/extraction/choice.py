"""Of all the places where a reply seems to answer, picks the one that it commits to."""

import re
from collections.abc import Iterator
from itertools import chain

from runner.scoring.extraction.boxes import are_side_by_side, as_list, box_at, json_at, sentence_lead, tag_at
from runner.scoring.extraction.fences import Regions, regions
from runner.scoring.extraction.places import Mark, join_spans, original_span
from runner.scoring.extraction.sentences import concludes, concluding_mark, looks_finished
from runner.scoring.extraction.statements import CONFIRMS, hashes_at, statement_at
from runner.scoring.values import are_equal

_BOXES = ("boxed", "fbox", "framebox")
_WORDS = ("nswer", "NSWER", "inal result", "inal Result")  # less a first letter, which may be a capital
_CONTAINERS = ("boxed", "answer-tag", "json")
_OTHER_WORDS = ("Ans:", "respuesta", "Respuesta", "Antwort", "Jibu")
_NON_ASCII_WORDS = ("答案", "答：", "答え", "정답", "Ответ", "ответ", "réponse", "Réponse", "คำตอบ")
_KEYWORDS = (*_BOXES, *_WORDS, *_OTHER_WORDS, "####", "begin_of_box|")
# Each keyword is tried this many times from the end, which bounds the work on a reply that loops.
_MOST_TRIED = 100
_LAST_WORD_CHARS = 500
_NEW_QUESTION = re.compile(
    r"\n(?=[#* AEHNPQSUas问题])[#* ]{0,6}+"
    r"(?:(?:(?:New |Next |Another )?(?:Question|Problem|Exercise)(?: \d{1,3})?"
    r"|Q|User|Human|问题|题目)\*{0,2}[:：](?! I )|Now,? (?:it's|it is|is) your turn"
    r"|(?:Please |Now,? )?(?:[Aa]nswer|[Ss]olve) (?:this|the following) (?:math )?(?:question|problem))"
)
# With no label: a problem is posed straight after a box, and a solution to it begins.
_UNLABELLED_QUESTION = re.compile(
    r"boxed\{[^\n]{1,60}\n(?=\n(?!Now|Next|Then|Step|We|So|But|Wait|Let's|Finally)[A-Z]"
    r"(?=[^\n]{0,600}(?:\?|___|\b[Ff]ind the|[Ww]hich of))(?s:.{20,900}?)[^\n]\nTo (?:solve|find|determine))"
)
_ADMISSION = (
    r"\bi (?:made an? (?:\w+ )?(?:mistake|error)|mis[a-z]+ed|forgot|missed|was wrong)|\bmy (?:mistake|error)"
    r"|\b(?:that|this)(?:'s| is| was) (?:wrong|incorrect)|\bcorrection:|不对|更正"
)
_RETRACTION = re.compile(_ADMISSION, re.IGNORECASE)
_SECOND_THOUGHT = re.compile(
    rf"{_ADMISSION}|\b(?:wait(?! [\d*$]| for)|actually|oops|re-?(?:comput|calculat|count)"
    r"|on second thought)|等等",
    re.IGNORECASE,
)
_WITHDRAWAL = re.compile(
    r"(?i)\D{0,80}?(?<!if )\b(?:(?:that|this)(?:'s| is| was) (?:wrong|incorrect|not (?:right|correct))"
    r"|scratch that|i was wrong|i made an? (?:mistake|error))(?![^.]{0,30}(?:earlier|before|previous|first))"
)
_DOUBT = re.compile(rf"{_SECOND_THOUGHT.pattern}|\b(?:hmm|re-?(?:check|consider|do)|not sure)", re.IGNORECASE)
_HEDGE = re.compile(r"(?i)\b(?:maybe|perhaps|possibly|might|guess|tentative)|可能|也许")
_CLOSED = re.compile(r"(?:[^\w\s]|:[\s*]*\d+)\s*\Z")
_SUM_OF_PARTS = re.compile(r"\b[a-z] ?\+ ?[a-z]\b[^.\n]{0,20}(?:=|\bis\b)")
_RESTATING = re.compile(
    r'\n(?:\{\s*"\w+":(?![^\n]*\}\s*\Z)[^\n]*+|[^\n\d]{0,40}(?i:final answer)[ is:*]{0,8})\s*\Z'
)
_PROSE_WORD = re.compile(r" [a-z]{4}")
_DIGIT = re.compile(r"\d")
_CODE_LINE = re.compile(r"""["']|print|^\s*# """)
_NEXT_KEY = re.compile(r"""["']?,?\s{0,40}["']\w{1,40}["']\s?:""")


def choose(text: str, truncated: bool, any_value: bool) -> Mark | None:
    """The answer of a reply that is already free of reasoning. Without `any_value`, only integers count."""
    parts = regions(text)
    prose = join_spans(text, parts.prose)
    mark = _marked(_before_new_question(prose, any_value), truncated, any_value)
    if mark is None and not truncated:
        if parts.cut_in_code:
            return _box_after_unclosed_code(text, any_value)
        if claimed := _claimed_output(text, parts, any_value):
            return claimed
        ends_in_block = len(parts.prose) > 1 and not text[parts.prose[-1][0] :].strip()
        mark = _unmarked(prose, ends_in_block, any_value)
    if mark is None:
        return None
    start, end = original_span((mark.start, mark.end), parts.prose)
    return Mark(mark.rule, mark.value, start, end)


def last_word(reasoning: str, any_value: bool) -> Mark | None:
    """The answer that reasoning ends with, where it was never closed but plainly finished."""
    mark = choose(reasoning, truncated=False, any_value=any_value)
    if mark is None or len(reasoning) - mark.end > _LAST_WORD_CHARS:
        return None
    if mark.rule in _CONTAINERS and not re.search(r"\w", reasoning[mark.end :].replace("</answer>", "")):
        return mark  # Kaggle solvers stop a model at its first box, even inside `\\[`
    ends_at_mark = mark.rule not in ("conclusion", "last-integer") and len(reasoning) - mark.end < 20
    closed = ends_at_mark or _CLOSED.search(reasoning[-40:])
    return mark if closed and looks_finished(reasoning) and not _in_doubt(reasoning, mark) else None


def _in_doubt(text: str, mark: Mark) -> bool:
    """Whether an answer was only a guess, or was being thought over again when the text ended."""
    return bool(_HEDGE.search(sentence_lead(text, mark.start)) or _DOUBT.search(text, mark.end))


def _before_new_question(text: str, any_value: bool) -> str:
    """A model that misses its stop token goes on to invent, and answer, another problem."""
    if "\nTo " in text and (posed := _UNLABELLED_QUESTION.search(text)):
        text = text[: posed.end()]
    for question, _ in zip(_NEW_QUESTION.finditer(text), range(4), strict=False):
        before = text[: question.start() + 1]
        if any(mark.firm for mark in _marks(before, truncated=False, any_value=any_value)):
            return before
    return text


def _keywords(text: str) -> list[tuple[int, str]]:
    found: list[tuple[int, str]] = []
    for keyword in _KEYWORDS if text.isascii() else _KEYWORDS + _NON_ASCII_WORDS:
        # A search for one character is many times faster, and rules most keywords out.
        position = text.rfind(keyword) if keyword[0] in text else -1
        most = len(found) + _MOST_TRIED
        while position >= 0 and len(found) < most:
            found.append((position, keyword))
            position = text.rfind(keyword, 0, position)
    return sorted(found, reverse=True)


def _marks(text: str, truncated: bool, any_value: bool) -> Iterator[Mark]:
    """Candidates, from the last to the first."""
    next_box = next_keyword = len(text)
    for position, keyword in _keywords(text):
        end = position + len(keyword)
        if keyword in _BOXES:
            mark = box_at(text, position, next_box, any_value)
            next_box = position
        elif keyword == "####":
            mark = hashes_at(text, position, truncated, any_value)
        elif keyword == "begin_of_box|":
            mark = tag_at(text, end, truncated, any_value)
        elif keyword in _WORDS:
            mark = tag_at(text, end, truncated, any_value) or json_at(text, end, truncated, any_value)
            mark = mark or statement_at(text, (max(position - 1, 0), end), next_keyword, truncated, any_value)
        else:
            mark = statement_at(
                text, (position, end - keyword.endswith((":", "："))), next_keyword, truncated, any_value
            )
        next_keyword = position
        if mark is not None:
            yield mark


def _marked(text: str, truncated: bool, any_value: bool) -> Mark | None:
    marks = _marks(text, truncated, any_value)
    passing = None
    for mark in marks:
        if mark.firm:
            chosen = _against_earlier(text, mark, marks, any_value)
            if truncated:
                return None if _in_doubt(text, chosen) else chosen
            return _against_later(text, chosen, passing, any_value)
        if passing is None or (passing.value is None and mark.value is not None and passing.rule != "boxed"):
            passing = mark
    if passing is None or truncated:
        return None
    final = concluding_mark(text, any_value, passing.end)
    went_on = final and (len(text) - passing.end > 600 or "=" in text[passing.end : final.start])
    if final and looks_finished(text) and (went_on or concludes(text, final)):
        return final
    return passing._replace(rule="mention") if passing.value is not None else passing


def _against_earlier(text: str, last: Mark, earlier: Iterator[Mark], any_value: bool) -> Mark:
    previous = next((mark for mark in earlier if mark.firm), None)
    if previous is None:
        return last
    boxes = [last]
    for box in chain([previous], earlier if any_value else ()):
        if not are_side_by_side(text, box, boxes[0], any_value):
            break
        boxes.insert(0, box)
    if not all(are_equal(box.value, last.value) for box in boxes):
        return Mark("several-answers", as_list(text, boxes) if any_value else None, boxes[0].start, last.end)
    if are_equal(previous.value, last.value):
        return last
    if previous.rule == "json" != last.rule and _NEXT_KEY.match(text, previous.end):
        return previous  # the later mark is inside another field of the same object
    if previous.rule == "answer-tag" and last.end <= previous.end:
        return last
    if previous.value is None:
        return last
    if previous.rule in _CONTAINERS and last.rule not in _CONTAINERS and _is_remark(text, previous, last):
        return previous._replace(rule="conflict")
    return last._replace(rule="conflict")


def _is_remark(text: str, answer: Mark, statement: Mark) -> bool:
    """Whether a statement only describes an earlier answer: `The answer is 3 digits long`."""
    if _SECOND_THOUGHT.search(text, answer.end, statement.start):
        return False
    if "final" in text[max(statement.start - 30, 0) : statement.start].lower():
        return False
    return statement.value is None or bool(_PROSE_WORD.search(text, statement.start, statement.end))


def _against_later(text: str, firm: Mark, passing: Mark | None, any_value: bool) -> Mark:
    """What follows an answer is commentary, unless it corrects or completes that answer."""
    if withdrawal := _WITHDRAWAL.match(text, firm.end):
        instead = passing or (
            concluding_mark(text, any_value, withdrawal.end()) if looks_finished(text) else None
        )
        return (instead or firm._replace(value=None))._replace(rule="conflict")
    if not _DIGIT.search(text, firm.end):
        return firm
    if passing and (passing.value is None or are_equal(passing.value, firm.value)):
        passing = None
    is_on_the_way = firm.value is None and not any_value
    later = _completion(text, firm, passing) if is_on_the_way else _correction(text, firm, passing, any_value)
    if later is None or later.value is None or are_equal(later.value, firm.value):
        return firm
    return later._replace(rule="conflict")


def _completion(text: str, firm: Mark, passing: Mark | None) -> Mark | None:
    """The integer that a fraction leads to, where a problem asks for m + n."""
    if firm.rule not in ("boxed", "answer-phrase", "answer-line"):
        return None
    if passing and passing.rule != "boxed":
        return passing
    final = concluding_mark(text, False, firm.end)
    return final if final and _SUM_OF_PARTS.search(text, firm.end, final.end) else None


def _correction(text: str, firm: Mark, passing: Mark | None, any_value: bool) -> Mark | None:
    if passing and not CONFIRMS.search(text, passing.start, passing.end):
        reduced = isinstance(firm.value, int) and passing.value in (firm.value % 1000, firm.value % 100_000)
        if reduced or _SECOND_THOUGHT.search(text, firm.end, passing.start):
            return passing
    retraction = _RETRACTION.search(text, firm.end, firm.end + 400)
    final = (
        concluding_mark(text, any_value, retraction.end()) if retraction and looks_finished(text) else None
    )
    return final if final and concludes(text, final) else None


def _claimed_output(text: str, parts: Regions, any_value: bool) -> Mark | None:
    """A reply that ends with its program's output, and no word after it, means that output."""
    if parts.output is None or any(map(str.isdigit, text[parts.output[1] :])):
        return None
    start, end = parts.output
    output = text[start:end]
    mark = (
        None
        if "Error" in output
        else _marked(output, truncated=False, any_value=any_value) or concluding_mark(output, any_value)
    )
    return Mark("code-output", mark.value, start + mark.start, start + mark.end) if mark else None


def _box_after_unclosed_code(text: str, any_value: bool) -> Mark | None:
    """A model that forgets to close its fence still ends with a line that is plainly no code."""
    start = text.rfind("\n", 0, max(text.rfind("\\boxed"), 0)) + 1
    if start == 0 or _CODE_LINE.search(text[start:].partition("\n")[0]):
        return None
    mark = _marked(text[start:], truncated=False, any_value=any_value)
    return mark._replace(start=start + mark.start, end=start + mark.end) if mark else None


def _unmarked(prose: str, ends_in_block: bool, any_value: bool) -> Mark | None:
    if restating := _RESTATING.search(prose, max(len(prose) - 2000, 0)):
        # It broke off while repeating, in the form that was asked for, what it had just concluded.
        before = prose[: restating.start()]
        mark = concluding_mark(before, any_value)
        return mark if mark and concludes(before, mark) and len(before) - mark.end < 20 else None
    if not ends_in_block:
        return concluding_mark(prose, any_value) if looks_finished(prose) else None
    prose = prose.rstrip()
    if prose.rstrip("*").endswith(":"):  # these words lead to the block, not to an answer
        prose = prose[: max(prose.rfind("\n"), prose.rfind(". ")) + 1]
    return concluding_mark(prose, any_value)
