"""One worker as the coordinator sees it. Every task is pinned to it, so Dask cannot move one elsewhere."""

import itertools
import pickle
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import anyio

from runner.cluster import jobs, tasks
from runner.cluster.connection import DaskFailed, sheltered
from runner.version import VERSION


class WorkerLost(Exception):
    """The job has no result, and may or may not have run."""


class Waits:
    """Blocks of code that can all be cut short at once."""

    def __init__(self) -> None:
        self._scopes: dict[anyio.CancelScope, None] = {}  # a set that keeps its order

    @contextmanager
    def wait(self) -> Iterator[anyio.CancelScope]:
        with anyio.CancelScope() as scope:
            self._scopes[scope] = None
            try:
                yield scope
            finally:
                del self._scopes[scope]

    def cut(self) -> None:
        for scope in list(self._scopes):
            scope.cancel()


class Member:
    def __init__(self, client: Any, address: str, on_lost: Callable[["Member"], None]) -> None:
        self.address = address
        self.slots = 0
        self.lost = False
        self.load: Counter[str] = Counter()
        self.numbers = itertools.count(1)
        self.waits = Waits()
        self._client, self._on_lost = client, on_lost
        self._name = f"aimo-{uuid.uuid4().hex}"
        self._station = ""
        self._opening: Any = None  # the worker keeps the station for as long as this future is held

    async def open(self, needs: jobs.Needs) -> jobs.Refused | None:
        """Raises DaskFailed."""
        # Not a task: a worker that cannot unpickle one loses its connection to the scheduler.
        versions = await sheltered(self._client.run(tasks.installed_version, workers=[self.address]))
        if (version := versions[self.address]) != VERSION:
            return jobs.Refused(f"it has aimo-runner {version}, and this is {VERSION}")
        self._opening = self._submit(tasks.open_station, pickle.dumps(needs))
        verdict: jobs.Opened | jobs.Refused = pickle.loads(await sheltered(self._opening))
        if isinstance(verdict, jobs.Refused):
            return verdict
        self._station, self.slots = verdict.station, verdict.slots
        return None

    async def call(self, job: jobs.Job) -> jobs.Outcome:
        """Raises WorkerLost. Cancelling this cancels the job on the worker."""
        outcome: jobs.Outcome | jobs.Gone = jobs.Gone()
        if not self.lost and self._client.status == "running":
            future = self._submit(tasks.perform, self._station, pickle.dumps(job))
            try:
                with self.waits.wait():
                    outcome = pickle.loads(await sheltered(future))
            except DaskFailed:
                pass
            finally:
                future.release()
        if isinstance(outcome, jobs.Gone):
            self.drop()
            raise WorkerLost(f"worker {self.address} was lost")
        return outcome

    @contextmanager
    def busy_with(self, kind: str) -> Iterator[None]:
        self.load[kind] += 1
        try:
            yield
        finally:
            self.load[kind] -= 1

    def drop(self) -> None:
        if self.lost:
            return
        self.lost = True
        self.waits.cut()
        if self._opening is not None:
            self._opening.release()
        self._on_lost(self)

    def _submit(self, task: Callable[..., Any], *arguments: object) -> Any:
        key = (self._name, next(self.numbers))
        return self._client.submit(task, key, *arguments, key=key, workers=[self.address], retries=0)
