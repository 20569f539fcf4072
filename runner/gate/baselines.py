"""What each cell is gated against. It is found, and becomes a reference in the lock, before any request."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from runner.config.files import names_a_run
from runner.core.errors import InputError
from runner.core.words import counted
from runner.gate.history import History
from runner.gate.lineage import Lineage, complete_runs, find_lineages
from runner.gate.until import first_samples
from runner.gate.verdicts import keyed, looks_of, stored_counts
from runner.planning.plan import Plan
from runner.runs.caveats.echoes import marks_of
from runner.runs.distinct import Distinct, count
from runner.runs.finder import named_folder, open_run, open_stored
from runner.runs.folder import night_folder
from runner.runs.lock import Gating, Lock, Reference
from runner.runs.run import Run, Sweep
from runner.runs.series import Identity, match_cells, pair_up
from runner.scoring.paired import Rule
from runner.scoring.rules import Grading


@dataclass(frozen=True)
class Baseline:
    """One cell's baseline: an earlier run, or a history. With neither, the cell is new."""

    run: Run | None = None
    history: History | None = None
    changed: tuple[str, ...] = ()
    nights_running: int = 0  # of regression, up to last night
    files: tuple[str | None, str | None] = (None, None)  # of its own history, and of `history`
    recounted: bool = False  # early stop went on or off since `history`, so `run` stands in for it


@dataclass(frozen=True)
class Baselines:
    name: str | None  # history, previous or an absolute path
    cells: Sequence[Baseline]
    missing: Sequence[str] = ()  # cells that only a named sweep has


class _NoSuchBaseline(Exception):
    """The folder that the user named cannot serve."""


def gated(plans: Sequence[Plan], folder: Path) -> tuple[list[Plan], Baselines]:
    """The plans with their gates in their locks, and their baselines. `folder` is the sweep's, or the run's.

    Under `until`, each plan is for its first batch.
    """
    if not (plans[0].settings.until or plans[0].settings.baseline):
        return list(plans), Baselines(None, [Baseline()] * len(plans))
    sets = {plan.lock.dataset.sha256: plan.problems for plan in plans}
    distinct = {sha256: Distinct.of(problems) for sha256, problems in sets.items()}
    own = [distinct[plan.lock.dataset.sha256] for plan in plans]
    try:
        baselines = _find(plans, own, folder)
    except _NoSuchBaseline as error:
        name = os.path.abspath(named_folder(str(plans[0].settings.baseline)))
        if not all((kept := _kept_gating(plan, name)) and kept.reference for plan in plans):
            raise InputError(f"baseline: {error}") from None
        baselines = Baselines(name, [Baseline()] * len(plans))
    return [_gated(*cell, baselines) for cell in zip(plans, own, baselines.cells, strict=True)], baselines


def _find(plans: Sequence[Plan], distinct: Sequence[Distinct], folder: Path) -> Baselines:
    settings = plans[0].settings
    if not (name := settings.baseline):
        return Baselines(None, [Baseline()] * len(plans))
    cells = [Identity.of(plan.lock, own) for plan, own in zip(plans, distinct, strict=True)]
    parent, began = night_folder(folder).parent, min(plan.lock.created for plan in plans)
    if name == "history" and not names_a_run(Path(), name):
        rule = Rule(settings.margin, len(plans), nightly=True)
        lineages = find_lineages(parent, cells, began, rule, moved=settings.server_moved)
        found = list(map(_from_history, plans, cells, lineages))
        return Baselines(name, _with_old_selves(found, cells, parent, began))
    earlier = complete_runs(parent, began) if name == "previous" or settings.confirm > 1 else {}
    missing: list[str] = []
    if name == "previous":
        # A regression that awaits confirmation is no baseline, or it could never show twice.
        sound = {
            run: own
            for run, own in earlier.items()
            if settings.confirm == 1 or not 0 < _streak(run) < settings.confirm
        }
        runs = pair_up(cells, sound)
    else:
        base = named_folder(name)
        try:
            runs, missing = _named(base, plans, cells, distinct, folder)
        except InputError as error:
            raise _NoSuchBaseline(error) from None
        name = os.path.abspath(base)
    found = [
        Baseline(
            run, None, cell.changes_since(Identity.of(run.lock, run.distinct)) if run else (), _streak(last)
        )
        for cell, run, last in zip(cells, runs, pair_up(cells, earlier), strict=True)
    ]
    return Baselines(name, found, missing)


def _streak(run: Run | None) -> int:
    return run.verdict.nights_running if run and run.verdict else 0


def _from_history(plan: Plan, cell: Identity, lineage: Lineage) -> Baseline:
    history, earlier_file = lineage.earlier, lineage.earlier_file
    if not history:
        return Baseline(files=(lineage.file, earlier_file))
    streak = history.before(plan.lock.run_id).nights_running
    if plan.settings.server_moved and cell.has_only_moved(history.identity):
        return Baseline(None, history, (), streak, (earlier_file, earlier_file))
    return Baseline(None, history, cell.changes_since(history.identity), streak, (lineage.file, earlier_file))


def _with_old_selves(
    found: list[Baseline], cells: Sequence[Identity], parent: Path, began: str
) -> list[Baseline]:
    """The baselines, with a run for each cell that turned early stop on or off: its votes still compare."""
    turned = [
        bool(b.history and b.history.identity.stops_early != c.stops_early)
        for b, c in zip(found, cells, strict=True)
    ]
    runs = pair_up(cells, complete_runs(parent, began) if any(turned) else {})
    for place, cell in enumerate(cells):
        if turned[place]:
            change = f"early stop was turned {'on' if cell.stops_early else 'off'}"
            found[place] = replace(found[place], run=runs[place], changed=(change,), recounted=True)
    return found


def _named(
    base: Path, plans: Sequence[Plan], cells: Sequence[Identity], distinct: Sequence[Distinct], folder: Path
) -> tuple[list[Run | None], list[str]]:
    """Each plan's counterpart in a folder that the user named, and that folder's cells that have none."""
    names = [plan.folder.name for plan in plans]
    if plans[0].folder == folder:
        stored: Run | Sweep = open_run(base)
        matched = {names[0]: stored.runs[0]}
    elif isinstance(stored := open_stored(base), Sweep) and base.resolve() != folder.resolve():
        matched = match_cells(dict(zip(names, cells, strict=True)), stored.runs)
    else:
        raise InputError(f"{base} is not the folder of another sweep")
    if {plan.lock.run_id for plan in plans} & {run.lock.run_id for run in matched.values()}:
        raise InputError(f"{base} is this run itself, or a copy of it")
    runs = [
        run if (run := matched.get(name)) and run.distinct.shared(own)[0] else None
        for name, own in zip(names, distinct, strict=True)
    ]
    if not any(runs):
        what = "run have no graded problem" if isinstance(stored, Run) else "sweep have no cell"
        raise InputError(f"{base} and this {what} in common")
    found = {run.folder.name for run in runs if run}
    return runs, [name for name in stored.cells if name not in found] if isinstance(stored, Sweep) else []


def _gated(plan: Plan, distinct: Distinct, baseline: Baseline, baselines: Baselines) -> Plan:
    settings, kept = plan.settings, _kept_gating(plan, baselines.name)
    failing = {"most_samples": settings.samples, "fail_on": settings.fail_on, "confirm": settings.confirm}
    # A continued run keeps a reference that it is sampled against, that has moved on since, or that is gone.
    if kept and (kept.until or (kept.reference and (kept.history or not baseline.run))):
        gating = structs.replace(kept, **failing)
    else:
        cells = len(baselines.cells)
        asked = Gating(baseline=baselines.name, until=settings.until, most_samples=0, cells=cells)
        gating = _with_reference(structs.replace(asked, **failing), plan, distinct, baseline)
    plan = replace(plan, lock=structs.replace(plan.lock, gating=gating))
    if not settings.until:
        return plan
    continued = _continued(plan)
    return plan.at_samples(continued.settings.samples if continued else first_samples(plan.lock))


def _continued(plan: Plan) -> Lock | None:
    return plan.earlier if plan.earlier and plan.earlier.run_id == plan.lock.run_id else None


def _kept_gating(plan: Plan, baseline: str | None) -> Gating | None:
    """The gate in a continued run's lock, if that is still the one asked for."""
    earlier = _continued(plan)
    gating = earlier.gating if earlier and _counted_by(earlier) == _counted_by(plan.lock) else None
    return gating if gating and (gating.baseline, gating.until) == (baseline, plan.settings.until) else None


def _counted_by(lock: Lock) -> tuple[object, ...]:
    return lock.dataset.sha256, lock.settings.extract, Grading.of(lock.settings).stops_early


def _with_reference(gating: Gating, plan: Plan, distinct: Distinct, baseline: Baseline) -> Gating:
    reference = None
    if baseline.history and not baseline.recounted:
        reference = _of_history(baseline.history.before(plan.lock.run_id), distinct)
    elif baseline.run:
        reference = _of_run(baseline.run, distinct, gating)
    reference = reference and structs.replace(reference, changed=baseline.changed)
    gating = structs.replace(
        gating, reference=reference, history=baseline.files[0], earlier_history=baseline.files[1]
    )
    if gating.until != "verdict" or gating.baseline not in ("history", "previous"):
        return gating
    looks = looks_of(structs.replace(plan.lock, gating=gating))
    is_settled = (
        reference
        and gating.history
        and not reference.changed
        and not looks.is_thin(stored_counts(reference.counts))
    )
    return structs.replace(gating, deep=not is_settled)


def _of_history(history: History, distinct: Distinct) -> Reference | None:
    """Its pooled nights, on the problems that tonight has too, with the same golds."""
    pooled = keyed(history.problems, counts) if (counts := history.reference) else {}
    keys = (distinct.keys[place] for place in distinct.in_row_order)
    shared = {key: pooled[key] for key in keys if key in pooled}
    words = counted(len(history.pooled), "pooled night")
    return Reference(words, shared, marks=history.nights[-1].marks) if shared else None


def _of_run(run: Run, distinct: Distinct, gating: Gating) -> Reference | None:
    """A run's counts on the problems that tonight has too. None for a run we chose that cannot serve."""
    is_ours = gating.baseline in ("history", "previous")
    try:
        lacks_samples = run.scored_by_vote or not run.totals.complete
        if gating.until == "verdict" and lacks_samples:
            raise InputError(
                f"until = verdict needs every sample of {run.folder}, and some are missing or skipped"
            )
    except InputError as error:
        if is_ours:
            return None
        raise InputError(f"baseline: {error}") from None
    theirs, ours = run.distinct.shared(distinct)
    keys = [distinct.keys[place] for place in ours]
    counts, votes = (
        keyed(keys, count(run, by_vote=by_vote)[theirs]) for by_vote in (run.scored_by_vote, True)
    )
    name = run.night.name
    return (
        Reference(name, counts, (), name, votes, run.scored_by_vote, run.totals.complete, marks_of(run))
        if keys
        else None
    )
