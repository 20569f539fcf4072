"""Timeouts that count only the time for which this process was running."""

import asyncio
from types import TracebackType

import anyio

from runner.providers.pulse import Pulse

_LOOKS_PER_SILENCE = 4
_LAST_LOOK = 0.05  # time to read whatever has arrived
_SHORTEST_TIMER = 0.001
_ORDINARY_LATENESS = 0.02


class Watchdog:
    """Cancels its block after `silence` seconds with nothing heard, or `total` seconds in all.

    A timer that fires late shows that we were stopped, as by Ctrl-Z, so that time is given back.
    With a `queue`, it is no silence while that server advances other requests: this one is waiting its turn.
    """

    def __init__(self, silence: float, total: float, queue: Pulse | None = None) -> None:
        self._loop = asyncio.get_running_loop()
        self.now = self._loop.time
        self._silence, self._scope = silence, anyio.CancelScope()
        self._queue = queue
        self._heard_at = self.now()
        self._queued = 0.0  # seconds since it was last heard itself, for which others were
        self._end = self._heard_at + total
        self._was_overdue = False
        self.paused = 0.0

    def __enter__(self) -> None:
        self._scope.__enter__()
        self._look_after(min(self._silence / _LOOKS_PER_SILENCE, self.time_left))

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> bool | None:
        self._timer.cancel()
        return self._scope.__exit__(kind, error, trace)

    @property
    def time_left(self) -> float:
        return min(self._end, self._heard_at + self._silence) - self.now()

    @property
    def met_silence(self) -> bool:
        return self._heard_at + self._silence < self._end

    def heard(self, resting: float = 0.0) -> None:
        """The server is alive. We will not listen for the next `resting` seconds."""
        self._heard_at = self.now() + resting
        if self._queued:
            # Only now is it known to have been waiting. One that is lost must still meet `total`.
            self._end += self._queued
            self._queued = 0.0

    def end_in(self, seconds: float) -> None:
        self._timer.cancel()
        self._scope.deadline = self.now() + seconds

    def _look_after(self, seconds: float) -> None:
        seconds = max(seconds, _SHORTEST_TIMER)
        self._due = self.now() + seconds
        self._timer = self._loop.call_later(seconds, self._look)

    def _look(self) -> None:
        now = self.now()
        is_silent = now >= self._heard_at + self._silence
        if is_silent and self._queue and (ahead := self._queue.advanced_at - self._heard_at) > 0:
            self._queued += ahead
            self._heard_at += ahead
        if (late := now - self._due) > _ORDINARY_LATENESS:
            self.paused += late
            self._end += late
            self._heard_at = max(self._heard_at, min(now, self._heard_at + late))
            self._was_overdue = False
        left = self.time_left
        if left <= 0 and self._was_overdue:
            self._scope.cancel()
            return
        self._was_overdue = left <= 0
        self._look_after(min(left, self._silence / _LOOKS_PER_SILENCE) if left > 0 else _LAST_LOOK)
