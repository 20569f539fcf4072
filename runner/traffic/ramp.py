"""Raises concurrency (the window) while replies stay prompt, and lowers it when tries stall in a queue."""

import math

from runner.traffic.flight import Flight

CEILING = 1024

_FIRST_WINDOW = 24
_BLIND_WINDOW = 256  # the most in flight before the first reply, which can take many minutes
_BLIND_DOUBLING = 0.5
_BLIND_GAP = 0.01
_GROWTH = 4
_UNQUEUED = 4  # the first few tries show how long a reply takes with no queue
_PROMPT = 1.5
_HARMLESS_WAIT = 0.1
_CAUTIOUS_REPLIES = 32

# Sends are spaced at first, so that a refusal arrives before many more have followed it.
_FIRST_RATE = 150.0
_SLOWEST_RISE = 4.0  # where replies are slow, a few seconds to open the window cost nothing
_RATE_GAIN = (8.0, 100.0)


class Ramp:
    def __init__(self) -> None:
        self.window = _BLIND_WINDOW
        self._size = float(_BLIND_WINDOW)
        self._blind = True
        self._sent = 0
        self._highest = _FIRST_WINDOW
        self._rise = 0.0  # seconds in which the number in flight may grow e-fold
        self._gain = _RATE_GAIN[0]
        self._usual_latency = 0.0
        self._newest_reply_sent_at = -math.inf
        self._replies_since_stall: int | None = None

    def gap_after(self, flight: Flight) -> float:
        """Seconds to leave before the next try."""
        self._sent += 1
        if self._blind and flight.level >= _FIRST_WINDOW:
            return max(_BLIND_DOUBLING * math.log2(1 + 1 / flight.level), _BLIND_GAP)
        gap = 1 / (_FIRST_RATE + self._gain * self._sent)
        if flight.level > self._highest:
            self._highest = flight.level
            return max(gap, self._rise / flight.level)
        return gap

    def succeeded(self, flight: Flight, now: float, in_flight: int) -> None:
        latency = now - flight.sent_at
        self._newest_reply_sent_at = max(self._newest_reply_sent_at, flight.sent_at)
        if self._blind:
            self._blind, self._rise = False, min(latency / 8, _SLOWEST_RISE)
            # Quick replies mean quick refusals, so the spacing can be dropped sooner.
            self._gain = min(max(self._gain, 0.1 / max(latency, 1e-6)), _RATE_GAIN[1])
            self._resize(min(self._size, max(_FIRST_WINDOW, in_flight + 1)))
        if flight.number <= _UNQUEUED:
            self._usual_latency = max(self._usual_latency, latency)
        if self.window < CEILING:
            self._grow(flight.level, latency)

    def stalled(self, flight: Flight, now: float, in_flight: int) -> None:
        # If later tries were answered, this one was lost rather than queued, so the window stays.
        if self._newest_reply_sent_at < flight.sent_at + (now - flight.sent_at) / 10:
            self._blind, self._replies_since_stall = False, 0
            self._resize(min(self._size - 2, in_flight))

    def _grow(self, level: int, latency: float) -> None:
        """Widen the window, unless this reply was slow enough to suggest a queue."""
        if self._usual_latency and latency > max(_PROMPT * self._usual_latency, _HARMLESS_WAIT):
            return
        if self._replies_since_stall is None:
            self._resize(max(self._size, _GROWTH * level))
        elif 2 * level > self.window:
            self._replies_since_stall += 1
            self._resize(self._size + (1 if self._replies_since_stall > _CAUTIOUS_REPLIES else 1 / 8))

    def _resize(self, size: float) -> None:
        self._size = min(max(size, 1), CEILING)
        self.window = int(self._size)
