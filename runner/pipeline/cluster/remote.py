"""The provider, sandbox and quota of a run whose work happens on a cluster."""

from contextlib import suppress
from typing import Any, cast

import anyio

from runner.config.settings import Settings
from runner.core.errors import Halt, ProviderError, SandboxError
from runner.core.records import AnnouncedLimits, Answer, CellResult, CheckResult, Completion, Request
from runner.pipeline.cluster import messages
from runner.pipeline.cluster.messages import Needs
from runner.pipeline.cluster.worker_handle import WorkerHandle, WorkerLost
from runner.pipeline.cluster.worker_pool import WorkerPool, open_worker_pool
from runner.providers.base import Meter
from runner.sandbox.base import Session
from runner.traffic.quota import Forecast, Lane, Quota, Ticket

__all__ = ["ClusterQuota", "Needs", "RemoteProvider", "RemoteSandbox", "WorkerPool", "open_worker_pool"]

_CHECK_TRIES = 5  # a check that crashes its worker must not go on to crash them all
_CLOSE_SECONDS = 5


class ClusterQuota(Quota):
    """Admits nothing while there is no worker. Otherwise the backlog would go out in one burst."""

    def __init__(
        self, pool: WorkerPool, concurrency: int | None, rpm: float | None, tpm: float | None
    ) -> None:
        super().__init__(concurrency, rpm, tpm)
        self._pool = pool

    def try_admit(self, lane: Lane, forecast: Forecast) -> Ticket | None:
        return super().try_admit(lane, forecast) if self._pool.usable else None

    async def admit(self, lane: Lane, forecast: Forecast) -> Ticket:
        while True:
            await self._pool.ready()
            with self._pool.until_empty.scope():
                return await super().admit(lane, forecast)


class RemoteProvider:
    """Sends each try from the worker that has the fewest in flight."""

    def __init__(self, pool: WorkerPool, settings: Settings) -> None:
        self._pool = pool
        self._model = pool.needs.models.index(settings)
        self._has_answered = False

    async def complete(
        self, request: Request, meter: Meter | None = None
    ) -> tuple[Completion, AnnouncedLimits | None]:
        if not self._pool.usable:
            raise ProviderError("transient", "the last worker was lost before the request was sent")
        worker = min(self._pool.usable, key=lambda worker: worker.load["requests"])
        try:
            with worker.busy_with("requests"):
                response = await worker.call(messages.SendRequest(self._model, request))
        except WorkerLost as lost:
            # Wait for a worker first, or the retries would fail too and look like a provider's outage.
            await self._pool.ready()
            raise ProviderError("transient", str(lost), maybe_billed=True) from None
        if isinstance(response, messages.Broken):
            raise ProviderError(
                "transient", f"worker {worker.address}: {response.message}", maybe_billed=True
            )
        if isinstance(response, messages.TryFailed):
            _fill(meter, response.meter)
            if response.meter.sign == "absent" and self._has_answered:  # if only to another worker
                response.error.fault = "transient"
            raise response.error
        self._has_answered = True
        answered = cast(messages.TryAnswered, response.value)
        _fill(meter, answered.meter)
        return answered.completion, answered.limits


def _fill(meter: Meter | None, measured: Meter) -> None:
    if meter is not None:
        for name in Meter.__struct_fields__:
            setattr(meter, name, getattr(measured, name))


class RemoteSandbox:
    """Runs each check, and keeps each session, on the worker that is least busy."""

    def __init__(self, pool: WorkerPool) -> None:
        self._pool = pool

    @property
    def cores(self) -> int:
        return self._pool.cores

    async def check(self, code: str, answer: Answer, timeout: float) -> CheckResult:
        for _ in range(_CHECK_TRIES):
            worker = await self._least_busy("code")
            with suppress(WorkerLost):
                return cast(CheckResult, await _run_code(worker, messages.RunCheck(code, answer, timeout)))
        raise SandboxError(f"{_CHECK_TRIES} workers were lost while running one check")

    async def open_session(self) -> Session:
        return _RemoteSession(await self._least_busy("sessions"))

    async def _least_busy(self, kind: str) -> WorkerHandle:
        try:
            workers = await self._pool.ready()
        except Halt as halt:
            raise SandboxError(str(halt)) from None
        return min(workers, key=lambda worker: (worker.load[kind] + 1) / worker.cores)


class _RemoteSession:
    def __init__(self, worker: WorkerHandle) -> None:
        self._worker, self._number = worker, next(worker.numbers)
        self._closed = False
        worker.load["sessions"] += 1

    async def run(self, code: str, timeout: float) -> CellResult:
        try:
            return cast(
                CellResult, await _run_code(self._worker, messages.RunCodeCell(self._number, code, timeout))
            )
        except WorkerLost as lost:
            raise SandboxError(str(lost)) from None

    async def aclose(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._worker.load["sessions"] -= 1
        with anyio.move_on_after(_CLOSE_SECONDS, shield=True), suppress(WorkerLost):
            await self._worker.call(messages.CloseSession(self._number))


async def _run_code(worker: WorkerHandle, order: messages.RunCheck | messages.RunCodeCell) -> Any:
    with worker.busy_with("code"):
        response = await worker.call(order)
    if isinstance(response, messages.Broken):
        raise SandboxError(f"worker {worker.address}: {response.message}")
    return cast(messages.Done, response).value
