"""Admission to one endpoint and key, shared fairly among the runs that use it."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable
from itertools import islice

from msgspec import Struct

from runner.core.errors import ProviderError
from runner.core.records import AnnouncedLimits
from runner.providers.tokens import NO_CHARGE, Charge
from runner.traffic.adaptive_limit import AdaptiveLimit
from runner.traffic.allowances import Allowances
from runner.traffic.crowding import Crowding
from runner.traffic.flight import Flight
from runner.traffic.pacer import Pacer, TokenPacer
from runner.traffic.ramp import CEILING

LONGEST_PAUSE = 900.0

_SHORTEST_TIMER = 0.001  # uvloop rounds a shorter delay down to none, and would spin
_RESTART_WAVES = 8
_LONGEST_RESTART = 2.0
_LANES_COMPARED = 32  # so that a try costs no more in a sweep of thousands of cells


# Asked at the moment of admission, since replies improve the forecast while a request waits.
Forecast = Callable[[], Charge]


class Lane:
    """One run's queue at a quota."""

    def __init__(self) -> None:
        self.in_flight = 0
        self.waiting: deque[tuple[Forecast, asyncio.Future[Ticket]]] = deque()


class Ticket(Struct):
    """Permission to send one try. It is returned through `succeeded`, `failed` or `abandon`."""

    lane: Lane
    flight: Flight
    tokens: float  # as forecast
    number: int  # its place among all that the quota has issued


class Quota:
    """The limits on one endpoint and key, and the tries that wait for them.

    Waiters are bare futures woken by one timer, so the cost of a try does not grow with their number.
    """

    def __init__(
        self,
        concurrency: int | None,
        rpm: float | None,
        tpm: float | None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.ceiling = concurrency or CEILING
        self.clock = clock
        self._adaptive = AdaptiveLimit(concurrency)
        self._crowding = Crowding()
        self._rpm = Pacer(rpm) if rpm else None
        self._tpm = TokenPacer(tpm) if tpm else None
        self._announced = Allowances(LONGEST_PAUSE)
        self._paused_until = -math.inf
        self._restart = (-math.inf, 0.0)  # when the last wave goes, and the gap between waves
        self._restarted = 0
        self._turns: deque[Lane] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = math.inf

    @property
    def counts_tokens(self) -> bool:
        return self._tpm is not None or self._announced.counts_tokens

    def open_fully(self) -> None:
        """Allow the ceiling from the start, where there is no server to find the limit of."""
        if not self._adaptive.fixed:
            self._adaptive = AdaptiveLimit(self.ceiling)

    def try_admit(self, lane: Lane, forecast: Forecast) -> Ticket | None:
        if self._turns or self._is_full():
            return None
        now, charge = self.clock(), forecast() if self.counts_tokens else NO_CHARGE
        return self._issue(lane, charge, now) if self._ready_at(charge, now) <= now else None

    async def admit(self, lane: Lane, forecast: Forecast) -> Ticket:
        granted: asyncio.Future[Ticket] = asyncio.get_running_loop().create_future()
        if not lane.waiting:
            self._turns.append(lane)
        lane.waiting.append((forecast, granted))
        self._serve()
        try:
            return await granted
        except asyncio.CancelledError:
            if granted.cancelled():
                self._serve()
            else:
                self.abandon(granted.result())
            raise

    def succeeded(self, ticket: Ticket, charge: Charge, limits: AnnouncedLimits | None) -> None:
        now, was_full = self.clock(), self._is_full()
        self._adaptive.succeeded(ticket.flight, now)
        if limits is not None:
            self._announced.hear(limits, ticket.flight, ticket.number, charge)
        self._take_back(ticket, self._announced.counted(charge), now, was_full)

    def failed(self, ticket: Ticket, error: ProviderError) -> None:
        now, was_full = self.clock(), self._is_full()
        if error.limits is not None:
            self._announced.hear(error.limits, ticket.flight, ticket.number, None)
        # A longer wait halts only the run that got it, since other models on this key may have quota left.
        wait = error.retry_after if error.retry_after and error.retry_after <= LONGEST_PAUSE else None
        if wait:
            self._pause(now, wait)
        if error.fault == "throttled":
            self._adaptive.throttled(ticket.flight, now, wait)
        elif error.fault == "stalled":
            self._adaptive.stalled(ticket.flight, now)
        else:
            self._adaptive.failed(ticket.flight)
        self._take_back(ticket, ticket.tokens, now, was_full)

    def crowded(self, ticket: Ticket) -> bool:
        """Note a shared context's overflow, before its ticket is returned. True if we helped to fill it."""
        return self._crowding.overflowed(ticket.flight, self._adaptive.sent, self._adaptive.in_flight)

    def abandon(self, ticket: Ticket) -> None:
        """End a try that says nothing about the server's limits."""
        was_full = self._is_full()
        self._adaptive.abandoned()
        self._take_back(ticket, ticket.tokens, self.clock(), was_full)

    def _is_full(self) -> bool:
        return self._adaptive.in_flight >= min(self._adaptive.window, self.ceiling, self._crowding.window)

    def _take_back(self, ticket: Ticket, tokens: float, now: float, was_full: bool) -> None:
        ticket.lane.in_flight -= 1
        if self._tpm:
            self._tpm.correct(ticket.tokens, tokens, now)
        if was_full and len(self._turns) > 1:
            # With plain turns, a slow model's long requests would come to fill the whole concurrency.
            neediest = min(islice(self._turns, _LANES_COMPARED), key=lambda lane: lane.in_flight)
            self._turns.remove(neediest)
            self._turns.appendleft(neediest)
        self._serve()

    def _pause(self, now: float, seconds: float) -> None:
        if now + seconds > self._paused_until:
            self._paused_until = now + seconds
            spread = min(seconds / 8, _LONGEST_RESTART)
            self._restart = (self._paused_until + spread, spread / _RESTART_WAVES)
            self._restarted = 0

    def _ready_at(self, charge: Charge, now: float) -> float:
        ready = self._adaptive.ready_at
        ends, gap = self._restart
        if now < ends:
            wanted = self._restarted + sum(len(lane.waiting) for lane in self._turns)
            wave = self._restarted * _RESTART_WAVES // max(1, min(wanted, self._adaptive.window))
            ready = max(ready, min(ends, self._paused_until + wave * gap))
        if self._rpm:
            ready = max(ready, self._rpm.ready_at)
        if self._tpm:
            ready = max(ready, self._tpm.ready_at)
        return max(ready, self._announced.ready_at(charge))

    def _issue(self, lane: Lane, charge: Charge, now: float) -> Ticket:
        tokens = self._announced.counted(charge)
        lane.in_flight += 1
        self._restarted += 1
        if self._rpm:
            self._rpm.spend(1, now)
        if self._tpm:
            self._tpm.spend(tokens, now)
        self._announced.spend(charge, now)
        return Ticket(lane, self._adaptive.send(now), tokens, self._announced.sent)

    def _serve(self) -> None:
        """Admit the waiters that may go now, one lane after another, and set the timer for the next."""
        while self._turns:
            lane = self._turns[0]
            forecast, granted = lane.waiting[0]
            if not granted.cancelled():
                if self._is_full():
                    return
                now, charge = self.clock(), forecast() if self.counts_tokens else NO_CHARGE
                ready = self._ready_at(charge, now)
                if ready > now:
                    self._wake_at(ready, now)
                    return
                granted.set_result(self._issue(lane, charge, now))
            lane.waiting.popleft()
            self._turns.popleft()
            if lane.waiting:
                self._turns.append(lane)

    def _wake_at(self, due: float, now: float) -> None:
        if due < self._timer_due:
            if self._timer:
                self._timer.cancel()
            self._timer_due = due
            self._timer = asyncio.get_running_loop().call_later(max(due - now, _SHORTEST_TIMER), self._wake)

    def _wake(self) -> None:
        self._timer, self._timer_due = None, math.inf
        self._serve()
