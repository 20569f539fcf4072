"""Deciding, as votes come in, that a problem needs no more samples."""

from runner.config.settings import Settings
from runner.scoring.rules import grade
from runner.scoring.selection import Tally
from runner.store.ledger import Ledger


class EarlyStop:
    def __init__(self, ledger: Ledger, settings: Settings) -> None:
        self._ledger, self._settings = ledger, settings
        self._votes: dict[int, tuple[Tally, set[int]]] = {}  # by row, with the slots yet to vote

    def unneeded(self, row: int) -> list[int]:
        """The problem's open slots if it is decided, else none."""
        ledger, settings = self._ledger, self._settings
        if row not in self._votes:
            self._votes[row] = Tally(settings), set(ledger.slots(row))
        tally, undecided = self._votes[row]
        for slot in sorted(undecided):
            standing = ledger.standings[slot]
            if not standing.is_open and not standing.check_due:
                undecided.remove(slot)
                tally.add(grade(slot % ledger.samples, standing, ledger.spend(slot), (), settings))
        if not undecided or not tally.is_decided(len(undecided), min(undecided) % ledger.samples):
            return []
        return [slot for slot in sorted(undecided) if ledger.standings[slot].is_open]
