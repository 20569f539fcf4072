"""Deciding, as votes come in, how many more samples a problem needs."""

from collections.abc import Callable, Sequence

from runner.runs.ledger import Ledger
from runner.scoring.confidence import count_until_sure
from runner.scoring.rules import Grading, Sample
from runner.scoring.selection import Tally


class EarlyStop:
    def __init__(
        self, ledger: Ledger, grading: Grading, vote: Callable[[int], Sample], *, frugal: bool = False
    ) -> None:
        """A cancelled request counts against a cost cap in full, so if `frugal`, none is sent on a guess."""
        self._ledger, self._grading, self._vote = ledger, grading, vote
        self._votes: dict[int, tuple[Tally, set[int]]] = {}  # by row, with the slots yet to vote
        self._frugal = frugal
        self.rations = frugal or grading.stop_confidence is not None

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
        if not decided and not (self._grading.stop_confidence and not self._until_sure(row)[1]):
            return []
        unneeded = [other for other in sorted(undecided) if ledger.standings[other].is_open]
        undecided.clear()
        return unneeded

    def wanted(self, row: int, to_come: Sequence[int]) -> tuple[int, int]:
        """How many of its samples are sure to be needed, and how many are worth taking while workers idle.

        Both count from its first sample. `to_come` are its slots that may still vote in this pass, in order.
        """
        needed = likely = self._ledger.samples
        if self._grading.stop_confidence:
            counted, short = self._until_sure(row)
            # The longer a vote has been close, the longer it is likely to stay so.
            needed, likely = (counted + short, counted + short + counted // 4) if short else (0, 0)
        if not self._frugal:
            return needed, likely
        tally, undecided = self._votes[row]
        fewest = min(tally.fewest_to_decide(len(undecided)), len(to_come))
        needed = min(needed, to_come[fewest - 1] % self._ledger.samples + 1 if fewest > 0 else 0)
        return needed, needed

    def _until_sure(self, row: int) -> tuple[int, int]:
        assert self._grading.stop_confidence
        return count_until_sure(map(self._vote, self._ledger.slots(row)), self._grading.stop_confidence)
