"""Deciding, as votes come in, how many more samples a problem needs."""

from collections.abc import Callable

from runner.scoring.confidence import count_until_sure
from runner.scoring.rules import Grading, Sample
from runner.scoring.selection import Tally
from runner.store.ledger import Ledger


class EarlyStop:
    def __init__(self, ledger: Ledger, grading: Grading, vote: Callable[[int], Sample]) -> None:
        self._ledger, self._grading, self._vote = ledger, grading, vote
        self._votes: dict[int, tuple[Tally, set[int]]] = {}  # by row, with the slots yet to vote
        self.rations = grading.stop_confidence is not None

    def unneeded(self, slot: int) -> list[int]:
        """The open slots of this one's problem if it is decided, else none."""
        ledger, row = self._ledger, slot // self._ledger.samples
        changed = [slot]
        if row not in self._votes:
            changed = list(ledger.slots(row))
            self._votes[row] = Tally(self._grading), set(changed)
        tally, undecided = self._votes[row]
        for voter in changed:
            if not ledger.standings[voter].is_open:
                undecided.discard(voter)
                tally.add(self._vote(voter))
        if not undecided:
            return []
        decided = tally.is_decided(len(undecided), min(undecided) % ledger.samples)
        if not decided and not (self.rations and self.wanted(row) is None):
            return []
        unneeded = [other for other in sorted(undecided) if ledger.standings[other].is_open]
        undecided.clear()
        return unneeded

    def wanted(self, row: int) -> tuple[int, int] | None:
        """How many of its samples are sure to be needed, and how many are worth taking while workers idle."""
        assert self._grading.stop_confidence
        samples = map(self._vote, self._ledger.slots(row))
        counted, short = count_until_sure(samples, self._grading.stop_confidence)
        # The longer a vote has been close, the longer it is likely to stay so.
        return (counted + short, counted + short + counted // 4) if short else None
