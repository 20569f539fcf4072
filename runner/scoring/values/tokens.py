"""From LaTeX, Unicode or plain text to tokens, with one spelling for each sign. Only formatting is lost."""

import re
import unicodedata

from runner.scoring.values.expressions import FUNCTIONS, is_letter

_MAX_TOKENS = 600
WORD = "`"  # starts the token of a word

_SUPERSCRIPTS = re.compile("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺ⁿ]+")
_SUBSCRIPTS = re.compile("[₀-₉ₙ]+")
_OTHER_DIGIT = re.compile(r"[^\D0-9]")
_GREEK = re.compile("[α-ωΔΘΛΦΩ]")
_SIGNS = str.maketrans(
    {"−": "-", "–": "-", "×": "*", "·": "*", "⋅": "*", "÷": "/", "⁄": "/", "、": ",", "~": " ", "。": "."}
    | {"≠": "\\ne ", "≤": "\\le ", "⩽": "\\le ", "≥": "\\ge ", "⩾": "\\ge ", "±": "\\pm ", "∓": "\\mp "}
    | {"√": "\\sqrt ", "∛": "\\sqrt[3]", "∞": "\\infty ", "≈": "\\approx ", "∈": "\\in ", "∪": "\\cup "}
    | {
        "∩": "\\cap ",
        "∅": "\\emptyset ",
        "⌊": "\\lfloor ",
        "⌋": "\\rfloor ",
        "⌈": "\\lceil ",
        "⌉": "\\rceil ",
    }
    | {
        "⟨": "\\langle ",
        "⟩": "\\rangle ",
        "ℝ": "\\mathbb{R}",
        "ℤ": "\\mathbb{Z}",
        "或": " or ",
        "和": " and ",
    }
    | {"∠": "\\angle "}
    | dict.fromkeys('€£¥₹`"“”✅✓✔☑∎□■\ufe0f\u200b\u2060\ufeff', "")
)
_TEXT = re.compile(r"\\(?:text(?:bf|it|rm|sf|tt|normal|up)?|mathrm|[mh]box|operatorname|emph)\s?\{([^{}]*)\}")
_STYLE = re.compile(r"\\(?:math(?:bf|it|sf|tt)|boldsymbol|bm|pmb|fbox|boxed|underline|vec)\s?(?=\{)")
_MATRIX = re.compile(r"\\begin\{(?:[pb]?matrix|smallmatrix|array\} ?\{[lcr]+)\}(.*?)\\end\{\w+\}")


def _time_of_day(time: re.Match[str]) -> str:
    return f"{int(time[1]) % 12 + 12 * (time[3] in 'pP')}:{time[2] or 0}"


_REWRITES = tuple(
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<=\d)(?:\{,\}|,\\!|\\[, ]) ?(?=\d{3}(?!\d))|\\!", ""),
        (r"(?<![\w.^/])(?<![a-z] )\d{1,3}(?: \d{3})+(?![\d/^])", lambda number: number[0].replace(" ", "")),
        (r"\\(?:begin|end)\{(?:align|equation|gather|cases)[a-z]{0,2}\*?\}|&(?= ?=)", " "),
        (r"\\\\(?:\[\w+\])?", ","),
        (
            r"\\(?:left|right)\.|\\(?:left|right|[bB]igg?[lr]?|(?:display|text)style|[lL]arge)(?![a-zA-Z])",
            "",
        ),
        (r"\\(?:[,;: ()\[\]]|q?quad|bf\b|(?:text)?color\{\w+\}|checkmark|(?:black)?square)|\\?\$", " "),
        (r"(?<=[\w)]) ?\*\* ?(?=[\w(-])", "^"),
        (r"\*\*|\\?%", " "),
        (r"\^ ?(?:\\circ|\{ ?\\circ ?\})|\\degree", "°"),
        (r"\\mathbb ?\{? ?([A-Z]) ?\}|\\mathbb ([A-Z])", r"\\\1\2 "),
        (r"(?<![\d.])(\d+)_(?:\{ ?\d\d? ?\}|\d\d?)", r"\1"),  # the base that the problem asked for
        # 2e+12 may be Euler's number, unlike 2.5e+12 and 1e-12.
        (r"(?<![\w.])(\d+\.\d+|1|\d+(?![eE][-+][1-9]))[eE]([-+]?\d+)\b", r"(\1*10^{\2})"),
        # A decimal as an aside. After a plain number, it is a factor unless it says otherwise.
        (r"(?<=[}\d]) +\( *(?:`?or|`?about|\\approx) *\d*\.\d+ *\) *$", ""),
        (r"(\}|/\d+) +\( *\d*\.\d+ *\) *$", r"\1"),
        (r"(?<=[)\]]) *U *(?=[(\[])", r"\\cup "),
        (r"(?<![A-Za-z])(sin|cos|tan|cot|ln|log)([nx])\b", r"\1 \2"),
        (r"^ *[ABD-Z](?= ?\([^()]+,[^()]+\) *$)", ""),  # a point's name
        (r"^ *\( ?`?([A-E]) ?\)(?: +`?[A-Za-z]{3,}){1,2} *$", r"\1"),  # a choice, and its text
        (r"[(\[] *(⟦[^⟦⟧]*⟧) *[)\]]", r"\1"),
        (r"(?i)(?<![\d.:])(1[0-2]|0?\d)(?: ?: ?(\d\d))? *`?([ap])\.? ?`?m\b(?(2)\.?|\.)", _time_of_day),
        (r"(?<=\d) x (?=\d)", "*"),
        (r"\blog(2|10)\(", r"log_{\1}("),
        (r"(?<=\d)(?:th\b|(?<=1)st\b|(?<=2)nd\b|(?<=3)rd\b|\^\{ ?`(?:st|nd|rd|th) ?\})", ""),
        (r"^ *(?:\( ?`?[A-E] ?\)|[A-E]\)) +(?=[-\d\\])", ""),  # a multiple-choice letter
    )
)
_GROUPED = re.compile(r"(?<![\d.])(?<!\d,)[1-9]\d{0,2}(?:,\d{3})++(?!\d|,\d)")
_REPEATING = re.compile(r"(?<!\d)(\d*+)\.(\d*)\\(?:overline|bar|dot) ?(?:\{(\d+)\}|(\d))")
# Not the end of an exponent, a root or a fraction, as the 2 of x^2 \frac{1}{3} is.
_MIXED = re.compile(
    r"(?<![\w.^/])(?<![a-z^/] )(\d+)"
    r"(?: *\\[dt]?frac *(?:\{ *(\d+) *\}|(\d)) *(?:\{ *(\d+) *\}|(\d))| +(\d+)/(\d+)(?![\d.^]))"
)
_TOKEN = re.compile(r"\d+(?:\.\d+)?|\.\d+|\.\.\.|\\[A-Za-z]+|\\[{}]|[<>]=|`?(?:[A-Za-z]+|[^\W\d_]+)|\S")
_SYNONYMS = {
    spelling: token
    for token, spellings in {
        "*": "\\cdot \\times \\ast",
        "/": "\\div",
        "|": "\\vert \\lvert \\rvert \\mid",
        "<": "\\lt",
        ">": "\\gt",
        ":": "\\colon",
        "\\le": "<= \\leq \\leqslant",
        "\\ge": ">= \\geq \\geqslant",
        "\\ne": "\\neq",
        "\\frac": "\\dfrac \\tfrac \\cfrac",
        "\\binom": "\\dbinom \\tbinom",
        "\\{": "\\lbrace",
        "\\}": "\\rbrace",
        "\\setminus": "\\backslash \\smallsetminus",
        "\\emptyset": "\\varnothing",
        "\\phi": "\\varphi",
        "\\lambda": "\\lamda",
        "\\epsilon": "\\varepsilon",
        "l": "\\ell",
        "\\infty": "inf infinity oo",
        "\\bmod": "\\mod",
        "`or": "\\lor \\vee",
        "`and": "\\land \\wedge",
        "`...": "... \\dots \\ldots \\cdots",
    }.items()
    for spelling in spellings.split()
} | {name[1:]: name for name in (*FUNCTIONS, "\\sqrt", "\\pi", "\\theta", "\\alpha", "\\lambda")}
_SCALES = {"hundred": "100", "thousand": "1000", "million": "1000000", "billion": "1000000000"}
_SHORT_WORDS = re.compile("[Nn]o|NO|or|is|if|of|to|as|at|in|cm|mm|km|kg|ft|lb|oz|m[lL]|sq|mph|hrs|lbs")


def tokenize(text: str) -> list[str]:
    """The tokens, or ValueError if there are too many."""
    text = _respelt(text)
    tokens: list[str] = []
    for found in _TOKEN.finditer(text):
        tokens += _spelt(found[0], text[found.start() - 1 : found.start()])
        if len(tokens) > _MAX_TOKENS:
            raise ValueError
    while tokens[-1:] in (["."], [","]):
        tokens.pop()
    return _with_subscripts(tokens) if "_" in tokens else tokens


def with_plain_digits(text: str) -> str:
    """The text with ASCII for the digits of any script, for raised ones and for those of signs such as ½."""
    text = re.sub("(?=[¼-¾⅐-⅞])", " ", _SUPERSCRIPTS.sub(r"^{\g<0>}", text))
    return _OTHER_DIGIT.sub(lambda digit: str(int(digit[0])), unicodedata.normalize("NFKC", text))


def _respelt(text: str) -> str:
    text = text.translate(_SIGNS)
    if not text.isascii():
        text = with_plain_digits(_SUBSCRIPTS.sub(r"_{\g<0>}", text)).translate(_SIGNS)
        text = _GREEK.sub(_greek_command, text)
    if "\\\\" in text and not re.search(r"(?<!\\)\\[a-zA-Z]", text):
        text = text.replace("\\\\", "\\")  # as in JSON that nobody decoded
    text = _STYLE.sub("", " ".join(text.split()))
    for _ in range(3):
        text = _TEXT.sub(_marked_words, text)
    text = _MATRIX.sub(_rows, text) if "\\end" in text else text
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return _MIXED.sub(_mixed_number, _REPEATING.sub(_repeating_decimal, _without_thousands(text)))


def _greek_command(letter: re.Match[str]) -> str:
    name = unicodedata.name(letter[0]).rpartition(" ")[2]
    return f"\\{name.lower() if letter[0].islower() else name.title()} "


def _marked_words(text: re.Match[str]) -> str:
    is_maths = re.search(r"[\d=`]", text[1])
    return f" {text[1] if is_maths else re.sub(r'(?<![^ (/.-])(?=[A-Za-z])', WORD, text[1])} "


def _rows(matrix: re.Match[str]) -> str:
    rows = filter(str.strip, re.split(r"\\\\(?:\[\w+\])?", matrix[1]))
    return f"⟦{' ; '.join(rows).replace('&', ', ')}⟧"


def _without_thousands(text: str) -> str:
    """No member of a list starts with 0. Other commas group digits only where they cannot be a list's."""
    could_be_list = "," in _GROUPED.sub("", text) or re.search(r"[(\[⟦^/]|\\[{ls]", text)
    return _GROUPED.sub(lambda n: n[0] if could_be_list and ",0" not in n[0] else n[0].replace(",", ""), text)


def _repeating_decimal(number: re.Match[str]) -> str:
    whole, fixed, period = number[1] or "0", number[2], number[3] or number[4]
    return f"({whole}.{fixed}0+{period}/{'9' * len(period)}{'0' * len(fixed)})"


def _mixed_number(number: re.Match[str]) -> str:
    whole, above, below = filter(None, number.groups())
    is_proper = (len(above), above) < (len(below), below)
    return f"({whole}+{above}/{below})" if is_proper else f"{whole} ? "  # a sum or a product: no telling


def _spelt(token: str, before: str) -> list[str]:
    letters = token.removeprefix(WORD)
    if letters in _SYNONYMS:
        return [_SYNONYMS[letters]]
    if letters.lower() in _SCALES:
        return ["*", _SCALES[letters.lower()]]
    if not letters.isalpha() or token in ("`e", "`i"):
        return [letters]
    if token == letters and letters.isascii() and _is_product(letters, before):
        return list(letters)
    return [WORD + letters]


def _is_product(letters: str, before: str) -> bool:
    """Whether letters outside \\text are variables side by side, such as mn, abc or the RC of 2RC."""
    if _SHORT_WORDS.fullmatch(letters):
        return False
    if len(letters) < 3 or before.isdigit():
        return True
    is_in_order = list(letters) == sorted(set(letters)) and (len(letters) == 3 or letters.startswith("abc"))
    return letters.islower() and (is_in_order or not re.search("[aeiouy]", letters)) and letters != "any"


def _with_subscripts(tokens: list[str]) -> list[str]:
    """A subscript is part of its letter's name."""
    joined: list[str] = []
    ahead = tokens[::-1]
    while ahead:
        token = ahead.pop()
        if token != "_" or not (joined and is_letter(joined[-1]) and ahead):
            joined.append(token)
            continue
        subscript = [ahead.pop()]
        while ahead and subscript.count("{") > subscript.count("}"):
            subscript.append(ahead.pop())
        joined[-1] += "_" + re.sub(r"[{}\\`]", "", "".join(subscript))
    return joined
