"""Cells in rows and columns, as in CSV and spreadsheets: finds the header and names the cells below it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from runner.core.textfiles import Place
from runner.datasets.columns import roles_among
from runner.datasets.rows import BadRow, InputRow, cells_from, is_blank

# How many filled rows are searched for the header.
HEADER_SEARCH_ROWS = 50
_TOTALS = ("total", "totals", "grand total")

GridLine = tuple[Place, Sequence[Any]]


def is_filled(cells: Sequence[Any]) -> bool:
    return not all(map(is_blank, cells))


def find_header(head: Sequence[Sequence[Any]], roles: dict[str, str]) -> tuple[int, int]:
    """How much the likeliest row resembles a header (0 for not at all), and its index."""
    scores = [_header_score(cells, roles) for cells in head] or [0]
    return max(scores), scores.index(max(scores))


def _header_score(cells: Sequence[Any], roles: dict[str, str]) -> int:
    found = roles_among(cells, roles)
    if not found:
        return 0
    # A title such as "Problems" stands alone on its row.
    several = sum(not is_blank(cell) for cell in cells) > 1
    return 2 * len(found) + 4 * ("problem" in found) + several


def rows_under(header: Sequence[Any], lines: Iterable[GridLine | BadRow]) -> Iterator[InputRow | BadRow]:
    names = _labels(header)
    unseen = dict.fromkeys(filter(None, names))
    plain = len(unseen) == len(names)  # every column has a name of its own
    for line in lines:
        if isinstance(line, BadRow):
            yield line
            continue
        place, cells = line
        if _labels(cells[:1]) == names[:1] and _labels(cells[: len(names)]) == names:
            continue  # joined files repeat their header
        if _is_decoration(cells):
            continue
        if len(cells) > len(names) and is_filled(cells[len(names) :]):
            reason = f"{len(cells)} cells under a header of {len(names)}; quote text that holds the separator"
            yield BadRow(place, reason)
        elif plain and len(cells) == len(names) and not unseen:
            yield InputRow(place, dict(zip(names, cells, strict=True)))
        else:
            # The first row names every column, even if it stops short.
            yield InputRow(
                place, unseen | cells_from(pair for pair in zip(names, cells, strict=False) if pair[0])
            )
            unseen = {}


def _is_decoration(cells: Sequence[Any]) -> bool:
    """A rule of dashes, or a spreadsheet's row of totals."""
    if isinstance(last := cells[-1], str) and last.isalnum() and "total" not in str(cells).lower():
        return False
    first, *rest = [str(cell).strip() for cell in cells if not is_blank(cell)] or [""]
    if first.lower().rstrip(":") in _TOTALS:
        return not any(char.isalpha() for cell in rest for char in cell)
    return not any(cell.strip("-=_:–—") for cell in (first, *rest))


def _labels(cells: Sequence[Any]) -> list[str]:
    return ["" if cell is None else str(cell).lstrip("\ufeff").strip() for cell in cells]
