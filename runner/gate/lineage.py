"""Where histories are kept, and each of tonight's cells among them or, failing that, among the runs."""

import fcntl
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec import structs

from runner.core.errors import InputError
from runner.core.files import storage_errors, write_file
from runner.core.grouping import grouped
from runner.gate.history import POOLED_NIGHTS, History, Night
from runner.gate.looks import are_counts
from runner.runs.finder import runs_under
from runner.runs.folder import ACCEPTED, HISTORY
from runner.runs.formats import read_stored, upgrade_history
from runner.runs.gate_file import GateVerdict
from runner.runs.guard import own
from runner.runs.identity import digest
from runner.runs.lock import Reference
from runner.runs.run import Run
from runner.runs.series import Identity, identities, lenders, own_series, pair_up
from runner.scoring.extraction import GRADER_VERSION
from runner.scoring.paired import Rule


def read_history(path: Path) -> History:
    history = read_stored(path, History, upgrade_history)
    counted = [night for night in history.nights if night.right or night.taken or night.pooled]
    size = len(history.identity.problems)
    fits = all(0 < size == len(n.right) == len(n.taken) for n in counted) and all(
        are_counts(zip(night.right, night.taken, strict=True)) for night in counted
    )
    if not fits or (
        history.floor and not (history.floor.counts and are_counts(history.floor.counts.values()))
    ):
        raise InputError(f"{path} is damaged: its counts do not fit its problems")
    return history


def write_history(path: Path, history: History) -> None:
    write_file(own(path), [msgspec.json.encode(history), b"\n"])


class Histories:
    """The histories of the runs and sweeps directly under one folder, by file name."""

    def __init__(self, parent: Path) -> None:
        self.folder = parent / HISTORY

    def read(self, name: str) -> History | None:
        try:
            return read_history(self.folder / name) if (self.folder / name).exists() else None
        except InputError as error:
            raise InputError(
                f"{error}. Without that file, the history is built again from the runs"
            ) from None

    def read_all(self) -> dict[str, History]:
        """Every history, the last used first."""
        paths = sorted(self.folder.glob("*.json"))
        found = {path.name: history for path in paths if (history := self.read(path.name))}
        return dict(sorted(found.items(), key=lambda item: _last_used(item[1]), reverse=True))

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keeps other processes waiting between a read and the write that follows from it."""
        with storage_errors(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            file = own(self.folder / ".claim").open("a")
        with file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield


def _last_used(history: History) -> str:
    return history.nights[-1].created if history.nights else ""


@dataclass(frozen=True)
class Lineage:
    """A cell's history, with where it is kept and where it came from."""

    file: str  # where the cell's own history is, or will be
    history: History | None = None  # as it stands, or as it will begin
    lender: str | None = None  # the name of the series that it is held to, if not its own
    is_rebuilt: bool = False


def find_lineages(parent: Path, cells: Sequence[Identity], before: str, rule: Rule) -> list[Lineage]:
    """Each cell's history. Nothing is written. Only runs that began `before` may seed one."""
    stored = Histories(parent).read_all()
    files = own_series(cells, {file: history.identity for file, history in stored.items()})
    if all(files):
        return [Lineage(file, _regraded(stored[file], parent)) for file in files if file]
    runs = identities(runs_under(parent))
    lost = _lost(runs, stored.values())
    seeds = {run: runs[run] for run in complete_runs(runs, before) if run not in lost}
    own_runs, lent_runs = own_series(cells, lost), lenders(cells, lost, siblings=True)
    lent, seed_runs = lenders(cells, dict(_known_as(stored)), siblings=True), pair_up(cells, seeds)

    def lineage(place: int, cell: Identity) -> Lineage:
        """By its own history, stored or rebuilt; or else another name's; or else runs that were not gated."""
        if file := files[place]:
            return Lineage(file, _regraded(stored[file], parent))
        lender, seed = lent[place], seed_runs[place]
        run = own_runs[place] or (None if lender else lent_runs[place])
        history = rebuilt = _rebuilt(run, lost, rule) if run else None
        if lender and not history:
            history = _regraded(stored[lender[0]], parent)
        elif seed and not history:
            history = _seeded(seed, seeds, rule)
        label = None
        if history and (history.identity.name != cell.name or (lender and not rebuilt)):
            label, history = history.identity.name[0], history.lent_to(cell.name, rule)
        return Lineage(_new_file(cell, stored), history, label, rebuilt is not None)

    return [lineage(place, cell) for place, cell in enumerate(cells)]


def _regraded(history: History, parent: Path) -> History:
    """The history with its nights counted by today's grader, where their journals are still there."""
    if history.grader == GRADER_VERSION:
        return history
    runs = {run.lock.run_id: run for run in runs_under(parent)}

    def regraded(night: Night) -> Night:
        run = runs.get(night.run_id) if night.right else None
        today = _night(run) if run else night
        # Samples that were added later, or other gold answers, are no part of the night that was judged.
        is_same = run and today.taken == night.taken and run.distinct.keys == history.identity.problems
        return structs.replace(night, right=today.right) if is_same else night

    return structs.replace(history, grader=GRADER_VERSION, nights=tuple(map(regraded, history.nights)))


def _known_as(stored: Mapping[str, History]) -> Iterator[tuple[tuple[str, object], Identity]]:
    """Each history by its reference's model, and by its last night's, which may have yet to pass."""
    for file, history in stored.items():
        for model in filter(None, (history.identity.shape.get("model"), history.last_model)):
            yield (file, model), history.identity.with_shape(model=model)


def _new_file(cell: Identity, taken: Mapping[str, History]) -> str:
    """A name that nights which begin together all choose."""
    name = digest([cell.name, cell.shape])[:20]
    while f"{name}.json" in taken:
        name = digest(name)[:20]
    return f"{name}.json"


def complete_runs(runs: Iterable[Run], before: str) -> list[Run]:
    """Those that are complete, can be read and began before a time, newest first."""
    found = []
    for run in runs:
        with suppress(InputError):
            if run.created < before and run.is_complete and not run.has_lost_journal:
                found.append(run)
    return sorted(found, key=lambda run: run.created, reverse=True)


def _lost(runs: Mapping[Run, Identity], stored: Iterable[History]) -> dict[Run, Identity]:
    """The runs that were judged by a history, or accepted into one, that is no longer there."""
    kept = grouped((history.identity for history in stored), lambda identity: identity.name)
    return {
        run: identity
        for run, identity in runs.items()
        if not any(map(identity.is_same_set, kept.get(identity.name, ())))
        and (_was_judged(run) or (run.folder / ACCEPTED).is_file())
    }


def _was_judged(run: Run) -> bool:
    gating = run.lock.gating
    return bool(gating and gating.baseline == "history" and _verdict(run) != "incomplete")


def _verdict(run: Run) -> GateVerdict:
    with suppress(InputError):
        return run.verdict.verdict if run.verdict else "incomplete"
    return "incomplete"


def _rebuilt(found: Run, lost: Mapping[Run, Identity], rule: Rule) -> History | None:
    """A lost history, from its last acceptance or, if that came later, its last night's lock and verdict."""
    runs = [
        run
        for run, identity in lost.items()
        if identity.name == lost[found].name
        and identity.is_same_set(lost[found])
        # Two cells of a sweep may have one name, on datasets that differ only in their labels.
        and not (run.night == found.night and run is not found)
    ]
    accepted = (read_history(run.folder / ACCEPTED) for run in runs if (run.folder / ACCEPTED).is_file())
    acceptance = max(accepted, key=lambda history: history.acceptances, default=None)
    judged = [(run.lock.gating, run) for run in runs if run.lock.gating and _was_judged(run)]
    gating, last = max(judged, key=lambda one: (one[0].acceptances, one[1].created), default=(None, None))
    if not (gating and last and last.verdict) or (acceptance and acceptance.acceptances > gating.acceptances):
        return acceptance
    verdict = last.verdict
    history = _held_to_its_lock(History(identity=lost[last], acceptances=gating.acceptances), last)
    history = history.with_night(_night(last), lost[last], verdict.verdict, rule)
    night = structs.replace(history.nights[-1], nights_running=verdict.nights_running)
    return structs.replace(history, nights=(night,)) if history.floor or night.pooled else None


def _held_to_its_lock(history: History, run: Run) -> History:
    """The history with what this run was held to for a floor, if that was counts."""
    gating = run.lock.gating
    if not (gating and (reference := gating.reference) and reference.counts and reference.complete):
        return history
    kept = gating.floor or reference
    by_vote = kept.by_vote or (run.grading.stops_early and not (reference.unlike or reference.votes))
    floor = Reference(kept.words, kept.counts, by_vote=by_vote)
    return structs.replace(history, floor=floor, signature=reference.signature or history.signature)


def _seeded(newest: Run, runs: Mapping[Run, Identity], rule: Rule) -> History | None:
    """A first history, from the last runs of one name and settings, one from each night."""
    identity = runs[newest]
    nights: dict[Path, Run] = {}
    for run, own_identity in runs.items():
        if own_identity.name == identity.name and own_identity.setup == identity.setup:
            nights.setdefault(run.night, run)
    history = History(identity=identity)
    for run in list(nights.values())[:POOLED_NIGHTS][::-1]:
        night = _night(run)
        if _verdict(run) == "regression":  # against a file, a figure or a folder
            history = history if history.pooled else _held_to_its_lock(history, run)
            history = history.with_night(night.uncounted, runs[run], "regression", rule)
        elif night.right:
            history = history.with_unjudged(night, runs[run], rule)
    return history if history.pooled or history.floor else None


def _night(run: Run) -> Night:
    with suppress(InputError):
        if not run.has_lost_journal:
            return Night.of(Run(run.folder))  # opened anew, so that one ledger is held at a time
    return Night(run.lock.run_id, run.night.name, run.created)
