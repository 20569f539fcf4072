"""Kaggle's submission file: `id,answer`, with a legal answer for every problem."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from runner.core.errors import InputError
from runner.core.files import check_writable, write_file
from runner.core.records import Answer, Rules
from runner.core.textfiles import StrPath, csv_cell
from runner.scoring.rules import is_legal

# Semicolons and tabs too, since a spreadsheet may split at them and find a formula behind.
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


def check_submission_path(path: StrPath) -> None:
    """Refuses, before anything is spent, a path that the submission could not be written to."""
    target = Path(os.path.expanduser(path))
    if target.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"submission {path} must end in .csv or .parquet")
    check_writable(target, "submission")


def write_submission(path: StrPath, answers: Sequence[tuple[str, Answer | None]], rules: Rules) -> None:
    check_submission_path(path)
    target = Path(os.path.expanduser(path))
    rows = [(identifier, _legal(answer, rules)) for identifier, answer in answers]
    content = _as_csv(rows) if target.suffix.lower() == ".csv" else _as_parquet(rows, rules == "value")
    write_file(target, [content])


def _legal(answer: Answer | None, rules: Rules) -> Answer:
    if isinstance(answer, str):
        return answer
    if answer is not None and rules == "mod1000":
        return answer % 1000
    return answer if answer is not None and is_legal(answer, rules) else 0


def _as_csv(rows: list[tuple[str, Answer]]) -> bytes:
    lines = [f"{_quoted(csv_cell(identifier))},{_cell(answer)}\n" for identifier, answer in rows]
    return "".join(["id,answer\n", *lines]).encode()


def _cell(answer: Answer) -> str:
    if isinstance(answer, int):
        return str(answer)
    # A spreadsheet would run -\frac{1}{2} as a formula. In braces it is the same value in LaTeX.
    return _quoted(answer if csv_cell(answer) == answer else f"{{{answer}}}")


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell


def _as_parquet(rows: list[tuple[str, Answer]], any_value: bool) -> bytes:
    import pyarrow
    import pyarrow.parquet

    ids = pyarrow.array([identifier for identifier, _ in rows], pyarrow.string())
    if any_value:
        answers = pyarrow.array([str(answer) for _, answer in rows], pyarrow.string())
    else:
        answers = pyarrow.array([a if -(2**63) <= int(a) < 2**63 else 0 for _, a in rows], pyarrow.int64())
    sink = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(pyarrow.table({"id": ids, "answer": answers}), sink)
    return bytes(sink.getvalue())
