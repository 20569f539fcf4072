"""The one way to a verdict: from runs and the references in their locks, to each cell's and the night's."""

import math
from collections.abc import Iterable, Mapping, Sequence

from msgspec import structs

from runner.config.settings import Settings
from runner.core.errors import InputError
from runner.core.lazy import np
from runner.gate.looks import Looks, are_counts
from runner.runs.distinct import count, task_ids
from runner.runs.folder import GATE
from runner.runs.gate_file import CellVerdict, Gate, GateVerdict, moves, verdict_words, worst
from runner.runs.lock import LOCK, Lock
from runner.runs.run import Run
from runner.scoring.paired import Counts, Gap, Judgement, Rule

_MOST_MOVED = 10
_NO_REFERENCE = {
    None: "no baseline was given",
    "history": "no earlier night has its problems, so this one becomes its reference",
    "previous": "there is no earlier complete run of this cell",
}


def keyed(keys: Iterable[str], counts: Counts) -> dict[str, tuple[int, int]]:
    """Counts as a lock stores them."""
    return dict(zip(keys, zip(counts.right.tolist(), counts.taken.tolist(), strict=True), strict=True))


def stored_counts(stored: Mapping[str, tuple[int, int]], *, complete: bool = True) -> Counts:
    if not (stored and are_counts(stored.values())):
        raise InputError(f"the run's {LOCK} is damaged: its reference holds impossible counts")
    right, taken = np.transpose(list(stored.values()))
    return Counts(right, taken, None if complete else np.zeros_like(taken))


def gap_of(run: Run) -> tuple[Gap, list[str]] | None:
    """A run against the reference in its lock, with the ids of their problems. None if it has none."""
    if not (reference := run.lock.gating and run.lock.gating.reference):
        return None
    if reference.votes is None:  # pooled nights, which were all counted as this one is
        by_vote, stored = run.grading.stops_early, reference.counts
    else:
        by_vote = reference.by_vote or run.scored_by_vote
        stored = reference.votes if by_vote else reference.counts
    places = {key: place for place, key in enumerate(run.distinct.keys)}
    if not stored.keys() <= places.keys():
        raise InputError(f"the run's {LOCK} is damaged: its reference has problems that the run lacks")
    shared, ids = [places[key] for key in stored], task_ids(run)
    gap = Gap(stored_counts(stored, complete=reference.complete), count(run, by_vote=by_vote)[shared])
    return gap, [ids[place] for place in shared]


def looks_of(lock: Lock) -> Looks:
    return Looks(lock.settings.margin, lock.most_samples, lock.gating.cells if lock.gating else 1)


def _rule_of(lock: Lock) -> Rule:
    gating = lock.gating
    assert gating and gating.reference
    if gating.until == "verdict":
        return looks_of(lock).rule
    if gating.reference.votes is None:
        return Rule(lock.settings.margin, gating.cells, nightly=True)
    return Rule(lock.settings.margin)


def judge(runs: Sequence[Run], family: int | None = None) -> list[CellVerdict]:
    """The verdicts of cells that are gated together, by their locks and journals alone.

    So they come out the same at any later time. `family` is the number of cells, where these are only some.
    """
    gaps = {run: found for run in runs if (found := gap_of(run))}
    by_rule: dict[Rule, list[Run]] = {}
    for run in gaps:
        by_rule.setdefault(_rule_of(run.lock), []).append(run)
    cells = {run: _unjudged(run) for run in runs}
    for rule, group in by_rule.items():
        for run, judgement in zip(group, rule.judge([gaps[run][0] for run in group], family), strict=True):
            cells[run] = _judged(run, cells[run], judgement, *gaps[run])
    return [_unless_capped(cell, run) for run, cell in cells.items()]


def _unjudged(run: Run) -> CellVerdict:
    """The verdict of a run that has nothing to be held to."""
    gating = run.lock.gating
    cell = CellVerdict(
        label=run.lock.name, dataset=run.lock.dataset.source, verdict="ungated", samples=run.settings.samples
    )
    if not run.totals.complete:
        return structs.replace(cell, verdict="incomplete", reason=_what_is_missing(run))
    if not run.distinct.keys:
        return structs.replace(cell, reason="its problems have no gold answers")
    if (
        gating
        and gating.history
        and not (gating.reference and gating.reference.votes)
        and run.ran_out_of_time
    ):
        reason = "the time limit skipped samples, and those that finished are no fair draw"
        return structs.replace(cell, verdict="inconclusive", reason=reason)
    baseline = gating.baseline if gating else None
    return structs.replace(cell, reason=_NO_REFERENCE.get(baseline, f"{baseline} has no such cell"))


def _what_is_missing(run: Run) -> str:
    ledger = run.ledger
    rows = [slot // ledger.samples for slot, s in enumerate(run.standings) if s.is_open or s.check_due]
    where = f", all of problem {run.problems[rows[0]].id}" if len(set(rows)) == 1 else ""
    return f"{len(rows):,} of {len(ledger.standings):,} samples are missing{where}"


def _judged(run: Run, cell: CellVerdict, judgement: Judgement, gap: Gap, ids: Sequence[str]) -> CellVerdict:
    gating = run.lock.gating
    assert gating and gating.reference
    reference, verdict = gating.reference, judgement.verdict
    if cell.verdict == "inconclusive":
        return cell
    if gating.history and reference.votes and verdict != "regression" and cell.verdict == "ungated":
        # A run stands in for a history that is counted otherwise. Its votes seldom rule a fall out.
        return structs.replace(cell, reason=f"{reference.changed[0]}, so this night becomes its reference")
    cell = structs.replace(
        cell,
        baseline=reference.words,
        baseline_folder=reference.folder,
        baseline_score=gap.base.score if reference.complete else None,
        changed=reference.changed,
    )
    if cell.verdict == "incomplete":
        reason = f"{cell.reason}, and could not save it"
        return structs.replace(cell, verdict=verdict, reason=reason) if verdict == "regression" else cell
    if not reference.complete:
        return structs.replace(cell, verdict=verdict, reason="its baseline is incomplete")
    shown = looks_of(run.lock).verdict(gap, deep=gating.deep) if gating.deep else verdict
    return structs.replace(
        cell,
        verdict=shown,
        reason=_why_undecided(run, shown),
        difference=judgement.difference,
        lower_bound=judgement.lower_bound,
        p_value=judgement.p_value,
        moved=moves(gap, ids, gap.moved[:_MOST_MOVED]),
    )


def _why_undecided(run: Run, verdict: GateVerdict) -> str | None:
    if verdict == "ungated":
        return "its reference was too thin to tell, and this night deepens it"
    if verdict != "inconclusive":
        return None
    if run.scored_by_vote:
        remedy = "where samples are skipped, a problem counts as one sample"
    elif run.lock.gating and run.lock.gating.until == "verdict":
        remedy = "raise --samples"
    else:
        remedy = "--until verdict takes as many samples as it needs"
    return f"a drop of more than the margin is not ruled out; {remedy}"


def _unless_capped(cell: CellVerdict, run: Run) -> CellVerdict:
    """A night that the cost cap ended before it could decide fails, whatever `fail_on` says."""
    if not run.is_short_of_aim or cell.verdict in ("pass", "regression"):
        return cell
    reason = "the cost cap ended it before it could decide; raise --max-cost"
    return structs.replace(cell, verdict="incomplete", reason=reason)


def concluded(cells: Sequence[CellVerdict], settings: Settings, missing: Sequence[str] = ()) -> Gate:
    """The night's record, with which of its cells fail the command."""
    cells = [_failing(cell, settings) for cell in cells]
    return Gate(
        verdict=worst(cells, missing),
        fails=any(cell.fails for cell in cells) or bool(missing and settings.fail_on == "inconclusive"),
        margin=settings.margin,
        cells=tuple(cells),
        missing=tuple(missing),
    )


def _failing(cell: CellVerdict, settings: Settings) -> CellVerdict:
    if cell.verdict == "regression" and cell.nights_running < settings.confirm:
        return cell.with_reason(f"it fails only after {settings.confirm} nights running")
    return structs.replace(cell, fails=cell.verdict in ("regression", "incomplete", settings.fail_on))


def verdict_faults(run: Run) -> list[str]:
    """How a run's stored verdict differs from the one that its lock and its journal give."""
    gating, stored = run.lock.gating, run.verdict
    gate = run.sweep.written_gate if run.sweep and run.sweep.written_gate else run.gate
    if not (gate and stored):
        is_due = gating and gating.reference and run.totals.complete and not run.sweep
        return [f"there is no {GATE} to match; continuing the run writes it"] if is_due else []
    if gate.verdict != worst(gate.cells, gate.missing):
        return [f"{GATE} says {gate.verdict!r}, but its cells give {worst(gate.cells, gate.missing)!r}"]
    said = f"{GATE} says {verdict_words(stored)!r}"
    must_fail = stored.verdict == "regression" and gating and stored.nights_running >= gating.confirm
    if (must_fail and not stored.fails) or (any(cell.fails for cell in gate.cells) and not gate.fails):
        return [f"{said}, and yet that it does not fail"]
    if not (gating and gating.reference):  # an earlier release kept none for a folder
        is_ruled_out = stored.lower_bound is not None and stored.lower_bound >= -gate.margin
        return (
            [f"{said}, but its own bound does not"] if stored.verdict == "pass" and not is_ruled_out else []
        )
    # The correction for the other cells, which may be gone, lies between none and the most.
    due = [judge([run], family)[0] for family in {1, gating.cells}]
    if stored.verdict in [cell.verdict for cell in due] and _is_close(stored.difference, due[0].difference):
        return []
    return [f"{said}, but the lock and the journal give {verdict_words(due[0])!r}"]


def _is_close(one: float | None, other: float | None) -> bool:
    return one is other if one is None or other is None else math.isclose(one, other, abs_tol=1e-9)
