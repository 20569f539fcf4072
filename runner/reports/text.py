"""Plain-text pieces for a terminal or a log."""

import textwrap
from collections.abc import Sequence

from runner.core.textfiles import printable

Labelled = tuple[str, str]  # a label and its text
WIDTH = 80
_GLUE = "\0"  # stands for a space while lines are broken; printable text holds none


def tokens(mean: float | None) -> str:
    return "-" if mean is None else f"{mean:,.0f}"


def brief_tokens(mean: float | None) -> str:
    """Such as 812, 8.2k or 33k."""
    if mean is None or mean < 999.5:
        return tokens(mean)
    return f"{mean / 1000:.{mean < 9950:d}f}k"


def brief_share(share: float | None) -> str:
    """In whole percent, where 0% means none at all."""
    return "-" if share is None else "<1%" if 0 < share <= 0.005 else f"{share:.0%}"


def brief_range(ends: Sequence[float]) -> str:
    return f"{100 * ends[0]:.0f}-{ends[1]:.0%}"


def table(rows: Sequence[Sequence[str]], *, right: Sequence[int] = ()) -> str:
    """Aligned columns; those in `right` are aligned to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]

    def padded(cell: str, column: int) -> str:
        space = " " * (widths[column] - _width(cell))
        return space + cell if column in right else cell + space

    return "\n".join("  ".join(padded(cell, i) for i, cell in enumerate(row)).rstrip() for row in cells)


def fitted_table(rows: Sequence[Sequence[str]]) -> str:
    """Names, then figures, within WIDTH. A name too long for that goes whole above its figures."""
    columns = range(1, len(rows[0]))
    room = WIDTH - sum(2 + max(_width(printable(row[column])) for row in rows) for column in columns)
    fits = [_width(printable(row[0])) <= room for row in rows]
    grid = table(
        [row if fit else (" " * room, *row[1:]) for row, fit in zip(rows, fits, strict=True)], right=columns
    )
    return "\n".join(
        line if fit else f"{wrapped(row[0])}\n{line}"
        for row, fit, line in zip(rows, fits, grid.split("\n"), strict=True)
    )


def banded_table(rows: Sequence[Sequence[str]]) -> str:
    """As `fitted_table`, but columns that WIDTH cannot hold go on in another table below."""
    names, *columns = zip(*rows, strict=True)
    bands: list[list[Sequence[str]]] = []
    room = 0
    for column in columns:
        needed = 2 + max(_width(printable(cell)) for cell in column)
        if needed > room:
            bands.append([names])
            room = WIDTH - _width(names[0])
        bands[-1].append(column)
        room -= needed
    return "\n\n".join(fitted_table(list(zip(*band, strict=True))) for band in bands)


def wrapped(text: str, indent: str = "  ") -> str:
    """The text within WIDTH, but for a word that is longer, such as an address."""
    return _filled(printable(text), "", indent)


def labelled(rows: Sequence[Labelled]) -> str:
    """Two columns within WIDTH, the second wrapped under itself, between clauses where it can be."""
    indent = " " * (max(len(label) for label, _ in rows) + 2)
    lines = []
    for label, text in rows:
        clauses = printable(text).split("; ")
        if all(len(indent + clause) < WIDTH for clause in clauses):
            clauses = [clause.replace(" ", _GLUE) for clause in clauses]
        lines.append(_filled("; ".join(clauses), label.ljust(len(indent)), indent))
    return "\n".join(lines).replace(_GLUE, " ")


def _filled(text: str, first: str, indent: str) -> str:
    return textwrap.fill(
        text,
        WIDTH,
        initial_indent=first,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
