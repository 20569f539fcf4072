"""The one place that decides what a host's faults do to a score.

A fault that was repaired leaves no doubt. The samples that are in doubt stay as they were graded, with a
caveat, while all of them together cannot move `avg`, or under early stop the score by vote, by more than a
point. Otherwise they are failed.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from msgspec.structs import replace

from runner.core.grouping import grouped
from runner.core.records import Standing
from runner.runs.caveats.echoes import echoes
from runner.runs.caveats.symptoms import IDENTICAL_SHARE, SELDOM_REPEATED_REPLY, UNREPEATABLE_REPLY
from runner.runs.entries import EARLY_STOP
from runner.scoring.confidence import count_until_sure
from runner.scoring.rules import Grading, Sample, grade
from runner.scoring.selection import Tally, pass_bounds, select

if TYPE_CHECKING:
    from runner.runs.run import Run

TOLERANCE = 0.01
_COMMON = 3  # fewer unfinished replies than this, or than the tolerance, are the model's own slips

# By its caveat's kind, the error of a sample that is failed for a fault. The caveat has the remedy.
CAUSES = {
    "cut_replies": "its reply was cut, and none that was taken in its place got as far",
    "unfinished_replies": "its reply was called finished, but broke off",
    "hidden_token_cap": "the host truncated its reply far short of the cap",
    "cap_lowered": "its reply was truncated at a cap that was lowered to fit the context",
    "context_too_small": "the server's context was too small for it",
    "context_dropped": "the server dropped part of its prompt",
    "leaked_tool_calls": "the server did not parse its tool call",
    "host_notices": "the host sent a notice in place of a reply",
    "identical_replies": "its reply is a copy of another, as from a cache",
    "echoed_replies": "its reply is an earlier run's, as from a cache",
    "model_name_changed": "its reply may be another model's",
    "lost_votes": "early stop went by a vote that the host's failures could have changed",
}
# A reply with one of these faults says nothing of how long the model's own would have been.
NOT_THE_MODELS = (
    "context_dropped",
    "identical_replies",
    "echoed_replies",
    "model_name_changed",
    "host_notices",
)
_FAILED = {fault: Standing("failed", note=cause) for fault, cause in CAUSES.items()}


@dataclass(frozen=True)
class Fates:
    """Which samples a host's faults leave in doubt, and whether they count as failed."""

    doubts: Mapping[int, str] = field(default_factory=dict)  # by slot, the fault that leaves it in doubt
    excess: int = 0  # how many must be drawn again for a score; with any, all of them are failed
    standings: Sequence[Standing] | None = None  # the ledger's with those failed, if they are


def decide_fates(run: "Run") -> Fates:
    ledger, doubts = run.ledger, _doubts(run)
    if run.grading.stops_early:
        rows = _rows_in_doubt(run, doubts)
        doubts = {slot: doubts.get(slot, "lost_votes") for slots in rows for slot in slots}
        is_tolerable = len(rows) <= TOLERANCE * len(run.problems)
        excess = 0 if is_tolerable else len(doubts)
    elif doubts:
        taken = sum(standing.state != "skipped" for standing in ledger.standings)
        excess = max(0, len(doubts) - int(TOLERANCE * taken))
    else:
        return Fates()
    # A run that has no score anyway gives up its doubtful samples, so that its bounds hold the truth.
    if not excess and not (doubts and ledger.stopped and any(s.is_open for s in ledger.standings)):
        return Fates(doubts)
    standings = list(ledger.standings)
    for slot, fault in doubts.items():
        standings[slot] = _FAILED[fault]
    return Fates(doubts, excess, standings)


def _doubts(run: "Run") -> dict[int, str]:
    """The samples that have ended, and are no fair draw of the model."""
    evidence, standings = run.evidence, run.ledger.standings
    doubts = {slot: bar.fault for slot, bar in evidence.bars.items()} | evidence.spoiled
    if not has_unfinished_replies(run):
        doubts = {slot: fault for slot, fault in doubts.items() if fault != "unfinished_replies"}
    doubts = dict.fromkeys(_copies(run), "identical_replies") | doubts
    reference = run.lock.gating and run.lock.gating.reference
    if reference and not evidence.reopened["echoed_replies"]:  # from then on, the evidence has them
        doubts |= dict.fromkeys(echoes(run, reference.marks), "echoed_replies")
    doubts |= dict.fromkeys(evidence.impostors.slots(), "model_name_changed")
    return {slot: fault for slot, fault in doubts.items() if not standings[slot].is_open}


def has_unfinished_replies(run: "Run") -> bool:
    """Whether so many replies break off that the host must be cutting them."""
    return run.evidence.faults["unfinished_replies"] >= max(_COMMON, TOLERANCE * run.evidence.ended)


def _copies(run: "Run") -> list[int]:
    if not run.evidence.must_vary:
        return []
    repeated, further = run.evidence.wording.repeats(SELDOM_REPEATED_REPLY)
    # Once a cache is known, drawing some copies again does not clear the rest.
    is_cached = len(repeated) > IDENTICAL_SHARE * further or run.evidence.reopened["identical_replies"]
    return repeated if is_cached else run.evidence.wording.repeats(UNREPEATABLE_REPLY)[0]


def close_votes(run: "Run", doubts: Collection[int]) -> int:
    """The number of problems whose selected answer these samples could change."""
    samples = run.settings.samples
    return sum(
        bool(wanted_for_vote(run.graded(row), [slot % samples for slot in slots], run.grading))
        for row, slots in grouped(doubts, lambda slot: slot // samples).items()
    )


def _rows_in_doubt(run: "Run", doubts: Collection[int]) -> list[list[int]]:
    """Under early stop, for each problem whose vote is not safe, the ended samples that it waits for."""
    ledger, lost = run.ledger, defaultdict(set)
    for slot in (*doubts, *run.evidence.held_up):
        lost[slot // ledger.samples].add(slot % ledger.samples)
    rows = []
    for row, indices in sorted(lost.items()):
        slots = ledger.slots(row)
        samples = [
            grade(i, ledger.standings[s], ledger.spend(s), (), run.grading) for i, s in enumerate(slots)
        ]
        wanted = (slots[index] for index in wanted_for_vote(samples, indices, run.grading))
        if ended := [slot for slot in wanted if not ledger.standings[slot].is_open]:
            rows.append(ended)
    return rows


def wanted_for_vote(samples: Sequence[Sample], lost: Collection[int], grading: Grading) -> list[int]:
    """The samples that a problem's vote needs before it can stand. Empty if those `lost` could not change it.

    Where the rest would not have stopped it early, the samples that were skipped are wanted too.
    """
    known = [without_vote(sample) if sample.index in lost else sample for sample in samples]
    skipped = [sample.index for sample in known if sample.standing.note == EARLY_STOP]
    if skipped and not _would_stop(known, grading, skipped):
        lost = {*lost, *skipped}
        known = [without_vote(sample) if sample.index in lost else sample for sample in samples]
    leader = select(known, grading)
    stands = (
        leader is not None
        and leader == select(samples, grading)
        and pass_bounds(known, (leader,), grading)[0]
    )
    return [] if stands else sorted(lost)


def without_vote(sample: Sample) -> Sample:
    """The sample as if it had failed."""
    return replace(
        sample, outcome="failed", answer=None, vote=None, check=None, standing=_FAILED["lost_votes"]
    )


def _would_stop(samples: Sequence[Sample], grading: Grading, skipped: Sequence[int]) -> bool:
    if grading.stop_confidence and not count_until_sure(samples, grading.stop_confidence)[1]:
        return True
    to_come = [*skipped, *(sample.index for sample in samples if sample.standing.is_open)]
    return Tally(grading, samples).is_decided(len(to_come), min(to_come))
