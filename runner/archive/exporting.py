"""Rows of samples written as a table, a few at a time."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from runner.archive.rows import SampleRow
from runner.errors import InputError
from runner.files import replacing
from runner.textfiles import csv_cell

Rows = Iterable[dict[str, Any]]

_TEXT_COLUMNS = ("response", "reasoning")
_ANSWER_COLUMNS = ("expected", "answer")
_GROUP_ROWS = 5000
_GROUP_CHARS = 4 * 2**20


class _NotAnInteger(Exception):
    pass


def check_table_path(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".jsonl", ".parquet"):
        raise InputError(f"output: {path} must end in .csv, .jsonl or .parquet")


def write_table(path: Path, rows: Callable[[], Rows], *, text: bool) -> int:
    """Returns the number of rows. `rows` is called again if Parquet's answer columns have to be text."""
    columns = [name for name in SampleRow.__annotations__ if text or name not in _TEXT_COLUMNS]
    with replacing(path) as file:
        if path.suffix.lower() == ".jsonl":
            return sum(bool(file.write(msgspec.json.encode(row) + b"\n")) for row in rows())
        if path.suffix.lower() == ".csv":
            return _write_csv(file, rows(), columns)
        try:
            return _write_parquet(file, map(_with_integer_answers, rows()), _schema(columns, "int64"))
        except _NotAnInteger:
            file.seek(0)
            file.truncate()
            return _write_parquet(file, map(_with_text_answers, rows()), _schema(columns, "string"))


def _write_csv(file: BinaryIO, rows: Rows, columns: Sequence[str]) -> int:
    stream = io.TextIOWrapper(file, encoding="utf-8", newline="")
    writer, count = csv.writer(stream), 0
    writer.writerow(columns)
    for row in rows:
        # A NUL ends the cell for pandas, and the file for some spreadsheets.
        writer.writerow(
            csv_cell(v).replace("\0", "\ufffd") if isinstance(v, str) else v for v in row.values()
        )
        count += 1
    stream.detach()
    return count


def _with_integer_answers(row: dict[str, Any]) -> dict[str, Any]:
    if any(isinstance(row[name], str | list) for name in _ANSWER_COLUMNS):
        raise _NotAnInteger
    return row


def _with_text_answers(row: dict[str, Any]) -> dict[str, Any]:
    return row | {name: str(row[name]) for name in _ANSWER_COLUMNS if row[name] is not None}


def _schema(columns: Sequence[str], answer_type: str) -> list[tuple[str, str]]:
    types = dict.fromkeys(_ANSWER_COLUMNS, answer_type) | {"cost": "double", "seconds": "double"}
    types |= {name: "int64" for name in columns if name == "sample" or name.endswith("_tokens")}
    return [(name, types.get(name, "string")) for name in columns]


def _write_parquet(file: BinaryIO, rows: Rows, types: Sequence[tuple[str, str]]) -> int:
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema, count = pa.schema(types), 0
    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        for group in _groups(rows):
            writer.write_table(pa.Table.from_pylist(group, schema))
            count += len(group)
    return count


def _groups(rows: Rows) -> Iterator[list[dict[str, Any]]]:
    group, chars = [], 0
    for row in rows:
        group.append(row)
        chars += sum(len(row.get(name) or "") for name in _TEXT_COLUMNS)
        if len(group) == _GROUP_ROWS or chars >= _GROUP_CHARS:
            yield group
            group, chars = [], 0
    if group:
        yield group
