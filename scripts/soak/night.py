"""The bad night: which mishap comes when, and how each is brought about."""

import random
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import psutil

from scripts.soak.disk import SizeLimit, Tmpfs
from scripts.soak.launch import Launch, Sweep

_KILLED, _INCOMPLETE, _INTERRUPTED = -signal.SIGKILL, 3, 130
_FINISHED = (0, _INCOMPLETE)  # a rejected request leaves its sample for the next launch
# One process lives through this share of the work, so that a leak has time to show.
_LONG_LIFE = (0.35, 0.6)
_FORK_SERVER_KILLS = 10
_TRIES = 12


class Night:
    def __init__(self, sweep: Sweep, disk: Tmpfs | SizeLimit, clean: Sweep, seed: int) -> None:
        self._sweep, self._disk, self._rng = sweep, disk, random.Random(seed)
        self._work, self._idle = clean.journals.work, clean.launches[-1]
        self.mishaps: Counter[str] = Counter()

    def run(self, kills: int) -> None:
        for share, mishap in sorted(self._schedule(kills), key=lambda event: event[0]):
            if not any(mishap(share) for _ in range(_TRIES)):
                self._sweep.stage.failures.append(f"missed: the mishap at {share:.0%} never struck")
            name, seconds = mishap.__name__.replace("_", " "), self._sweep.launches[-1].seconds
            print(f"{share:4.0%}{name}, after {seconds:.1f} s", file=sys.stderr)
        self._finish()

    def _schedule(self, kills: int) -> list[tuple[float, Callable[[float], bool]]]:
        few = -(-kills // 8)
        return [
            *((self._some_share(), self._kill_at_work) for _ in range(kills - 2 * few)),
            *((self._some_share(), self._kill_at_start_up) for _ in range(few)),
            (self._some_share() * 0.9, self._fill_disk_at_work),
            (_LONG_LIFE[0], self._kill_fork_servers),
            (1.0, self._fill_disk_at_results),  # it completes the journals for the kills that follow
            *[(1.0, self._kill_at_results)] * few,
        ]

    def _some_share(self) -> float:
        start, end = _LONG_LIFE
        share = self._rng.uniform(0, 1 - (end - start))
        return share if share < start else share + end - start

    def _reach(self, launch: Launch, share: float) -> bool:
        return launch.until(lambda: launch.working() and self._sweep.journals.work >= share * self._work)

    def _kill(self, launch: Launch, when: str) -> bool:
        with suppress(psutil.NoSuchProcess):
            launch.process.kill()
        struck = launch.end(_KILLED, *_FINISHED) == _KILLED
        self.mishaps[f"kills {when}"] += struck
        return struck

    def _kill_at_work(self, share: float) -> bool:
        launch = self._sweep.launch("faulty")
        self._reach(launch, share)
        return self._kill(launch, "at work")

    def _kill_at_start_up(self, share: float) -> bool:
        latest = [launch.start_up for launch in (self._idle, *self._sweep.launches) if launch.start_up][-1]
        launch, delay = self._sweep.launch("faulty"), self._rng.uniform(0, latest)
        launch.until(lambda: launch.working() or launch.seconds >= delay, 0.005)
        return self._kill(launch, "at start-up")

    def _kill_at_results(self, share: float) -> bool:
        # Up to a point, so that a draft is still to come.
        delay = self._rng.uniform(0, 0.8) * (self._idle.seconds - self._idle.start_up)
        launch = self._sweep.launch("faulty")
        launch.until(lambda: launch.working() and launch.seconds >= launch.start_up + delay, 0.005)
        launch.until(launch.drafting, 0)
        return self._kill(launch, "while writing results")

    def _kill_fork_servers(self, share: float) -> bool:
        launch, (start, end) = self._sweep.launch("outage"), _LONG_LIFE
        killed: set[psutil.Process] = set()
        for point in sorted(self._rng.uniform(start, end) for _ in range(_FORK_SERVER_KILLS)):
            if self._reach(launch, point):
                launch.until(partial(self._kill_busy_server, launch, killed))
        if self._reach(launch, end):
            launch.process.terminate()
        launch.end(_INTERRUPTED, *_FINISHED)
        self.mishaps["fork servers killed"] += len(killed)
        return bool(killed)

    def _kill_busy_server(self, launch: Launch, killed: set[psutil.Process]) -> bool:
        with suppress(psutil.NoSuchProcess):
            for server in set(launch.process.children()) - killed:
                # Four deaths in a row rightly stop a run, so each server gets time to serve.
                if time.time() - server.create_time() > 3 and server.children():
                    server.kill()
                    killed.add(server)
                    return True
        return False

    def _fill_disk_at_work(self, share: float) -> bool:
        launch = self._sweep.launch("faulty")
        self._reach(launch, share)
        if self._fill(launch):
            self._fill(self._sweep.launch("faulty"))  # a restart before anyone has made room
            return True
        return False

    def _fill_disk_at_results(self, share: float) -> bool:
        self._finish()
        launch = self._sweep.launch("faulty")
        launch.until(launch.working, 0.001)
        return self._fill(launch)

    def _fill(self, launch: Launch) -> bool:
        with suppress(ProcessLookupError):
            self._disk.fill(launch.process.pid)
        status = launch.end(*_FINISHED)
        self._disk.free()
        struck = status == _INCOMPLETE and self._disk.error in launch.errors
        self.mishaps["stops for a full disk"] += struck
        return struck

    def _finish(self) -> None:
        """Repeat the command, as a user would, until it says that the sweep is complete."""
        if all(self._sweep.launch("faulty").end(*_FINISHED) for _ in range(_TRIES)):
            self._sweep.stage.failures.append(
                f"unfinished: {_TRIES} more launches did not complete the sweep"
            )
