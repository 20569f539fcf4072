"""Sends one run's requests: each try is admitted, timed, paid for and, if it fails, retried."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Protocol, TypeVar

from msgspec import Struct

from runner.core.errors import CutShort, Fault, Halt, ProviderError
from runner.core.records import AnnouncedLimits, Completion, Request, Try, TryError
from runner.providers.base import Meter, Provider
from runner.providers.presets import TpmCounts
from runner.providers.prices import Price, reply_cost
from runner.providers.tokens import NO_CHARGE, TokenForecast
from runner.traffic.admission import Admission
from runner.traffic.budget import Budget, check_cap
from runner.traffic.finish_doubts import FinishDoubts, Testing
from runner.traffic.health import Failure, Health, hopeless
from runner.traffic.quota import Quota, Ticket
from runner.traffic.retry import Excused, RetryPolicy

T = TypeVar("T")

_TRY_ERRORS: dict[Fault, TryError] = {
    "throttled": "rate_limit",
    "transient": "server",
    "stalled": "stalled",
    "unreachable": "unreachable",
    "rejected": "rejected",
    "fatal": "fatal",
}


class Terms(Struct, frozen=True):
    max_attempts: int
    max_tokens: int | None
    tpm_counts: TpmCounts
    price: Price | None
    budget: Budget
    remote: bool = True  # False for replay and the user's own function: one try, and no ramp
    smallest_cap: int = 1  # that the provider takes
    payee: str = ""  # equal for requests that are billed alike

    def ceiling(self, request: Request) -> float | None:
        """The most that one try can cost, if that is known."""
        if self.price is None or self.max_tokens is None:
            return None
        return max(self.price.ceiling(request, self.max_tokens), self.budget.overruns.get(self.payee, 0.0))

    def expect(self, cost: float) -> None:
        """From now on, reserve at least this much for a try."""
        self.budget.overruns[self.payee] = max(cost, self.budget.overruns.get(self.payee, 0.0))

    def settle(self, reserved: float, cost: float | None) -> None:
        if cost is not None and cost > reserved > 0:
            self.expect(cost)  # the server ignored the output cap, or charges more than the list
        self.budget.settle(reserved, cost)


class Paid(Struct, frozen=True):
    completion: Completion
    cost: float | None  # when None, the try stays unsettled at its reservation
    tried: Try


class Accounts(Protocol):
    """A durable record of tries and of the money at risk, so that a kill hides neither."""

    def reserve(self, request: Request, amount: float) -> None:
        """A try that may cost `amount` is about to be sent."""

    def release(self, request: Request, lost: float | None, tried: Try | None) -> None:
        """A try ended with no reply, and may have cost `lost`. `tried` is None if it was never sent."""

    async def flushed(self) -> None:
        """Wait until all of this would survive a kill."""


class _OpenTry(Struct):
    request: Request
    ticket: Ticket
    ceiling: float | None  # the most that it can cost
    reserved: float  # what it holds of the cap
    meter: Meter
    number: int = 0  # 0 until it is sent
    sent_at: float = 0.0
    began: float = 0.0  # the same moment, by the wall clock
    testing: Testing | None = None
    known_cost: float = 0.0  # of a reply that has yet to be shown whole
    is_late: bool = False  # it has given up its place on the quota, and is not retried

    @property
    def most_lost(self) -> float | None:
        """What it may have cost, if it ends with no reply."""
        billed = self.known_cost + (self.testing.cost if self.testing else 0.0)
        return None if self.ceiling is None else max(self.ceiling, billed)

    def ended(self, now: float, error: TryError | None = None) -> Try:
        meter = self.meter
        return Try(
            began=round(self.began, 3),
            seconds=round(meter.seconds or now - self.sent_at, 3),
            in_flight=self.ticket.flight.level,
            first_token=meter.first_token and round(meter.first_token, 3),
            output_bytes=meter.output_bytes,
            read_lag=meter.read_lag and round(meter.read_lag, 3),
            bytes_before_lag=meter.bytes_before_lag,
            status=meter.status,
            error="cut" if meter.cut else error,
            finish_tests=self.testing.sent if self.testing else 0,
        )


class Dispatcher:
    def __init__(self, provider: Provider, quota: Quota, terms: Terms, accounts: Accounts) -> None:
        self.last_error: str | None = None
        # The last failure of each sample that has had no reply since, by problem id and index.
        self.setbacks: dict[tuple[str, int], ProviderError] = {}
        self._sent: dict[tuple[str, int], _OpenTry] = {}  # by the same
        self._provider = provider
        self._quota = quota
        self.terms = terms
        self._accounts = accounts
        self._health = Health(terms.max_attempts)
        self._admission = Admission(quota, terms.budget, self._health)
        self._policy = RetryPolicy(terms.max_attempts if terms.remote else 1, self._admission.sleep)
        self._forecast = TokenForecast(terms.tpm_counts, terms.max_tokens)
        self._doubts = FinishDoubts(provider, terms.price, terms.smallest_cap)
        if not terms.remote:
            quota.open_fully()

    @property
    def retries(self) -> int:
        return self._policy.retries

    @property
    def failing(self) -> bool:
        return self._health.failing

    @property
    def in_flight(self) -> int:
        return self._admission.lane.in_flight

    @property
    def halted(self) -> Halt | None:
        return self._admission.halted

    def halt(self, reason: Halt) -> None:
        """Send nothing more. Requests in flight are left to finish."""
        self._admission.halt(reason)

    def let_finish(self, problem_id: str, sample: int) -> bool:
        """Have this sample's try make way for others, yet go on. False if none is under way."""
        if current := self._sent.get((problem_id, sample)):
            current.is_late = True
            self._quota.abandon(current.ticket)
        return current is not None

    def under_way(self) -> list[tuple[str, Try]]:
        """Each try that has yet to end, as if it were cancelled now, with its problem's id."""
        now = self._quota.clock()
        return [(problem, current.ended(now, "cancelled")) for (problem, _), current in self._sent.items()]

    async def send(self, request: Request, on_start: Callable[[], None] | None = None) -> Paid:
        """The reply, with no suspension once it is in. Raises Halt, or the last error when tries run out."""
        return await self._policy.run(partial(self._try, request, on_start))

    async def retrying(self, call: Callable[[], Awaitable[T]]) -> T:
        """Retry a call that costs nothing, such as asking after a batch. A halted run may still make it."""
        return await self._policy.run(partial(self._try_free, call))

    async def _try_free(self, call: Callable[[], Awaitable[T]]) -> T:
        try:
            return await call()
        except ProviderError as error:
            self.last_error = str(error)
            raise hopeless(error) or error from None

    async def _try(self, request: Request, on_start: Callable[[], None] | None) -> Paid:
        admission, ceiling = self._admission, self.terms.ceiling(request)
        forecast, reserved = partial(self._forecast.predict, request), self._reservation(request, ceiling)
        ticket = admission.try_enter(forecast, reserved) or await admission.enter(
            forecast, reserved, request.sample
        )
        current = _OpenTry(request, ticket, ceiling, reserved, Meter())
        try:
            if ceiling:
                self._accounts.reserve(request, ceiling)
            if reserved:  # only a cap is worth a wait for the disk
                await self._accounts.flushed()
            admission.raise_if_halted()
            if (setback := self.setbacks.get(_name(request))) and setback.fault == "throttled":
                del self.setbacks[_name(request)]  # admitted again, so the rate limit no longer holds it up
            if on_start:
                on_start()
            current.number, current.sent_at = self._health.next_number(), self._quota.clock()
            current.began, self._sent[_name(request)] = time.time(), current
            completion, limits = await self._provider.complete(request, current.meter)
            if current.meter.finish == "given":
                self._doubts.saw_finish(completion)
            elif current.meter.finish == "missing":
                await self._require_whole(current, completion)
        except BaseException as error:
            self._failed(current, error if current.number and isinstance(error, ProviderError) else None)
            raise
        finally:
            self._sent.pop(_name(request), None)
        return self._succeeded(current, completion, limits)

    async def _require_whole(self, current: _OpenTry, completion: Completion) -> None:
        meter, price = current.meter, self.terms.price
        meter.seconds = meter.seconds or self._quota.clock() - current.sent_at
        current.testing = Testing()
        cost = reply_cost(completion, price)
        current.known_cost = cost or 0.0
        if current.reserved and price:
            if cost is None:  # a token is at least a byte
                cost = price.ceiling(current.request, completion.size)
            current.testing.room = current.reserved - cost
        if not await self._doubts.is_whole(current.request, completion, current.testing):
            meter.cut, meter.output_bytes = True, meter.output_bytes or completion.size
            raise CutShort("the reply came with no finish reason")

    def _succeeded(self, current: _OpenTry, completion: Completion, limits: AnnouncedLimits | None) -> Paid:
        tried = current.ended(self._quota.clock())
        if self._health.down:
            self._admission.wake_all()
        self.setbacks.pop(_name(current.request), None)
        self._health.succeeded(current.number, current.request)
        counted = self._quota.counts_tokens or limits
        charge = self._forecast.observe(current.request, completion) if counted else NO_CHARGE
        cost = self._pay(current, completion)
        if not current.is_late:
            self._quota.succeeded(current.ticket, charge, limits)
        return Paid(completion, cost, tried)

    def _failed(self, current: _OpenTry, error: ProviderError | None) -> None:
        """Settle a try that gave no reply. With no `error`, it was cancelled or broke on our side."""
        request, now = current.request, self._quota.clock()
        sign = current.meter.sign if error else None
        is_ours = sign == "crowded" and self._quota.crowded(current.ticket)
        if error and self.terms.remote and not (current.is_late or is_ours):
            self._quota.failed(current.ticket, error)
        elif not current.is_late:
            self._quota.abandon(current.ticket)
        tried = current.ended(now, _try_error(error, current.meter)) if current.number else None
        maybe_billed = error.maybe_billed if error else tried is not None
        if tried and tried.broke_off:  # the model worked on, though a gateway gave up on it
            maybe_billed = True
        lost = current.most_lost if maybe_billed else 0.0
        if lost and lost > current.reserved > 0:
            self.terms.expect(lost)
            self.terms.budget.charge(0.0, lost - current.reserved)
        self.terms.budget.settle(current.reserved, None if maybe_billed else 0.0)
        if tried or current.ceiling:
            self._accounts.release(request, lost, tried)
        if error:
            # A copy, since the error's traceback would keep the whole exchange alive.
            self.setbacks[_name(request)] = ProviderError(error.fault, str(error))
            if current.is_late:
                raise ProviderError("rejected", str(error))  # which is never retried
            if is_ours:
                self.last_error = str(error)
                raise Excused
            self._judge(Failure(current.number, request, error, current.sent_at, now, sign == "loading"))

    def _reservation(self, request: Request, ceiling: float | None) -> float:
        if self.terms.budget.cap is None:
            return 0.0
        if ceiling is None and self.terms.remote:
            check_cap(self.terms.budget.cap, self.terms.price, request, self.terms.max_tokens)
        return ceiling or 0.0

    def _pay(self, current: _OpenTry, completion: Completion) -> float | None:
        cost = reply_cost(completion, self.terms.price)
        if cost is not None and current.testing:
            cost += current.testing.cost
        self.terms.settle(current.reserved, cost)
        return cost

    def _judge(self, failure: Failure) -> None:
        """Raise Halt or Excused if the failure calls for more than the usual retry."""
        self.last_error = str(failure.error)
        self._obey(hopeless(failure.error))
        if not self.terms.remote:
            return
        was_down = self._health.down
        excused = self._health.failed(failure)
        self._obey(self._health.halt_after(failure, others_in_flight=self._admission.lane.in_flight > 0))
        if self._health.down and not was_down:
            self._admission.wake_all()
        if excused:
            raise Excused

    def _obey(self, halt: Halt | None) -> None:
        if halt:
            self._admission.halt(halt)
            self._admission.raise_if_halted()


def _try_error(error: ProviderError | None, meter: Meter) -> TryError:
    if error is None:
        return "cancelled"
    # Turned away for want of room, with nothing lost.
    is_turned_away = meter.sign == "crowded" and meter.status == 200 and not meter.output_bytes
    return "rate_limit" if is_turned_away else _TRY_ERRORS[error.fault]


def _name(request: Request) -> tuple[str, int]:
    return request.problem_id, request.sample
