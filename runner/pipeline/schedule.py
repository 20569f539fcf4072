"""The policy that says which sample is next, and which are no longer wanted. No I/O happens here."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from runner.pipeline.early_stop import EarlyStop
from runner.runs.ledger import Ledger

# Only the end of a batch has idle workers, so only so many samples for each worker leave their rounds.
# On recorded runs, more gained nothing.
_REORDERED_PER_WORKER = 8
# Concurrency that was not given is raised only by a quick reply to a try that was sent among many.
_QUICK_ONE_EVERY = 120


class TimeShare:
    """One pass over the open samples. A problem that overstays is put off to the next pass,
    which gets whatever time the others left unused. Time arrives as an argument.
    """

    def __init__(self, deadline: float, slots: Iterable[int], samples: int) -> None:
        self._deadline, self._samples = deadline, samples
        self._last_slots = {slot // samples: slot for slot in slots}  # of each problem yet to start it
        self._started: dict[int, float] = {}
        self._finished = 0
        self._finished_seconds = 0.0
        self.put_off: set[int] = set()  # rows

    def start(self, slot: int, now: float) -> None:
        self._started.setdefault(slot, now)
        self._stop_waiting_for(slot)

    def end(self, slot: int, now: float, *, finished: bool) -> None:
        self._stop_waiting_for(slot)
        started = self._started.pop(slot, None)
        if finished and started is not None:
            self._finished += 1
            self._finished_seconds += now - started

    def _stop_waiting_for(self, slot: int) -> None:
        if self._last_slots.get(slot // self._samples) == slot:
            del self._last_slots[slot // self._samples]

    def take_overstayers(self, now: float) -> list[int]:
        """The running samples that must make way. None has to while no other problem waits."""
        late = []
        for slot, started in self._started.items():
            row = slot // self._samples
            others = len(self._last_slots) - (row in self._last_slots)
            if others and now - started > self._allowance(started, others):
                late.append(slot)
                self.put_off.add(row)
                self._last_slots.pop(row, None)
        return late

    def _allowance(self, started: float, others: int) -> float:
        left = self._deadline - started
        # When time is short, equal shares would cut off every sample, so each gets twice the usual time.
        usual = 2 * self._finished_seconds / self._finished if self._finished else left / 2
        return max(usual, left * len(self._started) / (others + 1))


class LongestFirst:
    """An order for a batch that nothing looks at before its end, so that no long reply starts last."""

    def __init__(self, lengths: Sequence[float], workers: int) -> None:
        """`lengths` ranks the rows."""
        self._lengths, self._most = lengths, _REORDERED_PER_WORKER * workers

    def order(self, in_rounds: Iterator[int], ledger: Ledger) -> Iterator[int]:
        """The open slots, with the last of them by length.

        One sample of every problem still goes first. So a run that is interrupted has seen them all, and
        a fault that only long replies meet is not taken for a host that always fails.
        """
        slots, samples = list(in_rounds), ledger.samples
        firsts = set({slot // samples: slot for slot in reversed(slots)}.values())
        last = slots[-self._most :]
        last.sort(key=lambda slot: (slot not in firsts, -self._lengths[slot // samples]))
        for place in range(_QUICK_ONE_EVERY, len(last), _QUICK_ONE_EVERY):
            last.insert(place, last.pop())
        return iter(slots[: -self._most] + last)


class _InOrder:
    """Every open slot, in an order that is fixed when the pass begins."""

    def __init__(self, slots: Iterator[int]) -> None:
        self._slots, self._next = slots, next(slots, None)

    @property
    def is_empty(self) -> bool:
        return self._next is None

    def pop(self) -> int | None:
        slot, self._next = self._next, next(self._slots, None)
        return slot


class _Rations:
    """A queue of only the samples that a problem's vote is sure to need, then a few likely ones."""

    def __init__(self, ledger: Ledger, early_stop: EarlyStop) -> None:
        self._ledger, self._early_stop = ledger, early_stop
        self._offered = [0] * len(ledger.keys)
        self._to_come = [
            [slot for slot in ledger.slots(row) if ledger.standings[slot].is_open]
            for row in range(len(ledger.keys))
        ]
        self.held_back: set[int] = set()  # rows with nothing to take until a check has run
        self._needed: deque[int] = deque()
        self._likely: deque[int] = deque()
        for row in range(len(ledger.keys)):
            self.top_up(row)
        self._needed = deque(sorted(self._needed, key=lambda slot: slot % ledger.samples))

    def top_up(self, row: int) -> None:
        slots, to_come = self._ledger.slots(row), self._to_come[row]
        wanted = self._early_stop.wanted(row, to_come) if to_come else (0, 0)
        for queue, most in zip((self._needed, self._likely), wanted, strict=True):
            queue.extend(slots[self._offered[row] : most])
            self._offered[row] = max(self._offered[row], most)
        if to_come and not wanted[0] and any(self._ledger.standings[slot].check_due for slot in slots):
            self.held_back.add(row)
        else:
            self.held_back.discard(row)

    def drop(self, slot: int) -> None:
        """Expect no vote from this slot in this pass."""
        with suppress(ValueError):
            self._to_come[slot // self._ledger.samples].remove(slot)

    @property
    def is_empty(self) -> bool:
        return not self._needed and not self._likely

    def pop(self) -> int | None:
        queue = self._needed or self._likely
        return queue.popleft() if queue else None


class Schedule:
    """Hands out open slots in passes. A pass begins only once every attempt of the last has ended.

    There is another pass if problems were put off for taking too long.
    """

    def __init__(
        self,
        ledger: Ledger,
        early_stop: EarlyStop | None,
        clock: Callable[[], float],
        longest_first: LongestFirst | None = None,
    ) -> None:
        self.deadline: float | None = None
        self.checks_run = True  # False once the sandbox has failed one, which then stays due
        self._ledger, self._early_stop, self._clock = ledger, early_stop, clock
        self._longest_first = longest_first
        self._has_begun = False
        self._time_share: TimeShare | None = None
        self._queue: _InOrder | _Rations = _InOrder(iter(()))

    def open_slots(self) -> Iterator[int]:
        """The open slots in rounds: every problem's first sample, then its second. A part is thus usable."""
        ledger = self._ledger
        for sample in range(ledger.samples):
            for slot in range(sample, len(ledger.standings), ledger.samples):
                if ledger.standings[slot].is_open:
                    yield slot

    def start_over(self) -> None:
        """Allow another pass, since samples have been opened again."""
        self._has_begun = False
        if self._early_stop:
            self._early_stop.forget_votes()

    def begin_pass(self) -> bool:
        """Begin a pass over the open slots. False if nothing is left to take."""
        if self._has_begun and not (self._time_share and self._time_share.put_off):
            return False
        self._has_begun = True
        if self._early_stop and self._early_stop.rations:
            self._queue = _Rations(self._ledger, self._early_stop)
        elif self._longest_first:
            self._queue = _InOrder(self._longest_first.order(self.open_slots(), self._ledger))
        else:
            self._queue = _InOrder(self.open_slots())
        if self.deadline is not None:
            self._time_share = TimeShare(self.deadline, self.open_slots(), self._ledger.samples)
        return not self.all_taken or self.awaits_checks

    @property
    def may_cancel(self) -> bool:
        """Whether a running sample may turn out to be unneeded, or to overstay."""
        return self._early_stop is not None or self.deadline is not None

    @property
    def all_taken(self) -> bool:
        """Whether no slot is left for now. Under rations, a sample or a check that ends may add more."""
        return self._queue.is_empty

    @property
    def awaits_checks(self) -> bool:
        return self.checks_run and isinstance(self._queue, _Rations) and bool(self._queue.held_back)

    def take(self) -> int | None:
        """The next slot of this pass, if any."""
        while (slot := self._queue.pop()) is not None:
            put_off = self._time_share and slot // self._ledger.samples in self._time_share.put_off
            if self._ledger.standings[slot].is_open and not put_off:
                return slot
            self._release_time(slot, finished=False)
        return None

    def started(self, slot: int) -> None:
        if self._time_share:
            self._time_share.start(slot, self._clock())

    def ended(self, slot: int, *, finished: bool) -> None:
        if not finished:  # or else its vote is counted first, in `unneeded_after`
            self._top_up(slot, [slot])
        self._release_time(slot, finished=finished)

    def _top_up(self, slot: int, over: list[int]) -> None:
        if isinstance(self._queue, _Rations):
            for each in over:
                self._queue.drop(each)
            self._queue.top_up(slot // self._ledger.samples)

    def _release_time(self, slot: int, *, finished: bool) -> None:
        if self._time_share:
            self._time_share.end(slot, self._clock(), finished=finished)

    def take_overstayers(self) -> list[int]:
        """Running slots to cancel. Their problems are put off to the next pass."""
        return self._time_share.take_overstayers(self._clock()) if self._time_share else []

    def unneeded_after(self, slot: int) -> list[int]:
        """The open slots of its problem, if the votes so far decide it."""
        unneeded = self._early_stop.unneeded(slot) if self._early_stop else []
        for skipped in unneeded:
            self._release_time(skipped, finished=False)
        self._top_up(slot, [slot, *unneeded])
        return unneeded
