"""How each night of a series stands against the nights before it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from runner.comparison.board import Score
from runner.core.errors import InputError
from runner.runs.distinct import count, task_ids
from runner.runs.gate_file import Moved, moves
from runner.runs.run import Run
from runner.runs.series import series_name
from runner.scoring.paired import Gap
from runner.scoring.significance import SIGNIFICANCE


@dataclass(frozen=True)
class ScoreChange:
    """A run against the earlier runs of its series, pooled, by the paired test."""

    earlier: int
    difference: float
    p_value: float
    moved: Sequence[Moved]  # the problems that changed by more than chance, the largest first

    @property
    def is_real(self) -> bool:
        return self.p_value < SIGNIFICANCE


def changes_in(series: Sequence[Run]) -> Iterator[tuple[Run, ScoreChange]]:
    """The change of each complete run but the first. The series is on one set of problems, oldest first."""
    runs = [run for run in series if run.totals.complete and run.distinct.keys]
    if len(runs) < 2:
        return
    order = runs[0].distinct.in_row_order
    pooled = count(runs[0], by_vote=runs[0].scored_by_vote)[order]
    for earlier, run in enumerate(runs[1:], 1):
        gap, ids = Gap(pooled, count(run, by_vote=run.scored_by_vote)[order]), task_ids(run)
        moved = moves(gap, [ids[place] for place in order], gap.moved_beyond_chance)
        yield run, ScoreChange(earlier, gap.difference, gap.p_value, moved)
        pooled += gap.new


def stored_score(run: Run) -> tuple[Score, bool]:
    """A run's score by its results alone, which outlive its journal, and whether that counts votes."""
    try:
        totals = run.summary
    except InputError:  # one damaged night must not cost the others their trend
        totals = None
    if not (totals and totals.bounds):
        return Score(), False
    if not totals.complete:
        low, high = totals.avg_bounds or totals.bounds
        return Score(bounds=(low, high)), not totals.avg_bounds
    avg, ranges = totals.metrics["avg"], {name: (low, high) for name, (low, high) in totals.intervals.items()}
    value = totals.pass_rate if avg is None else avg
    return Score(value, ranges.get("similar_problems"), ranges.get("rerun")), avg is None


def has_fallen(run: Run) -> bool:
    """Whether the gate found it worse than it was, tonight or by drift."""
    verdict = run.verdict
    return bool(
        verdict and (verdict.verdict == "regression" or (verdict.drift and verdict.drift.difference < 0))
    )


def is_before_the_fall(old: Run, run: Run) -> bool:
    """Whether `old` shows the model as it was before whatever the gate found in `run`."""
    now, then = run.verdict, old.verdict
    if then and then.verdict in ("regression", "incomplete"):
        return False
    if now and now.drift and (old.night.name == now.drift.since or "" < now.drift.created <= old.created):
        return False
    return not (now and then and now.has_changed and then.has_changed)


def forerunners(run: Run, others: Iterable[Run]) -> list[Run]:
    """The earlier runs of its series, and its baseline: the best to set beside it first."""
    name, baseline = series_name(run.lock), run.verdict.baseline_folder if run.verdict else None

    def is_kin(old: Run) -> bool:
        if old.night.name != baseline:
            return old.created < run.created and old.night != run.night and series_name(old.lock) == name
        return not old.sweep or series_name(old.lock) == name or old.folder.name == run.folder.name

    kin = filter(is_kin, others)
    return sorted(
        kin,
        key=lambda old: (is_before_the_fall(old, run), old.night.name == baseline, old.created),
        reverse=True,
    )


def first_red_night(run: Run, earlier: Iterable[Run]) -> Run | None:
    """The run with which its nights of regression began, if that is itself or one of `earlier`."""
    nights = sorted((run, *earlier), key=lambda one: one.created, reverse=True)
    red = [(one, one.verdict.nights_running) for one in nights if one.verdict and one.verdict.nights_running]
    for counted, (one, running) in enumerate(red):
        if running + counted != red[0][1]:
            break  # a night is not at hand, so the rest may be of an earlier fall
        if running == 1:
            return one
    return None


def uncounted_red_nights(run: Run, earlier: Iterable[Run]) -> list[Run]:
    """The regressions against the same level that lead up to this one, newest first.

    The gate counts no nights against a reference file or a figure, so only the stored runs can tell.
    """

    def fall(one: Run) -> object:
        return one.verdict and (one.verdict.verdict, one.verdict.baseline, one.verdict.baseline_score)

    judged = (old for old in earlier if not (old.verdict and old.verdict.verdict == "incomplete"))
    nights = sorted(judged, key=lambda old: old.created, reverse=True)
    return list(takewhile(lambda old: fall(old) == fall(run), nights))
