"""Kaggle's submission file: `id,answer`, with a legal integer for every problem."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from runner.core.errors import InputError
from runner.core.files import check_writable, write_file
from runner.core.records import Rules
from runner.core.textfiles import StrPath, csv_cell

_LARGEST_AIMO3_ANSWER = 99_999
# Semicolons and tabs too, since a spreadsheet may split at them and find a formula behind.
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


def check_submission_path(path: StrPath) -> None:
    """Refuses, before anything is spent, a path that the submission could not be written to."""
    target = Path(os.path.expanduser(path))
    if target.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"submission {path} must end in .csv or .parquet")
    check_writable(target, "submission")


def write_submission(path: StrPath, answers: Sequence[tuple[str, int | None]], rules: Rules) -> None:
    check_submission_path(path)
    target = Path(os.path.expanduser(path))
    rows = [(identifier, _legal(answer, rules)) for identifier, answer in answers]
    content = _as_csv(rows) if target.suffix.lower() == ".csv" else _as_parquet(rows)
    write_file(target, [content])


def _legal(answer: int | None, rules: Rules) -> int:
    if answer is None or (rules == "aimo3" and not 0 <= answer <= _LARGEST_AIMO3_ANSWER):
        return 0
    return answer % 1000 if rules == "mod1000" else answer


def _as_csv(rows: list[tuple[str, int]]) -> bytes:
    lines = [f"{_quoted(csv_cell(identifier))},{answer}\n" for identifier, answer in rows]
    return "".join(["id,answer\n", *lines]).encode()


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell


def _as_parquet(rows: list[tuple[str, int]]) -> bytes:
    import pyarrow
    import pyarrow.parquet

    ids = pyarrow.array([identifier for identifier, _ in rows], pyarrow.string())
    answers = pyarrow.array(
        [answer if -(2**63) <= answer < 2**63 else 0 for _, answer in rows], pyarrow.int64()
    )
    sink = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(pyarrow.table({"id": ids, "answer": answers}), sink)
    return bytes(sink.getvalue())
