"""`until`: how many samples a run begins with, and how many it goes on to after each batch."""

from collections.abc import Sequence
from pathlib import Path

from runner.comparison import ranking
from runner.gate.cells import Graded, count
from runner.gate.looks import precision
from runner.gate.verdicts import look_at, looks_of, reference_counts
from runner.planning.plan import Plan
from runner.runs.lock import Lock
from runner.runs.run import Run


def first_samples(lock: Lock) -> int:
    gating = lock.gating
    assert gating
    if gating.until == "ranked":
        return min(ranking.FIRST_LOOK, gating.most_samples)
    reference = gating.reference if gating.until == "verdict" else None
    return looks_of(lock).first(reference_counts(reference) if reference else None, deep=gating.deep)


def stopping_together(plans: Sequence[Plan]) -> list[list[int]]:
    """The plans' places, in groups. Only cells that are ranked against each other wait for each other."""
    groups: dict[object, list[int]] = {}
    for row, plan in enumerate(plans):
        groups.setdefault(plan.lock.dataset.sha256 if plan.settings.until == "ranked" else row, []).append(
            row
        )
    return list(groups.values())


def next_samples(runs: Sequence[Run]) -> dict[Path, int]:
    """Of one group's complete runs, those that go on, with the samples that each problem should then have."""
    if not runs or not (gating := runs[0].lock.gating):
        return {}
    if gating.until == "ranked":
        most = {run.folder: run.lock.most_samples for run in runs}
        asked = ranking.next_samples(_standings(runs), runs[0].settings.margin, max(most.values()))
        wanted = {folder: min(samples, most[folder]) for folder, samples in asked.items()}
    else:
        wanted = {run.folder: _next_alone(run) for run in runs}
    return {r.folder: wanted[r.folder] for r in runs if wanted.get(r.folder, 0) > r.settings.samples}


def _next_alone(run: Run) -> int:
    gating, graded, samples = run.lock.gating, Graded.of(run.problems), run.settings.samples
    assert gating
    tonight = count(run, graded)
    if gating.until == "precise":
        return looks_of(run.lock).until_precise(samples, tonight)
    look = look_at(gating.reference, graded, tonight)[0] if gating.reference else None
    return looks_of(run.lock).after(samples, tonight, look, deep=gating.deep)


def _standings(runs: Sequence[Run]) -> dict[Path, tuple[Sequence[int], int]]:
    rows = [row for row, problem in enumerate(runs[0].problems) if problem.answers]
    return {
        run.folder: (
            [sum(s.outcome == "correct" for s in run.samples(row)) for row in rows],
            run.settings.samples,
        )
        for run in runs
    }


def shortfalls(runs: Sequence[Run]) -> list[str]:
    """Words for each of one group's complete runs that reached its most samples short of its aim."""
    if not runs or not (gating := runs[0].lock.gating):
        return []
    margin = runs[0].settings.margin
    if gating.until == "ranked":
        still_open = ranking.unsettled(_standings(runs), margin)
        short = {
            run.folder: "is not yet ranked or tied with every other"
            for run in runs
            if run.folder in still_open
        }
    elif (
        gating.until == "precise"
        and (width := precision(count(runs[0], Graded.of(runs[0].problems)))) > margin
    ):
        short = {runs[0].folder: f"has its avg only to ± {100 * width:.1f} points"}
    else:
        return []
    return [
        f"after {run.settings.samples} samples, {run.lock.name} on {Path(run.lock.dataset.source).name} "
        f"{short[run.folder]}; raise --samples to go on"
        for run in runs
        if run.folder in short
    ]
