"""Finds an unstated cap on concurrency."""

from runner.traffic.flight import Flight

_REPLIES_PER_TEST = (10, 30, 60)  # a cap that has been confirmed is tested less often
_TIME_PER_TEST = 30  # the wait before a test, as a multiple of the time lost to the last refusal
_TINY_CAP = 2
_PROOFS = 3  # one try can pass the cap by luck, if an earlier reply is already on its way back


class CapFinder:
    """Keeps the window at the highest concurrency that was served, and now and then tests a higher one."""

    def __init__(self, cap: int, due: float, confirmations: int) -> None:
        self.window = self._proven = max(1, cap)
        self.confirmations = confirmations
        self._step = 1
        self._due = due
        self._replies = 0
        self._proofs = 0

    def succeeded(self, flight: Flight, now: float) -> None:
        self._replies += 1
        if self.window == self._proven:
            if now >= self._due and self._replies >= _REPLIES_PER_TEST[min(self.confirmations, 2)]:
                self.window += 1
        elif flight.level >= self.window:
            self._proofs += 1
            if self._proofs >= _PROOFS:
                self._step *= 2
                self._proven, self._proofs = self.window, 0
                self.window += self._step

    def lower(self) -> None:
        self.window = self._proven = max(1, self.window - 1)

    def explains(self, level: int) -> bool:
        """Whether a refusal with this many in flight fits a cap. The count can be one too high."""
        settled = self.confirmations > 0 and self._replies >= self._proven
        return level > self._proven or (settled and level == self._proven)


def after_refusal(
    previous: CapFinder | None, cap: int, now: float, pause: float, latency: float
) -> CapFinder:
    # Time lost to a Retry-After: the pause, less the part in which replies were still arriving.
    due = now + _TIME_PER_TEST * max(0.0, pause - latency / 2)
    if previous:
        return CapFinder(cap, due, previous.confirmations + 1)
    # A tiny cap, or a wait far longer than any reply, is probably a fluke, so test it soon.
    unlikely = cap <= _TINY_CAP or pause > max(1.0, 2 * latency)
    return CapFinder(cap, now if unlikely else due, 0)
