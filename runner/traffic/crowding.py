"""Lowers concurrency where replies share one context and together overflow it."""

import math

from runner.traffic.flight import Flight

_SHARED_SLOTS = 4  # llama-server's default; any more tries only wait in its queue


class Crowding:
    """The most tries that fit at once. It never rises, since testing that would cut the longest replies."""

    def __init__(self) -> None:
        self.window = math.inf
        self._judged_to = 0  # tries up to this number were sent before the last fall

    def overflowed(self, flight: Flight, sent: int, in_flight: int) -> bool:
        """Whether this try had company, so that it may do better with less. `sent` counts all tries."""
        if flight.level == 1 and sent == flight.number:
            return False
        if flight.number > self._judged_to:
            self.window = max(1, min(self.window, max(flight.level, in_flight), _SHARED_SLOTS) // 2)
            self._judged_to = sent
        return True
