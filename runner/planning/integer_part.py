"""Keeping to the integer part of a mixed set, where a run continues or is gated against one that did."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from runner.config.settings import Settings
from runner.core.errors import InputError
from runner.runs.finder import named_folder, open_stored, runs_under
from runner.runs.folder import RUNS, is_stored
from runner.runs.run import Run


def integer_predecessor(settings: Settings, source: str) -> Run | None:
    """The stored run that these settings follow on from, if it scored only the integers of this set."""
    with suppress(InputError):  # whoever needs that folder says what is wrong with it
        for run in _predecessors(settings):
            if Path(run.lock.dataset.source).name == Path(source).name:
                return run if run.lock.rules != "value" and run.lock.dataset.skipped_rows else None
    return None


def _predecessors(settings: Settings) -> Iterator[Run]:
    folder = Path(settings.run_dir) if settings.run_dir else None
    if folder and is_stored(folder):
        yield from open_stored(folder).runs
    if not settings.skip_bad_rows:
        return
    if settings.resume:
        yield from (run for run in runs_under(RUNS) if not run.is_finished)
    if settings.baseline in ("history", "previous"):
        yield from runs_under(folder.absolute().parent if folder else RUNS)
    elif settings.baseline:
        yield from open_stored(named_folder(settings.baseline)).runs
