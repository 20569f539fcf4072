"""Each of tonight's cells among the histories, whatever else the config has gained or lost."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from runner.core.errors import InputError
from runner.gate.history import POOLED_NIGHTS, Histories, History, Night
from runner.runs.finder import runs_under
from runner.runs.identity import digest
from runner.runs.run import Run
from runner.runs.series import Identity, identities, pair_up
from runner.scoring.paired import Rule


def complete_runs(parent: Path, before: str) -> dict[Run, Identity]:
    """The complete runs under a folder and in its sweeps that began before a time, newest first."""
    found = []
    for run in runs_under(parent):
        with suppress(InputError):
            if run.created < before and run.is_complete and not run.has_lost_journal:
                found.append(run)
    return identities(sorted(found, key=lambda run: run.created, reverse=True))


@dataclass(frozen=True)
class Lineage:
    file: str  # where the cell's own history is, or will be
    earlier_file: str | None = None  # the same, unless its shape has changed
    earlier: History | None = None


def find_lineages(
    parent: Path, cells: Sequence[Identity], before: str, rule: Rule, *, moved: bool = False
) -> list[Lineage]:
    """Each cell's history. One with none yet is given one from the runs beside it. Nothing is written.

    `moved` is the user's word that a cell at a new address is the same one.
    """
    stored = Histories(parent).read_all()
    known = dict(sorted(stored.items(), key=lambda item: _last_used(item[1]), reverse=True))
    files = pair_up(cells, {file: history.identity for file, history in known.items()})
    if not all(file and known[file].identity.shape == c.shape for file, c in zip(files, cells, strict=True)):
        known |= _seeded(complete_runs(parent, before), cells, known, rule)
        files = pair_up(cells, {file: history.identity for file, history in known.items()})
    if moved:
        free = {file: history.identity.anywhere for file, history in known.items() if file not in files}
        elsewhere = iter(pair_up([c.anywhere for c, f in zip(cells, files, strict=True) if not f], free))
        files = [file or next(elsewhere) for file in files]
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
    runs: Mapping[Run, Identity], cells: Sequence[Identity], known: Mapping[str, History], rule: Rule
) -> dict[str, History]:
    kept = {digest(history.identity.shape) for history in known.values()}
    counted = {night.run_id for history in known.values() for night in history.nights}
    unknown = {
        run: own
        for run, own in runs.items()
        if digest(own.shape) not in kept and run.lock.run_id not in counted
    }
    seeded = {}
    for cell, newest in zip(cells, pair_up(cells, unknown), strict=True):
        if newest is None or digest(cell.shape) in kept:
            continue
        identity = unknown[newest]
        nights: dict[Path, Run] = {}
        # One run from each night. Among twins, the one with this name.
        for run, own in unknown.items():
            is_wanted = run.night not in nights or own.name == identity.name
            if own.shape == identity.shape and run.created <= newest.created and is_wanted:
                nights[run.night] = run
        empty = History(identity=identity, problems=newest.distinct.keys)
        history = empty.with_judged(_countable(list(nights.values())[:POOLED_NIGHTS][::-1]), rule)
        if history.nights:
            seeded[history_file(identity)] = history
    return seeded


def _countable(runs: Sequence[Run]) -> Iterator[Night]:
    for run in runs:
        with suppress(InputError):
            night = Night.of(Run(run.folder))  # opened anew, so that one ledger is held at a time
            if night.right:
                yield night
