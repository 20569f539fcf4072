"""One sweep, or any number of stored runs, as the cells of a leaderboard."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from runner.comparison.counting import distinct_problems
from runner.comparison.pair import refuse_copies
from runner.comparison.scorecard import run_labels
from runner.core.errors import InputError
from runner.runs.folder import Cell, is_sweep, read_sweep, run_folders
from runner.runs.run import Run, open_run


def stored_cells(
    paths: Sequence[Path], warn: Callable[[Iterable[str]], None]
) -> tuple[Sequence[Cell], list[Run], list[str | None]]:
    """The cells, their runs, and why each one stopped."""
    runs = [open_run(folder) for path in paths for folder in run_folders(path)]
    one_sweep = len(paths) == 1
    if one_sweep and not is_sweep(paths[0]):
        raise InputError(f"{paths[0]} is one run; name another to compare it with, or a sweep")
    refuse_copies(*runs)
    warn(warning for run in runs for warning in run.warnings())
    halts = [run.ledger.stopped.detail if run.ledger.stopped else None for run in runs]
    cells = read_sweep(paths[0]).cells if one_sweep else _cells(runs)
    return cells, runs, halts


def _cells(runs: Sequence[Run]) -> list[Cell]:
    """Runs that have a problem in common are on one dataset, whatever their files were called."""
    dataset_of: dict[str, str] = {}
    groups: dict[str, list[int]] = {}
    for index, run in enumerate(runs):
        keys = distinct_problems(run)
        name = next((dataset_of[key] for key in keys if key in dataset_of), None)
        if name is None:
            name = Path(run.lock.dataset.source).name
            name += f" #{run.lock.dataset.sha256[:8]}" if name in groups else ""
        dataset_of |= {key: name for key in keys if key not in dataset_of}
        groups.setdefault(name, []).append(index)
    cells = {
        index: Cell(str(runs[index].folder), label, name, {})
        for name, members in groups.items()
        for index, label in zip(members, run_labels([runs[i] for i in members]), strict=True)
    }
    return [cells[index] for index in range(len(runs))]
