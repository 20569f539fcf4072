"""From a short piece of LaTeX, Markdown or plain text to the integer that it denotes."""

import re
from contextlib import suppress
from itertools import islice

from runner.core.records import MAX_ANSWER_DIGITS
from runner.scoring.values import MAX_VALUE_CHARS
from runner.scoring.values.arithmetic import evaluate
from runner.scoring.values.expressions import NUMBER_WORDS
from runner.scoring.values.leaves import is_unsolved
from runner.scoring.values.tokens import tokenize, with_plain_digits

_PLAIN = re.compile(rf"-?[0-9]{{1,{MAX_ANSWER_DIGITS}}}")
_TIGHT_COMMA = re.compile(r"(?:\{,\}|,\\!) ?")
_SIGNS = str.maketrans(
    {"−": "-", "–": "-", "—": " ; ", "×": "*", "·": "*", "⋅": "*", "÷": "/", "⁄": "/", "≡": "=", "、": ","}
    | {"≠": "\\ne ", "±": "\\pm ", "٬": ",", "٫": ".", "Ġ": " ", "Ċ": " ", "▁": " "}
    | {"√": "\\sqrt ", "π": "\\pi ", "∞": "\\infty ", "≈": "\\approx ", "~": " ", "&": " "}
    | dict.fromkeys('$€£¥₹°%`"“”✅✓✔☑∎□■🎉\ufe0f\u200b\u2060\ufeff', "")
)
_WRAPPER = re.compile(
    r"\\(?:text(?:bf|it|rm|sf|tt|normal|up)?|math(?:bf|rm|it|sf|tt|bb)|boldsymbol|bm|pmb|[mhf]box|boxed"
    r"|underline|emph|operatorname|num|ensuremath)\s?\{([^{}]*)\}"
)
_DRESSING = re.compile(
    r"\\(?:(?:left|right|[bB]igg?[lr]?|(?:display|text)style|q?quad|[lL]arge|LARGE|[hH]uge|bf|rm|mathbf|degree"
    r"|checkmark|(?:black)?square|[lr]angle(?!.))(?![a-zA-Z])|[,;: ()\[\]\\]"
    r"|(?:(?:text)?color|hspace|phantom|tag|label)\{[^{}]{0,20}\}"
    r"|(?:begin|end)\{(?:align|equation|gather)[a-z]{0,2}\*?\})"
    r"|\^ ?(?:\\circ|\{ ?\\circ ?\})|</?(?:b|i|u|p|strong|em|code|span|math|br ?/?)>"
)
# Each has a cue that any match of it holds. A search for that is many times faster, and mostly fails.
_SPELLINGS = tuple(
    (re.compile(cue), re.compile(pattern), replacement)
    for cue, pattern, replacement in (
        (r"\*\*", r"(?<=[\d)])\*\*(?=[\d(])", "^"),
        # Emphasis, and GSM8K's calculator notes
        ("[*_<>][*_<>]", r"\*\*+|__+|<<[^<>=]{1,80}=[^<>]{1,40}>>|<<|>>", " "),
        ("[>»⟩】」]", r"[<«⟨【「] ?(-?\d+(?:,\d{3})*) ?[>»⟩】」]", r" \1 "),  # a template's brackets
        ("[<>!]=", r"[<>]=|(?<!\d)!=", r"\\ne "),  # no inequality states a value
        (r"\\[cta]| x ", r"\\(?:cdot|times|ast)(?![a-z])|(?<=\d) x (?=\d)", "*"),
        (r"\\div", r"\\div\b", "/"),
        ("equiv", r"\\equiv(?![a-z])", "="),
        (r"\\[dtc]", r"\\[dtc](frac|binom)", r"\\\1"),
        ("sqrt", r"(?<![\\a-z])sqrt", r"\\sqrt"),
        ("mod", r"\\pmod ?(?:\{[^=]{0,30}\}|\d+)|\( ?\\?b?mod(?:ulo)?\b[^()]{0,30}\)", " "),
        ("mod", r"(?:\\b?|\b)mod(?:ulo)?(?![a-z])", r"\\bmod "),
        ("_", r"(?<=\d)_(?:\{ ?\d{1,2} ?\}|\d{1,2}(?!\d))", ""),  # the base that the problem asked for
        (r"[eE][+\d]", r"(?<=\d)[eE]\+?(\d{1,4})\b", r"*10^\1"),
        ("thousand|千", r"(?<=\d) ?(?:thousand\b|千)", "*10^3"),
        ("万", r"(?<=\d) ?万", "*10^4"),
        (
            r"[,.]\d{3}",
            r"\b\d\d?(?:,\d\d)+,\d{3}\b|\b\d{1,3}(?:\.\d{3}){2,}\b",
            lambda n: re.sub("[,.]", "", n[0]),
        ),
        ("million", r"(?<=\d) million\b", "*10^6"),
        ("billion", r"(?<=\d) billion\b", "*10^9"),
        (r"\d[ ^{]*[snrt]", r"(?<=\d) ?\^? ?\{? ?(?:st|nd|rd|th)\b ?\}?", " "),
        (r"[A-E]\)", r"^ ?(?:\([A-E]\)|[A-E]\)) ?(?=[-\d\\])", ""),  # a multiple-choice letter
    )
)
_GROUPED = re.compile(r"(?<![\d.])(?<!\d,)\d{1,3}([, _'])\d{3}(?:\1\d{3})*+(?!\d|,\d)")
# A bracket of nothing but arithmetic, set apart from the number before it.
_BRACKET_APART = re.compile(
    r"(?<=[\d}!]) \((?=[^()]{0,60}[-+*/^!\\(])(?=[^()]{0,60}(?:\d|\\pi))"
    r"((?:[-+*/^!{}\d ]|\\(?:frac|sqrt|binom|pi)|[a-z](?![a-z])|\([^()=]{1,60}\)){1,120}+)\)"
)
_RANGE_OR_SHARE = re.compile(r"\d+[-/]\d+")
_LONE_NUMBER = re.compile(r"(?<![\d^*/.])-?\d{1,30}\Z")
# Where mathematics gives way to prose: a word, an aside in brackets, a dash or a stop.
_PROSE = re.compile(
    r"(?<![\\A-Za-z])[^\W\d_]{2}|[\u0400-\u1fff\u3040-\u9fff\uac00-\ud7af]|(?<=[\d}!]) \((?! ?-?\d+ ?\))"
    r"|;|\.(?!\d|\\overline|\\dot|\\bar)|。"
    r"|(?<=\d) (?:[mgsLh]|[CF]|a|I)\b(?! ?[-+*=(])"
)
_OR = "or|oder|ou|o|oppure|или|au|或者?|または|か|또는|หรือ|या|বা|أو"
_AND_OR_TO = "and|und|et|y|и|和|to|through|bis|до"
# `over`, `root` and the like are everyday words too, so they count only before something to work on.
_OPERAND = (
    r"(?: ?[-\d\\(]| (?:[b-z]|pi|of|(?:the )?(?:square |cube )?root|one|two|three|four|five|six"
    r"|seven|eight|nine|ten)\b)(?![\d,]* (?:hour|day|week|month|year))"
)
CHANGES_VALUE = re.compile(
    rf"(?i)(?:(?:{_OR}|{_AND_OR_TO}) ?(?:(?:maybe|perhaps|possibly|about) )?[-\d\\]"
    rf"|([^\W\d]{{2,20}}+),? (?:{_OR}) \d+ \1\b"
    r"|or (?:more|less|fewer|so)\b|(?:pi|squared|cubed|factorial|and a half|to the power)\b"
    r"|(?:thirds|fifths|(?:halves|quarters) of|(?:third|fifth)(?![- ](?!of)[a-z]))\b"
    rf"|(?:root|over|plus|minus|choose|out of|point|ln|log|sin|cos|tan|exp)(?:_|{_OPERAND})"
    r"|(?:times|divided by) ?(?:[\d\\]|pi\b|(?:the )?(?:square |cube )?root\b)|分之"
    r"|(?:hours?|minutes?|feet|ft) (?:and )?\d)"
)
# What follows the first term of a sum that has units in it: `600 (wine) + 1800 (beer) =`.
_REST_OF_SUM = re.compile(r"[^,;:=\d]{0,30}(?:[+*/]|[-x] ) ?\d[^=;,]{0,200}=")
_NEXT_EQUATION = re.compile(r"(?:(?:or|and) )?[a-zA-Z]{1,2} ?=")
_UNIT = re.compile(
    r"(?:[ckm]m|[km]g|m[lLis]|ft|in|lbs?|oz|hrs?|mph|min|sec|deg(?:rees)?|units?)\b"
    r"|[^\x00-\x7f]"
)
_ALTERNATIVES = re.compile(r",|\b(?:and|or)\b|[<>≤≥≠]|\\(?:[lgn]eq?|in)\b")
_ARGUMENTS = re.compile(r"[({][^(){}]*[)}]")
_NAMES_SUM = re.compile(r"[a-z] ?\+ ?[a-z] ?\Z")
_COPULA = re.compile(r"=|\b(?:is|are|equals)\b:?|(?<=[^\W\d]) ?:|[为是]:?")
_ONE_EQUATION = re.compile(r"(?=[^=]*[A-Za-z])([^=]{1,200})= ?(0(?![\d.]))?[^=]*")
_EDGES = " .,:*_'"


def undress(piece: str) -> str:
    """The piece without formatting, with one spelling for each operator."""
    if not piece.isascii():
        piece = with_plain_digits(piece)
    piece = _TIGHT_COMMA.sub(",", piece).replace("\\!", "").replace("\\$", "").replace("\\%", "")
    piece = _DRESSING.sub(" ", piece.translate(_SIGNS))
    for _ in range(4):
        piece, unwrapped = _WRAPPER.subn(r" \1 ", piece)
        if not unwrapped:
            break
    piece = " ".join(piece.split())
    for cue, pattern, replacement in _SPELLINGS:
        if cue.search(piece):
            piece = pattern.sub(replacement, piece)
    piece = _GROUPED.sub(lambda number: number[0].replace(number[1], ""), piece)
    piece = " ".join(piece.split()).rstrip(_EDGES).lstrip(" :*_'")
    return _BRACKET_APART.sub(_joined_if_factor, piece) if " (" in piece else piece


def _joined_if_factor(bracket: re.Match[str]) -> str:
    """The bracket of `12 (3 + 9)` restates the number. That of `7^3 (5^4 - 4^4)` multiplies it."""
    number = _LONE_NUMBER.search(bracket.string, max(bracket.start() - 32, 0), bracket.start())
    is_aside = number and (_RANGE_OR_SHARE.fullmatch(bracket[1]) or evaluate(bracket[1]) == int(number[0]))
    return bracket[0] if is_aside else bracket[0].lstrip()


def leading_maths(piece: str) -> str | None:
    """The mathematics that `piece` starts with, or None if it starts with prose."""
    return _leading(undress(piece))


def _leading(plain: str) -> str | None:
    if plain.lower() in NUMBER_WORDS:
        return str(NUMBER_WORDS[plain.lower()])
    prose = _PROSE.search(plain)
    head, rest = (plain[: prose.start()], plain[prose.start() :]) if prose else (plain, "")
    if not any(map(str.isdigit, head)) and "\\pi" not in head and "\\infty" not in head:
        return None
    if worked := _REST_OF_SUM.match(rest):
        return _leading(rest[worked.end() :].strip()) if rest.count("=") < 20 else plain
    if rest[:1].isalpha() and head.endswith("-") and head[-2:-1].isdigit():
        return None  # a 3-digit number
    glued = head[-1].isdigit() and rest[:1].isalpha() and not _UNIT.match(rest)
    if glued or head.rstrip().endswith(("+", "/")) or ("=" in head and _NEXT_EQUATION.match(rest)):
        return plain
    if CHANGES_VALUE.match(rest):
        return f"{head} ?"  # mathematics, but with no single value
    return head.rstrip(_EDGES + "(").removesuffix(" -")


def is_equation(maths: str, *, is_asserted: bool = False) -> bool:
    """Whether undressed mathematics is an equation still to be solved, whose right side is no answer."""
    if sides := _ONE_EQUATION.fullmatch(maths):
        with suppress(ValueError):  # too many tokens
            return is_unsolved(tokenize(sides[1]), equals_zero=bool(sides[2]), is_asserted=is_asserted)
    return False


def integer_of(maths: str) -> int | None:
    """The value of undressed mathematics; of its last side, if it is a chain of equalities."""
    if _PLAIN.fullmatch(maths):
        return int(maths)
    *left, right = maths.split("=")
    is_list = any(_ALTERNATIVES.search(_ARGUMENTS.sub("", side)) for side in left[1:])
    if is_list and not _NAMES_SUM.search(left[-1]):  # m = 3, n = 22, m + n = 25
        return None
    if is_equation(maths, is_asserted=True):
        return None
    right = right.rstrip(_EDGES).lstrip(" *")
    if right.count(")") > right.count("(") or right.count("}") > right.count("{"):
        right = right.rstrip(" )}")
    value = evaluate(right)
    if value is None and len(left) == 1 and re.fullmatch(r"[a-zA-Z](?: ?\+ ?[a-zA-Z])*", right):
        return evaluate(left[0])  # 125 = m + n
    return value


def whole_value(piece: str) -> int | None:
    """The integer in a box, tag or field, which may name it first: `\\text{Area} = 12 \\text{ cm}^2`."""
    piece = piece.strip()
    if _PLAIN.fullmatch(piece):
        return int(piece)
    if len(piece) > MAX_VALUE_CHARS:
        return None
    plain = undress(piece)
    if is_equation(plain):
        return None
    maths = _leading(plain)
    value = None if maths is None else integer_of(maths)
    return _named_value(plain) if value is None else value


def _named_value(plain: str) -> int | None:
    """The first mathematics to follow `=`, `is` or the like."""
    for copula in islice(_COPULA.finditer(plain), 4):
        rest = plain[copula.end() :].strip()
        if copula[0] == "=" and _ALTERNATIVES.search(rest):
            return None
        if (maths := _leading(rest)) is not None:
            return integer_of(maths)
    return None
