"""Recognises a file's format by its content, since names mislead."""

import re

from runner.core.errors import InputError
from runner.core.textfiles import StrPath, decode, read_bytes
from runner.datasets.child_process import call_in_child
from runner.datasets.columns import NamedColumns
from runner.datasets.delimited import read_delimited
from runner.datasets.jsonfiles import looks_like_json, read_json
from runner.datasets.rows import MAX_CELLS, MAX_FILE_BYTES, Table, check_count

_COLUMNAR = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")  # the last begins an Arrow stream
# Thread pools and arenas reserve memory that would count against the limit.
_FRUGAL = {"ARROW_DEFAULT_MEMORY_POOL": "system", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel file; save it as xlsx or CSV",
    b"BZh9": "packed with bzip2; unpack it first",
    b"\xfd7zXZ": "packed with xz; unpack it first",
    b"\x28\xb5\x2f\xfd": "packed with Zstandard; unpack it first",
    b"\x1f\x8b": "gzipped twice; unpack it first",
    b"%PDF-": "a PDF; put its problems in a CSV or JSON Lines file",
    b"version https://git-lfs": "a Git LFS pointer, not the data; fetch that with 'git lfs pull'",
    b"<!DOCTYPE html": "a web page, not the data; download the raw file",
    b"<html": "a web page, not the data; download the raw file",
}


def read_table(path: StrPath, name: str, wanted: NamedColumns, what: str = "dataset") -> Table:
    data = read_bytes(path, what, MAX_FILE_BYTES)
    if data.startswith(_COLUMNAR):
        # In a child, because pyarrow aborts on some damaged files, and a file may understate its sizes.
        crash = f"{name} is damaged, or too large to unpack; pyarrow stopped"
        reader = "runner.datasets.columnar:read_within_memory_limit"
        table: Table = call_in_child(reader, data, name, wanted, env=_FRUGAL, crash=crash)
        return table
    if data.startswith(b"PK\x03\x04"):
        from runner.datasets.workbook import read_workbook  # openpyxl is slow to load

        return read_workbook(data, name, wanted)
    head = data[:100].lstrip().lower()
    for magic, description in _UNSUPPORTED.items():
        if head.startswith(magic.lower()):
            raise InputError(f"{name} is {description}")
    return _read_text_table(data, name, wanted)


def _unfenced(text: str) -> str:
    """Without the Markdown fence of text pasted from a chat. Lines keep their numbers."""
    fence = re.match(r"```\w*(?=\n)", text)
    return text[fence.end() :].rstrip().removesuffix("```") if fence else text


def _read_text_table(data: bytes, name: str, wanted: NamedColumns) -> Table:
    text, warning = decode(data, name)
    text = _unfenced(text)
    if not text or text.isspace():
        return Table([])
    # Parsed values take many times the space of their text, so they are counted beforehand.
    check_count(sum(map(text.count, "\n\r,;\t|[{")), MAX_CELLS, "separators, brackets and lines", name)
    read = read_json if looks_like_json(text) else read_delimited
    return Table(read(text, name, wanted), (warning,) if warning else ())
