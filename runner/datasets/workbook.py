"""Excel workbooks."""

import io
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import openpyxl
from msgspec import Struct, structs

from runner.core.errors import InputError
from runner.core.textfiles import MEGABYTE, Place, printable, shortened, too_large
from runner.datasets.columns import NamedColumns, key, roles_among
from runner.datasets.gold import EXACT_IN_A_FLOAT
from runner.datasets.grid import HEADER_SEARCH_ROWS, GridLine, find_header, is_filled, rows_under
from runner.datasets.layout import no_problem_column
from runner.datasets.rows import MAX_CELLS, MAX_ROWS, BadRow, InputRow, Table, check_count, listed, shown

# Lower than for other formats, because XML is slow to read.
MAX_WORKBOOK_BYTES = 64 * MEGABYTE


class _Headed(Struct, frozen=True):
    sheet: Any
    header: Sequence[Any]
    position: int  # among the filled rows
    score: int

    def has(self, role: str, wanted: NamedColumns) -> bool:
        return role in roles_among(self.header, wanted.roles())


def read_workbook(data: bytes, name: str, wanted: NamedColumns) -> Table:
    try:
        _check_archive(data, name)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # openpyxl remarks on styles and extensions that it drops
            return _read(data, name, wanted)
    except InputError:
        raise
    except Exception as error:  # openpyxl lets out whatever its XML and zip readers raise
        cause = printable(shortened(str(error), 200))
        raise InputError(f"{name} is a damaged or cut-off xlsx file: {cause}") from None


def _check_archive(data: bytes, name: str) -> None:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise InputError(
                f"{name} is a zip archive but no xlsx workbook; unzip it, or save it as xlsx or CSV"
            )
        # zipfile never unpacks more than a member declares.
        if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
            raise too_large(name, MAX_WORKBOOK_BYTES)


def _open(data: bytes, *, computed: bool) -> Any:
    return openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=computed, keep_links=False)


def _read(data: bytes, name: str, wanted: NamedColumns) -> Table:
    sheets = _open(data, computed=True).worksheets
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
    asked = wanted.problem or ""
    # A column is tied to one sheet as in a formula, so that sheets need no setting of their own.
    if named := [sheet for sheet in sheets if asked.startswith(f"{sheet.title}!")][:1]:
        wanted = structs.replace(wanted, problem=asked.removeprefix(f"{named[0].title}!"))
    headed = [found for sheet in named or visible if (found := _headed(sheet, name, wanted))]
    if not headed:
        return Table([])
    best = max(headed, key=lambda found: found.score)
    if not best.score:
        raise no_problem_column(name, [cell for cell in best.header if cell is not None])
    _refuse_rivals(best, headed, name, wanted)
    if named:
        header = [asked if key(str(cell)) == key(wanted.problem or "") else cell for cell in best.header]
        best = structs.replace(best, header=header)
    rows = list(islice(_rows(best.sheet, best, name), MAX_ROWS + 1))
    check_count(len(rows), MAX_ROWS, "rows", name)
    if best.has("answer", wanted) and not any(_has_answer(row, wanted) for row in rows):
        formulas = _rows(_open(data, computed=False)[best.sheet.title], best, name)
        if row := next((row for row in formulas if _has_answer(row, wanted)), None):
            raise InputError(
                f"{row.place}: the answer is a formula with no saved result; recalculate and save"
            )
    return Table(rows)


def _refuse_rivals(best: _Headed, headed: list[_Headed], name: str, wanted: NamedColumns) -> None:
    """Raises InputError if other sheets hold problems too. A list of them without the answers is no rival."""
    needed = ("problem", "answer") if best.has("answer", wanted) else ("problem",)
    titles = [
        found.sheet.title
        for found in headed
        if all(found.has(role, wanted) for role in needed) and any(_rows(found.sheet, found, name))
    ]
    if set(titles) - {best.sheet.title} and best.has("problem", wanted):
        column = next(cell for cell in best.header if "problem" in roles_among([cell], wanted.roles()))
        raise InputError(
            f"{name} has problems on several sheets ({listed(dict.fromkeys([best.sheet.title, *titles]))}); "
            f"name one, as in --problem-column {shown(f'{best.sheet.title}!{column}')}"
        )


def _headed(sheet: Any, name: str, wanted: NamedColumns) -> _Headed | None:
    head = [cells for _, cells in islice(_lines(sheet, name), HEADER_SEARCH_ROWS)]
    score, position = find_header(head, wanted.roles())
    return _Headed(sheet, head[position], position, score) if head else None


def _rows(sheet: Any, headed: _Headed, name: str) -> Iterator[InputRow | BadRow]:
    body = islice(_lines(sheet, name), headed.position + 1, None)
    # Cells cannot slip sideways as in CSV, so those beyond the header are just notes.
    return rows_under(headed.header, ((place, cells[: len(headed.header)]) for place, cells in body))


def _has_answer(row: InputRow | BadRow, wanted: NamedColumns) -> bool:
    filled = (
        [name for name, value in row.cells.items() if value is not None] if isinstance(row, InputRow) else []
    )
    return "answer" in roles_among(filled, wanted.roles())


def _lines(sheet: Any, name: str) -> Iterator[GridLine]:
    sheet.reset_dimensions()  # the stated size is often wrong, and would cut rows off
    prefix, count = f"{name}, sheet {shown(sheet.title)}", 0
    for number, cells in enumerate(sheet.iter_rows(values_only=True), 1):
        count += len(cells) or 1
        check_count(count, MAX_CELLS, "cells", name)
        if cells.count(None) < len(cells) and is_filled(cells):
            yield Place(prefix, "row", number), [_value(cell) for cell in cells]


def _value(cell: object) -> object:
    if isinstance(cell, str):
        return cell.replace("_x000D_\n", "\n").replace("\r\n", "\n")
    # Excel holds every number as a float, however it is written in the file.
    if isinstance(cell, int) and EXACT_IN_A_FLOAT <= abs(cell) < 10**300:
        return float(cell)
    return cell
