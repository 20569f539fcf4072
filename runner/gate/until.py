"""`until`: how many samples a run begins with, and how many it goes on to after each batch."""

from collections.abc import Sequence
from pathlib import Path

from runner.comparison import ranking
from runner.core.grouping import grouped
from runner.gate.looks import precision
from runner.gate.verdicts import gap_of, looks_of, stored_counts
from runner.planning.plan import Plan
from runner.runs.distinct import count
from runner.runs.lock import Lock
from runner.runs.run import Run


def first_samples(lock: Lock) -> int:
    gating = lock.gating
    assert gating
    if gating.until == "ranked":
        return min(ranking.FIRST_LOOK, gating.most_samples)
    counts = gating.reference.counts if gating.reference and gating.until == "verdict" else None
    return looks_of(lock).first(stored_counts(counts) if counts else None, deep=gating.deep)


def stopping_together(plans: Sequence[Plan]) -> list[list[int]]:
    """The plans' places, in groups. Only cells that are ranked against each other wait for each other."""
    keys = [p.lock.dataset.sha256 if p.settings.until == "ranked" else row for row, p in enumerate(plans)]
    return list(grouped(range(len(plans)), lambda row: keys[row]).values())


def next_samples(runs: Sequence[Run]) -> dict[Path, int]:
    """Of one group's complete runs, those that go on, with the samples that each problem should then have."""
    if not runs or not (gating := runs[0].lock.gating):
        return {}
    if gating.until == "ranked":
        wanted = {
            run.folder: ranking.next_look(run.settings.samples, run.lock.most_samples)
            for run in _unranked(runs)
        }
    else:
        wanted = {run.folder: _next_alone(run) for run in runs}
    return {r.folder: wanted[r.folder] for r in runs if wanted.get(r.folder, 0) > r.settings.samples}


def _next_alone(run: Run) -> int:
    gating, looks, samples = run.lock.gating, looks_of(run.lock), run.settings.samples
    assert gating
    tonight = count(run, by_vote=False)
    if gating.until == "precise":
        return looks.until_precise(samples, tonight)
    gap, _ = gap_of(run) or (None, None)
    return looks.after(samples, tonight, gap.downward if gap and gating.both_ways else gap, deep=gating.deep)


def _unranked(runs: Sequence[Run]) -> list[Run]:
    return ranking.unsettled({run: count(run, by_vote=False) for run in runs}, runs[0].settings.margin)


def shortfalls(runs: Sequence[Run]) -> list[str]:
    """Words for each of one group's complete runs that reached its most samples short of its aim."""
    until, short = runs[0].lock.gating.until if runs[0].lock.gating else None, {}
    if until == "ranked":
        short = dict.fromkeys(_unranked(runs), "is not yet ranked or tied with every other")
    elif until == "precise" and (width := precision(count(runs[0], by_vote=False))) > runs[0].settings.margin:
        short = {runs[0]: f"has its avg only to ± {100 * width:.1f} points"}
    return [
        f"after {run.settings.samples} samples, {run.lock.name} on {Path(run.lock.dataset.source).name} "
        f"{words}; raise --samples to go on"
        for run, words in short.items()
    ]
