"""From folders to the runs that a page can show."""

from collections.abc import Iterable
from pathlib import Path

from runner.core.errors import InputError
from runner.runs.folder import has_problems, is_sweep, read_sweep, run_folder
from runner.runs.journal import has_lost_journal
from runner.runs.run import Run, open_run


def open_runs(paths: Iterable[Path]) -> tuple[list[Run], list[str]]:
    """The runs, and warnings. One that cannot be shown yet, or any more, does not hide the others."""
    folders = {folder.resolve(): folder for path in paths for folder in cell_folders(path)}
    runs, warnings = [], []
    for folder in folders.values():
        if has_lost_journal(folder):
            warnings.append(f"{folder} is left out, since its samples were pruned")
        elif is_sweep(folder.parent) and not has_problems(folder):
            warnings.append(f"{folder} is left out, since it has not begun")
        else:
            runs.append(open_run(folder))
    if not runs:
        raise InputError(f"there is no run to show: {'; '.join(warnings[:3])}")
    return runs, [*warnings, *(warning for run in runs for warning in run.warnings())]


def cell_folders(path: Path) -> list[Path]:
    if not is_sweep(path):
        return [run_folder(path)]
    return [path / cell.folder for cell in read_sweep(path).cells]
