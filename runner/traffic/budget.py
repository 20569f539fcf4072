"""The cost cap: every try reserves the most it can cost before it is sent."""

import asyncio
import heapq
import math
import threading
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any

from runner.core.errors import Halt, InputError
from runner.core.records import Request
from runner.providers.prices import Price

_LEAST_SHOWN = 0.00005


def check_cap(cap: float | None, price: Price | None, request: Request, max_tokens: int | None) -> None:
    """Refuse a cap that cannot be kept, or that leaves no room for `request`."""
    if cap is None:
        return
    if price is None:
        raise InputError(
            "--max-cost needs a price, and none is known for this model: "
            "give --input-price and --output-price, in dollars per million tokens"
        )
    if max_tokens is None:
        raise InputError("--max-cost needs a bound on the cost of each reply: give --max-tokens")
    ceiling = price.ceiling(request, max_tokens)
    if ceiling > cap:
        raise InputError(
            f"--max-cost {cap:g} is below the ${ceiling:.4g} that one request of up to {max_tokens:,} "
            "output tokens may cost: raise --max-cost or lower --max-tokens"
        )


@dataclass
class _Waiter:
    amount: float
    woken: asyncio.Future[None]
    is_granted: bool = False

    def wake(self) -> None:
        """From any thread."""
        with suppress(RuntimeError):  # its loop has closed, so it was cancelled
            self.woken.get_loop().call_soon_threadsafe(self._set)

    def _set(self) -> None:
        if not self.woken.done():
            self.woken.set_result(None)


class Budget:
    """Dollars spent and reserved under one cap.

    The runs of a sweep share one, and so do the calls of an agent, which may come from several threads.
    """

    def __init__(self, cap: float | None) -> None:
        self.cap = cap
        self.spent = 0.0
        self.unsettled = 0.0  # the most that requests with no known cost may have cost
        self.overruns: dict[str, float] = {}  # by payee, the dearest reply that passed its reservation
        self.run_ids: set[str] = set()  # of the runs whose spending it has counted
        self._reserved = 0.0
        self._waiting: list[tuple[int, int, _Waiter]] = []  # a heap, by sample index and then by arrival
        self._arrivals = count()
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        """An agent that is sent to another process takes a copy, with what has been used so far."""
        used = {"spent": self.spent, "unsettled": self.unsettled + self._reserved}
        return Budget, (self.cap,), used | {"overruns": self.overruns, "run_ids": self.run_ids}

    @property
    def left(self) -> float:
        """Reservations aside."""
        return math.inf if self.cap is None else self.cap - self.spent - self.unsettled

    def charge(self, spent: float, unsettled: float = 0.0) -> None:
        """Count money that this process holds no reservation for."""
        with self._lock:
            self.spent += spent
            self.unsettled += unsettled
            self._serve()

    def has_room(self, amount: float) -> bool:
        with self._lock:
            return not self._waiting and self._fits(amount)

    def try_reserve(self, amount: float) -> bool:
        with self._lock:
            if not self.has_room(amount):
                return False
            self._reserved += amount
            return True

    async def reserve(self, amount: float, sample: int = 0) -> None:
        """Wait while settling other reservations could make room. Raises Halt once it cannot.

        The lowest sample index goes first, so that the last of the money leaves whole rounds.
        """
        with self._lock:
            if self.try_reserve(amount):
                return
            waiter = _Waiter(amount, asyncio.get_running_loop().create_future())
            heapq.heappush(self._waiting, (sample, next(self._arrivals), waiter))
            self._serve()
        try:
            await waiter.woken
        except asyncio.CancelledError:
            with self._lock:
                self.settle(amount if waiter.is_granted else 0.0, 0.0)
            raise
        if not waiter.is_granted:
            raise Halt(self._why_full(amount), bad_input=False, reason="cost_cap")

    def _why_full(self, amount: float) -> str:
        message = (
            f"the cost cap of ${self.cap:g} is reached: ${self.spent:.4f} is spent, and the next request "
            f"may cost ${amount:.4g}. "
        )
        if self.cap is None or self.unsettled < _LEAST_SHOWN:
            return message + "Continue the run with a higher --max-cost"
        return message + (
            f"Another ${self.unsettled:.4f} stays reserved for requests that were cut, cancelled or gave no "
            "token counts, since the provider may bill them. Continue the run with a higher --max-cost: "
            f"{self.cap + self.unsettled:.4f} makes up for what is reserved"
        )

    def settle(self, reserved: float, cost: float | None) -> None:
        """Replace a reservation with what was really spent. If that is unknown, all of it is unsettled."""
        with self._lock:
            self._reserved = max(0.0, self._reserved - reserved)
            self.charge(cost or 0.0, reserved if cost is None else 0.0)

    def _fits(self, amount: float) -> bool:
        return self.cap is None or self.spent + self.unsettled + self._reserved + amount <= self.cap

    def _may_fit_later(self, amount: float) -> bool:
        # Rounding leaves a trace in `_reserved` when all is settled, and nobody will free that.
        used = self.spent + self.unsettled
        return self.cap is not None and used + amount <= self.cap and self._reserved > self.cap * 1e-9

    def _serve(self) -> None:
        while self._waiting:
            waiter = self._waiting[0][-1]
            if not waiter.woken.cancelled():
                if self._fits(waiter.amount):
                    self._reserved += waiter.amount
                    waiter.is_granted = True
                elif self._may_fit_later(waiter.amount):
                    return
                waiter.wake()
            heapq.heappop(self._waiting)
