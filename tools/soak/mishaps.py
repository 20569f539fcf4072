"""Which mishap comes when, and how each is brought about. Every night has these:

faults       3% of requests meet a 5xx, 429 or 413, a reset, a cut or dropped stream, an error inside a
             200, an empty reply or a stall.
SIGKILL      --kills times: an eighth at start-up, an eighth while a result file is written, and the rest at
             random points of the work.
SIGSTOP      For 6 s, which is longer than the idle and check timeouts.
a full disk  During the work, and at the restart that follows. The disk is a tmpfs in a private mount
             namespace, or else RLIMIT_FSIZE.
a cost cap   On all but `formats` and `gate`. It starts at 40% of the clean run's bill, and is raised by as
             much whenever it stops the sweep. Replies that break off are billed for all of `max_tokens`.
neighbours   Every few seconds `aimo prune` runs, and half are killed if they start to pack a journal.
             `aimo view` is asked for its index, progress, a report, a search and a transcript.

And some nights have their own:

formats      Up to ten killed fork servers, an outage and SIGTERM, in one process that does a quarter of the
             work; a pause of the sweep with its sandbox; a full disk while results are written.
cluster      Killed workers, and pauses of both.
served       Servers that are killed at their work, and a sweep that is killed as a server starts.
batch        Kills while a batch is submitted. A tenth of the batch requests fail, and a tenth of the
             accepted batches lose their response.
gate         Kills between looks, and as a history is written.
"""

import random
import signal
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import psutil

from tools.soak.disk import SizeLimit, Tmpfs
from tools.soak.launch import Launch, Sweep
from tools.soak.workload import CHECK_TIMEOUT, IDLE_TIMEOUT

_KILLED, _INCOMPLETE, _INTERRUPTED = -signal.SIGKILL, 3, 130
# Where code is run and no cap stops it, one process lives through this share of the work, so that
# a leak has time to show.
_LONG_LIFE = (0.35, 0.6)
_LAST_SHARE = 0.8  # early stop may leave a bad night less to do than the clean run had
_FORK_SERVER_KILLS = 10
_PAUSE_SECONDS = max(IDLE_TIMEOUT, CHECK_TIMEOUT) + 1
_TRIES = 12
_DEATH = "ended during the run"

Mishap = Callable[[float], bool]


class Mishaps:
    def __init__(self, sweep: Sweep, disk: Tmpfs | SizeLimit, clean: Sweep) -> None:
        self._sweep, self._disk, self._night = sweep, disk, sweep.stage.night
        self._rng = random.Random(f"{sweep.stage.seed} {self._night.cells[0].name} {sweep.evening}")
        self._work, self._idle = clean.journals.work, clean.launches[-1]
        # A cap, or a rejected request, leaves samples for the next launch.
        self._finished = (sweep.complete_status, _INCOMPLETE)
        self.struck: Counter[str] = Counter()
        self.errors_before_mending: dict[str, float | None] = {}

    def run(self, kills: int) -> None:
        for share, mishap in sorted(self._schedule(kills), key=lambda event: event[0]):
            name = mishap.__name__.replace("_", " ")
            if not any(mishap(share) for _ in range(_TRIES)):
                self._sweep.stage.failures.append(f"missed:{name} at {share:.0%} never struck")
            self._sweep.stage.note(f"{share:.0%}{name}, after {self._sweep.launches[-1].seconds:.1f} s")
        self._finish()

    def _schedule(self, kills: int) -> list[tuple[float, Mishap]]:
        night, few = self._night, -(-kills // 8)
        anywhere: list[Mishap] = [self._kill_at_work] * max(1, kills - 2 * few)
        anywhere += [self._kill_at_start_up] * few
        fixed = [(1.0, self._kill_at_results)] * few
        if self._sweep.evening == 0:
            anywhere += [self._pause_sweep, self._fill_disk_at_work]
        if night.batched and self._sweep.evening == 0:
            fixed += [(0.0, self._kill_at_submission)] * few  # first, while batches are still to come
        if night.clustered:
            anywhere += [self._kill_worker, self._pause_workers] * few
        if night.served:
            anywhere += [self._kill_server] * few
            fixed += [(0.0, self._kill_as_a_server_starts), (0.0, self._let_a_server_die)]
        if night.gated:
            fixed = [(0.99, self._kill_at_verdict), *fixed]
            fixed += [(0.0, self._kill_between_looks)] * (self._sweep.evening == 0)
        if night.has_long_life:
            anywhere += [self._pause_everything]
            fixed = [(_LONG_LIFE[0], self._kill_fork_servers), (1.0, self._fill_disk_at_results), *fixed]
        return [*((self._some_share(), mishap) for mishap in anywhere), *fixed]

    def _some_share(self) -> float:
        start, end = _LONG_LIFE if self._night.has_long_life else (0, 0)
        share = self._rng.uniform(0, _LAST_SHARE - (end - start))
        return share if share < start else share + end - start

    def _reach(self, launch: Launch, share: float) -> bool:
        """And at least one record of its own, so that requests are in flight."""
        journals = self._sweep.journals
        wanted = max(share * self._work, min(journals.work + 1, _LAST_SHARE * self._work))
        return launch.until(lambda: launch.working() and journals.work >= wanted)

    def _go_on(self, launch: Launch) -> None:
        """Long enough to show what it makes of a mishap that it has lived through."""
        until, work = launch.seconds + 1, self._sweep.journals.work
        launch.until(lambda: self._sweep.journals.work > work and launch.seconds > until)

    def _kill(self, launch: Launch, when: str) -> bool:
        with suppress(psutil.NoSuchProcess):
            launch.process.kill()
        struck = launch.end(_KILLED, *self._finished) == _KILLED
        self.struck[f"kills {when}"] += struck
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
        self._finish()
        # Up to a point, so that a draft is still to come.
        delay = self._rng.uniform(0, 0.8) * (self._idle.seconds - self._idle.start_up)
        launch = self._sweep.launch_again("faulty")
        launch.until(lambda: launch.working() and launch.seconds >= launch.start_up + delay, 0.005)
        launch.until(launch.drafting, 0)
        return self._kill(launch, "while writing results")

    def _kill_at_submission(self, share: float) -> bool:
        launch, journals = self._sweep.launch("faulty"), self._sweep.journals
        planned, delay = journals.batches_planned, self._rng.uniform(0, 0.15)
        if launch.until(lambda: journals.batches_planned > planned, 0.002):
            time.sleep(delay)
        return self._kill(launch, "while submitting a batch")

    def _kill_between_looks(self, share: float) -> bool:
        launch = self._sweep.launch("faulty")
        launch.until(launch.working, 0.002)
        self._until_written(launch, f"{self._sweep.folder.name}/*/lock.json")
        return self._kill(launch, "between looks")

    def _kill_at_verdict(self, share: float) -> bool:
        launch = self._sweep.launch("faulty")
        self._until_written(launch, ".history/*.json")
        return self._kill(launch, "as a history was written")

    def _until_written(self, launch: Launch, pattern: str) -> None:
        def stamps() -> set[int]:
            return {path.stat().st_mtime_ns for path in self._sweep.folder.parent.glob(pattern)}

        earlier = stamps()
        launch.until(lambda: stamps() != earlier, 0.001)

    def _pause_sweep(self, share: float) -> bool:
        return self._pause(share, "the sweep", lambda launch: [launch.process])

    def _pause_everything(self, share: float) -> bool:
        """As a laptop's lid does, but for the clock."""
        return self._pause(share, "the sweep and its sandbox", lambda launch: _family(launch.process.pid))

    def _pause_workers(self, share: float) -> bool:
        alive = [worker.pid for worker in self._sweep.stage.cluster.workers if worker.is_alive()]
        return self._pause(share, "the workers", lambda _: [one for pid in alive for one in _family(pid)])

    def _pause(self, share: float, whom: str, chosen: Callable[[Launch], list[psutil.Process]]) -> bool:
        """For longer than the timeouts. No reply that was waiting, and no check, may be given up for it."""
        launch = self._sweep.launch("faulty")
        if struck := self._reach(launch, share):
            paused = chosen(launch)
            _signal(paused, psutil.Process.suspend)
            time.sleep(_PAUSE_SECONDS)
            _signal(paused, psutil.Process.resume)
            launch.until(lambda: True)
            self._go_on(launch)
        self.struck[f"pauses of {whom}"] += struck
        self._kill(launch, "at work")
        return struck

    def _kill_worker(self, share: float) -> bool:
        launch, stage = self._sweep.launch("faulty"), self._sweep.stage
        if struck := self._reach(launch, share):
            launch.lost_a_worker = True
            stage.cluster.kill(next(worker for worker in stage.cluster.workers if worker.is_alive()))
            stage.add_worker()
            self._go_on(launch)
        self.struck["workers killed"] += struck
        self._kill(launch, "at work")
        return struck

    def _kill_as_a_server_starts(self, share: float) -> bool:
        launch = self._sweep.launch("faulty")
        launch.until(lambda: _servers(launch), 0.005)
        return self._kill(launch, "as a server started")

    def _kill_server(self, share: float) -> bool:
        launch = self._sweep.launch("faulty")
        if struck := self._end_a_server(launch, share):
            self._go_on(launch)
        self._kill(launch, "at work")
        return struck

    def _let_a_server_die(self, share: float) -> bool:
        """Kill one that still has samples to give, and leave the sweep to end and to say what happened."""
        launch = self._sweep.launch("faulty")
        struck = self._end_a_server(launch, share)
        launch.end(*self._finished)
        if not struck or _DEATH in launch.errors:
            return struck
        if not launch.reached_cap:  # which may have come first
            launch.fail(f"servers: one was killed at its work, and the sweep said {launch.errors[-500:]}")
        return False

    def _end_a_server(self, launch: Launch, share: float) -> bool:
        def kill_a_busy_one() -> bool:
            for server in _servers(launch):
                with suppress(psutil.NoSuchProcess):
                    if any(link.status == psutil.CONN_ESTABLISHED for link in server.net_connections()):
                        server.kill()
                        return True
            return False

        struck = self._reach(launch, share) and launch.until(kill_a_busy_one)
        self.struck["servers killed"] += struck
        return struck

    def _kill_fork_servers(self, share: float) -> bool:
        launch, (start, end) = self._sweep.launch("outage"), _LONG_LIFE
        killed: set[psutil.Process] = set()
        for point in sorted(self._rng.uniform(start, end) for _ in range(_FORK_SERVER_KILLS)):
            if self._reach(launch, point):
                launch.until(partial(self._kill_busy_server, launch, killed))
        if self._reach(launch, end):
            launch.process.terminate()
        launch.end(_INTERRUPTED, *self._finished)
        self.struck["fork servers killed"] += len(killed)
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
        launch.open_output()  # which is written even if no file on the disk can be
        status = launch.end(*self._finished)
        self._disk.free()
        struck = status == _INCOMPLETE and self._disk.error in launch.errors
        self.struck["stops for a full disk"] += struck
        return struck

    def _finish(self) -> None:
        """Repeat the command, as a user would, until it says that the sweep is complete."""
        if self._night.has_faulty_hosts and not self._sweep.hosts_mended:
            self._mend_hosts()
        began = len(self._sweep.launches)
        while self._sweep.launches[-1].process.returncode != self._sweep.complete_status:
            if len(self._sweep.launches) - began >= _TRIES:
                self._sweep.stage.failures.append(f"unfinished: {_TRIES} more launches did not complete it")
                return
            self._sweep.launch("faulty").end(*self._finished)

    def _mend_hosts(self) -> None:
        """But first let the sweep make all that it can of them."""
        for _ in range(_TRIES):
            (launch := self._sweep.launch("faulty")).end(*self._finished)
            if not (launch.reached_cap or launch.turned_away):
                break
        self.errors_before_mending = dict(self._sweep.errors_of_scores)
        self._sweep.hosts_mended = True


def _servers(launch: Launch) -> list[psutil.Process]:
    found = []
    for process in _family(launch.process.pid):
        with suppress(psutil.NoSuchProcess):
            found += [process] if process.cmdline()[1:3] == ["-m", "tools.soak.server"] else []
    return found


def _family(pid: int) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    return []


def _signal(processes: list[psutil.Process], send: Callable[[psutil.Process], None]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            send(process)
