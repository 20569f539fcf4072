"""The one leaderboard: the cells in order, each dataset's recommendation, and the sums across datasets."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from itertools import groupby
from statistics import fmean
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from runner.comparison.differences import token_limits, unasked_differences
from runner.comparison.factors import Factor, factors
from runner.comparison.hosts import compares_hosts, likeness
from runner.comparison.peers import caveats_among
from runner.comparison.ranking import AgainstBest, against_best, mean_effect
from runner.comparison.recommendation import Candidate, Recommendation, recommend, traits
from runner.comparison.tables import cell_names, dataset_names, run_labels
from runner.comparison.truncation import explanation, is_held_to_a_limit
from runner.core.grouping import grouped
from runner.core.results import Behaviour, Caveat, Served
from runner.core.words import listed
from runner.runs.distinct import Count, count, shared_gap
from runner.runs.formats import FORMAT
from runner.runs.gate_file import CellVerdict, GateVerdict, worst
from runner.runs.run import Run
from runner.runs.service import Service
from runner.runs.status import unfinished
from runner.scoring.metrics import Range, known_sum, wilson
from runner.scoring.paired import Gap


class Score(Struct, frozen=True):
    """A run's score: a value and intervals if it is complete, bounds if not, and neither if ungraded."""

    value: float | None = None
    similar: Range | None = None
    rerun: Range | None = None
    bounds: Range | None = None

    @classmethod
    def of(cls, run: Run, *, by_vote: bool) -> "Score":
        totals = run.totals
        if totals.pass_rate is None or totals.bounds is None:
            return cls()
        if not by_vote:
            if not totals.complete:
                return cls(bounds=run.scores.avg_bounds)
            similar, rerun = totals.intervals["similar_problems"], totals.intervals["rerun"]
            return cls(totals.metrics["avg"], (similar[0], similar[1]), (rerun[0], rerun[1]))
        low, high = totals.bounds
        if len(run.distinct.keys) < len(run.problems):  # those bounds count rows
            votes = count(run, by_vote=True)
            low, high = votes.score, votes.at_best.score
        return cls(low, wilson(low, len(run.distinct.keys))) if totals.complete else cls(bounds=(low, high))


class Line(Struct, frozen=True, kw_only=True):
    """One run on the board."""

    dataset: str
    label: str
    model: str
    cell: str  # its folder
    matrix: dict[str, Any]
    rank: int | None  # None unless it is complete and graded
    estimate: Score  # on its table's basis
    complete: bool
    is_partial: bool  # whether it lacks some of the problems of its table's set
    total: int
    samples: int
    passed: int
    pass_rate: float | None
    bounds: list[float] | None
    avg_bounds: list[float] | None
    metrics: dict[str, float | None]
    intervals: dict[str, list[float]]
    outcomes: dict[str, int]
    mean_output_tokens: float | None
    truncated_share: float | None
    served: Served
    total_cost: float | None
    unsettled_cost: float | None
    unpriced_requests: int
    caveats: list[Caveat]
    service: Service
    traits: list[str]  # such as "flaky" or "slow to start"
    against_best: AgainstBest | None  # None for the best, and for a run that was not tested
    comparison: str  # the same, in words
    is_truncation_a_cause: bool  # whether that could explain much of its gap from the best
    behaviour: Behaviour | None  # beside the other hosts of its model; None if there is none
    gate: CellVerdict | None


class Advice(Struct, frozen=True):
    """What one dataset's table says as a whole."""

    basis: str  # of the scores: "samples", or "selected" answers where a run skipped samples
    recommendation: Recommendation | None  # None unless two runs can be compared, and one recommended
    differences: list[str]  # in words: the limits, defaults, problems and versions that they do not share
    compares_hosts: bool  # whether two of its runs are hosts of one model, so that their service matters


class Overall(Struct, frozen=True):
    """One label across the datasets."""

    label: str
    score: float | None  # None unless it has a score on the whole of every dataset
    metrics: dict[str, float]  # those that it has on the whole of every dataset, such as pass@4
    total_cost: float | None
    truncated_share: float | None
    mean_output_tokens: float | None
    against_best: AgainstBest | None = None  # the best mean


class Board(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    cells: list[Line]
    datasets: dict[str, Advice]
    means: list[Overall]  # empty for one dataset
    factors: list[Factor]
    total_cost: float | None  # of the cells whose cost is known
    unsettled_cost: float | None
    unpriced_cells: int
    verdict: GateVerdict | None

    @property
    def tables(self) -> dict[str, list[Line]]:
        tables: dict[str, list[Line]] = {dataset: [] for dataset in self.datasets}
        for line in self.cells:
            tables[line.dataset].append(line)
        return tables

    @property
    def by_label(self) -> dict[str, dict[str, Line]]:
        """Each label's lines by dataset, in the order of the means."""
        rows: dict[str, dict[str, Line]] = {mean.label: {} for mean in self.means}
        for line in self.cells:
            rows.setdefault(line.label, {})[line.dataset] = line
        return rows


def make_board(runs: Sequence[Run], datasets: Sequence[str] = (), *, keep_order: bool = False) -> Board:
    """The board of these runs. Each table has its best first, or with `keep_order` the order given.

    `datasets` are the runs' tables, where those were named among more runs than these.
    """
    dataset_of = dict(zip(runs, datasets or dataset_names(runs), strict=True))
    groups = grouped(runs, lambda run: dataset_of[run])
    cells = dict(zip(runs, cell_names(runs), strict=True))
    counts, labels = cache(count), run_labels(groups.values())
    tables = {dataset: _Table(dataset, members, labels, counts) for dataset, members in groups.items()}
    lines = [
        table.line(run, cells[run])
        for table in tables.values()
        for run in (table.runs if keep_order else table.order)
    ]
    means = _tested(_means(lines, len(tables)), list(tables.values())) if len(tables) > 1 else []
    if not keep_order:
        means.sort(key=lambda mean: (mean.score is None, -(mean.score or 0)))
    return Board(
        cells=lines,
        datasets={dataset: table.advice() for dataset, table in tables.items()},
        means=means,
        factors=factors(runs, counts),
        total_cost=known_sum(line.total_cost for line in lines),
        unsettled_cost=known_sum(line.unsettled_cost for line in lines),
        unpriced_cells=sum(bool(line.unpriced_requests) for line in lines),
        verdict=_night_verdict(runs),
    )


def _night_verdict(runs: Sequence[Run]) -> GateVerdict | None:
    """The worst of these runs' verdicts, with any cell that their sweep's gate found missing."""
    cells, sweep = [run.verdict.verdict for run in runs if run.verdict], runs[0].sweep
    whole = sweep.gate if sweep and len({run.night for run in runs}) == 1 else None
    return worst(cells, whole.missing if whole and len(whole.cells) == len(cells) else ()) if cells else None


class _Table:
    """The runs on one dataset. An incomplete one is placed by the least that it can score."""

    def __init__(self, dataset: str, runs: Sequence[Run], labels: Mapping[Run, str], count: Count) -> None:
        self.runs, self._dataset, self._count = runs, dataset, count
        self._labels = {run: labels[run] for run in runs}
        self._likeness = likeness(self._labels)
        self._caveats = caveats_among(runs, self._likeness)
        self._traits = dict(zip(runs, traits([run.measures.service for run in runs]), strict=True))
        graded = [run for run in runs if run.totals.pass_rate is not None]
        self._by_vote = any(run.scored_by_vote for run in graded)
        self._partial = _lacking_problems(graded)
        # One run alone needs no count, and so no numpy.
        self._least = {
            run: self._count(run, by_vote=self._by_vote).score if runs[1:] else 0 for run in graded
        }
        self.order = sorted(runs, key=self._standing)
        self._ranked = [run for run in self.order if run in self._least and run.totals.complete]
        self._gaps = self._against_best(self._ranked[1:])
        for _ in self._ranked:
            # A run that leads only by having other problems, or on the table's coarser basis, gives way.
            if not (ahead := [run for run, gap in self._gaps.items() if gap.is_better]):
                break
            for order in (self.order, self._ranked):
                order.insert(0, order.pop(order.index(ahead[0])))
            self._gaps = self._against_best(self._ranked[1:])
        self._excuses = {
            run: words
            for run, gap in self._gaps.items()
            if (words := explanation(run, self._ranked[0], -gap.difference, is_real=gap.is_worse))
        }
        self._hopes = self._against_best([run for run in graded if not run.totals.complete], len(graded))
        self._rivals = [run for run in self.order if run in self._hopes and not self._hopes[run].is_worse]
        self._ranks: dict[Run, int] = {}
        for _, level in groupby(self.order, self._least.get):
            self._ranks |= dict.fromkeys(level, len(self._ranks) + 1)

    def _standing(self, run: Run) -> tuple[float, ...]:
        totals = run.totals
        return -self._least.get(run, -1), not totals.complete, -(totals.metrics["avg"] or 0), -totals.passed

    def _against_best(
        self, runs: Sequence[Run], cells: int | None = None, best: Run | None = None
    ) -> dict[Run, AgainstBest]:
        """Each run's gap from the best, as `compare` gives it. An incomplete run is taken at its best."""
        if not (self._ranked and runs):
            return {}
        best, gaps = best or self._ranked[0], {}
        for run in runs:
            if best.distinct.shared(run.distinct)[0]:
                gap = shared_gap(best, run, self._count, by_vote=best.scored_by_vote or run.scored_by_vote)
                gaps[run] = Gap(gap.base, gap.new.at_best)
        return against_best(gaps, self._labels[best], cells)

    def line(self, run: Run, cell: str) -> Line:
        totals = run.totals
        return Line(
            dataset=self._dataset,
            label=self._labels[run],
            cell=cell,
            matrix=run.cell.matrix if run.cell else {},
            rank=self._ranks[run] if totals.complete and run in self._least else None,
            estimate=Score.of(run, by_vote=self._by_vote),
            is_partial=run in self._partial,
            samples=run.settings.samples,
            caveats=[*unfinished(run), *self._caveats[run]],
            service=run.measures.service,
            traits=self._traits[run],
            against_best=self._gaps.get(run),
            comparison=self._comparison(run),
            is_truncation_a_cause=run in self._excuses,
            behaviour=self._likeness.behaviours.get(run),
            gate=run.verdict,
            **{name: getattr(totals, name) for name in _FROM_RESULTS},
        )

    def _comparison(self, run: Run) -> str:
        if run in self._gaps:
            by_vote = run.scored_by_vote or self._ranked[0].scored_by_vote
            words = self._gaps[run].words + (", by selected answers" if by_vote else "")
            return f"{words}; {self._excuses[run]}" if run in self._excuses else words
        if run not in self._least:
            return "not compared: ungraded"
        if not run.totals.complete:
            return self._bounded(run)
        if run is not self._ranked[0]:
            return "not compared: no problem in common with the best"
        if any(self._hopes[rival].difference > 0 for rival in self._rivals):
            return "best of the complete runs"
        if self._least[run] < max(self._least[other] for other in self._ranked):
            return "best by the paired test"
        return "highest score" if self._gaps or self._hopes else "nothing to compare it with"

    def _bounded(self, run: Run) -> str:
        """What an incomplete run's bounds say of it against the best complete one."""
        low, high = Score.of(run, by_vote=self._by_vote).bounds or (0, 1)
        words = f"incomplete, between {low:.1%} and {high:.1%}"
        if not (hope := self._hopes.get(run)):
            return words
        if self._least[run] > self._least[self._ranked[0]]:
            return f"{words}, and ahead of {hope.label} even at its worst"
        return (
            f"{words}, and worse than {hope.label} even at its best"
            if hope.is_worse
            else f"{words}, and not shown to be worse than {hope.label}"
        )

    def _recommendation(self) -> Recommendation | None:
        odd = self._likeness.odd
        if not (self._gaps and (fit := [run for run in self._ranked if run not in odd])):
            return None
        # A stronger model under this one's name must not make the honest hosts look worse.
        is_led_fairly = fit[0] is self._ranked[0]
        gaps = self._gaps if is_led_fairly else self._against_best(fit[1:], len(self._ranked), fit[0])
        candidates = [
            Candidate(self._labels[run], run.measures, gaps.get(run), [c.message for c in self._caveats[run]])
            for run in fit
            if run is fit[0] or run in gaps
        ]
        rivals = [f"{self._labels[run]} is {self._bounded(run)}." for run in self._rivals if run not in odd]
        excused = [self._labels[run] for run in self._excuses if self._gaps[run].is_worse and run not in odd]
        doubts = [f"Truncation could explain why {listed(excused)} scored lower."] if excused else []
        left_out = [self._labels[run] for run in self.order if run in odd]
        return recommend(candidates, rivals, [*doubts, *self._likeness.splits], left_out)

    @cached_property
    def _by_label(self) -> dict[str, Run]:
        return {label: run for run, label in self._labels.items()}

    def gap(self, base_label: str, new_label: str) -> Gap | None:
        """The gap between two runs, on the basis of the table's scores. None with no problem in common."""
        base, new = self._by_label[base_label], self._by_label[new_label]
        is_shared = base.distinct.shared(new.distinct)[0]
        return shared_gap(base, new, self._count, by_vote=self._by_vote) if is_shared else None

    def advice(self) -> Advice:
        labels = list(self._labels.values())
        do_limits_matter = self._excuses or any(map(is_held_to_a_limit, self.runs))
        limits = token_limits(self.runs, labels) if do_limits_matter else ()
        return Advice(
            "selected" if self._by_vote else "samples",
            self._recommendation(),
            [*limits, *unasked_differences(self.runs, labels)],
            compares_hosts(self.runs),
        )


def _lacking_problems(runs: Sequence[Run]) -> set[Run]:
    """Those without the whole of the table's set, which is the largest or, of those, the commonest."""
    if not runs[1:]:
        return set()
    uses = Counter(run.lock.dataset.sha256 for run in runs)
    whole = max(runs, key=lambda run: (len(run.distinct.keys), uses[run.lock.dataset.sha256])).distinct
    return {run for run in runs if len(whole.shared(run.distinct)[0]) < len(whole.keys)}


_FROM_RESULTS = (
    *("model", "complete", "total", "passed", "pass_rate", "bounds", "metrics", "intervals", "outcomes"),
    *("total_cost", "unsettled_cost", "unpriced_requests"),
    *("avg_bounds", "mean_output_tokens", "truncated_share", "served"),
)


def _means(lines: Sequence[Line], datasets: int) -> list[Overall]:
    """Each label's mean score and total cost. Every dataset weighs the same, whatever its size."""

    def mean(values: Sequence[float | None]) -> float | None:
        known = [value for value in values if value is not None]
        return fmean(known) if len(known) == datasets else None

    means = []
    for label, own in grouped(lines, lambda line: line.label).items():
        costs = [line.total_cost for line in own]
        whole = [line for line in own if line.complete and not line.is_partial]
        metrics = {name: mean([line.metrics.get(name) for line in whole]) for name in own[0].metrics}
        means.append(
            Overall(
                label,
                mean([line.estimate.value for line in whole]),
                {name: value for name, value in metrics.items() if value is not None},
                None if None in costs else known_sum(costs),
                mean([line.truncated_share for line in whole]),
                mean([line.mean_output_tokens for line in whole]),
            )
        )
    return means


def _tested(means: Sequence[Overall], tables: Sequence[_Table]) -> list[Overall]:
    """The means, each with its gap from the highest. The test weighs the datasets as the mean does."""
    scored = sorted((mean for mean in means if mean.score is not None), key=lambda mean: -(mean.score or 0))
    gaps = {}
    for mean in scored[1:]:
        own = [gap for table in tables if (gap := table.gap(scored[0].label, mean.label))]
        if len(own) == len(tables):
            gaps[mean.label] = mean_effect(own)
    found = against_best(gaps, scored[0].label, len(scored)) if gaps else {}
    return [replace(mean, against_best=found.get(mean.label)) for mean in means]
