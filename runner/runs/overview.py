"""All that `aimo show` says of a whole run or sweep."""

from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct, structs

from runner.core.errors import InputError
from runner.core.results import Caveat
from runner.runs.folder import PROBLEMS, read_sweep
from runner.runs.gate_file import Gate, read_gate
from runner.runs.journal import has_lost_journal
from runner.runs.lock import LOCK, Lock
from runner.runs.service import Service, service_figures
from runner.runs.status import Listed, describe, read_headline
from runner.runs.stored import StoredRun
from runner.runs.watcher import Progress, Watcher, ledger_progress

QUICK_SAMPLES = 40_000  # a journal of this many is read in about two seconds


class Stop(Struct, frozen=True):
    reason: str  # as the journal gives it, or "killed" where it gives none
    detail: str = ""


class Overview(Struct, frozen=True, kw_only=True):
    listed: Listed
    progress: Progress
    caveats: list[Caveat] = []
    stopped: Stop | None = None
    service: Service | None = None
    gate: Gate | None = None
    cells: tuple["Overview", ...] = ()
    unread: Literal["lost", "large"] | None = None  # why results.json stands in for the journal

    def to_dict(self) -> dict[str, Any]:
        fields = structs.asdict(self.listed) | structs.asdict(self.progress) | structs.asdict(self)
        del fields["listed"], fields["progress"], fields["unread"]
        return fields | {"cells": [cell.to_dict() for cell in self.cells]}


class _BoardCell(Struct):
    cell: str
    service: Service | None = None


class _Board(Struct):
    cells: list[_BoardCell]


def run_overview(stored: StoredRun, *, quick: bool = False) -> Overview:
    """`quick` does without the service figures of a complete run whose journal would take seconds to read."""
    folder = stored.folder
    listed, is_lost = describe(folder), has_lost_journal(folder)
    if is_lost or (quick and listed.state == "complete" and _is_large(stored.lock)):
        return Overview(
            listed=listed,
            progress=Watcher(folder).progress(),
            caveats=stored.written_results.caveats,
            service=Service(),
            gate=read_gate(folder),
            unread="lost" if is_lost else "large",
        )
    return Overview(
        listed=listed,
        progress=ledger_progress(stored.run, listed.state),
        caveats=stored.run.totals.caveats,
        stopped=None if listed.state == "running" else _stop(stored),
        service=service_figures(stored.run),
        gate=read_gate(folder),
    )


def _is_large(lock: Lock) -> bool:
    # The results.json of format 1 has no caveats, so only its journal will do.
    return lock.format > 1 and lock.dataset.problems * lock.settings.samples > QUICK_SAMPLES


def _stop(stored: StoredRun) -> Stop | None:
    if stop := stored.run.ledger.stopped:
        return Stop(stop.reason, stop.detail)
    # Format 1 recorded no stops, but wrote results at every one.
    return None if read_headline(stored.folder) else Stop("killed")


def sweep_overview(folder: Path) -> Overview:
    """Only the journals of unfinished cells are read."""
    read_sweep(folder)  # for its error, which `describe` would keep to itself
    listed, services = describe(folder), _published_services(folder)
    cells = [_cell_overview(cell, services.get(cell.name)) for cell in listed.cells]
    progress = Progress.of_sweep(folder.name, listed.state, [cell.progress for cell in cells])
    caveats = [caveat for cell in cells for caveat in cell.caveats]
    return Overview(
        listed=listed, progress=progress, caveats=caveats, gate=read_gate(folder), cells=tuple(cells)
    )


def _cell_overview(listed: Listed, service: Service | None) -> Overview:
    folder = Path(listed.path)
    if listed.error or not ((folder / LOCK).exists() and (folder / PROBLEMS).exists()):
        return Overview(listed=listed, progress=Progress(name=listed.name, state=listed.state))
    if listed.state == "complete" and (headline := read_headline(folder)):
        progress = Watcher(folder).progress()
        return Overview(listed=listed, progress=progress, caveats=headline.caveats, service=service)
    return structs.replace(run_overview(StoredRun(folder)), listed=listed, gate=None)


def _published_services(folder: Path) -> dict[str, Service | None]:
    path = folder / "leaderboard.json"
    try:
        return {line.cell: line.service for line in msgspec.json.decode(path.read_bytes(), type=_Board).cells}
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
