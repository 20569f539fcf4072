"""CSV and its relatives, with the separator that makes sense of the header."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from runner.core.errors import InputError
from runner.core.textfiles import MAX_ROW_CHARS, Place, too_large
from runner.datasets.columns import NamedColumns, roles_among
from runner.datasets.grid import HEADER_SEARCH_ROWS, GridLine, find_header, is_filled, rows_under
from runner.datasets.layout import no_problem_column
from runner.datasets.rows import MAX_ROWS, BadRow, InputRow, check_count

_SEPARATORS = ",\t;|"
# Longer than any header, and shorter than the csv module's limit on a field.
_HEAD_LINES, _HEAD_LINE_CHARS = 1000, 1 << 16
# Reading restarts on the line after each broken quote, so their number must be bounded.
_MOST_BROKEN_QUOTES = 100
_LONGEST_BROKEN_ROW = 200  # lines
_LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]+")
_WHOLE_FLOAT = re.compile(r"[0-9]+\.0")
_DECIMAL_COMMA = re.compile(r"\s*+([+-]?[\d.\s]++),00?\s*")


def read_delimited(text: str, name: str, wanted: NamedColumns) -> Iterator[InputRow | BadRow]:
    # The module's own limit, 128 KB a cell, is global and cannot be set per reader.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS))
    check_count(max(text.count("\n"), text.count("\r")), MAX_ROWS, "lines", name)
    lines = _LINE.findall(text)
    if max(map(len, lines)) > MAX_ROW_CHARS:
        raise too_large(f"a line of {name}", MAX_ROW_CHARS)
    start, separator, header = _find_header(lines, name, wanted)
    dialect = {"delimiter": separator, "skipinitialspace": f"{separator} " in lines[start - 1]}
    roles = [roles_among([column], wanted.roles()) for column in header]

    def read() -> Iterator[InputRow | BadRow]:
        body = _split(lines, start, name, dialect, roles)
        return rows_under(header, _tidied(body, separator, len(header)))

    # Many programs write TSV without quoting, so that a quotation mark is just text.
    if separator == "\t" and '"' in text and any(isinstance(row, BadRow) for row in read()):
        widths = {line.count("\t") + 1 for line in lines[start:] if line.strip()}
        if widths == {len(header)}:
            dialect["quoting"] = csv.QUOTE_NONE
    ids = [column.strip() for column, found in zip(header, roles, strict=True) if "id" in found]
    floats = [column for column in ids if _holds_whole_floats(read(), column)]
    return (_with_whole_ids(row, floats) for row in read()) if floats else read()


def _holds_whole_floats(rows: Iterator[InputRow | BadRow], column: str) -> bool:
    """True of ids such as 60.0, unless another id, such as 1.1, is not whole."""
    filled = (row.cells[column] for row in rows if isinstance(row, InputRow) and row.cells.get(column))
    return all(_WHOLE_FLOAT.fullmatch(str(cell)) for cell in filled)


def _with_whole_ids(row: InputRow | BadRow, columns: list[str]) -> InputRow | BadRow:
    for column in columns:
        if isinstance(row, InputRow) and row.cells.get(column):
            row.cells[column] = row.cells[column].partition(".")[0]
    return row


def _find_header(lines: list[str], name: str, wanted: NamedColumns) -> tuple[int, str, list[str]]:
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


def _split(
    lines: list[str], start: int, name: str, dialect: dict[str, Any], roles: list[set[str]]
) -> Iterator[GridLine | BadRow]:
    for _ in range(_MOST_BROKEN_QUOTES):
        offset = start
        reader = csv.reader(map(lines.__getitem__, range(offset, len(lines))), strict=True, **dialect)
        try:
            for cells in reader:
                if is_filled(cells):
                    yield Place(name, "line", start + 1), cells
                start = offset + reader.line_num
        except csv.Error as error:
            start += 1
            if "field limit" in str(error):
                raise too_large(f"{name}, line {start},", MAX_ROW_CHARS) from None
            reason = 'a quoted cell is not closed properly; inside quotes, write " as ""'
            tail = _tail_length(lines[start - 1 : start + _LONGEST_BROKEN_ROW], dialect, roles)
            extent = f" (the row seems to end on line {start + tail})" if tail else ""
            yield BadRow(Place(name, "line", start), reason + extent)
            start += tail
        else:
            return
    raise InputError(
        f"{name} has {_MOST_BROKEN_QUOTES} broken quotes by line {start}; export it again as CSV"
    )


def _tail_length(lines: list[str], dialect: dict[str, Any], roles: list[set[str]]) -> int:
    """How many lines after the first belong to a row whose quote is broken. They must not pass for rows."""
    width, opened = len(roles), len(next(csv.reader(lines[:1], **dialect)))
    if opened < width:
        # It ends on the first line that ends in the cells still due, of which the answer is the plainest.
        back = next((width - at for at in range(opened, width) if "answer" in roles[at]), 1)
        for number, line in enumerate(lines):
            cells = line.rstrip().split(dialect["delimiter"])
            cell = cells[-back] if len(cells) > width - opened else ""
            if re.fullmatch(r"[^\s$]+|\$\S+\$", cell.lstrip() if dialect["skipinitialspace"] else cell):
                return number
        return 0
    # The broken cell is the last, so the row ends before the first line that begins as a row does.
    for number, line in enumerate(lines[1:]):
        cells = next(csv.reader([line], **dialect), [])
        if len(cells) == width and ("problem" in roles[0] or " " not in cells[0].strip()):
            return number
    return 0 if len(lines) > _LONGEST_BROKEN_ROW else len(lines) - 1


def _tidied(lines: Iterator[GridLine | BadRow], separator: str, width: int) -> Iterator[GridLine | BadRow]:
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
