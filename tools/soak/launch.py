"""Starting `aimo sweep` again and again on one folder, and looking at what each process leaves."""

import json
import os
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

import runner
from runner.runs.folder import UNTOLD
from testkit.commands import ROOT, command_line
from tools.soak import truth
from tools.soak.audit import Journals
from tools.soak.nights import CONCURRENCY
from tools.soak.server import COMPLAINTS
from tools.soak.stage import Stage
from tools.soak.workload import cell_folder

# Connections to four addresses, two sockets for each Python session, and 64 to spare.
MAX_DESCRIPTORS = 4 * CONCURRENCY + 2 * 2 * CONCURRENCY + 64
REFUSED = 2
_SECONDS_TO_HANG = 180


def _descriptors(pid: int) -> Counter[str]:
    found: Counter[str] = Counter()
    for link in Path(f"/proc/{pid}/fd").glob("*"):
        with suppress(FileNotFoundError, PermissionError):  # closed just now, or the process is ending
            found[link.readlink().name.partition(":")[0]] += 1
    return found


class Sweep:
    """One evening's folder. With `cap_step`, its cap is raised by that much whenever it is reached."""

    def __init__(self, stage: Stage, home: Path, evening: int, cap_step: float | None = None) -> None:
        self.stage, self.home, self.evening = stage, home, evening
        self.folder, self.temporary = home / "runs" / f"evening-{evening}", home / "tmp"
        self.pipe = stage.config.with_name("board")
        self.cap = self.cap_step = cap_step
        self.journals = Journals(self.folder, stage.night)
        self.launches: list[Launch] = []
        self.hosts_mended = False
        self.errors_of_scores: dict[str, float | None] = {}  # by cell, as last read; None if withheld
        self.readings = 0
        self.temporary.mkdir(parents=True, exist_ok=True)

    @property
    def complete_status(self) -> int:
        return int(self.stage.night.verdicts[self.evening] == "regression")

    def launch(self, weather: str) -> "Launch":
        if self.launches and self.launches[-1].reached_cap:
            self.cap += self.cap_step
        self.launches.append(Launch(self, "mended" if self.hosts_mended else weather))
        return self.launches[-1]

    def read_runs(self, names: list[str]) -> Iterator[str]:
        """Open these cells as a user would, however they were stopped, and yield what is untrue in them."""
        for cell in (cell for cell in self.stage.night.cells if cell.name in names):
            scores = runner.open_run(cell_folder(self.folder, cell.name)).results.to_dict()
            self.readings += 1
            self.errors_of_scores[cell.name] = truth.error_of(self.stage.seed, self.evening, cell, scores)
            yield from truth.untruths(self.stage.seed, self.evening, cell, scores)

    def launch_again(self, weather: str) -> "Launch":
        """Launch a finished sweep, as if a kill had come before its verdict was told."""
        if self.stage.night.gated:
            (self.folder / UNTOLD).touch()
        return self.launch(weather)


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
        self.at_rest: Counter[str] = Counter()  # its descriptors after the work, by what they lead to
        self.errors = ""
        self.cap = sweep.cap
        self.lost_a_worker = False
        sweep.pipe.unlink(missing_ok=True)
        os.mkfifo(sweep.pipe)
        tag = f"{weather}-{self.number}-{sweep.evening}"
        own = {"SOAK_KEY": f"soak-{tag}", "TMPDIR": sweep.temporary, "PYTHONPATH": ROOT}
        flags = ["--run-dir", sweep.folder, "--output", sweep.pipe]
        flags += ["--max-cost", self.cap] if self.cap else []
        if cluster := sweep.stage.cluster:
            # Not the key itself, which the workers would be told by its name alone.
            flags += [*cluster.flags, "--headers", json.dumps({"x-soak": f"tag-{tag}"})]
            own |= cluster.env
        self.process = psutil.Popen(
            command_line(["sweep", sweep.stage.config, *flags]),
            cwd=sweep.stage.config.parent,
            env=os.environ | own,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        os.set_blocking(self.process.stderr.fileno(), False)

    @property
    def reached_cap(self) -> bool:
        return "the cost cap of" in self.errors

    @property
    def turned_away(self) -> bool:
        """By `aimo prune`, which held the folder just then."""
        return self.process.returncode == REFUSED and "in use by another aimo process" in self.errors

    def fail(self, message: str) -> None:
        self._sweep.stage.failures.append(f"{message} (launch {self.number})")

    def until(self, condition: Callable[[], object], interval: float = 0.04) -> bool:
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
        if self._board is not None:
            with suppress(BlockingIOError):
                os.read(self._board, 2**20)  # or a large leaderboard would fill the pipe
        if (size := self._sweep.journals.follow()) > self._journalled:
            self._journalled, self._progressed = size, now
            self.start_up = self.start_up or self.seconds
        elif now - self._progressed > _SECONDS_TO_HANG:
            self.fail(f"hang: nothing was journalled for {_SECONDS_TO_HANG} s")
            self.process.kill()
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):  # it is ending
            if now - self._counted > 0.5:
                self._counted = now
                self.descriptors.append(max(p.num_fds() for p in (self.process, *self.process.children())))
            if self._board is None and self._has_published():
                # Its work is over, and it waits for a reader of --output: the moment to count exactly.
                self.at_rest = _descriptors(self.process.pid)
                self.open_output()

    def open_output(self) -> None:
        """Become the reader of --output, without which the sweep cannot end."""
        if self._board is None:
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
        if (status not in expected and not self.turned_away) or "Traceback" in self.errors:
            self.fail(f"exit: status {status}, saying {self.errors[-1500:]}")
        if (peak := max(self.descriptors, default=0)) > MAX_DESCRIPTORS:
            self.fail(f"growth: {peak} descriptors were open, and the work needs at most {MAX_DESCRIPTORS}")
        self._look_for_leftovers()
        journals = self._sweep.journals
        for failure in (*journals.settle(self.number), *self._sweep.read_runs(journals.grown)):
            self.fail(failure)
        return status

    def _look_for_leftovers(self) -> None:
        stage = self._sweep.stage
        for orphan in stage.end_orphans():
            self.fail(f"process: {orphan} outlived the sweep")
        if (complaints := stage.config.with_name(COMPLAINTS)).exists():
            self.fail(f"servers: {complaints.read_text().splitlines()[0]}")
            complaints.unlink()
        # What a kill leaves is cleared by the next launch that gets as far as its work.
        if self.process.returncode >= 0 and self.working():
            remote = stage.cluster.sandbox_folders() if stage.cluster else []
            for path in (*self._sweep.temporary.iterdir(), *remote):
                self.fail(f"temporary: {path} was left behind")
