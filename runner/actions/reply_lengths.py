"""How long each problem's replies are likely to be, so that a batch can take the longest first."""

import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from runner.core.errors import InputError
from runner.gate.lineage import complete_runs
from runner.planning.plan import Plan
from runner.runs.distinct import Distinct
from runner.runs.finder import runs_under
from runner.runs.folder import RESULTS, night_folder
from runner.runs.lock import Lock
from runner.runs.run import Run
from runner.runs.series import Identity, identities, pair_up, series_name
from runner.runs.totals import read_results
from runner.scoring.lengths import Lengths
from runner.scoring.rules import Grading

_MOST_SAMPLES = 50_000  # a larger run is slow to learn from, and its last replies are a small part of it
_RUNS_SEARCHED = 200  # of the newest, besides two nights' worth
# A night waits for a problem's longest reply, not its usual one. Two spreads did best on recorded runs.
_SPREADS = 2


def may_reorder(plan: Plan) -> bool:
    """Whether nothing in a run's own settings depends on the order of its samples.

    Early stop and a time limit act on what has come in. A user's function may answer by the order of calls.
    """
    is_watched = plan.settings.time_limit is not None or Grading.of(plan.settings).stops_early
    return bool(plan.source.endpoint) and not (is_watched or plan.settings.batch) and _is_small(plan.lock)


def earlier_lengths(plans: Sequence[Plan]) -> dict[Path, list[Lengths]]:
    """For each plan's folder, by row, the lengths in its reference or else on its last night. Or none."""
    sets: dict[str, Distinct] = {}

    def distinct(plan: Plan) -> Distinct:
        sha256 = plan.lock.dataset.sha256
        sets[sha256] = sets.get(sha256) or Distinct.of(plan.problems)
        return sets[sha256]

    keyed = {plan.folder: _in_reference(plan.lock) for plan in plans}
    unknown = [plan for plan in plans if not keyed[plan.folder]]
    # The order only saves time, so no earlier run may stop this one.
    with suppress(InputError, OSError):
        if unknown and (earlier := identities(_kin(unknown))):
            cells = [Identity.of(plan.lock, distinct(plan)) for plan in unknown]
            for plan, night in zip(unknown, pair_up(cells, earlier), strict=True):
                with suppress(InputError):
                    keyed[plan.folder] = _in_results(night) if night else {}
    return {p.folder: _by_row(keyed[p.folder], distinct(p)) if keyed[p.folder] else [] for p in plans}


def likely_lengths(run: Run, earlier: Sequence[Lengths]) -> list[float]:
    """By row, the logarithm of a long reply's tokens, by `earlier` and the run's own. Empty if unknown."""
    ledger, lengths = run.ledger, earlier
    if ledger.totals.output_tokens and _is_small(run.lock):
        rows = range(len(ledger.keys))
        lengths = [_counted([ledger.spend(slot).output_tokens for slot in ledger.slots(row)]) for row in rows]
        lengths = [own + old for own, old in zip(lengths, earlier, strict=True)] if earlier else lengths
    known = {row: own.mean + _SPREADS * own.spread for row, own in enumerate(lengths) if own.count}
    longest = max(known.values(), default=0.0)  # a new problem may be as long as any
    return [known.get(row, longest) for row in range(len(lengths))] if known else []


def _is_small(lock: Lock) -> bool:
    return lock.dataset.problems * lock.settings.samples <= _MOST_SAMPLES


def _in_reference(lock: Lock) -> dict[str, Lengths]:
    signature = lock.gating and lock.gating.reference and lock.gating.reference.signature
    return {key: own.lengths() for key, own in signature.problems.items() if own.count} if signature else {}


def _kin(plans: Sequence[Plan]) -> list[Run]:
    """The recent complete runs beside these that have the name or the model of one, newest first."""
    names, models = {series_name(plan.lock) for plan in plans}, {plan.settings.model for plan in plans}
    recent = islice(runs_under(night_folder(plans[0].folder).parent), _RUNS_SEARCHED + 2 * len(plans))
    alike = (run for run in recent if series_name(run.lock) in names or run.settings.model in models)
    readable = (run for run in alike if _is_small(run.lock) and os.path.isfile(run.folder / RESULTS))
    return complete_runs(readable, min(plan.lock.created for plan in plans))


def _in_results(run: Run) -> dict[str, Lengths]:
    """From results.json, which is far smaller than the journal."""
    results = read_results(run.folder, whole=True)
    samples = {problem.task_id: problem.samples for problem in results.results} if results else {}
    distinct = run.distinct
    return {
        key: _counted([one.output_tokens for r in rows for one in samples.get(distinct.problems[r].id, ())])
        for key, rows in zip(distinct.keys, distinct.rows, strict=True)
    }


def _counted(tokens: Sequence[int | None]) -> Lengths:
    return Lengths.of([count for count in tokens if count])


def _by_row(keyed: dict[str, Lengths], distinct: Distinct) -> list[Lengths]:
    keys = {row: key for key, rows in zip(distinct.keys, distinct.rows, strict=True) for row in rows}
    return [keyed.get(keys.get(row, ""), Lengths()) for row in range(len(distinct.problems))]
