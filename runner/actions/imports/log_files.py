"""The files to import, chosen so that no sample is in two of them."""

import hashlib
import re
import sys
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from runner.actions.imports.formats import NEMO_SEED, head_of
from runner.actions.imports.inspect_logs import inspect_task
from runner.core.errors import InputError
from runner.core.textfiles import MEGABYTE, opened

_USUAL_NAMES = (
    *("*.eval", "????-??-??T*_*.json", "samples_*.jsonl", "output-rs*.jsonl", "output.jsonl"),
    *("reviews/*/*.jsonl", "details_*.parquet", "*_allresults.json"),
    "output*.jsonl-async",  # which is refused, since the files beside it are only a part of the run
)
_CHUNK = re.compile(r"(?<=^output)(-rs\d+)?_chunk_\d+(?=\.jsonl$)")
_DEEPEST = 4  # lighteval's are in details/OWNER/MODEL/TIME/


def log_files(paths: Sequence[Path]) -> tuple[list[Path], dict[Path, str]]:
    """The files that were named and the logs in the folders that were, and why any others are left out."""
    named: dict[Path, Path] = {}
    for file in chain.from_iterable(map(_files_at, paths)):
        if file.resolve() in named:
            raise InputError(f"log {file} is named twice, so its samples would count twice")
        named[file.resolve()] = file
    passed_over = _retried(list(named.values()))
    passed_over |= _merged_chunks(list(named.values()))
    passed_over |= _copies([file for file in named.values() if file not in passed_over])
    return [file for file in named.values() if file not in passed_over], passed_over


def _files_at(path: Path) -> list[Path]:
    """The file itself, or the logs that lie nearest the top of a folder."""
    if not path.is_dir():
        return [path]
    for depth in range(_DEEPEST + 1):
        within = "*/" * depth
        found = {file for name in _USUAL_NAMES for file in path.glob(within + name)}
        if depth < 2 and path.resolve().parts[depth - 2 :][:1] == ("reviews",):  # evalscope's, or one in it
            found.update(path.glob(f"{within}*.jsonl"))
        # evalscope may stop before it reviews anything. Its predictions are then refused, with the reason.
        if found := found or set(path.glob(f"{within}predictions/*/*.jsonl")):
            return sorted(found)
    raise InputError(f"{path} is a folder with no log of a known tool in it; name the files")


def _retried(files: Sequence[Path]) -> dict[Path, str]:
    """Inspect's logs that a later one of the same task replaces. A retry holds the earlier samples again."""
    tasks = {file: task for file in files if (task := inspect_task(file, head_of(file), f"log {file}"))}
    newest = {tasks[file][0]: file for file in sorted(tasks, key=lambda file: (tasks[file][1], file.name))}
    return {
        file: f"{newest[task].name} is the newest log of that task"
        for file, (task, _) in tasks.items()
        if newest[task] != file
    }


def _merged_chunks(files: Sequence[Path]) -> dict[Path, str]:
    """NeMo-Skills' chunks that lie beside the file that it made of them."""
    wholes = {file: file.with_name(_CHUNK.sub(r"\1", file.name)) for file in files}
    return {
        file: f"it is a part of {whole.name}"
        for file, whole in wholes.items()
        if whole != file and whole in wholes
    }


def _copies(files: Sequence[Path]) -> dict[Path, str]:
    """Files with the very bytes of an earlier one, gzipped or not. Those of two seeds are two samples."""
    first: dict[tuple[bytes, str], Path] = {}
    copies = {}
    for file in filter(Path.is_file, files if len(files) > 1 else ()):
        seed, digest = NEMO_SEED.match(file.name), hashlib.sha256()
        with opened(file, "log", sys.maxsize) as stream:
            while block := stream.read(MEGABYTE):
                digest.update(block)
        if (original := first.setdefault((digest.digest(), seed[1] if seed else ""), file)) != file:
            copies[file] = f"it is a copy of {original}"
    return copies
