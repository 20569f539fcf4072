"""From a run and the counts in its lock to a cell's verdict, and from the cells' to the night's."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec import structs

from runner.config.settings import Settings
from runner.core.errors import InputError
from runner.core.lazy import np
from runner.gate.cells import Graded, count, ran_out_of_time
from runner.gate.looks import Counts, Look, Looks, Rule, are_counts
from runner.runs.folder import GATE
from runner.runs.gate_file import CellVerdict, Gate, Moved, Verdict, read_gate, verdict_words
from runner.runs.lock import LOCK, Lock, Reference, read_lock
from runner.runs.run import Run, open_run

_MOST_MOVED = 10
_WORST_FIRST: tuple[Verdict, ...] = ("regression", "incomplete", "inconclusive", "pass", "ungated")


def reference_counts(reference: Reference) -> Counts:
    if not (reference.counts and are_counts(reference.counts.values())):
        raise InputError(f"the run's {LOCK} is damaged: its reference holds impossible counts")
    return Counts(*np.transpose(list(reference.counts.values())))


def keyed(keys: Sequence[str], counts: Counts) -> dict[str, tuple[int, int]]:
    return dict(zip(keys, zip(counts.right.tolist(), counts.taken.tolist(), strict=True), strict=True))


def look_at(reference: Reference, graded: Graded, tonight: Counts) -> tuple[Look, list[int]]:
    """On the reference's problems, with the place of each among tonight's."""
    places = {key: place for place, key in enumerate(graded.keys)}
    if not reference.counts.keys() <= places.keys():
        raise InputError(f"the run's {LOCK} is damaged: its reference has problems that the run lacks")
    shared = [places[key] for key in reference.counts]
    return Look(reference_counts(reference), tonight[shared]), shared


def looks_of(lock: Lock) -> Looks:
    return Looks(lock.settings.margin, lock.most_samples, lock.gating.cells if lock.gating else 1)


def largest_moves(moves: Iterable[Moved]) -> tuple[Moved, ...]:
    ranked = sorted(moves, key=lambda m: (-abs(m.after - m.before), m.after - m.before))
    return tuple(move for move in ranked[:_MOST_MOVED] if move.after != move.before)


def moves_in(look: Look, ids: Sequence[str]) -> tuple[Moved, ...]:
    return largest_moves(map(Moved, ids, look.reference.rates.tolist(), look.tonight.rates.tolist()))


def task_ids(run: Run, graded: Graded) -> list[str]:
    return [run.problems[rows[0]].id for rows in graded.rows]


def unjudged(run: Run, reason: str) -> CellVerdict:
    """For a run that there is nothing to hold to. `reason` says why not."""
    cell = CellVerdict(
        label=run.lock.name, dataset=run.lock.dataset.source, verdict="ungated", samples=run.settings.samples
    )
    if not run.totals.complete:
        return structs.replace(cell, verdict="incomplete", reason=_what_is_missing(run))
    graded = any(problem.answers for problem in run.problems)
    return structs.replace(cell, reason=reason if graded else "its problems have no gold answers")


def _what_is_missing(run: Run) -> str:
    ledger = run.ledger
    rows = [slot // ledger.samples for slot, s in enumerate(ledger.standings) if s.is_open or s.check_due]
    where = f", all of problem {run.problems[rows[0]].id}" if len(set(rows)) == 1 else ""
    return f"{len(rows):,} of {len(ledger.standings):,} samples are missing{where}"


def judge(run: Run) -> CellVerdict:
    """By its lock and its journal alone, so that it comes out the same at any later time."""
    gating = run.lock.gating
    assert gating
    cell = unjudged(run, "no earlier night has its problems, so this one becomes its reference")
    if cell.verdict == "ungated" and ran_out_of_time(run):
        reason = "the time limit skipped samples, and those that finished are no fair draw"
        return structs.replace(cell, verdict="inconclusive", reason=reason)
    if not (reference := gating.reference):
        return cell
    graded, repeated = Graded.of(run.problems), gating.until == "verdict"
    look, shared = look_at(reference, graded, count(run, graded))
    rule = Rule(run.settings.margin, gating.cells)
    verdict = looks_of(run.lock).verdict(look, deep=gating.deep) if repeated else rule.verdict(look)
    cell = structs.replace(
        cell, baseline=reference.words, baseline_score=look.reference.score, changed=reference.changed
    )
    if cell.verdict == "incomplete":
        saved = verdict != "regression"
        return (
            cell
            if saved
            else structs.replace(cell, verdict=verdict, reason=f"{cell.reason}, and could not save it")
        )
    ids = task_ids(run, graded)
    return structs.replace(
        cell,
        verdict=verdict,
        reason=_why_undecided(run, verdict),
        difference=look.difference,
        lower_bound=look.lower_bound(repeated=repeated),
        p_value=look.p_value,
        moved=moves_in(look, [ids[place] for place in shared]),
    )


def unless_capped(cell: CellVerdict, run: Run) -> CellVerdict:
    """A night that the cost cap ended before it could decide fails, whatever `fail_on` says."""
    if not run.is_short_of_aim or cell.verdict in ("pass", "regression"):
        return cell
    reason = "the cost cap ended it before it could decide; raise --max-cost"
    return structs.replace(cell, verdict="incomplete", reason=reason)


def _why_undecided(run: Run, verdict: Verdict) -> str | None:
    if verdict == "ungated":
        return "its reference was too thin to tell, and this night deepens it"
    if verdict != "inconclusive":
        return None
    if run.grading.stops_early:
        remedy = "with early stop, a problem counts as one sample"
    elif run.lock.gating and run.lock.gating.until == "verdict":
        remedy = "raise --samples"
    else:
        remedy = "--until verdict takes as many samples as it needs"
    return f"a drop of more than the margin is not ruled out; {remedy}"


def verdict_faults(folder: Path) -> list[str]:
    """How a stored verdict differs from the one that the lock's counts and the journal give."""
    gating, gate = read_lock(folder / LOCK).gating, read_gate(folder)
    if not (gate and gating and gating.reference):
        return []
    run = open_run(folder)
    stored, due = gate.cells[0], unless_capped(judge(run), run)
    if (stored.verdict, stored.difference) == (due.verdict, due.difference):
        return []
    return [
        f"{GATE} says {verdict_words(stored)!r}, but the lock and the journal give {verdict_words(due)!r}"
    ]


def concluded(cells: Sequence[CellVerdict], settings: Settings, missing: Sequence[str] = ()) -> Gate:
    """The night's verdict is its worst cell's. A cell that has gone missing is an inconclusive one."""
    cells = [_failing(cell, settings) for cell in cells]
    verdicts = {cell.verdict for cell in cells} | ({"inconclusive"} if missing else set())
    return Gate(
        verdict=next(verdict for verdict in _WORST_FIRST if verdict in verdicts),
        fails=any(cell.fails for cell in cells) or bool(missing and settings.fail_on == "inconclusive"),
        margin=settings.margin,
        cells=tuple(cells),
        missing=tuple(missing),
    )


def _failing(cell: CellVerdict, settings: Settings) -> CellVerdict:
    if cell.verdict == "regression" and cell.nights_running < settings.confirm:
        waiting = f"it fails only after {settings.confirm} nights running"
        return structs.replace(cell, reason="; ".join(filter(None, (cell.reason, waiting))))
    return structs.replace(cell, fails=cell.verdict in ("regression", "incomplete", settings.fail_on))
