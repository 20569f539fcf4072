"""CSV and its relatives, with the separator that makes sense of the header."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from runner.datasets.columns import Wanted, roles_among
from runner.datasets.grid import HEADER_SEARCH_ROWS, Line, find_header, is_filled, rows_under
from runner.datasets.layout import no_problem_column
from runner.datasets.rows import MAX_ROWS, BadRow, Row, check_count
from runner.errors import InputError
from runner.textfiles import MAX_ROW_CHARS, too_large

_SEPARATORS = ",\t;|"
# Longer than any header, and shorter than the csv module's limit on a field.
_HEAD_LINES, _HEAD_LINE_CHARS = 1000, 1 << 16
# Reading restarts on the line after each broken quote, so their number must be bounded.
_MOST_BROKEN_QUOTES = 100
_WHOLE_FLOAT = re.compile(r"[0-9]+\.0")
_DECIMAL_COMMA = re.compile(r"\s*+([+-]?[\d.\s]++),00?\s*")


def read_delimited(text: str, name: str, wanted: Wanted) -> list[Row | BadRow]:
    # The module's own limit, 128 KB a cell, is global and cannot be set per reader.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))
    check_count(max(text.count("\n"), text.count("\r")), MAX_ROWS, "lines", name)
    lines = io.StringIO(text, newline="").readlines()
    if max(map(len, lines)) > MAX_ROW_CHARS:
        raise too_large(f"a line of {name}", MAX_ROW_CHARS)
    start, separator, header = _find_header(lines, name, wanted)
    dialect = {"delimiter": separator, "skipinitialspace": f"{separator} " in lines[start - 1]}

    def read(**options: Any) -> list[Row | BadRow]:
        body = _split(lines, start, name, dialect | options)
        return list(rows_under(header, _tidied(body, separator, len(header))))

    rows = read()
    # Many programs write TSV without quoting, so that a quotation mark is just text.
    if separator == "\t" and any(isinstance(row, BadRow) for row in rows):
        widths = {line.count("\t") + 1 for line in lines[start:] if line.strip()}
        if widths == {len(header)}:
            rows = read(quoting=csv.QUOTE_NONE)
    _restore_whole_ids([row.cells for row in rows if isinstance(row, Row)], wanted.roles())
    return rows


def _restore_whole_ids(records: list[dict[str, Any]], roles: dict[str, str]) -> None:
    """Turn ids such as 60.0 back into 60, unless another id, such as 1.1, is not whole."""
    for column in records[0] if records else ():
        if "id" in roles_among([column], roles):
            filled = [cells for cells in records if cells.get(column)]
            if all(_WHOLE_FLOAT.fullmatch(str(cells[column])) for cells in filled):
                for cells in filled:
                    cells[column] = cells[column].partition(".")[0]


def _find_header(lines: list[str], name: str, wanted: Wanted) -> tuple[int, str, list[str]]:
    """The number of the header's last line, the separator, and the header's cells."""
    roles = wanted.roles()
    top = [line[:_HEAD_LINE_CHARS] for line in lines[:_HEAD_LINES]]
    best = (0, 0, ",", [""])
    for separator in _SEPARATORS:
        reader = csv.reader(top, delimiter=separator, skipinitialspace=True)
        filled = ((reader.line_num, cells) for cells in reader if is_filled(cells))
        head = list(islice(filled, HEADER_SEARCH_ROWS))
        score, index = find_header([cells for _, cells in head], roles)
        if head and (score > best[0] or (not best[0] and len(head[0][1]) > len(best[3]))):
            best = (score, head[index][0], separator, head[index][1])
    if not best[0]:
        raise no_problem_column(name, [cell for cell in best[3] if cell])
    return best[1:]


def _split(lines: list[str], start: int, name: str, dialect: dict[str, Any]) -> Iterator[Line | BadRow]:
    for _ in range(_MOST_BROKEN_QUOTES):
        offset = start
        reader = csv.reader(map(lines.__getitem__, range(offset, len(lines))), strict=True, **dialect)
        try:
            for cells in reader:
                if is_filled(cells):
                    yield f"{name}, line {start + 1}", cells
                start = offset + reader.line_num
        except csv.Error as error:
            start += 1
            if "field limit" in str(error):
                raise too_large(f"{name}, line {start},", MAX_ROW_CHARS) from None
            reason = 'a quoted cell is not closed properly; inside quotes, write " as ""'
            yield BadRow(f"{name}, line {start}", reason)
        else:
            return
    raise InputError(
        f"{name} has {_MOST_BROKEN_QUOTES} broken quotes by line {start}; export it again as CSV"
    )


def _tidied(lines: Iterator[Line | BadRow], separator: str, width: int) -> Iterator[Line | BadRow]:
    for line in lines:
        if isinstance(line, BadRow):
            yield line
            continue
        place, cells = line
        if width > 1 and len(cells) == 1 and cells[0].startswith("#"):
            continue
        if separator == ";":  # the separator of places where 142.0 is written 142,0
            cells = [match[1] if (match := _DECIMAL_COMMA.fullmatch(cell)) else cell for cell in cells]
        yield place, cells
