"""A board's table of models by datasets as LaTeX, which needs no package."""

import re
import unicodedata
from string import ascii_letters

from runner.comparison.board import Board
from runner.core.textfiles import printable
from runner.reports.overview import overview, split_marks

# LaTeX makes \@nodocument \relax once a document has begun. Alone, the table gets a page of its own size.
_OPENING = r"""% Compile this alone, or input it in a paper's table environment.
\expandafter\ifx\csname @nodocument\endcsname\relax \def\aimoend{}\else
\documentclass{article}\begin{document}\setbox0\hbox\bgroup
\def\aimoend{\egroup\pdfpagewidth\dimexpr\wd0+2in\relax
\pdfpageheight\dimexpr\ht0+\dp0+2in\relax\shipout\box0\end{document}}\fi"""
# A table that is wider than the text is set smaller and, if it still is, its long labels are folded.
_CLOSING = r"""\def\aimolabel#1{#1}\sbox2{\aimotable}
\ifdim\wd2>\linewidth \footnotesize\tabcolsep=3pt \sbox2{\aimotable}\fi
\ifdim\wd2>\linewidth \def\aimolabel#1{\hspace*{7em}}\sbox2{\aimotable}%
\edef\aimowidth{\the\dimexpr7em\ifdim\wd2<\linewidth+\linewidth-\wd2\fi\relax}%
\def\aimolabel#1{\parbox[t]{\aimowidth}{\raggedright\hangindent1em #1\strut}}\sbox2{\aimotable}\fi
\parbox{\wd2}{\raggedright\usebox2\par\smallskip\footnotesize"""
_SHORT_LABEL = 12
_SPECIALS = {
    **{mark: f"\\{mark}" for mark in "_%&#${}"},
    **{mark: f"{{{mark}}}" for mark in "[*`'"},  # or they would join the \\ or the character before them
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
_GREEK = "αβγδεζηθικλμνξπρστυφχψω"


def board_latex(board: Board) -> str:
    (headings, *body), notes = overview(board).narrowed()
    columns = "l" + "r" * len(board.datasets) + "|r" * bool(board.means)
    lines = [
        _OPENING,
        r"\begingroup\def\aimotable{%",
        rf"\begin{{tabular}}{{{columns}}}",
        r"\hline",
        " & ".join(map(_escaped, headings)) + r" \\",
        r"\hline",
        *(" & ".join([_label(label), *map(_figure, entries)]) + r" \\" for label, *entries in body),
        r"\hline",
        r"\end{tabular}}%",
        _CLOSING,
        *(rf"{_breakable(note)}\par" for note in notes),
        r"}\endgroup\aimoend",
    ]
    return "\n".join(lines) + "\n"


def _label(label: str) -> str:
    return _escaped(label) if len(label) <= _SHORT_LABEL else rf"\aimolabel{{{_breakable(label)}}}"


def _breakable(text: str) -> str:
    """Escaped, and free to be folded after a slash or an underscore, and within a very long word."""
    pieces = re.findall(r"(?s).+?(?:(?<=[/_])|(?<=\w{4})\w{12}(?=\w)|\Z)", text)
    return r"\allowbreak{}".join(map(_escaped, pieces))


def _figure(entry: str) -> str:
    """Its marks hang in the margin, so that the digits stay in line."""
    figure, marks = split_marks(entry)
    return figure.replace("-", "--") + (rf"\rlap{{$^{{{marks}}}$}}" if marks else "")


def _escaped(text: str) -> str:
    return re.sub("-(?=-)", "-{}", "".join(map(_character, unicodedata.normalize("NFC", printable(text)))))


def _character(character: str) -> str:
    """One that the standard fonts lack would stop pdflatex, so it is given by its code point."""
    if character.isascii():
        return _SPECIALS.get(character, character)
    parts = unicodedata.normalize("NFD", character)
    if parts[0] in ascii_letters and (accent := _ACCENTS.get(parts[1:])):
        return f"\\{accent}{{{parts[0]}}}"
    if character in _GREEK:
        name = unicodedata.name(character).split()[-1].lower()
        return f"$\\{name.replace('lamda', 'lambda')}$"
    return f"(U+{ord(character):04X})"
