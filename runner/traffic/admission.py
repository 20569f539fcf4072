"""Where one run's tries wait: for an outage to end, for room in the budget, and for the quota."""

from collections.abc import Iterator
from contextlib import contextmanager

import anyio

from runner.core.errors import Halt
from runner.traffic.budget import Budget
from runner.traffic.health import Health
from runner.traffic.quota import Forecast, Lane, Quota, Ticket


class CancelGroup:
    """Cancel scopes, in any number of tasks, that can all be cancelled at once."""

    def __init__(self) -> None:
        self._scopes: dict[anyio.CancelScope, None] = {}  # a set that keeps its order

    @contextmanager
    def scope(self) -> Iterator[anyio.CancelScope]:
        with anyio.CancelScope() as scope:
            self._scopes[scope] = None
            try:
                yield scope
            finally:
                del self._scopes[scope]

    def cancel(self) -> None:
        for scope in list(self._scopes):
            scope.cancel()


class Admission:
    def __init__(self, quota: Quota, budget: Budget, health: Health) -> None:
        self.lane = Lane()
        self.halted: Halt | None = None  # the first reason to stop; every stage of the run looks here
        self._quota = quota
        self._budget = budget
        self._health = health
        self._probe_line = anyio.Lock()
        self._waits = CancelGroup()

    def halt(self, reason: Halt) -> None:
        self.halted = self.halted or reason
        self.wake_all()

    def raise_if_halted(self) -> None:
        if self.halted:
            # A fresh exception each time, or one traceback would grow with every caller.
            raise Halt(str(self.halted), bad_input=self.halted.bad_input, reason=self.halted.reason)

    def wake_all(self) -> None:
        """Make every waiter look again, because the run has halted or an outage has begun or ended."""
        self._waits.cancel()

    async def sleep(self, seconds: float) -> None:
        with self._waits.scope():
            await anyio.sleep(seconds)

    def try_enter(self, forecast: Forecast, reservation: float) -> Ticket | None:
        self.raise_if_halted()
        if self._health.down or (reservation and not self._budget.try_reserve(reservation)):
            return None
        ticket = self._quota.try_admit(self.lane, forecast)
        if reservation and not ticket:
            self._budget.settle(reservation, 0.0)
        return ticket

    async def enter(self, forecast: Forecast, reservation: float, sample: int) -> Ticket:
        """Returns holding both a ticket and the reservation, or raises holding neither."""
        while True:
            self.raise_if_halted()
            with self._waits.scope():
                return await self._queue(forecast, reservation, sample)

    async def _queue(self, forecast: Forecast, reservation: float, sample: int) -> Ticket:
        if self._health.down:
            await self._wait_to_probe()
        if not reservation:
            return await self._quota.admit(self.lane, forecast)
        # Money held while waiting on a slow quota would be kept from the other runs of a sweep.
        if self._budget.has_room(reservation):
            ticket = await self._quota.admit(self.lane, forecast)
            if self._budget.try_reserve(reservation):
                return ticket
            self._quota.abandon(ticket)
        return await self._reserve_then_admit(forecast, reservation, sample)

    async def _reserve_then_admit(self, forecast: Forecast, reservation: float, sample: int) -> Ticket:
        try:
            await self._budget.reserve(reservation, sample)
        except Halt as halt:
            self.halt(halt)
            raise
        try:
            return await self._quota.admit(self.lane, forecast)
        except BaseException:
            self._budget.settle(reservation, 0.0)
            raise

    async def _wait_to_probe(self) -> None:
        async with self._probe_line:
            while (delay := self._health.probe_at - self._quota.clock()) > 0:
                await anyio.sleep(max(delay, 0.001))
            self._health.probing(self._quota.clock())
