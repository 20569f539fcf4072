"""A night's end: its verdicts with what the earlier nights add, and its entry in each history."""

from collections.abc import Callable, Sequence

from msgspec import structs

from runner.core.errors import InputError, StorageError
from runner.gate.baselines import Baseline
from runner.gate.history import History, Night
from runner.gate.lineage import Histories, Lineage, find_lineages, write_history
from runner.gate.verdicts import judge, nightly_rule
from runner.runs.distinct import task_ids
from runner.runs.folder import ACCEPTED
from runner.runs.gate_file import CellVerdict, Drift, moves
from runner.runs.run import Run
from runner.runs.series import Identity, identities
from runner.scoring.extraction import GRADER_VERSION

REBUILT = "its history was lost, and has been rebuilt from the stored runs"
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
        if baseline.lineage and baseline.lineage.is_rebuilt:
            cell = cell.with_reason(REBUILT)
        try:
            cells.append(remember(run, cell, baseline.lineage) if baseline.lineage else cell)
        except (StorageError, InputError) as error:
            on_unwritten(str(error))
            cells.append(cell)
    return cells


def remember(run: Run, cell: CellVerdict, lineage: Lineage) -> CellVerdict:
    """Add a judged night to its history. Returns its verdict with what the nights show."""
    gating, night, verdict = run.lock.gating, Night.of(run), cell.verdict
    if not (gating and run.distinct.keys and (night.right or verdict == "regression")):
        return cell
    if cell.has_changed and gating.fail_on_change and verdict == "pass":
        verdict = "inconclusive"  # or any edit would clear a change that is to fail until it is accepted
    identity, histories = Identity.of(run.lock, run.distinct), Histories(run.night.parent)
    rule = nightly_rule(run.lock)
    with histories.held():
        history = histories.read(lineage.file)
        if not history or history.grader != GRADER_VERSION:  # so no night has been added since it was found
            history = lineage.history or History(identity=identity)
        if history.acceptances != gating.acceptances:  # it was held to a level that is no longer the normal
            return cell
        # A change is kept out of the signature, unless this night begins the history anew.
        if cell.has_changed and history.before(night.run_id).is_pooling(identity):
            night = structs.replace(night, signature=None)
        if gating.reference:
            history = history.with_night(night, identity, verdict, rule)
        else:  # another night may have begun the history meanwhile
            history = history.with_unjudged(night, identity, rule)
        write_history(histories.folder / lineage.file, history)
    if history.nights[-1].run_id != night.run_id:
        return cell
    return structs.replace(
        cell,
        nights_running=history.nights_running if verdict == "regression" else 0,
        drift=_drift(history, task_ids(run)) if history.nights[-1].right else None,
    )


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
    nights = {run: Night.of(run) for run in runs}
    with histories.held():
        lineages = find_lineages(runs[0].night.parent, list(known.values()), "", nightly_rule(runs[0].lock))
        for (run, identity), lineage in zip(known.items(), lineages, strict=True):
            if run in nights and nights[run].right:
                acceptances = lineage.history.acceptances if lineage.history else 0
                history = History.beginning(identity, nights[run], acceptances + 1)
                write_history(run.folder / ACCEPTED, history)  # from which a lost history is rebuilt
                write_history(histories.folder / lineage.file, history)
    return [night.counts.score if night.right else None for night in nights.values()]
