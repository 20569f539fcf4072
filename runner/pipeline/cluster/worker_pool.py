"""The usable workers: admits those that join, drops those that die, and halts if none is left for long."""

import math
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from anyio.abc import TaskGroup

from runner.core.errors import Halt, InputError
from runner.pipeline.cluster.connection import DaskFailed, connect, sheltered
from runner.pipeline.cluster.messages import Needs, Unfit
from runner.pipeline.cluster.worker_handle import WorkerHandle
from runner.traffic.admission import CancelGroup

WAIT_VARIABLE = "AIMO_WORKER_WAIT"
_DEFAULT_WAIT = 120.0
_POLL_SECONDS = 0.2
_SCHEDULER_SILENCE = 60.0
_ADMISSION_SECONDS = 120.0
_STRAGGLER_SECONDS = 15.0


class WorkerPool:
    def __init__(self, client: Any, needs: Needs, patience: float, notify: Callable[[str], None]) -> None:
        self.needs = needs
        self.patience = patience
        self.usable: list[WorkerHandle] = []
        self.until_empty = CancelGroup()
        self._client, self._notify = client, notify
        self._address = client.scheduler.address
        self._workers: dict[str, WorkerHandle] = {}  # usable, or being admitted
        self._refused: dict[str, Unfit] = {}
        self._halt: str | None = None
        self._empty_since: float | None = None
        self._started = False
        self._changed = anyio.Event()

    @property
    def cores(self) -> int:
        return sum(worker.cores for worker in self.usable)

    async def ready(self) -> list[WorkerHandle]:
        """The usable workers, once there are any. Raises Halt."""
        while not self.usable:
            if self._halt:
                raise Halt(self._halt, bad_input=False)
            await self._changed.wait()
        return self.usable

    async def start(self, tasks: TaskGroup) -> None:
        """Admit the workers that are already there, so that a missing key is found before any request."""
        tasks.start_soon(self._watch, tasks)
        while not self.usable and not self._halt:
            await self._next_admission()
        with anyio.move_on_after(_STRAGGLER_SECONDS):
            while self._admitting:
                await self._next_admission()
        self._started = True
        if self.usable:
            self._notify(f"Cluster: {len(self.usable)} worker(s), {self.cores} core(s)")

    async def _next_admission(self) -> None:
        await self._changed.wait()
        for address, refusal in self._refused.items():
            if refusal.bad_input:
                raise InputError(f"on worker {address}, which reads its own environment: {refusal.reason}")

    @property
    def _admitting(self) -> bool:
        return len(self._workers) > len(self.usable)

    async def _watch(self, tasks: TaskGroup) -> None:
        while not self._halt:
            if (listed := await self._listed()) is None:
                return self._give_up(f"the Dask scheduler at {self._address} was lost")
            for address in self._workers.keys() - listed:
                self._workers[address].drop()
            self._refused = {address: why for address, why in self._refused.items() if address in listed}
            for address in listed - self._workers.keys() - self._refused.keys():
                self._workers[address] = WorkerHandle(self._client, address, self._remove)
                tasks.start_soon(self._admit, self._workers[address])
            self._give_up_if_empty_too_long()
            await anyio.sleep(_POLL_SECONDS)

    async def _listed(self) -> set[str] | None:
        with anyio.move_on_after(_SCHEDULER_SILENCE), suppress(DaskFailed):
            if self._client.status == "running":
                return set(await sheltered(self._client.nthreads()))
        return None

    async def _admit(self, worker: WorkerHandle) -> None:
        with worker.calls.scope():
            refusal = await self._examine(worker)
            if worker.lost:
                return
            if refusal:
                self._refused[worker.address] = refusal
                if self._started or not refusal.bad_input:
                    self._notify(f"worker {worker.address} is refused: {refusal.reason}")
                return worker.drop()
            self.usable.append(worker)
            self._empty_since = None
            if self._started:
                self._notify(f"worker {worker.address} has joined")
            self._wake_waiters()

    async def _examine(self, worker: WorkerHandle) -> Unfit | None:
        with anyio.move_on_after(_ADMISSION_SECONDS):
            try:
                return await worker.open(self.needs.message())
            except DaskFailed as error:
                await anyio.sleep(5 * _POLL_SECONDS)  # time to drop a worker that is just shutting down
                return Unfit(f"it cannot run aimo-runner ({error})")
        return Unfit(f"it was not ready within {_ADMISSION_SECONDS:g} s")

    def _remove(self, worker: WorkerHandle) -> None:
        del self._workers[worker.address]
        if worker in self.usable:
            self.usable.remove(worker)
            if not self._halt and self._client.status == "running":
                self._notify(f"worker {worker.address} was lost; {len(self.usable)} left")
            if not self.usable:
                self.until_empty.cancel()
        self._wake_waiters()

    def _give_up_if_empty_too_long(self) -> None:
        if self._workers:
            return
        if self._empty_since is None:
            self._empty_since = anyio.current_time()
            if self.patience:
                self._notify(
                    f"no usable worker at {self._address}; waiting up to {self.patience:g} s for one"
                )
        if anyio.current_time() - self._empty_since >= self.patience:
            refusal = next((f"; one was refused: {why.reason}" for why in self._refused.values()), "")
            waited = f" for {self.patience:g} s" if self.patience else ""
            self._give_up(f"the cluster at {self._address} had no usable worker{waited}{refusal}")

    def _give_up(self, reason: str) -> None:
        self._halt = reason
        for worker in list(self._workers.values()):
            worker.drop()
        self._wake_waiters()

    def _wake_waiters(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()


def _patience() -> float:
    text = os.environ.get(WAIT_VARIABLE, "").strip()
    with suppress(ValueError):
        if 0 <= (seconds := float(text or _DEFAULT_WAIT)) < math.inf:
            return seconds
    raise InputError(f"{WAIT_VARIABLE} takes a number of seconds, not {text!r}")


@asynccontextmanager
async def open_worker_pool(
    address: str, needs: Needs, notify: Callable[[str], None]
) -> AsyncIterator[WorkerPool]:
    """The scheduler's workers, or InputError. If none joins in time, using the pool raises Halt."""
    patience = _patience()
    async with connect(address) as client, anyio.create_task_group() as tasks:
        pool = WorkerPool(client, needs, patience, notify)
        await pool.start(tasks)
        yield pool
        tasks.cancel_scope.cancel()
