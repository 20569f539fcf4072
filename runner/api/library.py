"""The library's functions: opening and comparing stored runs, and running a sweep."""

import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.api.blocking import run_in_thread
from runner.comparison.board import Line
from runner.comparison.pair import Comparison, SweepComparison
from runner.comparison.pair import compare as compare_stored
from runner.config.settings import Settings
from runner.config.validate import checked_values
from runner.core.errors import InputError
from runner.core.textfiles import StrPath
from runner.runs import finder
from runner.runs.gate_file import Gate
from runner.runs.run import Run

_log = logging.getLogger("runner")


def open_run(run: StrPath) -> Run:
    """A stored run, finished or under way. The folder is only read."""
    named = finder.open_run(finder.named_folder(run))
    # It is read lazily, and by then the program may have changed directory.
    opened = Run(named.folder.absolute())
    opened.shown_as = named.shown_as
    return opened


def compare(
    base: StrPath | Run, new: StrPath | Run, *, margin: float | None = None
) -> Comparison | SweepComparison:
    """Two runs or two sweeps, with the fields of `aimo compare --json` as attributes."""
    settings = Settings(**checked_values({"margin": margin}, "compare"))
    before, after = (
        finder.open_stored(run.folder if isinstance(run, Run) else finder.named_folder(run))
        for run in (base, new)
    )
    return compare_stored(before, after, settings.margin, _warn)


@dataclass(frozen=True, repr=False)
class SweepResults:
    folder: Path
    complete: bool
    cells: list[Line]  # as in leaderboard.json
    gate: Gate | None  # as in gate.json; None if it was not gated
    _leaderboard: str

    def __repr__(self) -> str:
        return f"Sweep {self.folder}{'' if self.complete else ', incomplete'}\n\n{self._leaderboard}"


def sweep(config: StrPath, *, progress: bool = False, **settings: Any) -> SweepResults:
    """Run a sweep as `aimo sweep` does. Settings go by their config names, and win over the file's."""
    return run_in_thread(lambda: asweep(config, progress=progress, **settings))


async def asweep(config: StrPath, *, progress: bool = False, **settings: Any) -> SweepResults:
    # Here, so that reading stored runs does not wait for the pipeline to be imported.
    from runner.actions.progress import driver
    from runner.actions.work import carry_out, prepare_sweep
    from runner.reports.leaderboard import board_text

    work = prepare_sweep(Path(os.path.expanduser(config)), checked_values(settings, "sweep"))
    if work.settings.dry_run:
        raise InputError("sweep: dry_run is for the aimo command")
    _warn(work.warnings)
    result = await carry_out(work, _log.warning, drive=driver(progress))
    halts = {end.plan.folder.name: end.halt for end in result.ended if end.halt}
    said = [f"{cell}: {halt}" for cell, halt in halts.items()]
    if result.board is None:
        raise OSError("; ".join([*said, *result.unwritten]))
    # As in Harness: with any reply in hand, `complete` is False instead.
    refused = all(
        end.halt and end.halt.bad_input and not end.run.ledger.totals.replies for end in result.ended
    )
    if refused:
        raise InputError(said[0])
    _warn([*said, *result.unwritten])
    board = result.board
    return SweepResults(work.folder, result.complete, board.cells, result.gate, board_text(board))


def _warn(warnings: Iterable[str]) -> None:
    for warning in dict.fromkeys(warnings):
        _log.warning(warning)
