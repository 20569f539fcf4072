"""Scoring a stored run again, by today's grader and other settings. Nothing is requested or changed."""

import difflib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from msgspec import structs

from runner.config.roles import Role
from runner.config.settings import Settings, named
from runner.core.errors import InputError
from runner.core.records import Problem, Reading, Usage
from runner.core.words import counted
from runner.datasets.load import Dataset, load_dataset
from runner.runs.caveats.fates import NOT_THE_MODELS, wanted_for_vote
from runner.runs.caveats.symptoms import NOTICE, written_size
from runner.runs.caveats.token_limits import hosts_limit
from runner.runs.entries import Entry, Reopened, Replied, SampleEntry, Skipped, regraded
from runner.runs.lock import Lock
from runner.runs.run import Run
from runner.scoring.rules import resolve_rules, unreachable_golds
from runner.scoring.selection import check_strategy

_SAME_PROBLEM_RATIO = 0.8

_Address = tuple[str, int]  # a sample's key and index


def rescore(stored: Run, changes: Mapping[str, Any], env: Mapping[str, str]) -> tuple[Run, list[str]]:
    """The run under `changes`, and warnings."""
    grading = {name: changes[name] for name in named(Role.SCORE) if name in changes}
    stored, warnings = _with_golds_and_rules(stored, changes, env)
    run, capping = _at_cap(stored, cap) if (cap := changes.get("max_tokens")) else (stored, [])
    run = run.with_settings(**grading)
    check_strategy(run.settings.select)
    if run.settings.needs_logprobs and run.lacks_entropy:
        raise InputError(
            f"select = confidence needs token log-probabilities, and {run.folder} was sampled without them"
        )
    if run.grading.stops_early and (grading or "rules" in changes):
        warnings.append("this run stopped early under its own grading, which decided which samples it has")
    return run, run.warnings() + capping + warnings


def _with_golds_and_rules(
    run: Run, changes: Mapping[str, Any], env: Mapping[str, str]
) -> tuple[Run, list[str]]:
    whole_file = run.read().problems
    warnings: list[str] = []
    if changes.keys() & named(Role.READING):
        reading = {"rules": "value" if run.lock.rules == "value" else "auto", **changes}
        dataset = _load_like(run.settings, reading, env)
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
        settings = structs.replace(run.settings, rules=rules)
        lock = structs.replace(run.lock, settings=settings, rules_reason=reason)
        run = Run(run.folder, (lock, run.problems), revise=lambda entry: regraded(entry, rules))
    return run, warnings + unreachable_golds(run.problems, run.lock.rules)


def _at_cap(stored: Run, cap: int) -> tuple[Run, list[str]]:
    """The run as it would be had this cap been asked for, and warnings."""
    lock, own = stored.read().lock, stored.settings.max_tokens
    if own and cap > own:
        raise InputError(
            f"--max-tokens: {cap:,} is above the cap of {own:,} that {stored.folder} was sampled with, so "
            "its replies cannot say what the score would be; take a new run"
        )
    settings = structs.replace(lock.settings, max_tokens=cap)
    lock = structs.replace(lock, settings=settings, asked=lock.asked | {"max_tokens": cap})
    lowered = _LowerCap(lock)
    run = Run(stored.folder, (lock, stored.problems), revise=lowered).read()
    if lowered.uncounted and cap != own:
        raise InputError(
            f"--max-tokens: {stored.folder} has no count of output tokens for "
            f"{counted(len(lowered.uncounted), 'sample')} that may be longer than {cap:,}, so its score at "
            "that cap cannot be known"
        )
    if not (wanted := _wrongly_skipped(run, {key for key, _ in lowered.reached})):
        return run, []
    return Run(stored.folder, (lock, stored.problems), revise=_LowerCap(lock, wanted)), [
        f"at this cap, early stop would have gone on to {counted(len(wanted), 'sample')} that it skipped"
    ]


def _wrongly_skipped(run: Run, keys: Collection[str]) -> set[_Address]:
    """Among these problems, the samples that early stop skipped by votes which the cap takes away."""
    rows = enumerate(run.ledger.keys if run.grading.stops_early else ())
    return {
        (key, index)
        for row, key in rows
        if key in keys
        for index in wanted_for_vote(run.graded(row), (), run.grading)
    }


class _LowerCap:
    """Revises a journal's records, in their order, to those that the lock's cap would have left.

    Money is left as it was paid.
    """

    def __init__(self, lock: Lock, unskipped: Collection[_Address] = ()) -> None:
        self._lock, self._cap, self._unskipped = lock, lock.settings.max_tokens or 0, unskipped
        self.reached: set[_Address] = set()  # the samples that the cap has ended
        self.uncounted: set[_Address] = set()  # those of which that cannot be told

    def __call__(self, entry: Entry) -> Entry | None:
        entry = regraded(entry, self._lock.rules)
        if not isinstance(entry, SampleEntry):
            return entry
        address = entry.key, entry.sample
        match entry:
            case Replied() if address in self.reached:
                unasked = structs.replace(entry.completion, usage=Usage(0, 0, 0))
                return structs.replace(entry, completion=unasked, seconds=0.0)
            case Replied():
                return self._capped(entry, address)
            case Reopened() if address in self.reached and entry.fault not in NOT_THE_MODELS:
                return None  # a second draw for the long replies alone would favour short ones
            case Reopened():
                self.reached.discard(address)
                self.uncounted.discard(address)
            case Skipped() if address in self._unskipped:
                return None
        return entry

    def _capped(self, reply: Replied, address: _Address) -> Replied:
        cap, completion = self._cap, reply.completion
        if completion.lowered_cap and completion.lowered_cap >= cap:  # this cap would have fitted
            completion = structs.replace(completion, lowered_cap=None)
            reply = structs.replace(reply, completion=completion)
        usage, reading = completion.believed().usage, reply.reading or Reading()
        if reading.rule == NOTICE:
            return reply
        if usage is None or usage.output is None:
            # No token is shorter than a byte, and a reply that is truncated already stays so.
            is_lost = reply.ending == "length" and (reading.stated, reading.last_integer) == (None, None)
            if written_size(completion) > cap and not is_lost:
                self.uncounted.add(address)
            return reply
        if usage.output <= cap:
            if completion.finish == "length" and not hosts_limit(reply, self._lock):
                self.reached.add(address)
            return reply
        self.reached.add(address)
        usage = structs.replace(usage, output=cap, reasoning=usage.reasoning and min(usage.reasoning, cap))
        return structs.replace(
            reply,
            completion=structs.replace(completion, finish="length", usage=usage, tool_calls=(), detail=None),
            ending="length",
            reading=Reading(),
            claimed=None,
            check=None,
            check_due=False,
        )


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
    if one.startswith(other) or other.endswith(f"\n{one}"):
        return True  # a solution was left out since, or a context put before it
    matcher = difflib.SequenceMatcher(None, one[:5000], other[:5000], autojunk=False)
    return matcher.ratio() >= _SAME_PROBLEM_RATIO
