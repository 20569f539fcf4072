"""Recognises a log by its content."""

import re
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from runner.actions.imports.evalscope_logs import is_evalscope, read_evalscope
from runner.actions.imports.inspect_logs import read_inspect
from runner.actions.imports.lighteval_logs import is_lighteval, read_lighteval
from runner.actions.imports.lm_eval_logs import is_lm_eval, read_lm_eval
from runner.actions.imports.log import Log
from runner.actions.imports.simple_evals_logs import read_simple_evals
from runner.core.errors import InputError
from runner.core.textfiles import numbered_lines, opened
from runner.datasets.columns import NamedColumns
from runner.datasets.formats import read_table
from runner.datasets.jsonfiles import is_json_lines, line_rows
from runner.datasets.rows import BadRow, InputRow, Table

_HEAD_BYTES = 1 << 16
_LIGHTEVAL_SUMMARY = re.compile(rb'\W*\{\s*"config_general"')
_LM_EVAL_SUMMARY = re.compile(rb'\W*\{\s*"results"\s*:\s*\{\s*"[^"]*"\s*:\s*\{')
NEMO_SEED = re.compile(r"output-rs(\d{1,9})(?!\d)")


def read_log(path: Path, wanted: NamedColumns) -> Log:
    name, head = f"log {path}", head_of(path)
    if log := read_inspect(path, head, name) or read_simple_evals(path, head, name):
        return log
    if _LM_EVAL_SUMMARY.match(head) and path.name.startswith("results"):
        raise InputError(
            f"{path} is lm-eval's summary, which holds no replies; "
            "import the samples_*.jsonl beside it, which lm-eval writes under --log_samples"
        )
    if _LIGHTEVAL_SUMMARY.match(head):
        raise InputError(
            f"{path} is lighteval's summary, which holds no replies; "
            "import its details_*.parquet, which lighteval writes under --save-details"
        )
    if path.name.endswith(".jsonl-async"):
        raise InputError(f"{path} is a file that NeMo-Skills has not finished; run it again to finish it")
    if _is_streamed(path, head):
        table = Table(_to_the_end(line_rows(numbered_lines(path, "log"), name)))
    else:
        table = read_table(path, name, wanted, "log")
    rest = iter(table.rows)
    first = [row for row in [next(rest, None)] if row]
    rows = chain(first, rest)
    if any(map(is_lm_eval, first)):
        return read_lm_eval(path, rows, wanted, name)
    if any(map(is_evalscope, first)):
        return read_evalscope(path, rows, name)
    if any(map(is_lighteval, first)):
        return read_lighteval(path, rows, name)
    if seed := NEMO_SEED.match(path.name):
        return Log(name, "NeMo-Skills", rows, number=int(seed[1]), warnings=list(table.warnings))
    return Log(name, rows=rows, warnings=list(table.warnings))


def _to_the_end(rows: Iterable[InputRow | BadRow]) -> Iterator[InputRow | BadRow]:
    """The rows, or InputError for a torn last line. To skip it would score the log of a killed writer."""
    row = None
    for row in rows:
        yield row
    if isinstance(row, BadRow):
        raise InputError(
            f"{row.place}: {row.reason}. That is the last line, so the log is unfinished or cut off; "
            "finish it or copy it again"
        )


def _is_streamed(path: Path, head: bytes) -> bool:
    """Whether it is JSON Lines. One line alone is a JSON document, unless it begins as lm-eval's do."""
    start = head.lstrip(b"\xef\xbb\xbf \t\r\n")
    return start.startswith(b'{"doc_id"') or (
        start.startswith(b"{") and is_json_lines(numbered_lines(path, "log", warn=False))
    )


def head_of(path: Path) -> bytes:
    """The file's first bytes. Empty for a pipe, which can be read only once."""
    if not path.is_file():
        return b""
    with opened(path, "log", sys.maxsize) as stream:
        return stream.read(_HEAD_BYTES)
