"""TeX to MathML, as a tree of allowed elements that the page builds node by node."""

import re
from typing import TYPE_CHECKING, TypeAlias

import msgspec

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

MAX_FORMULA_CHARS = 1500
MAX_DEPTH = 40

# The page splits text with this same pattern, so it must mean the same in JavaScript. Each
# alternative gives up at the next opener of its kind, which keeps the search linear.
PIECES = "|".join(
    (
        r"```[\s\S]*?(?:```|(?![\s\S]))",
        r"`[^`\n]+`",
        r"\\[\\$]",
        r"\\\[(?:[^\\]|\\[^\[\]]){1,1500}\\\]",
        r"\\\((?:[^\\]|\\[^()]){1,1500}\\\)",
        r"\$\$[^$]{1,1500}\$\$",
        r"\$(?![0-9][^$\n]{0,500} \$)(?:[^$\\\n]|\\[^\n]){1,500}\$(?![0-9])",  # but not prices
        r"\\begin\{(?:align|equation|gather)\*?\}(?:(?!\\begin\{(?:align|equation|gather)\*?\})[\s\S]){1,1500}?"
        r"\\end\{(?:align|equation|gather)\*?\}",
        r"\\boxed\{(?:[^{}]|\{[^{}]{0,100}\}){1,200}\}",
    )
)

# A macro can expand without bound, and so can a repeat count.
_EXPANDS = re.compile(
    r"\\(?:(?:re)?new(?:command|environment)|def|let|DeclareMathOperator)(?![a-zA-Z])|\*\s*\{"
)
_ALIGNED = re.compile(r"(\\(?:begin|end))\{(?:aligned|align)\}")
_CHARACTER = re.compile(r"&#x([0-9A-Fa-f]{1,5});")
_PLAIN_VALUE = re.compile(r"[a-z0-9.+ -]{1,40}")
_TAGS = frozenset(
    {"mi", "mn", "mo", "mtext", "mspace", "mrow", "mstyle", "mfrac", "msqrt", "mroot", "menclose"}
    | {"msub", "msup", "msubsup", "munder", "mover", "munderover", "mtable", "mtr", "mtd"}
)
_ATTRIBUTES = frozenset(
    {"accent", "columnalign", "displaystyle", "fence", "form", "largeop", "linethickness", "mathvariant"}
    | {"maxsize", "minsize", "movablelimits", "notation", "stretchy", "width"}
)
_LENGTHS = ("width", "minsize", "maxsize", "linethickness")
_SMALL_LENGTH = re.compile(r"[0-4](?:\.[0-9]+)?(?:em|ex|pt|px)?")

Node: TypeAlias = "tuple[str, dict[str, str], str | list[Node]]"


class Typesetter:
    """Converts each distinct formula once, until its budget of TeX characters is spent."""

    def __init__(self) -> None:
        self._budget = 0
        self.formulas: dict[str, msgspec.Raw] = {}  # by source, delimiters included; null if it failed

    def grant(self, chars: int) -> None:
        self._budget += chars

    def add(self, text: str) -> None:
        if self._budget <= 0 or not ("\\" in text or "$" in text):
            return
        for match in re.finditer(PIECES, text):
            source = match[0]
            if source[0] == "`" or len(source) == 2 or source in self.formulas:
                continue
            self.formulas[source] = msgspec.Raw(msgspec.json.encode(typeset(*_bare(source))))
            self._budget -= len(source)
            if self._budget <= 0:
                return


def _bare(source: str) -> tuple[str, str]:
    """The TeX inside the delimiters, and how it is displayed."""
    if source.startswith(("$$", r"\[", r"\(")):
        return source[2:-2], "inline" if source[1] == "(" else "block"
    return source[1:-1] if source.startswith("$") else source, "inline"


def typeset(tex: str, display: str = "inline") -> "Node | None":
    """None where the formula is better shown as it was written."""
    if len(tex) > MAX_FORMULA_CHARS or _EXPANDS.search(tex):
        return None
    from latex2mathml.converter import convert_to_element

    try:
        return _allowed(convert_to_element(_ALIGNED.sub(r"\1{align*}", tex), display=display), MAX_DEPTH)
    except Exception:  # on malformed TeX the converter raises built-in errors as well as its own
        return None


def _allowed(element: "Element", depth: int) -> Node:
    if not depth:
        raise ValueError("nested too deeply")
    tag = element.tag if element.tag in _TAGS else "mrow"
    attributes = {name: value for name, value in element.attrib.items() if _is_allowed(name, value)}
    if not len(element):
        return tag, attributes, _text(element.text or "")
    children = [_allowed(child, depth - 1) for child in element]
    return children[0] if tag == "mrow" and len(children) == 1 else (tag, attributes, children)


def _is_allowed(name: str, value: str) -> bool:
    return name in _ATTRIBUTES and bool(
        (_SMALL_LENGTH if name in _LENGTHS else _PLAIN_VALUE).fullmatch(value)
    )


def _text(text: str) -> str:
    from latex2mathml.symbols_parser import convert_symbol

    # The converter leaves the bracket of \Bigl\lfloor unconverted.
    if text.startswith("\\") and (code := convert_symbol(text)):
        return chr(int(code, 16))
    return _CHARACTER.sub(_character, text)


def _character(reference: re.Match[str]) -> str:
    code = int(reference[1], 16)
    return reference[0] if 0xD800 <= code <= 0xDFFF else chr(code)
