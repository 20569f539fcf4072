"""Gold answers as files hold them, read exactly. Unlike a reply, a gold answer is never guessed at."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

from runner.core.records import MAX_ANSWER_DIGITS, Answer
from runner.datasets.rows import RowError, is_blank, shown
from runner.scoring.values import as_written, key_of_text

_MOST_ACCEPTED = 100
_LONGEST_ANSWER = 4 * MAX_ANSWER_DIGITS
# Spreadsheets keep 15 digits, and show numbers from 12 digits on rounded, with an exponent.
_DIGITS_OF_A_FLOAT = 15
EXACT_IN_A_FLOAT: int = 10**_DIGITS_OF_A_FLOAT
_SHOWN_IN_FULL = 10**11

_MISSING = frozenset({"na", "n/a", "#n/a", "nan", "null", "none", "<na>", r"\n", "-", "?"})
_BOX = re.compile(r"\\boxed\s*\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+)\}")
_REMARK = re.compile(r"(?<=\d) \((?:both|either|all|any)\b[a-z ]*\)$", re.IGNORECASE)
_ALTERNATIVE = re.compile(r",? or (?![^{]*\})", re.IGNORECASE)
_RELATION = re.compile(r"[=<>≤≥]|\\(?:[lg]e|in\b)")
_DRESSING = re.compile(r"\\?\$|\\[()\[\]!]|[\u200b-\u200f\u2060\ufeff]|\^ ?\{?\\circ\}?|°")
_STYLED = re.compile(r"\\(?:text|textbf|mathbf|mathrm) ?\{([^{}]*)\}")
_VARIABLE = re.compile(r"^[A-Za-z] ?= ?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([, '’_])\d{3}(?:\1\d{3})*(?:\.0+)?")
_DOT_GROUPED = re.compile(r"([+-]?[1-9]\d{0,2}(?:\.\d{3}){2,})")
_DOT_OR_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")
_NUMBER = re.compile(r"[+-]?\d+(?:\.\d*)?(?:[eE][+-]?\d{1,9})?")
_SERIES = re.compile(r"\[?-?\d+(?: ?[,;|] ?-?\d+)+\]?")
_LABELLED = re.compile(r"(?:\A|\n|\. )(?:the )?(?:final )?answer(?: is:?| ?:) *(.+)\Z", re.IGNORECASE)
_THOUSANDS = re.compile(r",\\! ?|\{,\}")
# A range, a date or an accountant's negative, which the parser would work out.
_NO_SUM = re.compile(r"\d+(?:-\d+)+|\d+/\d+/\d+|\(\d+\)")
_STAND_IN = re.compile(
    r"(?i)tb[acd]|to ?(?:do|follow|come)|un(?:known|solved|available|answered)|missing|pending|error|proof"
    r"|omitted|withheld|hidden|redacted|placeholder|answer|see \w+|x{3,}|no (?:idea|answer|data)"
    r"|not ?(?:found|given|known|available|applicable|provided|sure)"
)
# Where every other answer is an integer, these may be thousands or a decimal as Europe writes them.
_LOCAL_NUMBER = re.compile(rf"{_DOT_OR_THOUSANDS.pattern}|-?\d+,\d+")
_ARITHMETIC = re.compile(r"(?:\\[A-Za-z]++|[\d\s.+*/^!(){}×·÷²³-])++")
_PROSE = re.compile(r"(?: [A-Za-z]++){8}")  # far quicker to see than to parse
_WITH_UNIT = re.compile(r"-?[\d,]+(?: [A-Za-z]{3,})+|-?[\d,]+ \([A-Za-z ]+\)")
_TEXT_UNIT = re.compile(r"\$?-?[\d,]+(?:\\[, ]| |~)?\\(?:text|mbox) ?\{[A-Za-z ]+\}(?:\^\{?[23]\}?)?\$?")


def has_answer(value: object) -> bool:
    return not is_blank(value) and not (isinstance(value, str) and value.strip().lower() in _MISSING)


def read_answers(value: object, *, is_list: bool = False) -> tuple[Answer, ...]:
    """Every accepted answer in a cell, or RowError. With `is_list`, no comma marks thousands."""
    if type(value) is int and -EXACT_IN_A_FLOAT < value < EXACT_IN_A_FLOAT:
        return (value,)
    if type(value) is str and len(value) < 16 and value.isdecimal():
        return (int(value),)
    items = value if isinstance(value, list) else [value]
    if len(items) > _MOST_ACCEPTED:
        raise RowError(f"the row accepts more than {_MOST_ACCEPTED} answers, which is the limit")
    answers: list[Answer] = []
    for item in items:
        if isinstance(item, str):
            answers += _from_text(re.sub(r"(?<=\d),(?=\d)", ", ", item) if is_list else item)
        else:
            answers.append(_from_number(item))
    return tuple(dict.fromkeys(answers))


def _from_number(value: object) -> Answer:
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        raise _not_integer(value)
    number = Decimal(value)
    if not number.is_finite():
        raise _not_integer(value)
    if number and number.adjusted() >= MAX_ANSWER_DIGITS:
        raise _too_long()
    if number != number.to_integral_value():
        return _decimal(value)
    if (isinstance(value, float) or _omits_digits(number)) and number.copy_abs() >= EXACT_IN_A_FLOAT:
        raise _rounded(value)
    return int(number)


def _decimal(value: int | float | Decimal) -> str:
    number = Decimal(str(value))
    if number.adjusted() <= -MAX_ANSWER_DIGITS:
        raise _not_integer(value)
    if isinstance(value, float) and len(number.as_tuple().digits) >= _DIGITS_OF_A_FLOAT:
        raise _rounded(value)
    return f"{number:f}"


def _from_text(text: str) -> list[Answer]:
    final = _final_part(text)
    if len(final) > _LONGEST_ANSWER:
        raise _too_long() if final.strip().lstrip("-").isdigit() else _not_integer(text)
    final = _REMARK.sub("", " ".join(final.split()))
    if _TEXT_UNIT.fullmatch(final):
        return [_value(as_written(final), final, may_be_integer=True)]
    parts = _alternatives(final)
    if len({part.replace(" ", "").isalpha() for part in parts}) > 1:
        raise _not_integer(final)  # 3 or more
    return [_answer(part, final) for part in parts]


def _final_part(text: str) -> str:
    """The answer that a worked solution ends in, or else the whole text."""
    if "####" in text and "\n" not in (last := text.rpartition("####")[2].strip()):
        return last
    boxes = {box.strip() for box in _BOX.findall(text)}
    if not boxes and (labelled := _LABELLED.search(text.strip()[-_LONGEST_ANSWER:])):
        return labelled[1]
    return boxes.pop() if len(boxes) == 1 else text


def _alternatives(text: str) -> list[str]:
    # A list as pandas writes one into a cell. Unquoted, [3, 5] could as well be an interval.
    if text.startswith("[") and text.endswith("]"):
        if re.fullmatch(r"""\[(?:(['"])[^'"]*\1(?:,? ?))+\]""", text):
            return re.findall(r"""['"]([^'"]*)['"]""", text)
        if "," not in text:
            return [text[1:-1]]
    # `x = 1 or x = 2` is one answer, with two solutions.
    return [text] if _RELATION.search(text) else _ALTERNATIVE.split(text)


def _undress(text: str) -> str:
    if text.isascii() and text.isdigit():
        return text
    text = _THOUSANDS.sub(",", text).replace(r"\,", " ").replace("−", "-").replace("–", "-")
    text = _DRESSING.sub("", _STYLED.sub(r"\1", text)).strip()
    # Full-width signs only: folding everything would turn 2² into 22.
    text = re.sub("[\uff01-\uff5e]", lambda match: unicodedata.normalize("NFKC", match[0]), text)
    # Both are ways to make a spreadsheet keep a number as text.
    text = re.sub(r"""^'|^="(.*)"$""", r"\1", text)
    return _VARIABLE.sub("", text).removesuffix(".")


def _answer(written: str, original: str) -> Answer:
    text = _undress(written := as_written(written))
    if grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped[1], "")
    elif _DOT_GROUPED.fullmatch(text):
        text = text.replace(".", "")
    elif _DOT_OR_THOUSANDS.fullmatch(text) and text.endswith(".000"):
        raise RowError(why_no_integers([text]))
    if _NO_SUM.fullmatch(text) or _STAND_IN.fullmatch(text) or not has_answer(text):
        raise _not_integer(original)
    if not _NUMBER.fullmatch(text):
        is_plain = _ARITHMETIC.fullmatch(text) or _WITH_UNIT.fullmatch(text)
        return _value(written, original, may_be_integer=bool(is_plain))
    number = Decimal(text)
    answer = _from_number(number)
    if _omits_digits(number) and (len(number.as_tuple().digits) > 2 or number.copy_abs() >= _SHOWN_IN_FULL):
        raise _rounded(original)
    return answer


def _value(text: str, original: str, *, may_be_integer: bool) -> Answer:
    """The integer that the text comes to, or else the text. An integer matches `f(x) = 3` but is not it."""
    key = None if _PROSE.search(text) else key_of_text(text)
    if key is None:
        raise _not_integer(original)
    return key if may_be_integer and isinstance(key, int) else text


def are_values(golds: Sequence[Sequence[Answer]]) -> bool:
    """Whether so many of these problems' golds are no integers that the set is of values, and not damaged."""
    others = [str(answers[0]) for answers in golds if str in map(type, answers)]
    is_mixed = len(others) >= 2 and 10 * len(others) >= len(golds)
    # One word that fills every gap among integers is a placeholder, in whatever language.
    is_filler = len(set(others)) == 1 and len(others) < len(golds) and others[0].replace(" ", "").isalpha()
    return is_mixed and not is_filler and not all(map(_LOCAL_NUMBER.fullmatch, others))


def why_no_integers(answers: Sequence[Answer]) -> str | None:
    """The reason that integer rules refuse these answers, if they do."""
    answer = next((answer for answer in answers if isinstance(answer, str)), None)
    if answer is None:
        return None
    if _DOT_OR_THOUSANDS.fullmatch(answer):
        return f"the answer {shown(answer)} is not a plain integer; if the dot marks thousands, leave it out"
    is_huge = re.search(r"\^\{?\d{4}|\d{4}!", answer)
    within = f" of at most {MAX_ANSWER_DIGITS:,} digits" if is_huge else ""
    hint = " (write alternatives as '3 or 5')" if _SERIES.fullmatch(answer) else ""
    return f"the answer {shown(answer)} is not an integer{within}{hint}"


def _omits_digits(number: Decimal) -> bool:
    """True of 1.23E+5, whose last three digits are not written."""
    return int(number.as_tuple().exponent) > 0


def _not_integer(value: object) -> RowError:
    return RowError(f"the answer {shown(value)} is not an integer, nor any other value that can be read")


def _too_long() -> RowError:
    return RowError(f"the answer has more than {MAX_ANSWER_DIGITS:,} digits, which is the limit")


def _rounded(value: object) -> RowError:
    return RowError(f"the answer {shown(value)} may have been rounded; write all its digits, as text")
