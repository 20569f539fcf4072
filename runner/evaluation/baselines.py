"""Finding what a run or a sweep is gated against, before anything is spent."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from runner.config.roles import Role
from runner.errors import InputError
from runner.evaluation.continuing import conflicts, stored_locks
from runner.evaluation.planning import Plan
from runner.evaluation.sweep import SweepPlan
from runner.records import Problem
from runner.store.folder import is_complete, is_sweep, read_problems, run_folder, stored_sweeps
from runner.store.identity import content_keys
from runner.store.lock import LOCK, Lock, read_lock

Warn = Callable[[Iterable[str]], None]


def run_baseline(plan: Plan, warn: Warn) -> Path | None:
    name = plan.settings.baseline
    if name == "previous":
        found = [
            (earlier.created, folder)
            for folder, earlier in stored_locks(plan.folder.absolute().parent)
            if earlier.created < plan.lock.created and _is_same_config(earlier, plan) and is_complete(folder)
        ]
        if not found:
            warn(["there is no earlier complete run of this config, so this one is not gated"])
        return max(found)[1] if found else None
    if not name:
        return None
    folder = run_folder(Path(name))
    if read_lock(folder / LOCK).run_id == plan.lock.run_id:
        raise InputError(f"baseline: {name} is this run itself, or a copy of it")
    if not _graded(read_problems(folder)) & _graded(plan.problems):
        raise InputError(f"baseline: {name} and this run have no graded problem in common")
    return folder


def sweep_baseline(sweep: SweepPlan, warn: Warn) -> Path | None:
    name = sweep.settings.baseline
    if name == "previous":
        plans = {plan.folder.name: plan for plan in sweep.plans}
        for folder, index in stored_sweeps(sweep.folder.absolute().parent):
            if index.created < sweep.index.created and {cell.folder for cell in index.cells} == plans.keys():
                locks = {home.name: lock for home, lock in stored_locks(folder) if is_complete(home)}
                if all(cell in locks and _is_same_config(locks[cell], plans[cell]) for cell in plans):
                    return folder
        warn(["there is no earlier complete sweep of this config, so this one is not gated"])
        return None
    if name and (not is_sweep(Path(name)) or Path(name).resolve() == sweep.folder.resolve()):
        raise InputError(f"baseline: {name} is not the folder of another sweep")
    return Path(name) if name else None


def _is_same_config(earlier: Lock, plan: Plan) -> bool:
    same_score = earlier.settings.given(Role.SCORE) == plan.settings.given(Role.SCORE)
    same_problems = earlier.dataset.sha256 == plan.lock.dataset.sha256
    # A default that differs between releases is no change of config.
    changed = (name for name in conflicts(earlier, plan.settings) if name in earlier.asked | plan.lock.asked)
    return same_score and same_problems and not any(changed)


def _graded(problems: Sequence[Problem]) -> set[str]:
    return {key for key, problem in zip(content_keys(problems), problems, strict=True) if problem.answers}
