"""Restores LaTeX that JSON took for an escape: `\\frac` behind one backslash is a form feed and `rac`."""

import re

_LETTERS = {"\a": "a", "\b": "b", "\f": "f", "\v": "v", "\r": "r", "\t": "t", "\n": "n"}
# White space is ordinary text too, so it counts only before the rest of a command that is no word.
_ANYWHERE = re.compile(
    r"[\a\b](?=[a-z])"
    r"|\f(?=(?:rac|orall|box|ootnotesize)(?![a-z]))"
    r"|\v(?=(?:ec|ar(?:phi|epsilon|theta|nothing)|dots|space|phantom)(?![a-z]))"
    r"|\r(?=(?:ight(?:arrow)?|ho|floor|ceil|[vV]ert|brace)(?![a-z]))"
    r"|\t(?=(?:imes|heta|ext(?:bf|it|rm|sf|tt|style|normal|up)?|riangle|frac|binom|ilde|herefore)(?![a-z]))"
    r"|\n(?=(?:abla|otin|leq|geq|ewline|oindent|subseteq|exists)(?![a-z]))"
    r"|(?:(?<=\b[a-zA-Z] )|(?<=[\d})] ))\n(?=(?:eq|mid) ?(?:-?\d|\\|(?<= )[a-zA-Z]\b))"
)
_IN_MATHS = re.compile(
    r"[\f\v](?=[a-z])|\r(?=ight|(?:angle|ule|ank|times|m)(?![a-z]))"
    r"|(?<![\n\t])\t(?=ext|riangle|(?:o|op|anh?|au|ag|iny|hinspace|woheadrightarrow)(?![a-z]))"
    r"|\n(?=(?:eq|mid|eg|ot)(?![a-z]))"
    # A line may well begin with a variable e or u, but not between two operands or after a space.
    r"|(?:(?<=[\w})])|(?<=[\w})] ))\n(?=e(?: ?\d| -\d| [a-zA-Z]\b| ?\\(?!cdot|times|[lg]e|in\b)))"
    r"|(?:(?<=[ ({])|(?<=\A\$))\n(?=u(?![a-z]))"
)
# A formula that is set on several lines has real line breaks, which only a longer command outweighs.
_ON_LINES = re.compile(r"\\\\|\n(?![a-z])")
_MATHS = re.compile(
    r"\$\$[^$]{1,2000}+\$\$|\$[^$]{1,500}+(?<! )\$(?!\d)|\\[(\[](?:[^\\]|\\[^()\[\]]){1,2000}+\\[)\]]"
)
_CUE = re.compile(r"[\a-\r][a-z]")


def with_latex_restored(text: str) -> str:
    """The text with a backslash and a letter for each control character that plainly stands for them."""
    if not _CUE.search(text):
        return text
    return _MATHS.sub(_restored_maths, _ANYWHERE.sub(_command, text))


def _restored_maths(maths: re.Match[str]) -> str:
    kept = ("\ne", "\nu") if _ON_LINES.search(maths[0]) else ()

    def restored(control: re.Match[str]) -> str:
        word = maths[0][control.start() : control.start() + 3]
        return control[0] if word[:2] in kept and not word[2:].isalpha() else _command(control)

    return _IN_MATHS.sub(restored, maths[0])


def _command(control: re.Match[str]) -> str:
    before = control.string[max(control.start() - 2, 0) : control.start()]
    has_backslash = before.endswith("\\") and before != "\\\\"  # some files have it as well
    return ("" if has_backslash else "\\") + _LETTERS[control[0]]
