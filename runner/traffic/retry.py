"""The one retry policy."""

from collections.abc import Awaitable, Callable
from typing import TypeVar, cast

from tenacity import (
    DoSleep,
    RetryCallState,
    Retrying,
    retry_if_exception,
    stop_after_attempt,
    wait_exponential,
    wait_random_exponential,
)

from runner.errors import ProviderError

T = TypeVar("T")

# Each wait is half fixed and half random, and doubles from 0.1 s up to 4 s.
_FIRST_HALF_WAIT = 0.05
_LONGEST_HALF_WAIT = 2.0


class Excused(Exception):
    """A try failed through no fault of its request, so it uses up no attempt."""


class RetryPolicy:
    def __init__(self, max_attempts: int, sleep: Callable[[float], Awaitable[None]]) -> None:
        self.retries = 0
        self._sleep = sleep
        self._backoff = wait_exponential(_FIRST_HALF_WAIT, _LONGEST_HALF_WAIT) + wait_random_exponential(
            _FIRST_HALF_WAIT, _LONGEST_HALF_WAIT
        )
        self._policy = Retrying(
            retry=retry_if_exception(_may_pass),
            stop=stop_after_attempt(max_attempts),
            wait=self._wait,
            reraise=True,
        )
        self._policy.begin()

    async def run(self, attempt: Callable[[], Awaitable[T]]) -> T:
        # Stepping the policy by hand costs a third of what AsyncRetrying does, and never suspends.
        state = RetryCallState(self._policy, None, (), {})
        while True:
            try:
                state.set_result(await attempt())
            except Excused:
                await self._sleep(self._backoff(state))
                self.retries += 1
                continue
            except ProviderError as error:
                state.set_exception((type(error), error, error.__traceback__))
            step = self._policy.iter(state)
            if not isinstance(step, DoSleep):
                return cast(T, step)
            state.prepare_for_next_attempt()
            await self._sleep(float(step))
            self.retries += 1

    def _wait(self, state: RetryCallState) -> float:
        error = state.outcome.exception() if state.outcome else None
        asked = error.retry_after if isinstance(error, ProviderError) else None
        return asked or self._backoff(state)


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, ProviderError) and error.fault not in ("rejected", "fatal")
