"""A night's end: its verdicts with what the earlier nights add, and its entry in each history."""

from collections.abc import Callable, Sequence

from msgspec import structs

from runner.core.errors import InputError, StorageError
from runner.gate.baselines import Baseline
from runner.gate.history import Histories, History, Night
from runner.gate.lineage import find_lineages, history_file
from runner.gate.verdicts import judge
from runner.runs.distinct import task_ids
from runner.runs.gate_file import CellVerdict, Drift, moves
from runner.runs.run import Run
from runner.runs.series import Identity, identities
from runner.scoring.paired import Rule

_MOST_DRIFTED = 10


def judge_night(
    runs: Sequence[Run], baselines: Sequence[Baseline], on_unwritten: Callable[[str], None]
) -> list[CellVerdict]:
    """Each cell's verdict. A history that cannot be written is reported, and the verdict stands."""
    cells = []
    for run, baseline, cell in zip(runs, baselines, judge(runs), strict=True):
        if cell.verdict == "regression":
            cell = structs.replace(cell, nights_running=baseline.nights_running + 1)
            # A webhook may be all that is read, and the host may be to blame.
            if kinds := [caveat.kind.replace("_", " ") for caveat in run.totals.caveats]:
                cell = cell.with_reason(f"see its caveats: {', '.join(kinds)}")
        try:
            cells.append(remember(run, cell, baseline.history))
        except (StorageError, InputError) as error:
            on_unwritten(str(error))
            cells.append(cell)
    return cells


def remember(run: Run, cell: CellVerdict, seed: History | None) -> CellVerdict:
    """Add a judged night to its history, if it has one. Returns its verdict with what the nights show.

    `seed` stands in for the earlier history, if that was made from old runs and has no file yet.
    """
    gating, regressed = run.lock.gating, cell.verdict == "regression"
    night = Night.of(run)
    if not (gating and gating.history and run.distinct.keys and (night.right or regressed)):
        return cell
    identity, histories = Identity.of(run.lock, run.distinct), Histories(run.night.parent)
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
            histories.write(
                file, earlier.with_night(Night(night.run_id, night.name, night.created, regressed=True))
            )
            return structs.replace(cell, nights_running=red.nights_running + 1)
        history = structs.replace(
            own or History(identity=identity, problems=run.distinct.keys), identity=identity
        )
        past = history.before(run.lock.run_id)
        if not (night.right or past.nights):
            return cell
        # A history's first night is its reference, whatever it was against the cell's old self.
        night = structs.replace(night, regressed=regressed and bool(past.nights))
        histories.write(file, history.with_night(night))
    drift = _drift(past.with_night(night), task_ids(run))
    return structs.replace(cell, nights_running=past.nights_running + 1 if regressed else 0, drift=drift)


def _drift(history: History, ids: Sequence[str]) -> Drift | None:
    if not (found := history.drift()):
        return None
    night, gap = found
    return Drift(night.name, gap.difference, night.created, moves(gap, ids, gap.moved[:_MOST_DRIFTED]))


def accept(runs: Sequence[Run]) -> list[float | None]:
    """Restart each run's history from that run. Returns each one's score, or None if it has no fair one."""
    # A cell is found among the others of its sweep, as it will be tomorrow.
    peers = {run.folder.absolute().name: run for run in (*(runs[0].sweep or runs[0]).runs, *runs)}
    known, histories = identities(peers.values()), Histories(runs[0].night.parent)
    rule = Rule(runs[0].settings.margin, len(known), nightly=True)
    nights = {run: Night.of(run) for run in runs}
    with histories.held():
        lineages = find_lineages(runs[0].night.parent, list(known.values()), "", rule)
        for (run, identity), lineage in zip(known.items(), lineages, strict=True):
            if run in nights and nights[run].right:
                history = histories.read(lineage.file) or History(
                    identity=identity, problems=run.distinct.keys
                )
                histories.write(lineage.file, history.accepting(nights[run], rule))
    return [night.counts.score if night.right else None for night in nights.values()]
