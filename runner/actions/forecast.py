"""For a dry run: what the gate will make of a night on which nothing has changed."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

import numpy as np

from runner.actions.work import Work
from runner.core.errors import InputError
from runner.core.words import dollars, points_apart
from runner.gate.baselines import Baseline
from runner.gate.history import Night
from runner.gate.looks import Looks, simulated_night
from runner.gate.power import chance_to_pass, detectable_drop
from runner.gate.verdicts import looks_of, rule_of, stored_counts
from runner.planning.plan import Plan
from runner.reports.text import fitted_table, wrapped
from runner.runs.distinct import Distinct
from runner.scoring.paired import Counts, FigureGap, Gap
from runner.scoring.rules import Grading

MOST_CELLS_LISTED = 10  # a dry run sums up any more
_TRIALS = 200


class _Forecast(NamedTuple):
    name: str
    samples: int
    output_tokens: float | None
    cost: float | None
    drop: float | None  # None if no drop would be seen
    inconclusive: float

    @property
    def words(self) -> tuple[str, ...]:
        return (
            self.name,
            f"{self.samples:,}",
            "unknown" if self.output_tokens is None else f"{self.output_tokens:,.0f}",
            dollars(self.cost),
            "none" if self.drop is None else points_apart(self.drop),
            f"{self.inconclusive:.0%}",
        )


def forecast(work: Work) -> list[str]:
    """The forecast, in paragraphs."""
    until = work.settings.until
    notes = [f"With until = {until}, the figures above are the most that it may take."] if until else []
    if not work.baselines.name:
        return notes
    cells = [
        _forecast_of(*cell) for cell in zip(work.plans, work.baselines.cells, work.datasets, strict=True)
    ]
    headings = ("Cells", "Samples", "Output tokens", "Cost", "Sees a drop of", "Inconclusive")
    if rows := [row for row in cells if row]:
        shown = rows if len(rows) <= MOST_CELLS_LISTED else _by_dataset(work.datasets, cells)
        legend = (
            "The drop is the smallest that is called a regression four times in five. "
            "Inconclusive is the share of nights that would be, were the samples fixed at that number."
        )
        legend += "" if shown is rows else " Tokens and cost are a dataset's totals, and the rest its worst."
        figures = fitted_table([headings, *(row.words for row in shown)])
        notes.append(f"Likely, if nothing has changed:\n{figures}\n{wrapped(legend, indent='')}")
    if len(rows) < len(cells):
        deep = (
            " Its first night takes about three times the samples of a later one."
            if until == "verdict"
            else ""
        )
        notes.append(wrapped(f"A cell with no earlier night has no forecast.{deep}"))
    return notes


def _by_dataset(names: Sequence[str], cells: Sequence[_Forecast | None]) -> list[_Forecast]:
    """For each dataset, its cells' tokens and cost together, and the worst of their other figures."""
    datasets: dict[str, list[_Forecast]] = {}
    for name, row in zip(names, cells, strict=True):
        if row:
            datasets.setdefault(name, []).append(row)
    rows = []
    for name, own in datasets.items():
        _, samples, tokens, costs, drops, doubts = zip(*own, strict=True)
        written, cost = (None if None in column else sum(column) for column in (tokens, costs))
        drop = None if None in drops else max(drops)
        rows.append(_Forecast(name, max(samples), written, cost, drop, max(doubts)))
    return rows


def _forecast_of(plan: Plan, baseline: Baseline, dataset: str) -> _Forecast | None:
    lock, settings, gating = plan.lock, plan.settings, plan.lock.gating
    if not (gating and (reference := gating.reference)):
        return None
    samples, figure, last = settings.samples, reference.figure, _last_night(baseline)
    if figure is None:
        base = stored_counts(reference.counts)
        if settings.until == "verdict":
            samples = _likely_samples(looks_of(lock), base, deep=gating.deep)
        fixed = 1 if reference.by_vote or Grading.of(settings).stops_early else samples
        gap = Gap(base, _unsampled(len(base.taken), fixed))
    else:
        gap = FigureGap.of(figure, _unsampled(len(Distinct.of(plan.problems).keys), samples))
    # Under `until`, a night that is in doubt goes on to its most samples.
    longest = replace(gap, new=_unsampled(len(gap.new.taken), settings.samples)) if settings.until else gap
    drop = detectable_drop(longest, rule_of(plan.at_samples(settings.samples).lock), is_sampled=False)
    return _Forecast(
        f"{lock.name} on {dataset}",
        samples,
        last.output_tokens * samples if last and last.output_tokens else None,
        last.cost * samples if last and last.cost is not None else None,
        drop,
        1 - chance_to_pass(gap, settings.margin),
    )


def _unsampled(problems: int, samples: int) -> Counts:
    return Counts(np.zeros(problems, dtype=np.int64), np.full(problems, samples))


def _last_night(baseline: Baseline) -> Night | None:
    """The night whose tokens and cost are the best guide."""
    if baseline.lineage and baseline.lineage.history:
        return next((night for night in baseline.lineage.history.nights[::-1] if night.output_tokens), None)
    with suppress(InputError):
        return Night.of(baseline.run) if baseline.run else None
    return None


def _likely_samples(looks: Looks, reference: Counts, *, deep: bool) -> int:
    """The mean samples of simulated nights. The reference is drawn again too, since it has its own error."""
    random, rates = np.random.default_rng(0), reference.rates
    stops = []
    for _ in range(_TRIALS):
        drawn = Counts(random.binomial(reference.taken, rates), reference.taken)
        stops.append(simulated_night(looks, drawn, rates, random, deep=deep)[0].taken[0])
    return round(fmean(stops))
