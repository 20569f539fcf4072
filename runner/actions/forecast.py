"""For a dry run: what the gate will make of a night on which nothing has changed."""

from contextlib import suppress
from dataclasses import replace
from statistics import fmean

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
from runner.reports.text import fitted_table
from runner.runs.distinct import Distinct
from runner.scoring.paired import Counts, FigureGap, Gap
from runner.scoring.rules import Grading

_TRIALS = 200


def forecast(work: Work) -> list[str]:
    """The forecast, in paragraphs."""
    until = work.settings.until
    notes = [f"With until = {until}, the figures above are the most that it may take."] if until else []
    if not work.baselines.name:
        return notes
    cells = [_row(plan, base) for plan, base in zip(work.plans, work.baselines.cells, strict=True)]
    headings = ("Model and dataset", "Samples", "Output tokens", "Cost", "Sees a drop of", "Inconclusive")
    rows = [row for row in cells if row]
    if rows:
        notes.append(
            f"Likely, if nothing has changed:\n{fitted_table([headings, *rows])}\n"
            "The drop is the smallest that is called a regression four times in five. "
            "Inconclusive is the share of nights that would be, were the samples fixed at that number."
        )
    if len(rows) < len(cells):
        deep = (
            " Its first night takes about three times the samples of a later one."
            if until == "verdict"
            else ""
        )
        notes.append(f"A cell with no earlier night has no forecast.{deep}")
    return notes


def _row(plan: Plan, baseline: Baseline) -> tuple[str, ...] | None:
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
    return (
        f"{lock.name} on {lock.dataset.source}",
        f"{samples:,}",
        f"{last.output_tokens * samples:,.0f}" if last and last.output_tokens else "unknown",
        dollars(last.cost * samples if last and last.cost is not None else None),
        "none" if drop is None else points_apart(drop),
        f"{1 - chance_to_pass(gap, settings.margin):.0%}",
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
    """The mean of simulated nights. The reference is drawn again too, since its own error is unknown."""
    random, rates = np.random.default_rng(0), reference.rates
    stops = []
    for _ in range(_TRIALS):
        drawn = Counts(random.binomial(reference.taken, rates), reference.taken)
        stops.append(simulated_night(looks, drawn, rates, random, deep=deep)[0].taken[0])
    return round(fmean(stops))
