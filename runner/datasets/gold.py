"""Gold answers as files hold them, read exactly. Unlike a reply, a gold answer is never guessed at."""

import re
import unicodedata
from decimal import Decimal

from runner.core.records import MAX_ANSWER_DIGITS
from runner.datasets.rows import RowError, is_blank, shown
from runner.scoring.extraction import read_integer

_MOST_ACCEPTED = 100
_LONGEST_ANSWER = 4 * MAX_ANSWER_DIGITS
# Spreadsheets keep 15 digits, and show numbers from 12 digits on rounded, with an exponent.
EXACT_IN_A_FLOAT = 10**15
_SHOWN_IN_FULL = 10**11

_MISSING = frozenset({"na", "n/a", "#n/a", "nan", "null", "none", "<na>", r"\n", "-", "?"})
_BOX = re.compile(r"\\boxed\s*\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+)\}")
_REMARK = re.compile(r"(?<=\d) \((?:both|either|all|any)\b[a-z ]*\)$", re.IGNORECASE)
_ALTERNATIVE = re.compile(r",? or ", re.IGNORECASE)
_DRESSING = re.compile(r"\\?\$|\\[()\[\]!]|[\u200b-\u200f\u2060\ufeff]|\^ ?\{?\\circ\}?|°")
_STYLED = re.compile(r"\\(?:text|textbf|mathbf|mathrm) ?\{([^{}]*)\}")
_VARIABLE = re.compile(r"^[A-Za-z] ?= ?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([, '’_])\d{3}(?:\1\d{3})*(?:\.0+)?")
_DOT_GROUPED = re.compile(r"([+-]?[1-9]\d{0,2}(?:\.\d{3}){2,})")
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")
_NUMBER = re.compile(r"[+-]?\d+(?:\.\d*)?(?:[eE][+-]?\d{1,9})?")
_SERIES = re.compile(r"\[?-?\d+(?: ?[,;|] ?-?\d+)+\]?")
_LABELLED = re.compile(r"(?:\A|\n|\. )(?:the )?(?:final )?answer(?: is:?| ?:) *(.+)\Z", re.IGNORECASE)
_THOUSANDS = re.compile(r",\\! ?|\{,\}")
# The parser forgives a reply much that would be a guess here: a list, a range or a date, a base, a variable.
_ARITHMETIC = re.compile(r"(?!\d+(?:-\d+)+$|\d+/\d+/\d+$|\(\d+\)$)(?:\\[A-Za-z]++|[\d\s.+*/^!(){}×·÷²³-])++")
_WITH_UNIT = re.compile(r"-?[\d,]+(?: [A-Za-z]{3,})+|-?[\d,]+ \([A-Za-z ]+\)")
_TEXT_UNIT = re.compile(r"\$?-?[\d,]+(?:\\[, ]| |~)?\\(?:text|mbox) ?\{[A-Za-z ]+\}(?:\^\{?[23]\}?)?\$?")


def has_answer(value: object) -> bool:
    return not is_blank(value) and not (isinstance(value, str) and value.strip().lower() in _MISSING)


def read_answers(value: object) -> tuple[int, ...]:
    """Every accepted answer in a cell, or RowError."""
    if type(value) is int and -EXACT_IN_A_FLOAT < value < EXACT_IN_A_FLOAT:
        return (value,)
    if type(value) is str and len(value) < 16 and value.isdecimal():
        return (int(value),)
    items = value if isinstance(value, list) else [value]
    if len(items) > _MOST_ACCEPTED:
        raise RowError(f"the row accepts more than {_MOST_ACCEPTED} answers, which is the limit")
    answers: list[int] = []
    for item in items:
        answers += _from_text(item) if isinstance(item, str) else [_from_number(item)]
    return tuple(dict.fromkeys(answers))


def _from_number(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        raise _not_integer(value)
    number = Decimal(value)
    if not number.is_finite():
        raise _not_integer(value)
    if number and number.adjusted() >= MAX_ANSWER_DIGITS:
        raise _too_long()
    if number != number.to_integral_value():
        raise _not_integer(value)
    if (isinstance(value, float) or _omits_digits(number)) and number.copy_abs() >= EXACT_IN_A_FLOAT:
        raise _rounded(value)
    return int(number)


def _from_text(text: str) -> list[int]:
    final = _final_part(text)
    if len(final) > _LONGEST_ANSWER:
        raise _too_long() if final.strip().lstrip("-").isdigit() else _not_integer(text)
    final = _REMARK.sub("", " ".join(final.split()))
    if _TEXT_UNIT.fullmatch(final):
        return [_parsed(final, final)]
    return [_integer(_undress(part), final) for part in _alternatives(final)]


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
    return _ALTERNATIVE.split(text)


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


def _integer(text: str, original: str) -> int:
    if grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped[1], "")
    elif _DOT_GROUPED.fullmatch(text):
        text = text.replace(".", "")
    elif _AMBIGUOUS.fullmatch(text):
        raise RowError(
            f"the answer {shown(original)} is not a plain integer; if the dot marks thousands, leave it out"
        )
    if _SERIES.fullmatch(text):
        raise RowError(f"the answer {shown(original)} is not an integer (write alternatives as '3 or 5')")
    if not _NUMBER.fullmatch(text):
        if _ARITHMETIC.fullmatch(text) or _WITH_UNIT.fullmatch(text):
            return _parsed(text, original)
        raise _not_integer(original)
    number = Decimal(text)
    answer = _from_number(number)
    if _omits_digits(number) and (len(number.as_tuple().digits) > 2 or abs(answer) >= _SHOWN_IN_FULL):
        raise _rounded(original)
    return answer


def _parsed(text: str, original: str) -> int:
    if (value := read_integer(text)) is not None:
        return value
    within = f" of at most {MAX_ANSWER_DIGITS:,} digits" if re.search(r"\^\{?\d{4}|\d{4}!", text) else ""
    raise RowError(f"{_not_integer(original)}{within}")


def _omits_digits(number: Decimal) -> bool:
    """True of 1.23E+5, whose last three digits are not written."""
    return int(number.as_tuple().exponent) > 0


def _not_integer(value: object) -> RowError:
    return RowError(f"the answer {shown(value)} is not an integer")


def _too_long() -> RowError:
    return RowError(f"the answer has more than {MAX_ANSWER_DIGITS:,} digits, which is the limit")


def _rounded(value: object) -> RowError:
    return RowError(f"the answer {shown(value)} may have been rounded; write all its digits, as text")
