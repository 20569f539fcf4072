"""The library's functions: opening and comparing stored runs, and running a sweep."""

import logging
import os
from collections.abc import Iterable

from runner.analysis.comparing import Comparison, SweepComparison, compare_folders
from runner.archive.stored import StoredRun
from runner.config.settings import Settings
from runner.config.validate import checked_values
from runner.store.folder import named_folder

StrPath = str | os.PathLike[str]

_log = logging.getLogger("runner")
_log.addHandler(logging.NullHandler())


def open_run(run: StrPath) -> StoredRun:
    """A stored run, finished or under way. The folder is only read."""
    return StoredRun(named_folder(run))


def compare(
    base: StrPath | StoredRun, new: StrPath | StoredRun, *, margin: float | None = None
) -> Comparison | SweepComparison:
    """Two runs or two sweeps, with the fields of `aimo compare --json` as attributes."""
    settings = Settings(**checked_values({"margin": margin}, "compare"))
    before, after = (run.folder if isinstance(run, StoredRun) else named_folder(run) for run in (base, new))
    return compare_folders(before, after, settings.margin, _warn)


def _warn(warnings: Iterable[str]) -> None:
    for warning in dict.fromkeys(warnings):
        _log.warning(warning)
