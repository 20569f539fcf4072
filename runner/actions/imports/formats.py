"""Finds logs, and recognises each by its content."""

import re
import sys
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from runner.actions.imports.inspect_logs import read_inspect
from runner.actions.imports.lm_eval_logs import is_lm_eval, read_lm_eval
from runner.actions.imports.log import Log
from runner.core.errors import InputError
from runner.core.textfiles import numbered_lines, opened
from runner.datasets.columns import NamedColumns
from runner.datasets.formats import read_table
from runner.datasets.jsonfiles import is_json_lines, line_rows
from runner.datasets.rows import Table

_IN_FOLDERS = ("*.eval", "samples_*.jsonl", "output-rs*.jsonl", "output.jsonl", "*-00-00_*.json")
_LM_EVAL_SUMMARY = re.compile(rb'\W*\{\s*"results"\s*:\s*\{\s*"[^"]*"\s*:\s*\{')
_NEMO_SEED = re.compile(r"output-rs(\d{1,9})\b")


def log_files(paths: Sequence[Path]) -> list[Path]:
    """The files that were named, and the logs in the folders that were."""
    files: dict[Path, Path] = {}
    for file in chain.from_iterable(map(_files_at, paths)):
        if file.resolve() in files:
            raise InputError(f"log {file} is named twice, so its samples would count twice")
        files[file.resolve()] = file
    return list(files.values())


def _files_at(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if found := sorted(file for pattern in _IN_FOLDERS for file in path.glob(pattern)):
        return found
    raise InputError(
        f"{path} is a folder with no log of Inspect, lm-eval or NeMo-Skills in it; name the files"
    )


def read_log(path: Path, wanted: NamedColumns) -> Log:
    name, head = f"log {path}", _head(path)
    if log := read_inspect(path, head, name):
        return log
    if _LM_EVAL_SUMMARY.match(head) and path.name.startswith("results"):
        raise InputError(
            f"{path} is lm-eval's summary, which holds no replies; "
            "import the samples_*.jsonl beside it, which lm-eval writes under --log_samples"
        )
    if _is_streamed(path, head):
        table = Table(line_rows(numbered_lines(path, "log"), name))
    else:
        table = read_table(path, name, wanted, "log")
    rest = iter(table.rows)
    first = [row for row in [next(rest, None)] if row]
    rows = chain(first, rest)
    if any(map(is_lm_eval, first)):
        return read_lm_eval(path, rows, wanted, name)
    if seed := _NEMO_SEED.match(path.name):
        return Log(name, "NeMo-Skills", rows, number=int(seed[1]), warnings=list(table.warnings))
    return Log(name, rows=rows, warnings=list(table.warnings))


def _is_streamed(path: Path, head: bytes) -> bool:
    """True of JSON Lines. One line alone is a JSON document, unless it begins as lm-eval's do."""
    start = head.lstrip(b"\xef\xbb\xbf \t\r\n")
    return start.startswith(b'{"doc_id"') or (
        start.startswith(b"{") and is_json_lines(numbered_lines(path, "log", warn=False))
    )


def _head(path: Path) -> bytes:
    """Empty for a pipe, which can be read only once and so is read whole, as a table."""
    if not path.is_file():
        return b""
    with opened(path, "log", sys.maxsize) as stream:
        return stream.read(200)
