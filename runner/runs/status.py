"""Runs and sweeps at a glance, from their small files. No journal is read."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct, structs

from runner.core.errors import InputError
from runner.core.results import Caveat
from runner.runs.folder import RESULTS, Cell, is_claimed, is_sweep, read_sweep, run_folder, stored_folders
from runner.runs.gate_file import Verdict, read_gate
from runner.runs.lock import LOCK, read_lock

State = Literal["running", "complete", "incomplete", "unreadable"]

_HEAD_BYTES = 2**14
_PROBLEMS_START = b',\n  "results": ['


class Headline(Struct, frozen=True):
    """The part of results.json that comes before its problems."""

    complete: bool
    total: int
    passed: int
    pass_rate: float | None
    metrics: dict[str, float | None]
    intervals: dict[str, list[float]]
    outcomes: dict[str, int]
    total_cost: float | None
    caveats: list[Caveat] = []


class Listed(Struct, frozen=True, kw_only=True):
    name: str  # the folder's
    path: str
    kind: Literal["run", "sweep", "cell"]
    created: str = ""
    label: str | None = None
    dataset: str | None = None
    state: State
    score: float | None = None  # the pass rate, once complete; a sweep has its best cell's
    avg: float | None = None
    verdict: Verdict | None = None
    cost: float | None = None
    caveats: tuple[str, ...] = ()  # their kinds
    error: str | None = None  # why it is unreadable
    cells: tuple["Listed", ...] = ()


def list_stored(parent: Path) -> list[Listed]:
    """The runs and sweeps directly under a folder, newest first."""
    return sorted(map(describe, stored_folders(parent)), key=lambda found: found.created, reverse=True)


def describe(folder: Path) -> Listed:
    """One run or sweep. Damage is reported in its `state`, so that it cannot hide the others."""
    sweep = is_sweep(folder)
    blank = Listed(name=folder.name, path=str(folder), kind="sweep" if sweep else "run", state="unreadable")
    try:
        return _sweep(folder, blank) if sweep else _run(run_folder(folder), blank)
    except InputError as error:
        return structs.replace(blank, error=str(error))


def read_headline(folder: Path) -> Headline | None:
    """None while the run is under way, or after a kill."""
    path = folder / RESULTS
    try:
        with path.open("rb") as file:
            head, found, _ = file.read(_HEAD_BYTES).partition(_PROBLEMS_START)
            return msgspec.json.decode(head + (b"}" if found else file.read()), type=Headline)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def state_and_headline(folder: Path) -> tuple[State, Headline | None]:
    # In this order, since a run writes its results before it gives up its claim.
    claimed, headline = is_claimed(folder), read_headline(folder)
    if headline is None:
        return "running" if claimed else "incomplete", None
    return "complete" if headline.complete else "incomplete", headline


def sweep_state(claimed: bool, cells: Sequence[State]) -> State:
    if claimed or "running" in cells:
        return "running"
    return "complete" if set(cells) == {"complete"} else "incomplete"


def known_sum(costs: Iterable[float | None]) -> float | None:
    known = [cost for cost in costs if cost is not None]
    return round(math.fsum(known), 12) if known else None


def _run(folder: Path, blank: Listed) -> Listed:
    lock, gate = read_lock(folder / LOCK), read_gate(folder)
    return structs.replace(
        _scored(folder, blank),
        created=lock.created,
        label=lock.name,
        dataset=lock.dataset.source,
        verdict=gate.verdict if gate else None,
    )


def _scored(folder: Path, blank: Listed) -> Listed:
    state, headline = state_and_headline(folder)
    if headline is None:
        return structs.replace(blank, state=state)
    return structs.replace(
        blank,
        state=state,
        score=headline.pass_rate if headline.complete else None,
        avg=headline.metrics.get("avg") if headline.complete else None,
        cost=headline.total_cost,
        caveats=tuple(caveat.kind for caveat in headline.caveats),
    )


def _sweep(folder: Path, blank: Listed) -> Listed:
    claimed, index, gate = is_claimed(folder), read_sweep(folder), read_gate(folder)
    verdicts = {cell.folder: cell.verdict for cell in gate.cells} if gate else {}
    cells = [_cell(folder, cell, index.created, verdicts.get(cell.folder)) for cell in index.cells]
    best = max(cells, key=lambda cell: (cell.score is not None, cell.score, cell.avg or 0), default=blank)
    return structs.replace(
        blank,
        created=index.created,
        state=sweep_state(claimed, [cell.state for cell in cells]),
        score=best.score,
        avg=best.avg,
        verdict=gate.verdict if gate else None,
        cost=known_sum(cell.cost for cell in cells),
        caveats=tuple(dict.fromkeys(kind for cell in cells for kind in cell.caveats)),
        cells=tuple(cells),
    )


def _cell(sweep: Path, cell: Cell, created: str, verdict: Verdict | None) -> Listed:
    folder = sweep / cell.folder
    blank = Listed(
        name=cell.folder,
        path=str(folder),
        kind="cell",
        created=created,
        label=cell.label,
        dataset=cell.dataset,
        state="unreadable",
        verdict=verdict,
    )
    try:
        return _scored(folder, blank)
    except InputError as error:
        return structs.replace(blank, error=str(error))
