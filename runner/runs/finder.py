"""The one way from a name or a folder to stored runs and sweeps."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from runner.config.files import baseline_figure, names_a_run
from runner.core.errors import InputError
from runner.core.words import listed
from runner.runs.folder import RESULTS, RUNS, has_problems, is_stored, is_sweep
from runner.runs.gate_file import CellVerdict
from runner.runs.lock import LOCK
from runner.runs.run import Run, Sweep

LATEST = "latest"
_NAMED_CELLS = 12


def named_folder(name: str | os.PathLike[str]) -> Path:
    """Where a user's name for a run or sweep points: a path, a name under runs/, or `latest`."""
    path = Path(os.path.expanduser(name))
    if os.path.exists(path):
        return path
    if os.path.exists(RUNS / path):
        return RUNS / path
    if path.parts[0] != LATEST:
        return path
    if not (stored := stored_under(RUNS)):
        raise InputError(f"{LATEST} names the newest run or sweep under {RUNS}/, and there is none")
    return stored[0].folder.joinpath(*path.parts[1:])


def refuse_namesake(run_dir: str) -> None:
    """Refuse as a new folder what other commands take for a stored one, which would be paid for again."""
    try:
        meant = named_folder(run_dir)
    except InputError:
        return
    if meant != Path(run_dir) and not run_dir.startswith("./") and is_stored(meant):
        raise InputError(
            f"--run-dir takes a path: give {meant} to continue that, or ./{run_dir} to start afresh"
        )


def stands_for_folder(path: Path) -> bool:
    """Whether it is a run's lock.json or results.json, by which its folder may be named."""
    return path.is_file() and path.name in (LOCK, RESULTS)


def baseline_kind(name: str) -> Literal["history", "previous", "figure", "file", "folder"]:
    """What a user's baseline is. A file is a reference file, and a folder is a run or a sweep."""
    if name == "history" and not names_a_run(Path(), name):
        return "history"
    if name == "previous":
        return "previous"
    if baseline_figure(name, Path(), RUNS) is not None:
        return "figure"
    path = named_folder(name)
    return "file" if path.is_file() and not stands_for_folder(path) else "folder"


def is_collection(path: Path) -> bool:
    """Whether it is a folder that may hold runs and sweeps, and is neither itself."""
    return path.is_dir() and not is_stored(path)


def open_stored(path: Path) -> Run | Sweep:
    folder = path.parent if stands_for_folder(path) else path
    if is_sweep(folder):
        return Sweep(folder)
    if (folder / LOCK).is_file():
        return Run(folder)
    if not path.exists() and is_sweep(path.parent):
        raise InputError(f"{path.parent} has no cell {path.name!r}; it has {_cells(Sweep(path.parent))}")
    why = f"it has no {LOCK}" if path.exists() else "it does not exist"
    why = "it is a file; unpack it first if it is an archive" if folder.is_file() else why
    raise InputError(f"{path} is not a run folder: {why}")


def open_run(path: Path) -> Run:
    """The run that a path names, for a command that cannot take a whole sweep."""
    if isinstance(stored := open_stored(path), Sweep):
        raise InputError(f"{path} is a sweep; name one of the run folders inside it: {_cells(stored)}")
    return stored


def _cells(sweep: Sweep) -> str:
    names = list(sweep.cells)
    return ", ".join(names[:_NAMED_CELLS]) + (", ..." if names[_NAMED_CELLS:] else "")


def folders_under(parent: Path) -> list[Path]:
    """The runs and sweeps directly under a folder, readable or not."""
    try:
        return sorted(filter(is_stored, parent.iterdir()))
    except OSError as error:
        raise InputError(f"cannot list {parent}: {error.strerror}") from None


def folders_at(path: Path) -> list[Path]:
    """A run or a sweep stands for itself, and any other folder for those under it."""
    return [path] if is_stored(path) else folders_under(path)


def open_all(paths: Iterable[Path]) -> list[Run | Sweep]:
    """Each run and sweep that the paths name or hold, once."""
    folders = (found for path in paths for found in (folders_at(path) if path.is_dir() else ()) or [path])
    return [open_stored(folder) for folder in {folder.resolve(): folder for folder in folders}.values()]


def runs_of(stored: Iterable[Run | Sweep]) -> list[Run]:
    """The runs and the sweeps' cells, each once."""
    return list({run.folder.resolve(): run for one in stored for run in one.runs}.values())


def with_samples(stored: Sequence[Run | Sweep], *, has_trend: bool = False) -> tuple[list[Run], list[str]]:
    """The runs whose samples can be read, and warnings of the rest. A page's trend keeps a pruned one."""
    runs = [r for r in runs_of(stored) if not r.has_lost_journal and (not r.sweep or has_problems(r.folder))]
    warnings = []
    if pruned := [name for one in stored for name in _pruned_names(one)]:
        fate = "can show only as scores in a trend" if has_trend and runs else "are left out"
        warnings.append(f"the samples of {listed(pruned)} were pruned, so they {fate}")
    cells = (cell for sweep in stored if isinstance(sweep, Sweep) for cell in sweep.run_folders)
    warnings += (f"{cell} is left out, since it has not begun" for cell in cells if not has_problems(cell))
    if not runs:
        raise InputError(f"there is no run to show: {'; '.join(warnings[:3])}")
    return runs, [*warnings, *(warning for run in runs for warning in run.warnings())]


def _pruned_names(stored: Run | Sweep) -> list[str]:
    """Its name if all of it was pruned, and otherwise those of any pruned cells."""
    name, lost = stored.folder.absolute().name, [run for run in stored.runs if run.has_lost_journal]
    return [name] if lost and len(lost) == len(stored.runs) else [f"{name}/{r.folder.name}" for r in lost]


def stored_under(parent: Path) -> list[Run | Sweep]:
    """The readable runs and sweeps directly under a folder, newest first."""
    found = []
    for folder in folders_under(parent) if parent.is_dir() else ():
        with suppress(InputError):
            found.append(open_stored(folder))
    return sorted(found, key=lambda stored: stored.created, reverse=True)


def runs_under(parent: Path) -> Iterator[Run]:
    """The readable runs under a folder and in its sweeps, newest night first, with dropped cells too."""
    for stored in stored_under(parent):
        if isinstance(stored, Run):
            yield stored
        else:
            yield from (stored.adopt(run) for run in stored_under(stored.folder) if isinstance(run, Run))


def verdicts_under(parent: Path) -> Iterator[tuple[Path, CellVerdict]]:
    """Under a folder, each cell that was held to a baseline, with its night's folder, newest first."""
    for stored in stored_under(parent):
        with suppress(InputError):
            yield from (
                (stored.folder, cell) for cell in (stored.gate.cells if stored.gate else ()) if cell.baseline
            )
