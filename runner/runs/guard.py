"""The one guard on writing: which files aimo may replace or remove.

It may replace its own files, and a file that the user names as an output. It may never replace an input.
"""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from runner.config.roles import Role
from runner.config.settings import Settings
from runner.config.validate import model_path
from runner.core.errors import InputError, StorageError
from runner.core.files import check_writable
from runner.runs.folder import (
    DIFFERENCES,
    GATE,
    HISTORY,
    REPORT,
    RUN_FILES,
    SWEEP_FILES,
    is_stored,
    is_sweep,
)
from runner.runs.identity import digest
from runner.runs.lock import LOCK, Lock

# Files that a folder may or may not have, so that a user's own could stand in their place.
# Ours are known by how they begin, in every release.
_OPENINGS = {
    REPORT: rb"(?s)<!doctype html>.*? AIMO report</title>",
    GATE: rb'\{\s*"format": ?\d+,\s*"verdict"',
    "leaderboard.json": rb'\{\s*"format": ?\d+,\s*"cells"',
    "leaderboard.csv": rb"dataset,label,model,cell,complete,",
    "leaderboard.md": rb"## (Models by datasets\n\n(.+\n)+\n.+\n\n## )?.*\n\n"
    rb"\| Model \| (Passed \| avg|avg \| Passed) \|",
}
_OPENING_BYTES = 2**22  # the table that a leaderboard opens with may have 2,000 long labels
# Not ".5-7b" or the random ending of a temporary file, which promise no form.
_FORM = re.compile(r"\.[a-z][a-z0-9]{0,7}")


def is_foreign(path: Path) -> bool:
    """Whether something that we did not write has the name of one of our files. We write no links."""
    if path.is_symlink():
        return True
    if not path.is_file():
        return path.exists() and not path.is_dir()
    if path.name not in _OPENINGS:
        return False
    try:
        with path.open("rb") as file:
            return not re.match(_OPENINGS[path.name], file.read(_OPENING_BYTES))
    except OSError:
        return True


def own(path: Path) -> Path:
    """The path of one of our files, about to be replaced or removed. Another's may have appeared there."""
    if is_foreign(path):
        raise StorageError(f"cannot write {path}: {_what_it_is(path)}")
    return path


def check_own(paths: Iterable[Path], what: str) -> None:
    """Refuse, before any work, to replace files that the user did not name."""
    for path in filter(is_foreign, paths):
        raise InputError(f"{what}: {path} would be replaced, and {_what_it_is(path)}; move it away")


def _what_it_is(path: Path) -> str:
    return "it is a link" if path.is_symlink() else "aimo did not write it"


def check_run_folder(folder: Path) -> None:
    """Refuse a folder in which a run cannot be begun or continued without loss."""
    if (folder / LOCK).exists():
        check_own((folder / name for name in RUN_FILES), "run_dir")
        return
    if is_sweep(folder):
        raise InputError(f"run_dir: {folder} holds a sweep; continue it with `aimo sweep`")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"run_dir: {folder} is a file, not a folder")
    for name in RUN_FILES:
        if os.path.lexists(folder / name):
            raise InputError(
                f"run_dir: {folder} has no {LOCK}, so it is no run, and its {name} would be overwritten"
            )


def check_sweep_folder(folder: Path, cells: Iterable[str]) -> None:
    if (folder / LOCK).exists() or (folder.exists() and not folder.is_dir()):
        raise InputError(f"run_dir: {folder} is not a sweep's folder")
    check_own((folder / name for name in SWEEP_FILES), "run_dir")
    for cell in cells:
        if (folder / cell).is_symlink():
            raise InputError(f"run_dir: {folder / cell} is a link, and a sweep writes only inside its folder")


def place_key(path: str | Path) -> str:
    """A key that is equal for every name of one file. It is a hash, so a lock gives no path away."""
    return digest(os.path.realpath(path))[:16]


def input_keys(settings: Settings, *others: str | Path | None) -> set[str]:
    """The keys of the files that the settings name as inputs, and of `others`."""
    weights = Path(folder).glob("*") if (folder := model_path(settings.model)) else ()
    names = (*_input_names(settings), *weights, *others)
    return {place_key(name) for name in names if name and os.path.isfile(name)}


def stored_input_keys(folder: Path, lock: Lock) -> set[str]:
    """The keys of a stored run's inputs.

    A relative name is also tried from each folder above the run, as they may have moved together.
    """
    names = {*_input_names(lock.settings), lock.dataset.source}
    homes = (Path(), *folder.resolve().parents)
    # With no record of where its inputs were, any file of the same name may be one.
    recorded = lock.inputs or [_name_key(name) for name in names]
    return {*recorded, *(place_key(home / name) for home in homes for name in names)}


def _name_key(path: str | Path) -> str:
    return digest(Path(path).name)


def _input_names(settings: Settings) -> list[str]:
    return [name for name in (*settings.given(Role.INPUT).values(), model_path(settings.model)) if name]


def check_form(name: str, what: str, forms: Sequence[str]) -> None:
    """Refuse an output whose suffix promises a form that will not be written."""
    suffix = Path(name).suffix.lower()
    if _FORM.fullmatch(suffix) and suffix not in forms:
        raise InputError(f"{what}: {name} cannot be written as {suffix}; end it in {' or '.join(forms)}")


def check_output(name: str, what: str, inputs: Collection[str], run_dir: str | None, *, ours: bool) -> None:
    """Refuse an output that would destroy something. With `ours`, it may be a run's own derived file."""
    path = Path(os.path.realpath(name))
    in_a_run = is_stored(path.parent) or (run_dir and place_key(run_dir) == place_key(path.parent))
    is_stored_file = in_a_run and path.name in (*RUN_FILES, *SWEEP_FILES, DIFFERENCES) and not ours
    is_input = place_key(path) in inputs or (path.is_file() and _name_key(path) in inputs)
    if is_input or is_stored_file or path.name == ".env" or path.parent.name == HISTORY:
        raise InputError(f"{what}: {name} is in use by a run, and would be overwritten; name another file")
    check_writable(Path(name), what)
