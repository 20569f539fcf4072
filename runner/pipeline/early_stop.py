"""Deciding, as votes come in, that a problem needs no more samples."""

from collections.abc import Callable

from runner.scoring.rules import Sample
from runner.scoring.selection import Tally
from runner.store.ledger import Ledger


class EarlyStop:
    def __init__(self, ledger: Ledger, new_tally: Callable[[], Tally], vote: Callable[[int], Sample]) -> None:
        self._ledger, self._new_tally, self._vote = ledger, new_tally, vote
        self._votes: dict[int, tuple[Tally, set[int]]] = {}  # by row, with the slots yet to vote

    def unneeded(self, row: int) -> list[int]:
        """The problem's open slots if it is decided, else none."""
        ledger = self._ledger
        if row not in self._votes:
            self._votes[row] = self._new_tally(), set(ledger.slots(row))
        tally, undecided = self._votes[row]
        for slot in sorted(undecided):
            standing = ledger.standings[slot]
            if not standing.is_open and not standing.check_due:
                undecided.remove(slot)
                tally.add(self._vote(slot))
        if not undecided or not tally.is_decided(len(undecided), min(undecided) % ledger.samples):
            return []
        return [slot for slot in sorted(undecided) if ledger.standings[slot].is_open]
