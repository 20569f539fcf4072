"""A file's rows, held compactly until its columns are known."""

from collections.abc import Iterable, Iterator
from typing import Any

from runner.core.textfiles import Place, too_large
from runner.datasets.columns import flatten
from runner.datasets.rows import MAX_FILE_BYTES, MAX_ROWS, BadRow, InputRow, check_count, is_blank


class Sheet:
    """Iterates over each row's cells. Rows share their names and the start of their place."""

    def __init__(self, rows: Iterable[InputRow | BadRow], name: str) -> None:
        self._rows: list[tuple[Any, ...] | BadRow] = []
        self._shapes: dict[tuple[str, ...], tuple[str, ...]] = {}
        self._count = size = 0
        for row in rows:
            if isinstance(row, BadRow):
                self._rows.append(row)
            elif not all(map(is_blank, (cells := flatten(row.cells)).values())):
                shape = (row.place.source, row.place.unit, *cells)
                self._rows.append((self._shapes.setdefault(shape, shape), row.place.number, *cells.values()))
                self._count += 1
                # A workbook stores a repeated text once, so a small one can stand for a great deal.
                for cell in cells.values():
                    size += len(cell) if type(cell) is str else 0
                if size > MAX_FILE_BYTES:
                    raise too_large(name, MAX_FILE_BYTES)
            check_count(len(self._rows), MAX_ROWS, "rows", name)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for shape in self._shapes for name in shape[2:]))

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (_cells(row) for row in self._rows if not isinstance(row, BadRow))

    def drain(self) -> Iterator[InputRow | BadRow]:
        """Each row in order, given up as it goes so that its memory serves the caller."""
        self._rows.reverse()
        while self._rows:
            row = self._rows.pop()
            yield (
                row if isinstance(row, BadRow) else InputRow(Place(row[0][0], row[0][1], row[1]), _cells(row))
            )


def _cells(row: tuple[Any, ...]) -> dict[str, Any]:
    return dict(zip(row[0][2:], row[2:], strict=True))
