"""Which workers can be used: admitting those that join, dropping those that die, giving up on none."""

import math
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from anyio.abc import TaskGroup

from runner.cluster.connection import DaskFailed, connect, sheltered
from runner.cluster.jobs import Needs, Refused
from runner.cluster.member import Member, Waits
from runner.errors import Halt, InputError

WAIT_VARIABLE = "AIMO_WORKER_WAIT"
_DEFAULT_WAIT = 120.0
_POLL_SECONDS = 0.2
_SCHEDULER_SILENCE = 60.0
_ADMISSION_SECONDS = 120.0
_STRAGGLER_SECONDS = 15.0


class Roster:
    def __init__(self, client: Any, needs: Needs, patience: float, notify: Callable[[str], None]) -> None:
        self.needs = needs
        self.patience = patience
        self.usable: list[Member] = []
        self.until_empty = Waits()
        self._client, self._notify = client, notify
        self._address = client.scheduler.address
        self._members: dict[str, Member] = {}  # usable, or being admitted
        self._refused: dict[str, Refused] = {}
        self._halt: str | None = None
        self._empty_since: float | None = None
        self._started = False
        self._changed = anyio.Event()

    async def ready(self) -> list[Member]:
        """The usable workers, once there are any. Raises Halt."""
        while not self.usable:
            if self._halt:
                raise Halt(self._halt, bad_input=False)
            await self._changed.wait()
        return self.usable

    async def start(self, tasks: TaskGroup) -> None:
        """Hear from the workers already there, so that a missing key is found before anything is spent."""
        tasks.start_soon(self._watch, tasks)
        while not self.usable and not self._halt:
            await self._next_verdict()
        with anyio.move_on_after(_STRAGGLER_SECONDS):
            while self._admitting:
                await self._next_verdict()
        self._started = True
        if self.usable:
            cores = sum(member.slots for member in self.usable)
            self._notify(f"Cluster: {len(self.usable)} worker(s), {cores} core(s)")

    async def _next_verdict(self) -> None:
        await self._changed.wait()
        for address, refusal in self._refused.items():
            if refusal.bad_input:
                raise InputError(f"on worker {address}, which reads its own environment: {refusal.reason}")

    @property
    def _admitting(self) -> bool:
        return len(self._members) > len(self.usable)

    async def _watch(self, tasks: TaskGroup) -> None:
        while not self._halt:
            if (listed := await self._listed()) is None:
                return self._give_up(f"the Dask scheduler at {self._address} was lost")
            for address in self._members.keys() - listed:
                self._members[address].drop()
            self._refused = {address: why for address, why in self._refused.items() if address in listed}
            for address in listed - self._members.keys() - self._refused.keys():
                self._members[address] = Member(self._client, address, self._remove)
                tasks.start_soon(self._admit, self._members[address])
            self._mind_the_wait()
            await anyio.sleep(_POLL_SECONDS)

    async def _listed(self) -> set[str] | None:
        with anyio.move_on_after(_SCHEDULER_SILENCE), suppress(DaskFailed):
            if self._client.status == "running":
                return set(await sheltered(self._client.nthreads()))
        return None

    async def _admit(self, member: Member) -> None:
        with member.waits.wait():
            refusal = await self._examine(member)
            if member.lost:
                return
            if refusal:
                self._refused[member.address] = refusal
                if self._started or not refusal.bad_input:
                    self._notify(f"worker {member.address} is refused: {refusal.reason}")
                return member.drop()
            self.usable.append(member)
            self._empty_since = None
            if self._started:
                self._notify(f"worker {member.address} has joined")
            self._announce()

    async def _examine(self, member: Member) -> Refused | None:
        with anyio.move_on_after(_ADMISSION_SECONDS):
            try:
                return await member.open(self.needs)
            except DaskFailed as error:
                await anyio.sleep(5 * _POLL_SECONDS)  # one that is only leaving is dropped meanwhile
                return Refused(f"it cannot run aimo-runner ({error})")
        return Refused(f"it was not ready within {_ADMISSION_SECONDS:g} s")

    def _remove(self, member: Member) -> None:
        del self._members[member.address]
        if member in self.usable:
            self.usable.remove(member)
            if not self._halt and self._client.status == "running":
                self._notify(f"worker {member.address} was lost; {len(self.usable)} left")
            if not self.usable:
                self.until_empty.cut()
        self._announce()

    def _mind_the_wait(self) -> None:
        if self._members:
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
        for member in list(self._members.values()):
            member.drop()
        self._announce()

    def _announce(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()


def _patience() -> float:
    text = os.environ.get(WAIT_VARIABLE, "").strip()
    with suppress(ValueError):
        if 0 <= (seconds := float(text or _DEFAULT_WAIT)) < math.inf:
            return seconds
    raise InputError(f"{WAIT_VARIABLE} takes a number of seconds, not {text!r}")


@asynccontextmanager
async def open_roster(address: str, needs: Needs, notify: Callable[[str], None]) -> AsyncIterator[Roster]:
    """Raises InputError. If no worker comes in time, the roster that it yields halts whoever uses it."""
    patience = _patience()
    async with connect(address) as client, anyio.create_task_group() as tasks:
        roster = Roster(client, needs, patience, notify)
        await roster.start(tasks)
        yield roster
        tasks.cancel_scope.cancel()
