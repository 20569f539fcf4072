"""The policy that says which sample is next, and which are no longer wanted. No I/O happens here."""

from collections.abc import Callable, Iterator

from runner.pipeline.early_stop import EarlyStop
from runner.pipeline.time_share import TimeShare
from runner.store.ledger import Ledger


class Schedule:
    """Hands out open slots in passes. A pass begins only once every attempt of the last has ended.

    There is another pass if problems were put off for taking too long, or if `target` was raised.
    """

    def __init__(self, ledger: Ledger, early_stop: EarlyStop | None, clock: Callable[[], float]) -> None:
        self.target = ledger.samples  # how many of each problem's samples may be taken
        self.deadline: float | None = None
        self._ledger, self._early_stop, self._clock = ledger, early_stop, clock
        self._passed_target = 0
        self._time_share: TimeShare | None = None
        self._queue: Iterator[int] = iter(())
        self._next: int | None = None

    def open_slots(self) -> Iterator[int]:
        """In rounds: every problem's first sample, then its second, so a partial run is usable."""
        ledger = self._ledger
        for sample in range(self.target):
            for slot in range(sample, len(ledger.standings), ledger.samples):
                if ledger.standings[slot].is_open:
                    yield slot

    def begin_pass(self) -> bool:
        """False if nothing is left to take."""
        if self._passed_target == self.target and not (self._time_share and self._time_share.put_off):
            return False
        self._passed_target, self._queue = self.target, self.open_slots()
        self._next = next(self._queue, None)
        if self.deadline is not None:
            self._time_share = TimeShare(self.deadline, self.open_slots(), self._ledger.samples)
        return not self.all_taken

    @property
    def all_taken(self) -> bool:
        return self._next is None

    def take(self) -> int | None:
        """The next slot of this pass, if any."""
        while (slot := self._next) is not None:
            self._next = next(self._queue, None)
            put_off = self._time_share and slot // self._ledger.samples in self._time_share.put_off
            if self._ledger.standings[slot].is_open and not put_off:
                return slot
            self.ended(slot, finished=False)
        return None

    def started(self, slot: int) -> None:
        if self._time_share:
            self._time_share.start(slot, self._clock())

    def ended(self, slot: int, *, finished: bool) -> None:
        if self._time_share:
            self._time_share.end(slot, self._clock(), finished=finished)

    def take_overstayers(self) -> list[int]:
        """Running slots to cancel. Their problems are put off to the next pass."""
        return self._time_share.take_overstayers(self._clock()) if self._time_share else []

    def unneeded_after(self, slot: int) -> list[int]:
        """The open slots of its problem, if the votes so far decide it."""
        unneeded = self._early_stop.unneeded(slot // self._ledger.samples) if self._early_stop else []
        for skipped in unneeded:
            self.ended(skipped, finished=False)  # so that no time is kept for it
        return unneeded
