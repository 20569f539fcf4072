"""The one way to a verdict: from runs and the references in their locks, to each cell's and the night's."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from msgspec import structs

from runner.config.settings import Settings
from runner.core.errors import InputError
from runner.core.grouping import grouped
from runner.core.lazy import np
from runner.gate.looks import Looks, are_counts
from runner.gate.power import detectable_drop
from runner.runs.distinct import count, task_ids
from runner.runs.folder import GATE
from runner.runs.formats import asked_less_of_verdicts
from runner.runs.gate_file import CellVerdict, Gate, GateVerdict, moves, verdict_words, worst
from runner.runs.lock import LOCK, Keyed, Lock
from runner.runs.run import Run
from runner.scoring.behaviour import Signature, judge_behaviour
from runner.scoring.paired import SIGNIFICANCE_OF_A_BUILD, Counts, FigureGap, Gap, Judgement, Rule

_MOST_MOVED = 10
_NO_REFERENCE = {
    None: "no baseline was given",
    "history": "no earlier night ran this label or model on these problems, so this one is the reference",
    "previous": "there is no earlier complete run of this cell",
}


def keyed(keys: Iterable[str], counts: Counts) -> Keyed:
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
    if reference.figure is not None:
        tonight = _tonight(run, by_vote=False)
        return (FigureGap.of(reference.figure, tonight), task_ids(run)) if run.distinct.keys else None
    if reference.votes is None:  # a history or a file, which has one kind of counts
        by_vote, stored = reference.by_vote or run.grading.stops_early, reference.counts
    else:
        by_vote = reference.by_vote or run.scored_by_vote
        stored = reference.votes if by_vote else reference.counts
    places = {key: place for place, key in enumerate(run.distinct.keys)}
    if not stored.keys() <= places.keys():
        raise InputError(f"the run's {LOCK} is damaged: its reference has problems that the run lacks")
    shared, ids = [places[key] for key in stored], task_ids(run)
    gap = Gap(stored_counts(stored, complete=reference.complete), _tonight(run, by_vote=by_vote)[shared])
    return gap, [ids[place] for place in shared]


def _is_cut_short(run: Run) -> bool:
    """Whether a time limit has left no fair draw. Two runs that a user names are compared as they are."""
    gating = run.lock.gating
    if not (gating and gating.baseline) or (
        gating.baseline != "previous" and gating.reference and gating.reference.votes
    ):
        return False
    return run.ran_out_of_time


def _tonight(run: Run, *, by_vote: bool) -> Counts:
    return count(run, by_vote=by_vote, late_is_missing=_is_cut_short(run))


def looks_of(lock: Lock) -> Looks:
    gating = lock.gating
    wobble = gating.reference.wobble if gating and gating.reference else None
    return Looks(lock.settings.margin, lock.most_samples, gating.cells if gating else 1, wobble or 0.0)


def nightly_rule(lock: Lock, cells: int | None = None) -> Rule:
    """The rule by which a history takes in its nights. `cells` is for a lock that has no gate yet."""
    return Rule(lock.settings.margin, cells or (lock.gating.cells if lock.gating else 1), nightly=True)


def rule_of(lock: Lock) -> Rule:
    gating = lock.gating
    assert gating
    if gating.until == "verdict":
        return looks_of(lock).rule(lock.settings.samples)
    if gating.baseline == "history":
        return nightly_rule(lock)
    rule = Rule(lock.settings.margin, gating.cells)
    is_run = gating.reference and gating.reference.votes is not None
    return rule if is_run else replace(rule, significance=SIGNIFICANCE_OF_A_BUILD)


def judge(runs: Sequence[Run], family: int | None = None) -> list[CellVerdict]:
    """The verdicts of cells that are gated together, by their locks and journals alone.

    So they come out the same at any later time. `family` is the number of cells, where these are only some.
    """
    gaps = {run: found for run in runs if (found := gap_of(run))}
    cells = {run: _unjudged(run) for run in runs}
    for rule, group in grouped(gaps, lambda run: rule_of(run.lock)).items():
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
    if _is_cut_short(run):
        reason = "the time limit skipped samples, and those that finished are no fair draw"
        return structs.replace(cell, verdict="inconclusive", reason=reason)
    baseline = gating.baseline if gating else None
    cell = structs.replace(cell, reason=_NO_REFERENCE.get(baseline, f"{baseline} has no such cell"))
    is_unlabelled = run.lock.name.startswith(str(run.settings.model))  # a sweep then labels it by its model
    if baseline in ("history", "previous") and is_unlabelled:
        return cell.with_reason("a model whose name changes from night to night needs a --label")
    return cell


def _what_is_missing(run: Run) -> str:
    ledger = run.ledger
    rows = [slot // ledger.samples for slot, s in enumerate(run.standings) if s.is_open or s.check_due]
    where = f", all of problem {run.problems[rows[0]].id}" if len(set(rows)) == 1 else ""
    return f"{len(rows):,} of {len(ledger.standings):,} samples are missing{where}"


def _judged(run: Run, cell: CellVerdict, judgement: Judgement, gap: Gap, ids: Sequence[str]) -> CellVerdict:
    gating = run.lock.gating
    assert gating and gating.reference
    reference, verdict = gating.reference, judgement.verdict
    if cell.verdict == "inconclusive" and verdict != "regression":
        return cell
    if reference.unlike and verdict == "pass":
        verdict = "inconclusive"
    cell = structs.replace(
        cell,
        baseline=reference.words,
        baseline_folder=reference.folder,
        baseline_score=gap.base.score if reference.complete else None,
        changed=reference.changed,
        edited=bool(reference.edited),
        wobble=reference.wobble,
        behaviour=judge_behaviour(reference.signature or Signature(), run.signature, reference.words),
    )
    if cell.verdict in ("incomplete", "inconclusive"):
        lacking = cell.reason if cell.verdict == "incomplete" else "the time limit skipped samples"
        reason = f"{lacking}, and even right answers could not save it"
        return structs.replace(cell, verdict=verdict, reason=reason) if verdict == "regression" else cell
    if not reference.complete:
        return structs.replace(cell, verdict=verdict, reason="its baseline is incomplete")
    # A night under other settings cannot deepen a history, which it joins only by passing.
    is_ours = gating.baseline == "previous" or (gating.baseline == "history" and not reference.edited)
    deepens = is_ours and gating.until == "verdict" and not reference.unlike
    shown = looks_of(run.lock).verdict(gap, run.settings.samples, deep=gating.deep) if deepens else verdict
    return structs.replace(
        cell,
        verdict=shown,
        reason=_why_undecided(run, shown, gap),
        difference=judgement.difference,
        lower_bound=judgement.lower_bound,
        p_value=judgement.p_value,
        detectable_drop=detectable_drop(gap, rule_of(run.lock)),
        moved=moves(gap, ids, gap.moved[:_MOST_MOVED]),
    )


def _why_undecided(run: Run, verdict: GateVerdict, gap: Gap) -> str | None:
    if verdict == "ungated":
        return "its reference was too thin to tell, and this night deepens it"
    if verdict != "inconclusive":
        return None
    gating = run.lock.gating
    assert gating and gating.reference
    if gating.reference.unlike:
        return "selected answers can show a fall from a reference of samples, but cannot rule one out"
    if run.scored_by_vote or gating.reference.by_vote:
        remedy = "where samples are skipped, a problem counts as one sample"
    elif 2 * gap.base.taken.sum() <= gap.new.taken.sum():
        remedy = "its reference has too few samples; if this run is sound, aimo accept makes it one"
    elif gating.until == "verdict":
        remedy = "raise --samples"
    else:
        remedy = "--until verdict takes as many samples as it needs"
    return f"a drop of more than the margin is not ruled out; {remedy}"


def _unless_capped(cell: CellVerdict, run: Run) -> CellVerdict:
    """The verdict, or `incomplete` if the cost cap ended the night before it could decide."""
    if not run.is_short_of_aim or cell.verdict in ("pass", "regression"):
        return cell
    reason = "the cost cap ended it before it could decide; raise --max-cost"
    return structs.replace(cell, verdict="incomplete", reason=reason)


def concluded(cells: Sequence[CellVerdict], settings: Settings, missing: Sequence[str] = ()) -> Gate:
    """The night's record, with which of its cells fail the command."""
    cells = [_failing(cell, settings) for cell in cells]
    return Gate(
        verdict=worst((cell.verdict for cell in cells), missing),
        fails=any(cell.fails for cell in cells) or bool(missing and settings.fail_on == "inconclusive"),
        margin=settings.margin,
        cells=tuple(cells),
        missing=tuple(missing),
    )


def _failing(cell: CellVerdict, settings: Settings) -> CellVerdict:
    fails = cell.verdict in ("regression", "incomplete", settings.fail_on)
    if cell.verdict == "regression" and cell.nights_running < settings.confirm:
        cell, fails = cell.with_reason(f"it fails only after {settings.confirm} nights running"), False
    return structs.replace(cell, fails=fails or (settings.fail_on_change and cell.has_changed))


def verdict_faults(run: Run) -> list[str]:
    """How a run's stored verdict differs from the one that its lock and its journal give."""
    gating, stored = run.lock.gating, run.verdict
    gate = run.sweep.written_gate if run.sweep and run.sweep.written_gate else run.gate
    if not (gate and stored):
        is_due = gating and gating.reference and run.totals.complete and not run.sweep
        return [f"there is no {GATE} to match; continuing the run writes it"] if is_due else []
    if gate.verdict != (of_cells := worst((cell.verdict for cell in gate.cells), gate.missing)):
        return [f"{GATE} says {gate.verdict!r}, but its cells give {of_cells!r}"]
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
    is_undecided_today = due[0].verdict == "inconclusive" and asked_less_of_verdicts(gate.format)
    if is_undecided_today and (run.ran_out_of_time or _is_close(stored.difference, due[0].difference)):
        return []
    return [f"{said}, but the lock and the journal give {verdict_words(due[0])!r}"]


def _is_close(one: float | None, other: float | None) -> bool:
    return one is other if one is None or other is None else math.isclose(one, other, abs_tol=1e-9)
