"""Stored runs on the same problems, side by side: their order, their service, and which to choose."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from runner.comparison.counting import problem_counts
from runner.comparison.diagnosis import Sign
from runner.comparison.differences import unasked_differences
from runner.comparison.ranking import AgainstBest, against_best
from runner.comparison.recommendation import Host, Recommendation, recommend, traits
from runner.runs.run import Run
from runner.runs.service import Service, measure_service


class Placing(Struct, frozen=True):
    label: str
    score: float | None  # None unless the run is complete and graded
    service: Service
    against_best: AgainstBest | None  # None for the best, and for a run that cannot be compared
    comparison: str  # the same, in words
    traits: list[str]  # such as "flaky" or "slow to start"


class Scorecard(Struct, frozen=True):
    placings: list[Placing]  # one for each run, in the order given
    order: list[int]  # their indices, best first; those with no score come last
    basis: str  # of the scores: "samples", or "selected" answers where a run skipped samples
    recommendation: Recommendation | None  # None unless two runs can be compared
    differences: list[str]  # in words: default caps, problems and versions that the runs do not share


def scorecard(
    runs: Sequence[Run], labels: Sequence[str] | None = None, signs: Sequence[Sequence[Sign]] | None = None
) -> Scorecard:
    """A recommendation repeats each run's `signs` beside its caveats."""
    labels = labels or run_labels(runs)
    scored = [i for i, run in enumerate(runs) if run.totals.complete and run.totals.pass_rate is not None]
    selected = any(runs[i].scored_by_vote for i in scored)
    scores = {i: runs[i].totals.pass_rate if selected else runs[i].totals.metrics["avg"] for i in scored}
    order = sorted(
        range(len(runs)),
        key=lambda i: (not runs[i].totals.complete, -(scores.get(i) or 0), -runs[i].totals.passed),
    )
    ranked = [i for i in order if i in scores]
    counts = {labels[i]: problem_counts(runs[i], selected=selected) for i in ranked}
    gaps = against_best(counts, labels[ranked[0]]) if ranked else {}
    services, ranges = zip(*map(measure_service, runs), strict=True)
    compared = [i for i in ranked if i == ranked[0] or labels[i] in gaps]
    hosts = [
        Host(
            labels[i],
            services[i],
            ranges[i],
            gaps.get(labels[i]),
            _doubts(runs[i], signs[i] if signs else ()),
        )
        for i in compared
    ]
    placings = []
    for i, (label, found) in enumerate(zip(labels, traits(services), strict=True)):
        gap = gaps.get(label)
        words = gap.words if gap else _without_gap(runs[i], is_best=ranked[:1] == [i], alone=not gaps)
        placings.append(Placing(label, scores.get(i), services[i], gap, words, found))
    return Scorecard(
        placings,
        order,
        "selected" if selected else "samples",
        recommend(hosts) if gaps else None,
        unasked_differences(runs, labels),
    )


def run_labels(runs: Sequence[Run]) -> list[str]:
    """Each run's name, with its folder where two share one."""
    labels = [run.lock.name for run in runs]
    for places in ([run.folder.name for run in runs], [str(run.folder) for run in runs]):
        uses = Counter(labels)
        labels = [
            f"{run.lock.name} ({place})" if uses[label] > 1 else label
            for run, label, place in zip(runs, labels, places, strict=True)
        ]
    return labels


def _doubts(run: Run, signs: Sequence[Sign]) -> list[str]:
    caveats = {caveat.kind: caveat.message for caveat in run.totals.caveats}
    return list((caveats | {sign.kind: sign.message for sign in signs}).values())


def _without_gap(run: Run, *, is_best: bool, alone: bool) -> str:
    if not run.totals.complete:
        return "not compared: incomplete"
    if run.totals.pass_rate is None:
        return "not compared: ungraded"
    if is_best:
        return "nothing to compare it with" if alone else "highest score"
    return "not compared: no problem in common with the best"
