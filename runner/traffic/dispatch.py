"""Sends one run's requests: each try passes the outage gate, the quota and the budget."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Protocol, TypeVar

from msgspec import Struct

from runner.errors import Halt, ProviderError
from runner.providers.base import Provider
from runner.records import AnnouncedLimits, Completion, Request
from runner.traffic.budget import Budget, check_cap
from runner.traffic.gate import Gate
from runner.traffic.health import Failure, Health, hopeless
from runner.traffic.prices import Price
from runner.traffic.quota import Quota, Ticket
from runner.traffic.retry import Excused, RetryPolicy
from runner.traffic.tokens import TokenForecast, TpmCounts

T = TypeVar("T")


class Terms(Struct, frozen=True):
    max_attempts: int
    max_tokens: int | None
    tpm_counts: TpmCounts
    price: Price | None
    budget: Budget
    remote: bool = True  # False for replay and the user's own function: one try, and no ramp


class Paid(Struct, frozen=True):
    completion: Completion
    cost: float | None  # when None, a cap has counted the try at its reservation
    seconds: float  # of the successful try alone


class Accounts(Protocol):
    """A durable record of money at risk, so that a cap holds across a kill."""

    async def reserve(self, request: Request, amount: float) -> None:
        """Called before each try is sent, only under a cap."""

    def release(self, request: Request, ceiling: float | None, maybe_billed: bool) -> None:
        """A try that was reserved, or may have been billed, ended with no completion."""


class _Attempt(Struct):
    request: Request
    ticket: Ticket
    reserved: float
    journaled: bool = False
    number: int = 0  # until it is sent
    sent_at: float = 0.0


class Dispatcher:
    def __init__(self, provider: Provider, quota: Quota, terms: Terms, accounts: Accounts) -> None:
        self.last_error: str | None = None
        # The last failure of each sample that has had no reply since, by problem id and index.
        self.setbacks: dict[tuple[str, int], ProviderError] = {}
        self._provider = provider
        self._quota = quota
        self._terms = terms
        self._accounts = accounts
        self._health = Health(terms.max_attempts)
        self._gate = Gate(quota, terms.budget, self._health)
        self._policy = RetryPolicy(terms.max_attempts if terms.remote else 1, self._gate.sleep)
        self._forecast = TokenForecast(terms.tpm_counts, terms.max_tokens)
        self._worst_overrun = 0.0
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
        return self._gate.lane.in_flight

    def halt(self, reason: Halt) -> None:
        """Send nothing more. Requests in flight are left to finish."""
        self._gate.halt(reason)

    async def send(self, request: Request, on_start: Callable[[], None] | None = None) -> Paid:
        """Raises the last ProviderError when tries run out, or Halt. Never suspends once it has a reply."""
        return await self._policy.run(partial(self._try, request, on_start))

    async def retrying(self, call: Callable[[], Awaitable[T]]) -> T:
        """Retry a call that costs nothing, such as asking after a batch."""
        return await self._policy.run(partial(self._try_free, call))

    async def _try_free(self, call: Callable[[], Awaitable[T]]) -> T:
        # A run that has halted at its cap must still collect the batches that it has paid for.
        if self._gate.halted and self._gate.halted.bad_input:
            self._gate.raise_if_halted()
        try:
            return await call()
        except ProviderError as error:
            self.last_error = str(error)
            self._obey(hopeless(error))
            raise

    async def _try(self, request: Request, on_start: Callable[[], None] | None) -> Paid:
        forecast, reserved = partial(self._forecast.predict, request), self._reservation(request)
        ticket = self._gate.try_enter(forecast, reserved) or await self._gate.enter(forecast, reserved)
        attempt = _Attempt(request, ticket, reserved)
        try:
            self._gate.raise_if_halted()
            if self._terms.budget.cap is not None:
                attempt.journaled = True
                await self._accounts.reserve(request, reserved)
                self._gate.raise_if_halted()
            if (setback := self.setbacks.get(_name(request))) and setback.fault == "throttled":
                del self.setbacks[_name(request)]  # a wait for the quota is none, once it is over
            if on_start:
                on_start()
            attempt.number, attempt.sent_at = self._health.next_number(), self._quota.clock()
            completion, limits = await self._provider.complete(request)
        except BaseException as error:
            self._failed(attempt, error if attempt.number and isinstance(error, ProviderError) else None)
            raise
        return self._succeeded(attempt, completion, limits)

    def _succeeded(self, attempt: _Attempt, completion: Completion, limits: AnnouncedLimits | None) -> Paid:
        seconds = self._quota.clock() - attempt.sent_at
        if self._health.down:
            self._gate.rouse()
        self.setbacks.pop(_name(attempt.request), None)
        self._health.succeeded(attempt.number, attempt.request)
        counted = self._quota.counts_tokens or limits
        tokens = self._forecast.observe(attempt.request, completion) if counted else 0.0
        cost = self._pay(completion, attempt.reserved)
        self._quota.succeeded(attempt.ticket, tokens, limits)
        return Paid(completion, cost, seconds)

    def _failed(self, attempt: _Attempt, error: ProviderError | None) -> None:
        """Without an error from the provider, the try was cancelled or broke on our side."""
        if error and self._terms.remote:
            self._quota.failed(attempt.ticket, error)
        else:
            self._quota.abandon(attempt.ticket)
        maybe_billed = error.maybe_billed if error else attempt.number > 0
        self._terms.budget.settle(attempt.reserved, attempt.reserved if maybe_billed else 0.0)
        if attempt.journaled or maybe_billed:
            ceiling = attempt.reserved if attempt.journaled else self._ceiling(attempt.request)
            self._accounts.release(attempt.request, ceiling, maybe_billed)
        if error:
            # A copy, since the error's traceback would keep the whole exchange alive.
            self.setbacks[_name(attempt.request)] = ProviderError(error.fault, str(error))
            self._judge(Failure(attempt.number, attempt.request, error, attempt.sent_at, self._quota.clock()))

    def _ceiling(self, request: Request) -> float | None:
        price, max_tokens = self._terms.price, self._terms.max_tokens
        if price is None or max_tokens is None:
            return None
        return max(price.ceiling(request, max_tokens), self._worst_overrun)

    def _reservation(self, request: Request) -> float:
        if self._terms.budget.cap is None:
            return 0.0
        ceiling = self._ceiling(request)
        if ceiling is None and self._terms.remote:
            check_cap(self._terms.budget.cap, self._terms.price, request, self._terms.max_tokens)
        return ceiling or 0.0

    def _pay(self, completion: Completion, reserved: float) -> float | None:
        cost = completion.reported_cost
        if cost is None and self._terms.price:
            cost = self._terms.price.cost(completion)
        if cost is not None and cost > reserved > 0:
            # The server ignored the output cap or charges more than the list: expect that again.
            self._worst_overrun = max(self._worst_overrun, cost)
        self._terms.budget.settle(reserved, reserved if cost is None else cost)
        return cost

    def _judge(self, failure: Failure) -> None:
        """Raise Halt or Excused if the failure calls for more than the usual retry."""
        self.last_error = str(failure.error)
        self._obey(hopeless(failure.error))
        if not self._terms.remote:
            return
        was_down = self._health.down
        excused = self._health.failed(failure)
        self._obey(self._health.verdict(failure, others_in_flight=self._gate.lane.in_flight > 0))
        if self._health.down and not was_down:
            self._gate.rouse()
        if excused:
            raise Excused

    def _obey(self, halt: Halt | None) -> None:
        if halt:
            self._gate.halt(halt)
            self._gate.raise_if_halted()


def _name(request: Request) -> tuple[str, int]:
    return request.problem_id, request.sample
