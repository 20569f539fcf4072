"""What stands around one night's sweeps: the provider, a cluster, and the commands that run beside them."""

import ctypes
import itertools
import json
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from testkit.cluster import Cluster
from testkit.commands import ROOT
from tools.soak import workload
from tools.soak.nights import Night

_SECONDS_FOR_ORPHANS = 20
_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Whatever outlives its parent becomes our child, so none can hide."""
    if ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError("could not become a subreaper")


@dataclass
class Stage:
    """What a night's clean run and its bad one share."""

    name: str
    night: Night
    config: Path
    seed: int
    helpers: set[int]  # their process ids
    cluster: Cluster | None = None
    failures: list[str] = field(default_factory=list)
    numbers: Iterator[int] = field(default_factory=itertools.count)
    _noted: int = 0

    def note(self, progress: str) -> None:
        """Show how far the night has come, and the first of any failures since the last note."""
        news = [f"FAILED {failure}" for failure in self.failures[self._noted :][:1]]
        self._noted = len(self.failures)
        print(f"[{self.name}] {progress}", *news, sep="\n", file=sys.stderr)

    def add_worker(self) -> None:
        worker = self.cluster.start_worker(preload="import os; os.environ['SOAK_KEY'] = 'key-of-a-worker'")
        self.cluster.wait_for(worker)

    def end_orphans(self) -> Iterator[str]:
        """Wait for what a launch started to end. Kill what does not, and name it."""
        deadline = time.monotonic() + _SECONDS_FOR_ORPHANS
        while (orphans := self._orphans()) and time.monotonic() < deadline:
            psutil.wait_procs(orphans, timeout=0.05)
        for orphan in orphans:
            with suppress(psutil.NoSuchProcess):
                name = orphan.name()
                orphan.kill()
                yield f"{name} ({orphan.pid})"

    def _orphans(self) -> list[psutil.Process]:
        remote = self.cluster.sandbox_processes() if self.cluster else []
        return remote + [child for child in psutil.Process().children() if child.pid not in self.helpers]


def _helper(name: str, *arguments: object) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", f"tools.soak.{name}", *map(str, arguments)]
    return subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


@contextmanager
def staged(folder: Path, night: Night, samples: int, seed: int) -> Iterator[Stage]:
    folder.mkdir()
    with _helper("provider", seed, folder / workload.REQUEST_LOG) as provider, ExitStack() as stack:
        config = workload.write_sweep(folder, night, samples, seed, json.loads(provider.stdout.readline()))
        stage = Stage(folder.name, night, config, seed, {provider.pid})
        if night.clustered:
            stage.cluster = stack.enter_context(Cluster(folder / "cluster"))
            stage.add_worker()
            stage.add_worker()
            stage.helpers |= {child.pid for child in psutil.Process().children()}  # which fork the cluster
        try:
            yield stage
        except BaseException:
            for child in psutil.Process().children():  # a sweep would wait for ever for its reader
                child.kill()
            raise
    if provider.returncode:
        stage.failures.append("provider: it crashed")


@contextmanager
def neighbours(stage: Stage, home: Path) -> Iterator[Counter[str]]:
    """The counts of what they did are filled in at the end."""
    counts: Counter[str] = Counter()
    with _helper("neighbours", home, stage.seed) as process:
        stage.helpers.add(process.pid)
        yield counts
        done, failures = json.loads(process.communicate()[0])
    counts.update(done)
    stage.failures += failures
