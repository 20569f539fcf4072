"""Starting `aimo sweep` again and again on one folder, and looking at what each process leaves."""

import ctypes
import itertools
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from scripts.soak.audit import Journals
from scripts.soak.workload import CONCURRENCY
from tests.support.commands import ROOT, command_line

# Connections to four addresses, two sockets for each Python session, and 64 to spare.
MAX_DESCRIPTORS = 4 * CONCURRENCY + 2 * 2 * CONCURRENCY + 64
_SECONDS_TO_HANG = 180
_SECONDS_FOR_ORPHANS = 20
_SET_CHILD_SUBREAPER = 36


@dataclass
class Stage:
    """What the clean run and the bad night share."""

    config: Path
    provider_pid: int
    failures: list[str] = field(default_factory=list)
    numbers: Iterator[int] = field(default_factory=itertools.count)


def adopt_orphans() -> None:
    """Whatever outlives its parent becomes our child, so none can hide."""
    if ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError("could not become a subreaper")


class Sweep:
    def __init__(self, stage: Stage, home: Path) -> None:
        self.stage, self.home = stage, home
        self.folder, self.temporary, self.pipe = home / "sweep", home / "tmp", stage.config.with_name("board")
        self.temporary.mkdir(parents=True)
        self.journals = Journals(self.folder)
        self.launches: list[Launch] = []

    def launch(self, weather: str) -> "Launch":
        self.launches.append(Launch(self, weather))
        return self.launches[-1]


class Launch:
    def __init__(self, sweep: Sweep, weather: str) -> None:
        self._sweep, self.number = sweep, next(sweep.stage.numbers)
        self._journalled = sweep.journals.follow()
        self._began = self._progressed = self._counted = time.monotonic()
        self._earlier_files = self._result_files()
        self._board: int | None = None
        self.start_up: float | None = None  # seconds to its first record
        self.seconds = 0.0
        self.descriptors: list[int] = []  # the most that it or its fork server held, over time
        self.at_rest: int | None = None
        self.errors = ""
        sweep.pipe.unlink(missing_ok=True)
        os.mkfifo(sweep.pipe)
        own = {"SOAK_KEY": f"soak-{weather}-{self.number}", "TMPDIR": sweep.temporary, "PYTHONPATH": ROOT}
        self.process = psutil.Popen(
            command_line(["sweep", sweep.stage.config, "--run-dir", sweep.folder, "--output", sweep.pipe]),
            cwd=sweep.stage.config.parent,
            env=os.environ | own,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        os.set_blocking(self.process.stderr.fileno(), False)

    def fail(self, message: str) -> None:
        self._sweep.stage.failures.append(f"{message} (launch {self.number})")

    def until(self, condition: Callable[[], object], interval: float = 0.02) -> bool:
        """Watch the process until the condition holds. False if it ended first."""
        while self.process.poll() is None:
            self._watch()
            if condition():
                return True
            time.sleep(interval)
        return False

    def working(self) -> bool:
        return self.start_up is not None

    def drafting(self) -> bool:
        return any(name.endswith(".part") for name, _ in self._result_files() - self._earlier_files)

    def _result_files(self) -> set[tuple[str, int]]:
        found, folder = set(), self._sweep.folder
        for path in (*folder.glob("*/.re*.part"), *folder.glob(".[lr]*.part"), folder / "leaderboard.md"):
            with suppress(FileNotFoundError):
                found.add((str(path), path.stat().st_mtime_ns))
        return found

    def _watch(self) -> None:
        now = time.monotonic()
        self.seconds = now - self._began
        self.errors += (self.process.stderr.read() or b"").decode(errors="replace")
        if (size := self._sweep.journals.follow()) > self._journalled:
            self._journalled, self._progressed = size, now
            self.start_up = self.start_up or self.seconds
        elif now - self._progressed > _SECONDS_TO_HANG:
            self.fail(f"hang: nothing was journalled for {_SECONDS_TO_HANG} s")
            self.process.kill()
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):  # it is ending
            if now - self._counted > 0.25:
                self._counted = now
                self.descriptors.append(max(p.num_fds() for p in (self.process, *self.process.children())))
            if self._board is None and self._has_published():
                # Its work is over, and it waits for a reader of --output: the moment to count exactly.
                self.at_rest = self.process.num_fds()
                self._board = os.open(self._sweep.pipe, os.O_RDONLY | os.O_NONBLOCK)

    def _has_published(self) -> bool:
        board = self._sweep.folder / "leaderboard.md"
        return board.exists() and (str(board), board.stat().st_mtime_ns) not in self._earlier_files

    def end(self, *expected: int) -> int:
        self.until(lambda: False)
        with self.process.stderr as errors:
            self.errors += (errors.read() or b"").decode(errors="replace")
        if self._board is not None:
            os.close(self._board)
        status = self.process.returncode
        if status not in expected or "Traceback" in self.errors:
            self.fail(f"exit: status {status}, saying {self.errors[-1500:]}")
        if (peak := max(self.descriptors, default=0)) > MAX_DESCRIPTORS:
            self.fail(f"growth: {peak} descriptors were open, and the work needs at most {MAX_DESCRIPTORS}")
        self._look_for_leftovers()
        for failure in self._sweep.journals.settle(self.number):
            self.fail(failure)
        return status

    def _look_for_leftovers(self) -> None:
        deadline = time.monotonic() + _SECONDS_FOR_ORPHANS
        while (orphans := self._orphans()) and time.monotonic() < deadline:
            psutil.wait_procs(orphans, timeout=0.05)
        for orphan in orphans:
            with suppress(psutil.NoSuchProcess):
                self.fail(f"process: {orphan.name()} ({orphan.pid}) outlived the sweep")
                orphan.kill()
        if self.process.returncode >= 0:
            for path in self._sweep.temporary.iterdir():
                self.fail(f"temporary: {path.name} was left behind")

    def _orphans(self) -> list[psutil.Process]:
        children = psutil.Process().children(recursive=True)
        return [child for child in children if child.pid != self._sweep.stage.provider_pid]
