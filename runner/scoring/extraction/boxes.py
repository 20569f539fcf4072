"""Answers in a container: a box, a tag or a JSON field."""

import re
from collections.abc import Sequence

from runner.core.records import Answer
from runner.scoring.extraction.integers import is_equation, undress, whole_value
from runner.scoring.extraction.places import Mark
from runner.scoring.extraction.quantities import YES_OR_NO
from runner.scoring.extraction.sentences import concluding_mark
from runner.scoring.values import MAX_VALUE_CHARS, read_value

NO_VALUE = re.compile(
    r"(?i)\b(?:no (?:\w+ ){0,2}(?:solution|answer|such)|none\b|undefined|infinit|impossible|unknown|n/a\b"
    r"|does not exist|can(?:not|'t) be determined)|\\(?:pi|infty|emptyset|varnothing)|[π∞]|无解|不存在"
)
_BOX_OPENS = re.compile(r"(?:boxed|fbox|framebox)\s{0,3}(?:(\{)|(?:\(|\[)?(-?\d+(?:[.,/]\d+)*)(?![\d^]))")
_BRACE = re.compile(r"\\.|[{}]")
_DIGIT = re.compile(r"\d")
_WORD = re.compile(r"(?<![\\A-Za-z])[^\W\d_]{2}")
_PLACEHOLDER = re.compile(
    r"(?i)(?:\\text\w*|\\[lc]?dots|[\W_]|(?:your|the|final|ans(?:wer)?|result|integer|number|value|here|xx+)"
    r"(?![a-z])|答案)*+"
)
_NAME_BEFORE_BOX = re.compile(r"(?<![\w\\])[a-zA-Z](?:_\w)? ?= ?(?=\\\w+ ?\{\Z)")
_LEMMA = re.compile(r"[=<>≤≥]|\\(?:[lg]eq?|iff|equiv|mid)")
_REJECTED_BEFORE = re.compile(r"(?i)(?:\bnot|n't|rather than|instead of|不是)[\s$*\\(\[]{0,8}\Z")
_REJECTED_AFTER = re.compile(
    r"(?i)[\s$*\\)\],]{0,8}(?:which )?"
    r"(?:fails|(?:is|was|would be) (?:wrong|incorrect|a mistake|not (?:correct|right)))"
)
HYPOTHESIS = re.compile(
    r"(?i)\b(?:if|had|were)\b(?! I\b).{0,200}\b(?:would|instead)\b|\be\.g\b|for (?:example|instance)"
    r"|\b(?:common|tempting|naive|earlier|previous) (?:\w+ )?(?:mistake|error|answer|guess)|\bformat:"
)
_SPACING = r"(?:[\s$*}]|\\[()\[\],; \\]|\\q?quad|\\text\{|(?<=\n)- )*+"
_BETWEEN_BOXES = re.compile(
    rf"{_SPACING}(?P<link>,? ?(?:or|and)\b|[,或和])?;?{_SPACING}"
    rf"(?:possibly|maybe|perhaps)?{_SPACING}(?:[a-z](?:_\w)? ?= ?)?\\?"
)
_UNSURE = re.compile(r"(?i)\b(?:maybe|perhaps|possibly|not sure|unsure|guess)\b")
_TAG = re.compile(r"(?i)<(?:(?:final ?|[a-z]{1,9}[_-])?answer|\|begin_of_box\|)>\Z")
_TAG_CLOSES = re.compile(r"(?i)<(?:/?(?:final ?|[a-z]{1,9}[_-])?answer|\|(?:begin|end)_of_box\|)>")
_JSON_KEY = re.compile(r"""(?i)["'](?:final[_ ]?)?answer\Z""")
_JSON_VALUE = re.compile(
    r"""["']\s{0,9}:\s{0,40}(?:"((?:[^"\\]|\\.){0,9000}+)"|'([^'\n]{0,200})'"""
    r"""|(\[[^\]]{0,200}\]|[^\s"'{\[][^\n}"']{0,9000}))"""
)


def sentence_lead(text: str, position: int) -> str:
    """The words of a sentence that come before `position`."""
    lead = text[max(position - 240, 0) : position]
    return lead[
        max(lead.rfind("\n"), lead.rfind(". "), lead.rfind("! "), lead.rfind("? "), lead.rfind("。")) + 1 :
    ]


def box_at(text: str, position: int, limit: int, any_value: bool) -> Mark | None:
    """The box whose name starts at `position` and which closes before `limit`."""
    opening = _BOX_OPENS.match(text, position)
    if opening is None:
        return None
    if opening[1]:
        start, end = opening.end(), _closing_brace(text, opening.end(), limit)
    elif text[position - 1 : position] == "\\":
        start, end = opening.span(2)
    else:
        return None
    if end is None:
        return _unclosed_box(text, start)
    lead = sentence_lead(text, position).rstrip("\\")
    if _REJECTED_BEFORE.search(lead[-24:]) or _REJECTED_AFTER.match(text, end + 1):
        return None
    return _contained("boxed", text[start:end], start, any_value, firm=not HYPOTHESIS.search(lead))


def _closing_brace(text: str, start: int, limit: int) -> int | None:
    too_far = start + MAX_VALUE_CHARS + 1
    depth = 1
    for brace in _BRACE.finditer(text, start, min(limit, too_far)):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return brace.start()
    # Nothing this long is a legal answer, so it matters only that the box is closed somewhere.
    closing = text.find("}", too_far, limit)
    return closing if closing >= 0 else None


def _unclosed_box(text: str, start: int) -> Mark | None:
    """The box in which a reply ends. `\\boxed{20` may be the start of 204, so it gives no answer."""
    if len(text) - start > 200 or not (_DIGIT.search(text, start) or text[start:].strip() == ""):
        return None
    return Mark("unclosed-box", None, start, len(text), firm=False)


def _contained(rule: str, content: str, start: int, any_value: bool, *, firm: bool = True) -> Mark | None:
    if any_value and _PLACEHOLDER.fullmatch(content[:200]):
        return None
    value = read_value(content) if any_value else whole_value(content)
    if any_value and value is None and (verdict := YES_OR_NO.match(content)):
        value = verdict[1]
    may_go_on = value is None or ("=" in content and not any_value)
    is_prose = rule != "boxed" and may_go_on and _WORD.search(content)
    if is_prose and not NO_VALUE.search(content) and (inner := concluding_mark(content, any_value)):
        return Mark(rule, inner.value, start + inner.start, start + inner.end, firm)
    if value is None:
        head = content[:MAX_VALUE_CHARS]
        if not _DIGIT.search(head) and not NO_VALUE.search(head):
            if _is_placeholder(head):
                return None
            firm = firm and (rule != "boxed" or any_value)
        elif rule == "boxed" and not any_value and _LEMMA.search(head) and _is_step(head):
            firm = False
    return Mark(rule, value, start, start + len(content), firm)


def _is_placeholder(content: str) -> bool:
    words = re.sub(r"\\[a-zA-Z]+", "", content).lower()
    return bool(re.search(r"\A\W*\Z|ans|result|integer|number|value|here|xx|答案", words))


def _is_step(content: str) -> bool:
    """Whether a box holds a formula or an equation on the way to the answer, unlike `x = 1/2`."""
    result = re.sub(r"\\[a-zA-Z]+", "", content.rpartition("=")[2])
    return bool(re.search(r"[a-zA-Z]", result)) or is_equation(undress(content))


def are_side_by_side(text: str, first: Mark, second: Mark, any_value: bool) -> bool:
    """As in `\\boxed{3} or \\boxed{5}`. Where a list may be the answer, no word need link them."""
    if not first.rule == second.rule == "boxed" or second.start - first.end > 60:
        return False
    gap = _BETWEEN_BOXES.fullmatch(re.sub(r"(?:boxed|fbox)\s*\{$", "", text[first.end + 1 : second.start]))
    return bool(gap and (gap["link"] or any_value))


def as_list(text: str, boxes: Sequence[Mark]) -> Answer | None:
    """The value of boxes side by side, each under the name that stands before it. Guesses have none."""
    start, end = boxes[0].start, boxes[-1].end
    if _UNSURE.search(sentence_lead(text, start) + text[start:end] + text[end : end + 40].partition(".")[0]):
        return None
    names = (_NAME_BEFORE_BOX.search(text, max(box.start - 20, 0), box.start) for box in boxes)
    members = (
        (name[0] if name else "") + text[b.start : b.end] for name, b in zip(names, boxes, strict=True)
    )
    return read_value(", ".join(members))


def tag_at(text: str, word_end: int, truncated: bool, any_value: bool) -> Mark | None:
    """The content of the `<answer>` tag whose word ends at `word_end`."""
    start = word_end + 1
    if not _TAG.search(text, max(start - 18, 0), start):
        return None
    closing = _TAG_CLOSES.search(text, start, start + MAX_VALUE_CHARS)
    if closing is None and (truncated or len(text) - start > 200 or not _DIGIT.search(text, start)):
        return None
    content = text[start : closing.start() if closing else len(text)]
    return _contained("answer-tag", content, start, any_value)


def json_at(text: str, word_end: int, truncated: bool, any_value: bool) -> Mark | None:
    """The value of an `"answer"` key. Models' JSON is too often invalid to be given to a parser."""
    field = _JSON_VALUE.match(text, word_end)
    if field is None or not _JSON_KEY.search(text, max(word_end - 14, 0), word_end):
        return None
    group = field.lastindex or 0
    if group == 3 and truncated and field.end() == len(text):
        return None
    content = field[group].rstrip(", \r").replace("\\\\", "\\")
    if any_value and content.startswith('["'):  # of texts, so no interval
        content = content[1:-1].replace('"', " ")
    if content == "null":
        return Mark("json", None, *field.span(group))
    mark = _contained("json", re.sub(r"\\n(?![a-z])", " ", content), field.start(group), any_value)
    return mark._replace(end=field.end(group)) if mark else None
