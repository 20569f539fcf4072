"""For a dry run: what the gate will make of a night on which nothing has changed."""

from contextlib import suppress
from statistics import fmean

import numpy as np

from runner.actions.work import Work
from runner.core.errors import InputError
from runner.core.words import dollars
from runner.gate.baselines import Baseline
from runner.gate.history import Night
from runner.gate.looks import Looks, chance_to_pass, simulated_night
from runner.gate.verdicts import looks_of
from runner.planning.plan import Plan
from runner.reports.text import fitted_table
from runner.scoring.paired import Counts
from runner.scoring.rules import Grading

_TRIALS = 200


def forecast(work: Work) -> list[str]:
    """The forecast, in paragraphs."""
    until = work.settings.until
    notes = [f"With until = {until}, the figures above are the most that it may take."] if until else []
    if not work.baselines.name:
        return notes
    cells = [_row(plan, base) for plan, base in zip(work.plans, work.baselines.cells, strict=True)]
    headings = ("Model and dataset", "Samples", "Output tokens", "Cost", "Inconclusive at fixed samples")
    rows = [row for row in cells if row]
    if rows:
        notes.append(
            f"Likely, by the earlier nights, if nothing has changed:\n{fitted_table([headings, *rows])}"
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
    if not (earlier := _earlier(baseline)):
        return None
    reference, last = earlier
    lock, settings = plan.lock, plan.settings
    samples = settings.samples
    if settings.until == "verdict" and lock.gating:
        samples = _likely_samples(looks_of(lock), reference, deep=lock.gating.deep)
    fixed = 1 if Grading.of(settings).stops_early else samples
    return (
        f"{lock.name} on {lock.dataset.source}",
        f"{samples:,}",
        f"{last.output_tokens * samples:,.0f}" if last.output_tokens else "unknown",
        dollars(None if last.cost is None else last.cost * samples),
        f"{1 - chance_to_pass(reference, fixed, settings.margin):.0%} of nights at {samples:,}",
    )


def _earlier(baseline: Baseline) -> tuple[Counts, Night] | None:
    """The reference, and the last night, whose tokens and cost are the best guide."""
    if baseline.history and (reference := baseline.history.reference):
        return reference, next(night for night in reversed(baseline.history.nights) if night.right)
    with suppress(InputError):
        if baseline.run and (night := Night.of(baseline.run)).right:
            return night.counts, night
    return None


def _likely_samples(looks: Looks, reference: Counts, *, deep: bool) -> int:
    """The mean of simulated nights. The reference is drawn again too, since its own error is unknown."""
    random, rates = np.random.default_rng(0), reference.rates
    stops = []
    for _ in range(_TRIALS):
        drawn = Counts(random.binomial(reference.taken, rates), reference.taken)
        stops.append(simulated_night(looks, drawn, rates, random, deep=deep)[0].taken[0])
    return round(fmean(stops))
