"""How each night of a series stands against the nights before it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from runner.runs.distinct import count, task_ids
from runner.runs.gate_file import Moved, moves
from runner.runs.run import Run
from runner.scoring.paired import Gap
from runner.scoring.significance import SIGNIFICANCE


@dataclass(frozen=True)
class Change:
    """A run against the earlier runs of its series, pooled, by the paired test."""

    earlier: int
    difference: float
    p_value: float
    moved: Sequence[Moved]  # the problems that changed by more than chance, the largest first

    @property
    def is_real(self) -> bool:
        return self.p_value < SIGNIFICANCE


def changes_in(series: Sequence[Run]) -> Iterator[tuple[Run, Change]]:
    """The change of each complete run but the first. The series is on one set of problems, oldest first."""
    runs = [run for run in series if run.totals.complete and run.distinct.keys]
    if len(runs) < 2:
        return
    order = runs[0].distinct.in_row_order
    pooled = count(runs[0], by_vote=runs[0].scored_by_vote)[order]
    for earlier, run in enumerate(runs[1:], 1):
        gap, ids = Gap(pooled, count(run, by_vote=run.scored_by_vote)[order]), task_ids(run)
        moved = moves(gap, [ids[place] for place in order], gap.moved_beyond_chance)
        yield run, Change(earlier, gap.difference, gap.p_value, moved)
        pooled += gap.new
