"""Finding TeX in text, and turning it into MathML. The page keeps only listed elements of that."""

import html
import re
from collections.abc import Iterable

from math_core import LatexError, LatexToMathML

MAX_FORMULA_CHARS = 1500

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
    r"\\(?:(?:(?:re)?new|provide)(?:command|environment)|[gex]?def|let|DeclareMathOperator)(?![a-zA-Z])|\}\{\*\{"
)
_NUMBERED = re.compile(r"(\\(?:begin|end)\{(?:align|equation|gather))\}")
# The converter would print the extra space that a line break asks for, as in \\[2pt].
_SPACED_BREAK = re.compile(r"\\\\\*?\[ *[-+]?[0-9.]+ *(?:pt|mm|cm|in|ex|em|mu|bp|pc|\\[a-z]+) *\]")
_HTML_ENTITY = re.compile(r"&(?!amp;|lt;|gt;|quot;)\w+;")
_STYLE = re.compile(r"(<[^<>]*) style=")
_MACROS = {
    "substack": r"\begin{subarray}{c}#1\end{subarray}",
    "tag": r"\qquad\text{(#1)}",
    "wideparen": r"\overset{\frown}{#1}",
    "mbox": r"\text{#1}",
    "hbox": r"\text{#1}",
    "emph": r"\textit{#1}",
}
_CONVERTER = LatexToMathML(macros=_MACROS, fancy_error=False, allow_unreliable_rendering=True)

Formulas = dict[str, str | None]  # MathML by source, delimiters included; None if it failed


def add_formulas(formulas: Formulas, texts: Iterable[str], budget: int) -> int:
    """Convert each new formula until `budget` characters of TeX are spent. Returns what is left."""
    for text in texts:
        if budget <= 0 or not ("\\" in text or "$" in text):
            continue
        for source in dict.fromkeys(re.findall(PIECES, text)):
            if budget > 0 and source not in formulas and source[0] != "`" and len(source) > 2:
                formulas[source] = typeset(*_bare(source))
                budget -= len(source)
    return budget


def _bare(source: str) -> tuple[str, bool]:
    """The TeX inside the delimiters, and whether it stands on a line of its own."""
    if source.startswith(("$$", r"\[", r"\(")):
        return source[2:-2], source[1] != "("
    return source[1:-1] if source.startswith("$") else source, False


def typeset(tex: str, display: bool = False) -> str | None:
    """None where the formula is better shown as it was written."""
    if len(tex) > MAX_FORMULA_CHARS or _EXPANDS.search(tex):
        return None
    if r"\begin" in tex:
        tex = _NUMBERED.sub(r"\1*}", tex)  # numbers would start again in each formula
    if "[" in tex:
        tex = _SPACED_BREAK.sub(r"\\\\ ", tex)
    try:
        mathml = _CONVERTER.convert_with_local_state(tex, displaystyle=display)
    except LatexError:
        return None
    mathml = _HTML_ENTITY.sub(lambda entity: html.unescape(entity[0]), mathml)  # XML does not know them
    # The page's policy reports a style attribute even in a document that is only parsed.
    return _STYLE.sub(r"\1 css=", mathml) if " style=" in mathml else mathml
