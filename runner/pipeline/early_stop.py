"""Deciding, as votes come in, how many more samples a problem needs."""

from collections.abc import Sequence

from runner.core.records import Standing
from runner.runs.caveats.fates import wanted_for_vote, without_vote
from runner.runs.entries import EARLY_STOP
from runner.runs.run import Run
from runner.scoring.confidence import count_until_sure
from runner.scoring.rules import Sample, grade
from runner.scoring.selection import Tally

_SKIPPED = Standing("skipped", note=EARLY_STOP)


class EarlyStop:
    def __init__(self, run: Run, *, frugal: bool = False) -> None:
        """A cancelled request counts against a cost cap in full, so if `frugal`, none is sent on a guess."""
        self._ledger, self._grading, self._evidence = run.ledger, run.grading, run.evidence
        self._votes: dict[int, tuple[Tally, set[int]]] = {}  # by row, with the slots yet to vote
        self._frugal = frugal
        self.rations = frugal or run.grading.stop_confidence is not None

    def forget_votes(self) -> None:
        self._votes.clear()

    def unneeded(self, slot: int) -> list[int]:
        """The open slots of this one's problem if it is decided, but for those that the host holds up."""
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
        to_come = (
            undecided | self._spoiled(row) if self._evidence.bars or self._evidence.spoiled else undecided
        )
        decided = tally.is_decided(len(to_come), min(to_come) % ledger.samples)
        if not decided and not (self._grading.stop_confidence and not self._until_sure(row)[1]):
            return []
        unneeded = [other for other in sorted(undecided) if ledger.standings[other].is_open]
        awaited = self._awaited(row, unneeded)
        undecided.intersection_update(awaited)
        return [other for other in unneeded if other not in awaited]

    def _awaited(self, row: int, unneeded: Sequence[int]) -> set[int]:
        """The open slots that the host has held up, if they could change the vote."""
        ledger, evidence = self._ledger, self._evidence
        troubled = {s for s in unneeded if s in evidence.held_up or s in evidence.bars}
        troubled |= {s for s in unneeded if ledger.standings[s].state == "failed"}
        if not troubled:
            return troubled
        skipped = set(unneeded) - troubled
        samples = [self._vote(slot, _SKIPPED if slot in skipped else None) for slot in ledger.slots(row)]
        lost = {slot % ledger.samples for slot in troubled | self._spoiled(row)}
        return troubled if wanted_for_vote(samples, lost, self._grading) else set()

    def _spoiled(self, row: int) -> set[int]:
        return set(filter(self._evidence.is_in_doubt, self._ledger.slots(row)))

    def _vote(self, slot: int, standing: Standing | None = None) -> Sample:
        """The sample, graded with no gold answer. One that is in doubt has no vote."""
        ledger = self._ledger
        standing = standing or ledger.standings[slot]
        sample = grade(slot % ledger.samples, standing, ledger.spend(slot), (), self._grading)
        return without_vote(sample) if self._evidence.is_in_doubt(slot) and not standing.is_open else sample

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
