"""Finding each of tonight's cells among the earlier ones, whatever else the config has gained or lost."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from msgspec import structs

from runner.core.errors import InputError
from runner.gate.cells import Graded, Identity, count, ran_out_of_time
from runner.gate.history import POOLED_NIGHTS, Histories, History, Night
from runner.gate.looks import Rule
from runner.runs.entries import regraded
from runner.runs.folder import is_complete, night_folder, read_problems
from runner.runs.identity import digest
from runner.runs.journal import has_lost_journal
from runner.runs.lock import LOCK, Lock, read_lock
from runner.runs.run import Run, open_run
from runner.scoring.extraction import GRADER_VERSION

Place = TypeVar("Place")


@dataclass(frozen=True)
class Stored:
    folder: Path
    lock: Lock
    graded: Graded

    @cached_property
    def identity(self) -> Identity:
        return Identity.of(self.lock, self.graded)

    def open(self) -> Run:
        """As today's grader reads it, so that a change of grader does not pass for one in the model."""
        grader = {"grader": str(GRADER_VERSION)}
        if grader.items() <= self.lock.versions.items():
            return open_run(self.folder)
        lock = structs.replace(self.lock, versions=self.lock.versions | grader)
        return replace(open_run(self.folder, regraded), lock=lock)


def stored_runs(folders: Iterable[Path]) -> Iterator[Stored]:
    """Those that can be read."""
    graded: dict[str, Graded] = {}
    for folder in folders:
        with suppress(InputError):
            lock = read_lock(folder / LOCK)
            if lock.dataset.sha256 not in graded:
                graded[lock.dataset.sha256] = Graded.of(read_problems(folder))
            yield Stored(folder, lock, graded[lock.dataset.sha256])


def complete_runs(parent: Path, before: str) -> list[Stored]:
    """The complete runs under a folder and in its sweeps that began before a time, newest first."""
    folders = [path.parent for pattern in (f"*/{LOCK}", f"*/*/{LOCK}") for path in parent.glob(pattern)]
    home = parent.resolve()
    beside = (
        f
        for f in folders
        if is_complete(f) and not has_lost_journal(f) and night_folder(f).parent.resolve() == home
    )
    found = (stored for stored in stored_runs(beside) if stored.lock.created < before)
    return sorted(found, key=lambda stored: stored.lock.created, reverse=True)


def pair_up(cells: Sequence[Identity], earlier: Mapping[Place, Identity]) -> list[Place | None]:
    """For each cell, the first of `earlier` with its shape, or failing that its name.

    Cells that have one shape, such as two copies of a model, are told apart by name.
    """
    by_shape: dict[str, list[Place]] = {}
    by_name: dict[tuple[str, ...], list[Place]] = {}
    for place, identity in earlier.items():
        by_shape.setdefault(digest(identity.shape), []).append(place)
        by_name.setdefault(identity.name, []).append(place)
    shapes = [digest(cell.shape) for cell in cells]
    tonight = {(shape, cell.name) for shape, cell in zip(shapes, cells, strict=True)}
    unclaimed = {place for shape in by_shape.keys() - set(shapes) for place in by_shape[shape]}
    used: set[Place] = set()

    def find(cell: Identity, shape: str) -> Place | None:
        names = ((place, earlier[place].name) for place in by_shape.get(shape, ()))
        alike = [place for place, name in names if name == cell.name or (shape, name) not in tonight]
        old_selves = [p for p in by_name.get(cell.name, ()) if p in unclaimed]
        for place in (*alike, *old_selves):
            if place not in used:
                used.add(place)
                return place
        return None

    return [find(cell, shape) for cell, shape in zip(cells, shapes, strict=True)]


@dataclass(frozen=True)
class Lineage:
    file: str  # where the cell's own history is, or will be
    earlier_file: str | None = None  # the same, unless its shape has changed
    earlier: History | None = None


def find_lineages(parent: Path, cells: Sequence[Identity], before: str, rule: Rule) -> list[Lineage]:
    """A cell with no history yet is given one from the runs beside it. Nothing is written."""
    stored = Histories(parent).read_all()
    known = dict(sorted(stored.items(), key=lambda item: _last_used(item[1]), reverse=True))
    files = pair_up(cells, {file: history.identity for file, history in known.items()})
    if not all(file and known[file].identity.shape == c.shape for file, c in zip(files, cells, strict=True)):
        known |= _seeded(complete_runs(parent, before), cells, known, rule)
        files = pair_up(cells, {file: history.identity for file, history in known.items()})
    lineages = []
    for cell, file in zip(cells, files, strict=True):
        is_own = file and known[file].identity.shape == cell.shape
        lineages.append(
            Lineage(file if file and is_own else history_file(cell), file, known[file] if file else None)
        )
    return lineages


def _last_used(history: History) -> str:
    return max((night.created for night in history.nights), default="")


def history_file(identity: Identity) -> str:
    return f"{digest(identity)[:20]}.json"


def _seeded(
    runs: Sequence[Stored], cells: Sequence[Identity], known: Mapping[str, History], rule: Rule
) -> dict[str, History]:
    kept = {digest(history.identity.shape) for history in known.values()}
    counted = {night.run_id for history in known.values() for night in history.nights}
    unknown = [r for r in runs if digest(r.identity.shape) not in kept and r.lock.run_id not in counted]
    seeded = {}
    for cell, row in zip(cells, pair_up(cells, dict(enumerate(r.identity for r in unknown))), strict=True):
        if row is None or digest(cell.shape) in kept:
            continue
        newest = unknown[row]
        nights: dict[Path, Stored] = {}
        # One run from each night. Among twins, the one with this name.
        for run in unknown[row:]:
            if run.identity.shape == newest.identity.shape:
                night = night_folder(run.folder)
                if night not in nights or run.identity.name == newest.identity.name:
                    nights[night] = run
        empty = History(identity=newest.identity, problems=newest.graded.keys)
        history = empty.with_judged(_nights(list(nights.values())[:POOLED_NIGHTS][::-1]), rule)
        if history.nights:
            seeded[history_file(newest.identity)] = history
    return seeded


def _nights(runs: Sequence[Stored]) -> Iterator[Night]:
    for stored in runs:
        with suppress(InputError):
            run = stored.open()
            if stored.graded.keys and run.totals.complete and not ran_out_of_time(run):
                yield Night.of(run, count(run, stored.graded))
