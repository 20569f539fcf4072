"""Checking a run against its own journal."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from msgspec import structs

from runner.core.errors import InputError
from runner.core.records import Answer
from runner.core.words import counted
from runner.gate.verdicts import verdict_faults
from runner.providers.endpoint import resolve_endpoint
from runner.providers.prices import Price, find_price
from runner.runs.entries import Entry, Replied, Started, regraded
from runner.runs.folder import PROBLEMS, RESULTS
from runner.runs.formats import judged_hosts, missing_results, outdated_results
from runner.runs.identity import dataset_hash, problem_groups
from runner.runs.lock import LOCK, Lock
from runner.runs.run import Run, Sweep
from runner.scoring.extraction import GRADER_VERSION

_SHOWN_DIFFERENCES = 10


@dataclass
class Audit:
    faults: list[str] = field(default_factory=list)  # any one means that the run does not reproduce
    notes: list[str] = field(default_factory=list)  # where today's grader, rules or prices would differ


@dataclass
class _Review:
    """Looks at each record on its way into the ledger, and leaves it as the run's own grader read it."""

    price: Price | None
    grader: int
    repaired_lines: set[int] = field(default_factory=set)
    misread: int = 0  # by the grader that is recorded as having read them
    read_otherwise: int = 0  # by a later grader
    cost_then: float = 0.0
    cost_now: float = 0.0

    def __call__(self, entry: Entry) -> Entry:
        if isinstance(entry, Started):
            self.repaired_lines.update(entry.damaged_lines)
        if not isinstance(entry, Replied):
            return entry
        listed = self.price if entry.completion.reported_cost is None else None
        if listed and (cost := listed.cost(entry.completion)) is not None:
            self.cost_then += entry.cost or 0.0
            self.cost_now += cost
        today = regraded(structs.replace(entry, grader=None))
        if (entry.grader or 0) < self.grader:  # the run was continued, and all of it read again
            return today
        if isinstance(today, Replied) and _answers(today) != _answers(entry):
            self.misread += entry.grader == GRADER_VERSION
            self.read_otherwise += entry.grader != GRADER_VERSION
        return entry


def _answers(reply: Replied) -> tuple[Answer | None, int | None] | None:
    return (reply.reading.stated, reply.reading.last_integer) if reply.reading else None


def audit(folder: Path, sweep: Sweep | None = None) -> Audit:
    """Whether a run's files hold what its journal gives, and where today's rules would give otherwise.

    `sweep` is its own, where that is already open.
    """
    stored = Run(folder)
    lock, found = stored.lock, Audit()
    if lock.is_edited:
        found.faults.append(f"{LOCK}: the settings and prompt do not match their fingerprint")
    review = _Review(_price_today(lock), lock.grader)
    try:
        run = Run(
            folder, (lock, stored.problems), revise=review, judges_host=judged_hosts(lock.format)
        ).read()
    except InputError as error:
        return Audit([*found.faults, str(error)])
    if sweep:
        sweep.adopt(run)
    if dataset_hash(run.problems) != lock.dataset.sha256:
        found.faults.append(f"{PROBLEMS} does not match the dataset hash in {LOCK}")
    damaged = [line for line in run.journal.damaged if line not in review.repaired_lines]
    found.faults += [f"journal line {line} fails its checksum" for line in damaged[:_SHOWN_DIFFERENCES]]
    if run.ledger.strangers:
        found.faults.append(
            f"the journal holds replies to {len(run.ledger.strangers)} problem(s) outside this run"
        )
    if review.misread:
        found.faults.append(f"{review.misread} journalled replies do not hold the answer recorded for them")
    _check_results(run, found)
    found.faults = found.faults or verdict_faults(run)
    if review.read_otherwise and not found.faults:
        found.notes.append(
            f"today's grader reads {review.read_otherwise:,} of its replies differently, and passes "
            f"{counted(stored.totals.passed, 'problem')} for the stored {run.totals.passed:,}; "
            "every other command shows today's score"
        )
    if not (found.faults or judged_hosts(lock.format)) and stored.fates.standings:
        found.notes.append(
            f"today's rules fail {counted(len(stored.fates.doubts), 'sample')} for faults of the host's, so "
            "every other command shows it as incomplete; `aimo show` names them"
        )
    if abs(review.cost_now - review.cost_then) > 1e-9:
        found.notes.append(
            f"at today's prices the run would cost ${review.cost_now:.4f}, not ${review.cost_then:.4f}"
        )
    if not run.totals.complete:
        found.notes.append("the run is incomplete")
    return found


def _price_today(lock: Lock) -> Price | None:
    try:
        endpoint = resolve_endpoint(lock.settings, {}, need_key=False)
        return find_price(lock.settings, endpoint.price_provider, endpoint.model_name)
    except InputError:  # a replay, a local model or a user's agent
        return None


def _check_results(run: Run, found: Audit) -> None:
    try:
        stored = _values((run.folder / RESULTS).read_bytes())
    except OSError:
        return found.faults.append(f"there is no {RESULTS} to match; continuing the run writes it")
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError):
        return found.faults.append(f"{RESULTS} is not valid JSON, or does not hold results")
    rebuilt = _values(b"".join(run.results_json())) | {"format": run.lock.format}
    for name in missing_results(run.lock.format):
        del rebuilt[name]
    has_copies = len(problem_groups(run.problems)) < len(run.problems)
    for name, why in outdated_results(
        run.lock.format, complete=run.totals.complete, has_copies=has_copies
    ).items():
        if stored.pop(name, None) != rebuilt.pop(name):
            found.notes.append(f"today's rules give other values for {name}, since {why}")
    differences = _differences(stored, rebuilt, "")
    found.faults += islice(differences, _SHOWN_DIFFERENCES)
    if more := sum(1 for _ in differences):
        found.faults.append(f"and {more} more differences")
    return None


def _values(text: bytes) -> dict[str, Any]:
    """The fields of a results.json, with its sentences reduced to what they stand for."""
    fields: dict[str, Any] = json.loads(text)
    caveats = {caveat["kind"]: caveat["count"] for caveat in fields.get("caveats", ())}
    return fields | {"caveats": caveats, "withheld": bool(fields.get("withheld"))}


def _differences(stored: Any, rebuilt: Any, path: str) -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(rebuilt, dict):
        for key in rebuilt | stored:
            yield from _differences(stored.get(key), rebuilt.get(key), f"{path}.{key}" if path else key)
    elif isinstance(stored, list) and isinstance(rebuilt, list) and len(stored) == len(rebuilt):
        for index, (one, other) in enumerate(zip(stored, rebuilt, strict=True)):
            name = other.get("task_id", index) if isinstance(other, dict) else index
            yield from _differences(one, other, f"{path}[{name}]")
    elif stored != rebuilt:
        found, due = json.dumps(stored), json.dumps(rebuilt)
        yield f"{RESULTS}: {path} is {found:.60}, but the journal gives {due:.60}"
