"""The one retry policy."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from runner.core.errors import ProviderError

if TYPE_CHECKING:
    from tenacity import RetryCallState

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

    async def run(self, send: Callable[[], Awaitable[T]]) -> T:
        """The result of `send`, with retries. Most succeed at once, so tenacity loads only on a failure."""
        try:
            return await send()
        except (ProviderError, Excused) as error:
            unjudged = [error]
        from tenacity import AsyncRetrying, retry_if_exception, stop_after_attempt

        async for attempt in AsyncRetrying(
            sleep=self._pause,
            retry=retry_if_exception(_may_pass),
            stop=stop_after_attempt(self._max_attempts),
            wait=_wait,
            reraise=True,
        ):
            with attempt:
                while True:
                    try:
                        if unjudged:
                            raise unjudged.pop()
                        return await send()
                    except Excused:
                        await self._pause(_backoff(attempt.retry_state))
        raise AssertionError("tenacity raises the last error")

    async def _pause(self, seconds: float) -> None:
        await self._sleep(seconds)
        self.retries += 1


def _wait(state: "RetryCallState") -> float:
    error = state.outcome.exception() if state.outcome else None
    asked = error.retry_after if isinstance(error, ProviderError) else None
    return asked or _backoff(state)


def _backoff(state: "RetryCallState") -> float:
    from tenacity import wait_exponential, wait_random_exponential

    half = _FIRST_HALF_WAIT, _LONGEST_HALF_WAIT
    return wait_exponential(*half)(state) + wait_random_exponential(*half)(state)


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, ProviderError) and error.fault not in ("rejected", "fatal")
