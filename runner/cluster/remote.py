"""The provider, sandbox and quota of a run whose work happens on a cluster."""

from contextlib import suppress
from typing import Any, cast

import anyio

from runner.cluster import jobs
from runner.cluster.member import Member, WorkerLost
from runner.cluster.roster import Roster
from runner.config.settings import Settings
from runner.errors import Halt, ProviderError, SandboxError
from runner.records import AnnouncedLimits, CellResult, CheckResult, Completion, Request
from runner.sandbox.base import Session
from runner.traffic.quota import Forecast, Lane, Quota, Ticket

_CHECK_TRIES = 5  # a check that takes its worker down must not take them all
_CLOSE_SECONDS = 5


class ClusterQuota(Quota):
    """Admits nothing while there is no worker, or all that it had admitted would go out in one burst."""

    def __init__(self, roster: Roster, concurrency: int | None, rpm: float | None, tpm: float | None) -> None:
        super().__init__(concurrency, rpm, tpm)
        self._roster = roster

    def try_admit(self, lane: Lane, forecast: Forecast) -> Ticket | None:
        return super().try_admit(lane, forecast) if self._roster.usable else None

    async def admit(self, lane: Lane, forecast: Forecast) -> Ticket:
        while True:
            await self._roster.ready()
            with self._roster.until_empty.wait():
                return await super().admit(lane, forecast)


class RemoteProvider:
    def __init__(self, roster: Roster, settings: Settings) -> None:
        self._roster = roster
        self._model = roster.needs.models.index(settings)

    async def complete(self, request: Request) -> tuple[Completion, AnnouncedLimits | None]:
        if not self._roster.usable:
            raise ProviderError("transient", "the last worker was lost before the request was sent")
        member = min(self._roster.usable, key=lambda member: member.load["requests"])
        try:
            with member.busy_with("requests"):
                outcome = await member.call(jobs.Ask(self._model, request))
        except WorkerLost as lost:
            # Failing while there is no worker would make this look like the provider's outage.
            await self._roster.ready()
            raise ProviderError("transient", str(lost), maybe_billed=True) from None
        if isinstance(outcome, jobs.Broken):
            raise ProviderError("transient", f"worker {member.address}: {outcome.message}", maybe_billed=True)
        if isinstance(outcome, jobs.TryFailed):
            raise ProviderError(
                outcome.fault,
                outcome.message,
                retry_after=outcome.retry_after,
                maybe_billed=outcome.maybe_billed,
                limits=outcome.limits,
            )
        return cast(tuple[Completion, AnnouncedLimits | None], outcome.value)


class RemoteSandbox:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster

    @property
    def slots(self) -> int:
        return sum(member.slots for member in self._roster.usable)

    async def check(self, code: str, answer: int, timeout: float) -> CheckResult:
        for _ in range(_CHECK_TRIES):
            member = await self._least_busy("code")
            with suppress(WorkerLost):
                return cast(CheckResult, await _run_code(member, jobs.Check(code, answer, timeout)))
        raise SandboxError(f"{_CHECK_TRIES} workers were lost while running one check")

    async def open_session(self) -> Session:
        return _RemoteSession(await self._least_busy("sessions"))

    async def _least_busy(self, kind: str) -> Member:
        try:
            members = await self._roster.ready()
        except Halt as halt:
            raise SandboxError(str(halt)) from None
        return min(members, key=lambda member: (member.load[kind] + 1) / member.slots)


class _RemoteSession:
    def __init__(self, member: Member) -> None:
        self._member, self._number = member, next(member.numbers)
        self._closed = False
        member.load["sessions"] += 1

    async def run(self, code: str, timeout: float) -> CellResult:
        try:
            return cast(CellResult, await _run_code(self._member, jobs.Cell(self._number, code, timeout)))
        except WorkerLost as lost:
            raise SandboxError(str(lost)) from None

    async def aclose(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._member.load["sessions"] -= 1
        with anyio.move_on_after(_CLOSE_SECONDS, shield=True), suppress(WorkerLost):
            await self._member.call(jobs.CloseSession(self._number))


async def _run_code(member: Member, job: jobs.Check | jobs.Cell) -> Any:
    with member.busy_with("code"):
        outcome = await member.call(job)
    if not isinstance(outcome, jobs.Done):
        raise SandboxError(f"worker {member.address}: {outcome.message}")
    return outcome.value
