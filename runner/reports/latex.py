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
    (headings, *body), notes = overview(board)
    columns = "l" + "r" * len(board.datasets) + "|r" * bool(board.means)
    lines = [
        _OPENING,
        r"\begin{tabular}{@{}l@{}}",  # round the table and its notes, so that a long note widens no column
        rf"\begin{{tabular}}{{{columns}}}",
        r"\hline",
        " & ".join(map(_escaped, headings)) + r" \\",
        r"\hline",
        *(" & ".join([_escaped(label), *map(_figure, entries)]) + r" \\" for label, *entries in body),
        r"\hline",
        r"\end{tabular} \\ \noalign{\smallskip}",
        *(rf"\footnotesize {_escaped(note)} \\" for note in notes),
        r"\end{tabular}\aimoend",
    ]
    return "\n".join(lines) + "\n"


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
