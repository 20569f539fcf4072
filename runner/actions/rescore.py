"""Scoring a stored run again, by today's grader and other settings. Nothing is requested or changed."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import structs

from runner.config.roles import Role
from runner.config.settings import Settings, named
from runner.core.errors import InputError
from runner.core.records import Problem
from runner.datasets.load import Dataset, load_dataset
from runner.runs.run import Run
from runner.scoring.rules import resolve_rules, unreachable_golds
from runner.scoring.selection import check_strategy

_SAME_PROBLEM_RATIO = 0.8


def rescore(stored: Run, changes: Mapping[str, Any], env: Mapping[str, str]) -> tuple[Run, list[str]]:
    """The run under `changes`, and warnings."""
    grading = {name: changes[name] for name in named(Role.SCORE) if name in changes}
    run = stored.with_settings(**grading)
    check_strategy(run.settings.select)
    if run.settings.needs_logprobs and run.lacks_entropy:
        raise InputError(
            f"select = confidence needs token log-probabilities, and {run.folder} was sampled without them"
        )
    warnings, whole_file = run.warnings(), run.problems
    if run.grading.stops_early and (grading or "rules" in changes):
        warnings.append("this run stopped early under its own grading, which decided which samples it has")
    if changes.keys() & named(Role.READING):
        dataset = _load_like(run.settings, changes, env)
        problems, reworded = _corrected(run.problems, dataset.problems, dataset.source)
        run, whole_file = run.with_settings(problems), dataset.problems
        run.lock = structs.replace(run.lock, dataset=structs.replace(run.lock.dataset, source=dataset.source))
        warnings += dataset.warnings
        if reworded:
            warnings.append(
                f"{reworded} problem(s) are worded differently in {dataset.source}, and were matched by id"
            )
    # The model was told the rules, so they stay unless we chose them and corrected answers no longer fit.
    outgrown = "rules" not in run.lock.asked and unreachable_golds(run.problems, run.lock.rules)
    if "rules" in changes or (outgrown and changes.keys() & named(Role.READING)):
        rules, reason = resolve_rules(changes.get("rules", "auto"), whole_file)
        run = run.with_settings(rules=rules)
        run.lock = structs.replace(run.lock, rules_reason=reason)
    return run, warnings + unreachable_golds(run.problems, run.lock.rules)


def _load_like(stored: Settings, changes: Mapping[str, Any], env: Mapping[str, str]) -> Dataset:
    """Read the file with the run's own column names, if it has those columns."""
    try:
        return load_dataset(structs.replace(stored, **changes), env)
    except InputError:
        if "dataset" not in changes:
            raise
        return load_dataset(Settings(**changes), env)


def _corrected(asked: Sequence[Problem], fixed: Sequence[Problem], source: str) -> tuple[list[Problem], int]:
    """The run's problems with the new file's answers, and how many could be matched only by id."""
    by_id = {problem.id: problem for problem in fixed}
    by_text = {"".join(problem.text.split()): problem for problem in fixed}
    problems, reworded = [], 0
    for problem in asked:
        namesake = by_id.get(problem.id)
        match = (
            namesake
            if namesake and namesake.text == problem.text
            else by_text.get("".join(problem.text.split()))
        )
        # Ids such as 1..30 recur in unrelated sets, so an id alone is no proof.
        if not match and namesake and _alike(problem.text, namesake.text):
            match, reworded = namesake, reworded + 1
        if not match:
            raise InputError(
                f"{source} does not hold the run's problem {problem.id!r}, so it cannot correct this run"
            )
        problems.append(Problem(problem.id, problem.text, match.answers))
    return problems, reworded


def _alike(one: str, other: str) -> bool:
    matcher = difflib.SequenceMatcher(None, one[:5000], other[:5000], autojunk=False)
    return matcher.ratio() >= _SAME_PROBLEM_RATIO
