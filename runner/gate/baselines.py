"""Finding what each cell is gated against, before anything is spent."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from msgspec import structs

from runner.config.files import names_a_run
from runner.core.errors import InputError
from runner.gate.cells import Graded, Identity, count, ran_out_of_time
from runner.gate.history import History
from runner.gate.lineage import Lineage, Stored, complete_runs, find_lineages, pair_up, stored_runs
from runner.gate.looks import Counts, Rule
from runner.gate.until import first_samples
from runner.gate.verdicts import keyed, looks_of, reference_counts
from runner.planning.plan import Plan
from runner.reports.text import counted
from runner.runs.folder import (
    is_stored,
    is_sweep,
    named_folder,
    night_folder,
    read_problems,
    read_sweep,
    run_folder,
)
from runner.runs.gate_file import read_gate
from runner.runs.identity import content_keys
from runner.runs.lock import LOCK, Gating, Lock, Reference, read_lock
from runner.runs.run import open_run
from runner.scoring.rules import Grading


@dataclass(frozen=True)
class Baseline:
    """One cell's: an earlier run, or a history. With neither, the cell is new."""

    run: Stored | None = None
    history: History | None = None
    changed: tuple[str, ...] = ()
    nights_running: int = 0  # of regression against a run, up to last night
    files: tuple[str | None, str | None] = (None, None)  # of its own history, and of `history`
    recounted: bool = False  # early stop went on or off since `history`, so `run` stands in for it


@dataclass(frozen=True)
class Baselines:
    name: str | None  # history, previous or an absolute path
    cells: Sequence[Baseline]
    missing: Sequence[str] = field(default=())  # cells that only a named sweep has


def find_baselines(plans: Sequence[Plan], folder: Path) -> Baselines:
    """`folder` is the sweep's, or the one run's."""
    settings = plans[0].settings
    if not (name := settings.baseline):
        return Baselines(None, [Baseline()] * len(plans))
    cells = [Identity.of(plan.lock, graded) for plan, graded in zip(plans, _graded(plans), strict=True)]
    parent, began = night_folder(folder).parent, min(plan.lock.created for plan in plans)
    if name == "history" and not names_a_run(Path(), name):
        lineages = find_lineages(parent, cells, began, Rule(settings.margin, len(plans)))
        found = list(map(_from_history, plans, cells, lineages))
        return Baselines(name, _with_old_selves(found, cells, parent, began))
    earlier = complete_runs(parent, began) if name == "previous" or settings.confirm > 1 else []
    missing: list[str] = []
    if name == "previous":
        # A regression that awaits confirmation is no baseline, or it could never show twice.
        sound = [
            run for run in earlier if settings.confirm == 1 or not 0 < _nights_running(run) < settings.confirm
        ]
        runs = _paired(cells, sound)
    else:
        base = named_folder(name)
        runs, missing = _named(base, plans, cells, folder)
        name = os.path.abspath(base)
        for plan, run in zip(plans, runs, strict=True):
            if run and not _has_reference(plan, name):
                _check_readable(run.folder)
    found = [
        Baseline(
            run, None, cell.changes_since(run.identity) if run else (), _nights_running(last) if last else 0
        )
        for cell, run, last in zip(cells, runs, _paired(cells, earlier), strict=True)
    ]
    return Baselines(name, found, missing)


def _has_reference(plan: Plan, baseline: str) -> bool:
    """Whether it goes on against counts that its own lock holds."""
    gating = plan.earlier.gating if plan.earlier and plan.earlier.run_id == plan.lock.run_id else None
    return bool(
        gating and gating.reference and (gating.baseline, gating.until) == (baseline, plan.settings.until)
    )


def _check_readable(folder: Path) -> None:
    """Now, and not once tonight's samples are paid for."""
    try:
        open_run(folder)
    except InputError as error:
        raise InputError(f"baseline: {error}") from None


def _from_history(plan: Plan, cell: Identity, lineage: Lineage) -> Baseline:
    history, earlier_file = lineage.earlier, lineage.earlier_file
    if history and plan.settings.server_moved and cell.has_only_moved(history.identity):
        return Baseline(history=history, files=(earlier_file, earlier_file))
    changed = cell.changes_since(history.identity) if history else ()
    return Baseline(history=history, changed=changed, files=(lineage.file, earlier_file))


def _with_old_selves(
    found: list[Baseline], cells: Sequence[Identity], parent: Path, began: str
) -> list[Baseline]:
    """Counts with and without early stop cannot be compared, but the runs' selected answers can."""
    recounted = [
        bool(baseline.history and baseline.history.identity.stops_early != cell.stops_early)
        for baseline, cell in zip(found, cells, strict=True)
    ]
    if not any(recounted):
        return found
    runs = _paired(cells, complete_runs(parent, began))
    return [
        replace(baseline, run=run, recounted=True) if is_recounted else baseline
        for baseline, run, is_recounted in zip(found, runs, recounted, strict=True)
    ]


def _graded(plans: Sequence[Plan]) -> list[Graded]:
    sets = {plan.lock.dataset.sha256: plan.problems for plan in plans}
    graded = {sha256: Graded.of(problems) for sha256, problems in sets.items()}
    return [graded[plan.lock.dataset.sha256] for plan in plans]


def _paired(cells: Sequence[Identity], runs: Sequence[Stored]) -> list[Stored | None]:
    rows = pair_up(cells, {row: run.identity for row, run in enumerate(runs)})
    return [None if row is None else runs[row] for row in rows]


def _nights_running(run: Stored) -> int:
    gate = read_gate(run.folder)
    return gate.cells[0].nights_running if gate else 0


def _named(
    base: Path, plans: Sequence[Plan], cells: Sequence[Identity], folder: Path
) -> tuple[list[Stored | None], list[str]]:
    if plans[0].folder == folder:
        return [_named_run(base, plans[0])], []
    if not is_sweep(base) or base.resolve() == folder.resolve():
        raise InputError(f"baseline: {base} is not the folder of another sweep")
    names = [cell.folder for cell in read_sweep(base).cells]
    stored = {run.folder.name: run for run in stored_runs(base / name for name in names)}
    for plan in plans:
        if (
            plan.folder.name in names
            and plan.folder.name not in stored
            and is_stored(base / plan.folder.name)
        ):
            _check_readable(base / plan.folder.name)
    # The user has named the baseline, so a cell of the same name is the one meant, whatever has changed.
    namesakes = [stored.pop(plan.folder.name, None) for plan in plans]
    others = iter(
        _paired([c for c, run in zip(cells, namesakes, strict=True) if not run], list(stored.values()))
    )
    runs = [run or next(others) for run in namesakes]
    if not any(runs):
        raise InputError(f"baseline: {base} and this sweep have no cell in common")
    if {plan.lock.run_id for plan in plans} & {run.lock.run_id for run in runs if run}:
        raise InputError(f"baseline: {base} is a copy of this sweep")
    found = {run.folder.name for run in runs if run}
    return runs, [name for name in names if name not in found]


def _named_run(base: Path, plan: Plan) -> Stored:
    folder = run_folder(base)
    lock, problems = read_lock(folder / LOCK), read_problems(folder)
    if lock.run_id == plan.lock.run_id:
        raise InputError(f"baseline: {base} is this run itself, or a copy of it")
    theirs, ours = (
        {k for k, p in zip(content_keys(ps), ps, strict=True) if p.answers}
        for ps in (problems, plan.problems)
    )
    if not theirs & ours:
        raise InputError(f"baseline: {base} and this run have no graded problem in common")
    return Stored(folder, lock, Graded.of(problems))


def gated(plans: Sequence[Plan], baselines: Baselines) -> list[Plan]:
    """The plans with their gates in their locks, and under `until`, only their first batches."""
    if not (plans[0].settings.until or baselines.name):
        return list(plans)
    cells = zip(plans, _graded(plans), baselines.cells, strict=True)
    return [_gated(plan, graded, baseline, baselines) for plan, graded, baseline in cells]


def _gated(plan: Plan, graded: Graded, baseline: Baseline, baselines: Baselines) -> Plan:
    settings, earlier = plan.settings, plan.earlier
    continued = earlier if earlier and earlier.run_id == plan.lock.run_id else None
    asked = Gating(
        baseline=baselines.name,
        until=settings.until,
        most_samples=settings.samples,
        cells=len(baselines.cells),
        fail_on=settings.fail_on,
        confirm=settings.confirm,
    )
    # A continued run keeps its reference, unless its samples are now counted otherwise.
    kept = continued.gating if continued and _counted_by(continued) == _counted_by(plan.lock) else None
    if kept and (kept.baseline, kept.until) == (asked.baseline, asked.until):
        gating = structs.replace(
            kept, most_samples=asked.most_samples, fail_on=asked.fail_on, confirm=asked.confirm
        )
    else:
        gating = _with_reference(asked, plan, graded, baseline)
    plan = replace(plan, lock=structs.replace(plan.lock, gating=gating))
    if not settings.until:
        return plan
    return plan.at_samples(continued.settings.samples if continued else first_samples(plan.lock))


def _counted_by(lock: Lock) -> tuple[object, ...]:
    return lock.dataset.sha256, lock.settings.extract, Grading.of(lock.settings).stops_early


def _with_reference(gating: Gating, plan: Plan, graded: Graded, baseline: Baseline) -> Gating:
    reference = None
    if baseline.history and not baseline.recounted:
        history = baseline.history.before(plan.lock.run_id)
        words = counted(len(history.pooled), "pooled night")
        reference = _reference(words, history.problems, history.reference, graded, baseline)
    elif baseline.run and not baseline.recounted and gating.until == "verdict":
        reference = _reference(
            night_folder(baseline.run.folder).name,
            baseline.run.graded.keys,
            _counted(baseline.run, gating),
            graded,
            baseline,
        )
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
        and not looks.is_thin(reference_counts(reference))
    )
    return structs.replace(gating, deep=not is_settled)


def _counted(stored: Stored, gating: Gating) -> Counts | None:
    run = stored.open()
    if run.totals.complete and not run.grading.stops_early and not ran_out_of_time(run):
        return count(run, stored.graded)
    if gating.baseline == "previous":
        return None
    raise InputError(
        f"baseline: until = verdict needs every sample of {stored.folder}, and some are missing or skipped"
    )


def _reference(
    words: str, keys: Sequence[str], counts: Counts | None, graded: Graded, baseline: Baseline
) -> Reference | None:
    """On the problems that tonight has too, with the same golds."""
    ours = set(graded.keys)
    shared = {key: pair for key, pair in keyed(keys, counts).items() if key in ours} if counts else {}
    return Reference(words, shared, baseline.changed) if shared else None
