"""The folder of a library run that was given no `run_dir`."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import Self

from msgspec.structs import replace

from runner.config.settings import Settings
from runner.core.errors import InputError
from runner.runs.entries import BatchPlanned, Replied
from runner.runs.journal import JournalReader


class Scratch:
    """A temporary folder, removed at the end unless the run was cut short with paid samples in it."""

    def __init__(self, settings: Settings, notify: Callable[[str], None]) -> None:
        self._notify = notify
        self.folder = None if settings.run_dir else mkdtemp(prefix="aimo-run-")
        self.settings = replace(settings, run_dir=settings.run_dir or self.folder)
        self._is_kept = False

    def keep(self, error: BaseException | None = None) -> None:
        """Keep the folder, and say where it is. The error says so too, since a logger may be silent."""
        if self.folder and not self._is_kept and _holds_samples(Path(self.folder)):
            self._is_kept = True
            words = f"the finished samples are kept; to continue, give run_dir={self.folder!r}"
            self._notify(words)
            if error:
                error.add_note(words)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error:
            self.keep(error)
        if self.folder and not self._is_kept:
            shutil.rmtree(self.folder, ignore_errors=True)


def _holds_samples(folder: Path) -> bool:
    with suppress(InputError):
        return any(isinstance(entry, Replied | BatchPlanned) for _, entry in JournalReader(folder))
    return False
