"""Sharing one deadline among problems, so that a slow one cannot take the others' time."""

from collections.abc import Iterable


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
