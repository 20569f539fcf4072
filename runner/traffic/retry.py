"""The one retry policy."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from tenacity import (
    AsyncRetrying,
    RetryCallState,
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
        self._max_attempts, self._sleep = max_attempts, sleep
        self._backoff = wait_exponential(_FIRST_HALF_WAIT, _LONGEST_HALF_WAIT) + wait_random_exponential(
            _FIRST_HALF_WAIT, _LONGEST_HALF_WAIT
        )

    async def run(self, send: Callable[[], Awaitable[T]]) -> T:
        """Most requests succeed at once, so tenacity is entered only after a failure."""
        try:
            return await send()
        except (ProviderError, Excused) as error:
            unjudged = [error]
        async for attempt in AsyncRetrying(
            sleep=self._pause,
            retry=retry_if_exception(_may_pass),
            stop=stop_after_attempt(self._max_attempts),
            wait=self._wait,
            reraise=True,
        ):
            with attempt:
                while True:
                    try:
                        if unjudged:
                            raise unjudged.pop()
                        return await send()
                    except Excused:
                        await self._pause(self._backoff(attempt.retry_state))
        raise AssertionError("tenacity raises the last error")

    async def _pause(self, seconds: float) -> None:
        await self._sleep(seconds)
        self.retries += 1

    def _wait(self, state: RetryCallState) -> float:
        error = state.outcome.exception() if state.outcome else None
        asked = error.retry_after if isinstance(error, ProviderError) else None
        return asked or self._backoff(state)


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, ProviderError) and error.fault not in ("rejected", "fatal")
