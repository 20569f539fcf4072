"""Finds a server's unstated limit from its refusals. Time is an argument."""

import math

from msgspec import Struct

CEILING = 1024


class Flight(Struct, gc=False):
    """One try, as things stood when it was sent."""

    number: int
    sent_at: float
    level: int  # tries in flight, this one included


class Adaptive:
    def __init__(self, concurrency: int | None) -> None:
        self.fixed = concurrency is not None
        self.window = concurrency or 32
        self.ready_at = -math.inf
        self.in_flight = 0
        self._sent = 0

    def send(self, now: float) -> Flight:
        self._sent += 1
        self.in_flight += 1
        return Flight(self._sent, now, self.in_flight)

    def succeeded(self, flight: Flight, now: float) -> None:
        self.in_flight -= 1
        if not self.fixed and self.window < CEILING:
            self.window += 1

    def throttled(self, flight: Flight, now: float, retry_after: float | None) -> None:
        self.stalled(flight, now)

    def stalled(self, flight: Flight, now: float) -> None:
        self.in_flight -= 1
        if not self.fixed:
            self.window = max(1, self.in_flight)

    def failed(self, flight: Flight, now: float) -> None:
        self.in_flight -= 1

    def abandoned(self) -> None:
        self.in_flight -= 1
