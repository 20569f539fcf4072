"""The runs that a viewer may show. A request picks among them by name, and never gives a path."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from runner.core.errors import InputError
from runner.core.words import numbered
from runner.reports.viewer.surroundings import Surroundings
from runner.runs.finder import folders_at, open_stored
from runner.runs.folder import RUNS, is_claimed
from runner.runs.identity import digest
from runner.runs.status import Follower, Status, status_at


class Catalogue:
    def __init__(self, paths: Sequence[Path]) -> None:
        """Each path is a run, a sweep or a folder of them. With none, it is whatever runs/ holds."""
        self._paths = [
            path if path.is_dir() and folders_at(path) else open_stored(path).folder for path in paths
        ]
        self._follower, self._following = Follower(), threading.Lock()

    def folders(self) -> dict[str, Path]:
        """The folders by name. They are looked up each time, so that a run shows as soon as it begins."""
        paths = (path for path in self._paths or [RUNS] if path.is_dir())
        found = list(dict.fromkeys(folder for path in paths for folder in folders_at(path)))
        return dict(zip(numbered(folder.absolute().name for folder in found), found, strict=True))

    def named(self, names: Sequence[str]) -> dict[str, Path]:
        folders = self.folders()
        if not names:
            raise InputError("name a run")
        if unknown := [name for name in names if name not in folders]:
            raise InputError(f"this viewer has no run named {unknown[0]!r:.80}")
        return {name: folders[name] for name in names}

    def edition(self) -> str:
        """A mark that changes when a run begins, ends or is removed, but not while it is under way."""
        marks = {}
        for name, folder in self.folders().items():
            with suppress(OSError):
                marks[name] = 0 if is_claimed(folder) else folder.stat().st_mtime_ns
        return digest(marks)[:16]

    def for_page(self, names: Sequence[str]) -> Surroundings:
        """What the page of these runs has. A lone night gets its neighbours."""
        named = self.named(names)
        return (
            Surroundings.of(names[0], self.folders()) if len(named) == 1 else Surroundings([*named.values()])
        )

    def listed(self) -> list[Status]:
        """Each one's status, newest first."""
        found = [structs.replace(status_at(folder), name=name) for name, folder in self.folders().items()]
        return sorted(found, key=lambda status: status.created, reverse=True)

    def progress(self, names: Sequence[str]) -> list[dict[str, object]]:
        """The progress of those that are under way, among the named ones or else among all."""
        folders = self.named(names) if names else self.folders()
        with self._following:
            self._follower.forget_stopped()
            running = ((name, folder) for name, folder in folders.items() if is_claimed(folder))
            return [_progress(name, status_at(folder, self._follower)) for name, folder in running]


def _progress(name: str, status: Status) -> dict[str, object]:
    cells = [_progress(f"{cell.label} · {Path(cell.dataset or '').name}", cell) for cell in status.cells]
    counts = {field: getattr(status, field) for field in ("state", "planned", "done", "outcomes", "cost")}
    return {"name": name, **counts, "cells": cells}
