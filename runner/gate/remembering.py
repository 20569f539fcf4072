"""Writing to histories: tonight's counts, and a level that the user accepts."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from runner.gate.cells import Graded, Identity, count, ran_out_of_time
from runner.gate.history import Histories, History, Night
from runner.gate.lineage import Stored, find_lineages, history_file, stored_runs
from runner.gate.looks import Rule
from runner.gate.verdicts import moves_in, task_ids
from runner.runs.folder import night_folder, read_problems, run_folders
from runner.runs.gate_file import CellVerdict, Drift
from runner.runs.lock import LOCK, read_lock
from runner.runs.run import Run


def remember(run: Run, cell: CellVerdict, seed: History | None) -> CellVerdict:
    """Add a judged night to its history. Returns its verdict with what the nights show together.

    `seed` stands in for the earlier history, if that was made from old runs and has no file yet.
    """
    gating, graded = run.lock.gating, Graded.of(run.problems)
    assert gating
    assert gating.history
    regressed, countable = cell.verdict == "regression", run.totals.complete and not ran_out_of_time(run)
    if not graded.keys or not (countable or regressed):
        return cell
    identity, histories = Identity.of(run.lock, graded), Histories(night_folder(run.folder).parent)
    with histories.held():
        own, file = histories.read(gating.history), gating.history
        stored = histories.read(gating.earlier_history) if gating.earlier_history else None
        earlier = (stored or seed) if gating.earlier_history else None
        # The lock's word neither makes another cell's history this one's, nor names a new file.
        if own and not identity.has_only_moved(own.identity):
            own = earlier = None
        if not own:
            own = histories.read(file := history_file(identity))
        if gating.earlier_history == gating.history:
            own = own or earlier
        elif earlier and not own and regressed and (red := earlier.before(run.lock.run_id)).nights_running:
            # It was failing before its settings changed, and the change must not pass for a cure.
            file = str(gating.earlier_history) if stored else history_file(earlier.identity)
            histories.write(file, earlier.with_night(Night.of(run, None, regressed=True)))
            return structs.replace(cell, nights_running=red.nights_running + 1)
        history = structs.replace(own or History(identity=identity, problems=graded.keys), identity=identity)
        past = history.before(run.lock.run_id)
        if not (countable or past.nights):
            return cell
        # A history's first night is its reference, whatever it was against the cell's old self.
        night = Night.of(
            run, count(run, graded) if countable else None, regressed=regressed and bool(past.nights)
        )
        histories.write(file, history.with_night(night))
    drift = _drift(past.with_night(night), task_ids(run, graded))
    return structs.replace(cell, nights_running=past.nights_running + 1 if regressed else 0, drift=drift)


def _drift(history: History, ids: Sequence[str]) -> Drift | None:
    if not (found := history.drift()):
        return None
    night, look = found
    return Drift(night.name, look.difference, night.created, moves_in(look, ids))


def accept(folders: Sequence[Path]) -> list[tuple[Run, float | None]]:
    """Start each run's history again from it. Gives each with its score, or None if it has no fair one."""
    night = night_folder(folders[0])
    # A cell is found among the others of its sweep, as it will be tomorrow.
    peers = list(stored_runs(run_folders(night)))
    histories = Histories(night.parent)
    accepted: list[tuple[Run, float | None]] = []
    rule = Rule(peers[0].lock.settings.margin if peers else 0.0, len(peers))
    with histories.held():
        lineages = find_lineages(night.parent, [peer.identity for peer in peers], "", rule)
        files = {peer.folder.name: lineage.file for peer, lineage in zip(peers, lineages, strict=True)}
        for folder in folders:
            stored = Stored(folder, read_lock(folder / LOCK), Graded.of(read_problems(folder)))
            run = stored.open()
            if not (stored.graded.keys and run.totals.complete) or ran_out_of_time(run):
                accepted.append((run, None))
                continue
            counts, file = count(run, stored.graded), files[Path(os.path.abspath(folder)).name]
            history = histories.read(file) or History(identity=stored.identity, problems=stored.graded.keys)
            histories.write(file, history.accepting(Night.of(run, counts), rule))
            accepted.append((run, counts.score))
    return accepted
