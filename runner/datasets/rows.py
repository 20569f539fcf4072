"""What every reader produces, and the limits that they share."""

import reprlib
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from runner.core.errors import InputError
from runner.core.textfiles import MEGABYTE, Place, printable, shortened

MAX_FILE_BYTES = 256 * MEGABYTE
MAX_ROWS = 1_000_000
MAX_CELLS = 10_000_000


class InputRow(Struct, frozen=True):
    place: Place
    cells: dict[str, Any]


class BadRow(Struct, frozen=True):
    place: Place
    reason: str


class Table(Struct, frozen=True):
    rows: Iterable[InputRow | BadRow]  # for one pass, since text is parsed as it is taken
    warnings: tuple[str, ...] = ()


class Conflict(Struct, frozen=True):
    """Stands for a cell whose name occurs twice in a row, with different values."""


class RowError(ValueError):
    """One row cannot be used. The message gives the reason, and the caller adds the place."""


def cells_from(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    cells: dict[str, Any] = {}
    for name, value in pairs:
        earlier = cells.get(name)
        if is_blank(earlier):
            cells[name] = value
        elif not is_blank(value) and earlier != value:
            cells[name] = Conflict()
    return cells


def is_blank(value: object) -> bool:
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or value != value or value == []  # NaN is how pandas writes a gap


def check_count(count: int, limit: int, unit: str, name: str) -> None:
    if count > limit:
        raise InputError(f"{name} is too large: the limit is {limit:,} {unit}")


def shown(value: object) -> str:
    """A value from a file, short and free of control codes, for a message."""
    if isinstance(value, list | dict):
        return reprlib.repr(value)
    return f"'{printable(shortened(str(value), 60))}'"


def listed(values: Iterable[object]) -> str:
    items = list(values)
    return ", ".join(map(shown, items[:12])) + (f" and {len(items) - 12:,} more" if len(items) > 12 else "")
