"""One worker as the coordinator sees it. Every task is pinned to it, so Dask cannot move one elsewhere."""

import itertools
import pickle
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from runner.core.version import VERSION
from runner.pipeline.cluster import messages, tasks
from runner.pipeline.cluster.connection import DaskFailed, sheltered
from runner.traffic.admission import CancelGroup


class WorkerLost(Exception):
    """The order has no result, and may or may not have run."""


class WorkerHandle:
    def __init__(self, client: Any, address: str, on_lost: Callable[["WorkerHandle"], None]) -> None:
        self.address = address
        self.cores = 0
        self.lost = False
        self.load: Counter[str] = Counter()
        self.numbers = itertools.count(1)
        self.calls = CancelGroup()
        self._client, self._on_lost = client, on_lost
        self._name = f"aimo-{uuid.uuid4().hex}"
        self._plugin = ""
        self._opening: Any = None  # the worker keeps the plugin for as long as this future is held

    async def open(self, setup: messages.Setup) -> messages.Unfit | None:
        """Start the plugin on the worker, or say why it cannot be used. Raises DaskFailed."""
        # `run`, not `submit`: a worker that cannot unpickle a task is cut off from the scheduler.
        versions = await sheltered(self._client.run(tasks.installed_version, workers=[self.address]))
        if (version := versions[self.address]) != VERSION:
            return messages.Unfit(f"it has aimo-runner {version}, and this is {VERSION}")
        self._opening = self._submit(tasks.open_plugin, pickle.dumps(setup))
        admission: messages.Opened | messages.Unfit = pickle.loads(await sheltered(self._opening))
        if isinstance(admission, messages.Unfit):
            return admission
        self._plugin, self.cores = admission.plugin, admission.cores
        return None

    async def call(self, order: messages.Order) -> messages.Response:
        """The worker's response, or WorkerLost. Cancelling this cancels the order on the worker."""
        response: messages.Response | messages.Gone = messages.Gone()
        if not self.lost and self._client.status == "running":
            future = self._submit(tasks.perform, self._plugin, pickle.dumps(order))
            try:
                with self.calls.scope():
                    response = pickle.loads(await sheltered(future))
            except DaskFailed:
                pass
            finally:
                future.release()
        if isinstance(response, messages.Gone):
            self.drop()
            raise WorkerLost(f"worker {self.address} was lost")
        return response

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
        self.calls.cancel()
        if self._opening is not None:
            self._opening.release()
        self._on_lost(self)

    def _submit(self, task: Callable[..., Any], *arguments: object) -> Any:
        key = (self._name, next(self.numbers))
        return self._client.submit(task, key, *arguments, key=key, workers=[self.address], retries=0)
