"""What each cell is gated against. It is found, and becomes a reference in the lock, before any request."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from runner.config.files import baseline_figure
from runner.core.errors import InputError
from runner.gate.lineage import Lineage, complete_runs, find_lineages
from runner.gate.reference_file import read_references, shareable
from runner.gate.until import first_samples
from runner.gate.verdicts import keyed, looks_of, nightly_rule, stored_counts
from runner.planning.plan import Plan
from runner.runs.caveats.echoes import marks_of
from runner.runs.distinct import Distinct, count
from runner.runs.finder import baseline_kind, named_folder, open_run, open_stored, runs_under
from runner.runs.folder import night_folder
from runner.runs.lock import FAILING, Gating, Lock, Reference
from runner.runs.run import Run, Sweep
from runner.runs.series import Identity, identities, match_cells, pair_up
from runner.runs.signature import signature_for
from runner.scoring.paired import Rule
from runner.scoring.rules import Grading


@dataclass(frozen=True)
class Baseline:
    """One cell's baseline. With no reference, the cell is new."""

    reference: Reference | None = None
    nights_running: int = 0  # of regression, up to last night
    run: Run | None = None  # where the reference is one run's
    lineage: Lineage | None = None  # where it is a history's


@dataclass(frozen=True)
class Baselines:
    name: str | None  # history, previous, a figure or an absolute path
    cells: Sequence[Baseline]
    missing: Sequence[str] = ()  # cells that only a named sweep or a reference file has


@dataclass(frozen=True)
class _Cell:
    plan: Plan
    distinct: Distinct
    identity: Identity


class _NoSuchBaseline(Exception):
    """The folder or file that the user named cannot serve."""


def gated(plans: Sequence[Plan], folder: Path, *, both_ways: bool = False) -> tuple[list[Plan], Baselines]:
    """The plans with their gates in their locks, and their baselines. `folder` is the sweep's, or the run's.

    Under `until`, each plan is for its first batch.
    """
    if not (plans[0].settings.until or plans[0].settings.baseline):
        return list(plans), Baselines(None, [Baseline()] * len(plans))
    sets = {plan.lock.dataset.sha256: plan.problems for plan in plans}
    distinct = {sha256: Distinct.of(problems) for sha256, problems in sets.items()}
    cells = [_Cell(p, own := distinct[p.lock.dataset.sha256], Identity.of(p.lock, own)) for p in plans]
    try:
        baselines = _find(cells, folder)
    except _NoSuchBaseline as error:
        name = os.path.abspath(named_folder(str(plans[0].settings.baseline)))
        if not all((kept := _kept_gating(plan, name)) and kept.reference for plan in plans):
            raise InputError(f"baseline: {error}") from None
        baselines = Baselines(name, [Baseline()] * len(plans))
    pairs = zip(cells, baselines.cells, strict=True)
    return [_gated(cell.plan, baseline, baselines, both_ways) for cell, baseline in pairs], baselines


def _find(cells: Sequence[_Cell], folder: Path) -> Baselines:
    settings = cells[0].plan.settings
    if not (name := settings.baseline):
        return Baselines(None, [Baseline()] * len(cells))
    tonight, parent = [cell.identity for cell in cells], night_folder(folder).parent
    began = min(cell.plan.lock.created for cell in cells)
    if (kind := baseline_kind(name)) == "history":
        rule = nightly_rule(cells[0].plan.lock, len(cells))
        lineages = find_lineages(parent, tonight, began, rule)
        return Baselines(name, [_of_history(*pair, rule) for pair in zip(cells, lineages, strict=True)])
    needs_runs = kind == "previous" or settings.confirm > 1
    earlier = identities(complete_runs(runs_under(parent) if needs_runs else (), began))
    if kind == "previous":
        # A regression that awaits confirmation is no baseline, or it could never show twice.
        sound = {run: own for run, own in earlier.items() if not 0 < _streak(run) < settings.confirm}
        runs = _last_runs(tonight, sound)
        found = Baselines(name, [_of_run(c, run, is_ours=True) for c, run in zip(cells, runs, strict=True)])
    elif kind == "figure" and (figure := baseline_figure(name)) is not None:
        found = Baselines(name, [_of_figure(cell, figure) for cell in cells])
    else:
        base = named_folder(name)
        if not base.exists():
            raise _NoSuchBaseline(f"{base} does not exist")
        try:
            found = (_in_file if kind == "file" else _in_folder)(base, cells, folder)
        except InputError as error:
            raise _NoSuchBaseline(error) from None
    if settings.confirm > 1 and kind != "previous" and not any(baseline.run for baseline in found.cells):
        raise InputError(
            "confirm counts nights running, and a reference file or a figure keeps none: "
            "on a fresh checkout no regression would ever fail"
        )
    streaks = map(_streak, _last_runs(tonight, earlier))
    return replace(
        found, cells=[replace(b, nights_running=n) for b, n in zip(found.cells, streaks, strict=True)]
    )


def _last_runs(cells: Sequence[Identity], earlier: dict[Run, Identity]) -> list[Run | None]:
    """Each cell's last run that no time limit cut short. `earlier` has the newest first."""
    nights: dict[object, Path] = {}
    last = {}
    for run, own in earlier.items():
        series = own.name, own.problems
        if nights.get(series, run.night) == run.night and not (
            run.settings.time_limit and run.ran_out_of_time
        ):
            nights[series], last[run] = run.night, own
    return pair_up(cells, last)


def _streak(run: Run | None) -> int:
    return run.verdict.nights_running if run and run.verdict else 0


def _of_history(cell: _Cell, lineage: Lineage, rule: Rule) -> Baseline:
    history = lineage.history and lineage.history.before(cell.plan.lock.run_id)
    if not (history and (reference := history.reference(rule))):
        return Baseline(lineage=lineage)
    old, label = history.identity, cell.identity.name[0]
    if cell.plan.settings.server_moved:
        old = old.at_place_of(cell.identity)
    reference = _with_changes(reference, old, cell.identity)
    if lineage.lender not in (None, label):
        changed = (f"label changed from {lineage.lender} to {label}", *reference.changed)
        reference = structs.replace(reference, changed=changed, edited=("label", *reference.edited))
    return Baseline(_on_tonights_problems(reference, cell), history.nights_running, lineage=lineage)


def _with_changes(reference: Reference, old: Identity, tonight: Identity) -> Reference:
    return structs.replace(reference, changed=tonight.changes_since(old), edited=tonight.edits_since(old))


def _on_tonights_problems(reference: Reference, cell: _Cell) -> Reference | None:
    """Pooled or filed counts, on the problems that tonight has too, with the same golds."""
    keys = (cell.distinct.keys[place] for place in cell.distinct.in_row_order)
    shared = {key: reference.counts[key] for key in keys if key in reference.counts}
    unlike = cell.identity.stops_early and not reference.by_vote
    return structs.replace(reference, counts=shared, unlike=unlike) if shared else None


def _of_figure(cell: _Cell, figure: float) -> Baseline:
    if cell.identity.stops_early:
        raise InputError("baseline: a figure is held against avg, which a run that stops early does not have")
    return Baseline(Reference(f"{100 * figure:g}%", {}, figure=figure) if cell.distinct.keys else None)


def _in_file(path: Path, cells: Sequence[_Cell], folder: Path) -> Baselines:
    filed = dict(enumerate(read_references(path), 1))
    known = {place: one.identity for place, one in filed.items()}
    tonight = [shareable(cell.identity) for cell in cells]
    found, used = [], set()
    for cell, identity, place in zip(cells, tonight, pair_up(tonight, known), strict=True):
        # The only reference on a cell's problems is the one meant, as for several builds of one model.
        same_set = [other for other, own in known.items() if len(known) == 1 or own.is_same_set(identity)]
        if not (place := place or (same_set[0] if len(same_set) == 1 else None)):
            if same_set:
                names = ", ".join(repr(filed[other].label) for other in same_set[:10])
                raise InputError(f"{path} has no reference for {identity.name[0]!r}; --label may be {names}")
            found.append(Baseline())
            continue
        used.add(place)
        reference = _with_changes(filed[place].reference(path.name), known[place], identity)
        found.append(Baseline(_on_tonights_problems(reference, cell)))
    if not any(baseline.reference for baseline in found):
        raise InputError(f"{path} has none of these problems, with their gold answers")
    missing = [f"{one.label} on {one.dataset}" for place, one in filed.items() if place not in used]
    return Baselines(os.path.abspath(path), found, [] if cells[0].plan.folder == folder else missing)


def _in_folder(base: Path, cells: Sequence[_Cell], folder: Path) -> Baselines:
    named = {cell.plan.folder.name: cell for cell in cells}
    if cells[0].plan.folder == folder:
        stored: Run | Sweep = open_run(base)
        matched = {folder.name: stored.runs[0]}
    elif isinstance(stored := open_stored(base), Sweep) and base.resolve() != folder.resolve():
        matched = match_cells({name: cell.identity for name, cell in named.items()}, stored.runs)
    else:
        raise InputError(f"{base} is not the folder of another sweep")
    if {cell.plan.lock.run_id for cell in cells} & {run.lock.run_id for run in matched.values()}:
        raise InputError(f"{base} is this run itself, or a copy of it")
    found = [_of_run(cell, matched.get(name), is_ours=False) for name, cell in named.items()]
    if not (used := {baseline.run.folder.name for baseline in found if baseline.run}):
        what = "run have no graded problem" if isinstance(stored, Run) else "sweep have no cell"
        raise InputError(f"{base} and this {what} in common")
    missing = [name for name in stored.cells if name not in used] if isinstance(stored, Sweep) else []
    return Baselines(os.path.abspath(base), found, missing)


def _of_run(cell: _Cell, run: Run | None, *, is_ours: bool) -> Baseline:
    """A run's counts on the problems that tonight has too. One of our choosing may fail to serve."""
    if run is None:
        return Baseline()
    try:
        lacks_samples = run.scored_by_vote or not run.totals.complete
        if cell.plan.settings.until == "verdict" and lacks_samples:
            raise InputError(
                f"until = verdict needs every sample of {run.folder}, and some are missing or skipped"
            )
    except InputError:
        if is_ours:
            return Baseline()
        raise
    theirs, ours = run.distinct.shared(cell.distinct)
    if not (keys := [cell.distinct.keys[place] for place in ours]):
        return Baseline()
    counts, votes = (
        keyed(keys, count(run, by_vote=by_vote)[theirs]) for by_vote in (run.scored_by_vote, True)
    )
    reference = Reference(
        words=run.night.name,
        counts=counts,
        folder=run.night.name,
        votes=votes,
        by_vote=run.scored_by_vote,
        complete=run.totals.complete,
        marks=marks_of(run),
        signature=signature_for(run, cell.distinct),
    )
    return Baseline(_with_changes(reference, Identity.of(run.lock, run.distinct), cell.identity), run=run)


def _gated(plan: Plan, baseline: Baseline, baselines: Baselines, both_ways: bool) -> Plan:
    settings, kept = plan.settings, _kept_gating(plan, baselines.name)
    # A continued run keeps a reference that it is sampled against, that has moved on since, or that is gone.
    if not (kept and (kept.until or (kept.reference and (baseline.lineage or not baseline.reference)))):
        kept = _new_gating(plan, baseline, baselines, both_ways)
    failing = {name: getattr(settings, name) for name in FAILING}
    gating = structs.replace(kept, most_samples=settings.samples, **failing)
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


def _new_gating(plan: Plan, baseline: Baseline, baselines: Baselines, both_ways: bool) -> Gating:
    settings, reference, cells = plan.settings, baseline.reference, len(baselines.cells)
    history = baseline.lineage.history if baseline.lineage else None
    floor = history and history.next_floor(nightly_rule(plan.lock, cells))
    gating = Gating(
        baseline=baselines.name,
        until=settings.until,
        most_samples=settings.samples,
        cells=cells,
        both_ways=both_ways,
        reference=reference,
        floor=floor if floor and reference and floor.counts != reference.counts else None,
        acceptances=history.acceptances if history else 0,
    )
    if gating.until != "verdict" or gating.baseline not in ("history", "previous"):
        return gating
    looks = looks_of(structs.replace(plan.lock, gating=gating))
    is_settled = reference and baseline.lineage and not looks.is_thin(stored_counts(reference.counts))
    return structs.replace(gating, deep=not is_settled)
