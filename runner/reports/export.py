"""Rows of samples written as a table, a few at a time."""

import csv
import io
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import IO, Any, BinaryIO

import msgspec

from runner.core.errors import InputError
from runner.core.files import replacing
from runner.core.textfiles import csv_cell
from runner.runs.rows import SampleRow

Rows = Iterable[dict[str, Any]]

TABLE_FORMS = (".csv", ".jsonl", ".parquet")
_TEXT_COLUMNS = ("response", "reasoning", "problem", "messages", "tools")
_ANSWER_COLUMNS = ("expected", "answer")
_GROUP_BYTES = 2 * 2**20


class _NotAnInteger(Exception):
    pass


def check_table_path(path: Path) -> None:
    if path.suffix.lower() not in TABLE_FORMS:
        raise InputError(f"output: {path} must end in .csv, .jsonl or .parquet")


def write_table(path: Path, rows: Callable[[], Rows], *, text: bool) -> int:
    """Returns the number of rows. `rows` is called again if Parquet's answer columns have to be text."""
    columns = [name for name in SampleRow.__annotations__ if text or name not in _TEXT_COLUMNS]
    with replacing(path) as file:
        if path.suffix.lower() == ".jsonl":
            return sum(bool(file.write(_json_line(row))) for row in rows())
        if path.suffix.lower() == ".csv":
            return _write_csv(file, rows(), columns)
        # By way of a file, so that a large run and Arrow are never in memory together.
        with tempfile.TemporaryFile(dir=path.parent) as lines:
            try:
                _refill(lines, map(_with_integer_answers, rows()))
                answer_type = "int64"
            except _NotAnInteger:
                _refill(lines, map(_with_text_answers, rows()))
                answer_type = "string"
            return _write_parquet(file, lines, _schema(columns, answer_type))


def _refill(lines: IO[bytes], rows: Rows) -> None:
    lines.seek(0)
    lines.truncate()
    # A tool's parameters have no fixed shape, which a column needs.
    lines.writelines(_json_line(_with_json(row, "tools")) for row in rows)
    lines.seek(0)


def _write_csv(file: BinaryIO, rows: Rows, columns: Sequence[str]) -> int:
    stream = io.TextIOWrapper(file, encoding="utf-8", newline="")
    writer, count = csv.writer(stream), 0
    writer.writerow(columns)
    for row in (_with_json(row, "messages", "tools") for row in rows):
        # A NUL ends the cell for pandas, and the file for some spreadsheets.
        writer.writerow(
            csv_cell(v).replace("\0", "\ufffd") if isinstance(v, str) else v for v in row.values()
        )
        count += 1
    stream.detach()
    return count


def _with_json(row: dict[str, Any], *names: str) -> dict[str, Any]:
    return row | {name: msgspec.json.encode(row[name]).decode() for name in names if row.get(name)}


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


def _write_parquet(file: BinaryIO, lines: IO[bytes], types: Sequence[tuple[str, str]]) -> int:
    """From JSON, since Arrow imports pandas to convert Python values, which costs more memory."""
    import pyarrow as pa
    from pyarrow import json, parquet

    def texts(*names: str) -> list[tuple[str, Any]]:
        return [(name, pa.string()) for name in names]

    call = pa.struct([*texts("id", "type"), ("function", pa.struct(texts("name", "arguments")))])
    fields = [*texts("role", "content", "reasoning_content", "tool_call_id"), ("tool_calls", pa.list_(call))]
    chat = pa.list_(pa.struct(fields))
    schema, count = pa.schema([(name, chat if name == "messages" else kind) for name, kind in types]), 0
    parsing = json.ParseOptions(explicit_schema=schema)
    with parquet.ParquetWriter(file, schema, compression="zstd") as writer:
        while block := lines.read(_GROUP_BYTES) + lines.readline():
            whole = json.ReadOptions(use_threads=False, block_size=len(block))
            group = json.read_json(pa.BufferReader(block), whole, parsing)
            writer.write_table(group)
            count += len(group)
    return count


def _json_line(row: dict[str, Any]) -> bytes:
    return msgspec.json.encode(row) + b"\n"
