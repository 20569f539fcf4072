"""Checking a run against its own journal."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from runner.core.errors import InputError
from runner.providers.endpoint import resolve_endpoint
from runner.providers.prices import Price, find_price
from runner.runs.entries import Entry, Replied, Started, regraded
from runner.runs.folder import PROBLEMS, RESULTS, read_problems
from runner.runs.identity import dataset_hash
from runner.runs.journal import JournalReader
from runner.runs.lock import LOCK, Lock, read_lock
from runner.runs.run import Run, replay_journal
from runner.scoring.extraction import GRADER_VERSION

_SHOWN_DIFFERENCES = 10


@dataclass
class Audit:
    faults: list[str] = field(default_factory=list)  # any one means that the run does not reproduce
    notes: list[str] = field(default_factory=list)  # where today's grader or prices would differ


@dataclass
class _Review:
    """Looks at each record on its way into the ledger."""

    price: Price | None
    repaired_lines: set[int] = field(default_factory=set)
    misread: int = 0  # by the grader that is recorded as having read them
    read_otherwise: int = 0  # by a later grader
    cost_then: float = 0.0
    cost_now: float = 0.0

    def __call__(self, entry: Entry) -> Entry:
        if isinstance(entry, Started):
            self.repaired_lines.update(entry.damaged_lines)
        elif isinstance(entry, Replied):
            today = regraded(entry)
            if isinstance(today, Replied) and _answers(today) != _answers(entry):
                self.misread += entry.grader == GRADER_VERSION
                self.read_otherwise += entry.grader != GRADER_VERSION
            listed = self.price and entry.completion.reported_cost is None
            if listed and self.price and (cost := self.price.cost(entry.completion)) is not None:
                self.cost_then += entry.cost or 0.0
                self.cost_now += cost
        return entry


def _answers(reply: Replied) -> tuple[int | None, int | None] | None:
    return (reply.reading.stated, reply.reading.last_integer) if reply.reading else None


def audit(folder: Path) -> Audit:
    lock, found = read_lock(folder / LOCK), Audit()
    if lock.is_edited:
        found.faults.append(f"{LOCK}: the settings and prompt do not match their fingerprint")
    review = _Review(_price_today(lock))
    try:
        problems = read_problems(folder)
        run = replay_journal(JournalReader(folder), lock, problems, review)
    except InputError as error:
        return Audit([*found.faults, str(error)])
    if dataset_hash(problems) != lock.dataset.sha256:
        found.faults.append(f"{PROBLEMS} does not match the dataset hash in {LOCK}")
    damaged = [line for line in run.damaged_lines if line not in review.repaired_lines]
    found.faults += [f"journal line {line} fails its checksum" for line in damaged[:_SHOWN_DIFFERENCES]]
    if run.ledger.strangers:
        found.faults.append(
            f"the journal holds replies to {len(run.ledger.strangers)} problem(s) outside this run"
        )
    if review.misread:
        found.faults.append(f"{review.misread} journalled replies do not hold the answer recorded for them")
    found.faults += _results_faults(run)
    if review.read_otherwise:
        found.notes.append(
            f"today's grader reads {review.read_otherwise} replies differently; `aimo rescore` "
            "gives its score"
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


def _results_faults(run: Run) -> list[str]:
    try:
        stored = (run.folder / RESULTS).read_bytes()
    except OSError:
        return [f"there is no {RESULTS} to match; continuing the run writes it"]
    rebuilt = b"".join(run.results_json())
    if stored == rebuilt:
        return []
    try:
        differences = list(_differences(json.loads(stored), json.loads(rebuilt), ""))
    except (ValueError, RecursionError):
        return [f"{RESULTS} is not valid JSON"]
    more = [f"and {len(differences) - _SHOWN_DIFFERENCES} more differences"] * (
        len(differences) > _SHOWN_DIFFERENCES
    )
    return differences[:_SHOWN_DIFFERENCES] + more or [
        f"{RESULTS} has the journal's values, but was reformatted"
    ]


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
