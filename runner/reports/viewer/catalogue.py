"""The runs that a viewer may show. A request picks among them by name, and never gives a path."""

import threading
from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from runner.core.errors import InputError
from runner.reports.html.boards import numbered
from runner.runs.folder import RUNS, is_claimed, is_sweep, read_sweep, run_folder, stored_folders
from runner.runs.lock import LOCK
from runner.runs.status import Listed, describe
from runner.runs.watcher import Progress, Watcher


class Shelf:
    def __init__(self, paths: Sequence[Path]) -> None:
        """Each path is a run, a sweep or a folder of them. With none, it is whatever runs/ holds."""
        self._paths = [run_folder(path) if path.is_file() else path for path in paths]
        self._watchers: dict[Path, Watcher] = {}
        self._watching = threading.Lock()
        for path in self._paths:
            if not _stored(path):
                run_folder(path)  # raises, with the reason

    def folders(self) -> dict[str, Path]:
        """Looked up each time, so that a run shows as soon as it begins."""
        found = list(dict.fromkeys(folder for path in self._paths or [RUNS] for folder in _stored(path)))
        return dict(zip(numbered(folder.absolute().name for folder in found), found, strict=True))

    def named(self, names: Sequence[str]) -> dict[str, Path]:
        folders = self.folders()
        if unknown := [name for name in names if name not in folders]:
            raise InputError(f"this viewer has no run named {unknown[0]!r:.80}")
        return {name: folders[name] for name in names}

    def listed(self) -> list[Listed]:
        """Newest first."""
        found = [structs.replace(describe(folder), name=name) for name, folder in self.folders().items()]
        return sorted(found, key=lambda listed: listed.created, reverse=True)

    def progress(self, names: Sequence[str]) -> list[Progress]:
        """Of those that are under way, among the named ones or else among all."""
        folders = self.named(names) if names else self.folders()
        running = {name: folder for name, folder in folders.items() if is_claimed(folder)}
        with self._watching:
            self._watchers = {folder: w for folder, w in self._watchers.items() if is_claimed(folder)}
            return [self._progress(name, folder) for name, folder in running.items()]

    def _progress(self, name: str, folder: Path) -> Progress:
        if folder not in self._watchers:
            self._watchers[folder] = Watcher(folder)
        progress = self._watchers[folder].progress()
        labels = (
            {c.folder: f"{c.label} · {Path(c.dataset).name}" for c in read_sweep(folder).cells}
            if progress.cells
            else {}
        )
        cells = tuple(structs.replace(cell, name=labels.get(cell.name, cell.name)) for cell in progress.cells)
        return structs.replace(progress, name=name, cells=cells)


def _stored(path: Path) -> list[Path]:
    if is_sweep(path) or (path / LOCK).is_file():
        return [path]
    return stored_folders(path) if path.is_dir() else []
