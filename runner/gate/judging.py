"""The gate's verdict on runs that have ended."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from msgspec import structs

from runner.comparison.pair import Comparison, compare_runs, judged_together
from runner.core.errors import InputError, StorageError
from runner.gate.baselines import Baseline, Baselines
from runner.gate.remembering import remember
from runner.gate.verdicts import judge, largest_moves, unjudged, unless_capped
from runner.runs.folder import night_folder
from runner.runs.gate_file import CellVerdict, Moved
from runner.runs.run import Run

_NO_BASELINE = {
    None: "no baseline was given",
    "previous": "there is no earlier complete run of this cell",
}


@dataclass(frozen=True)
class Judged:
    cells: list[CellVerdict]
    comparisons: dict[str, Comparison]  # by folder name, for cells that were held to one run at one look
    unwritten: list[str]  # why histories lack tonight


def judge_all(runs: Sequence[Run], baselines: Baselines) -> Judged:
    cells, comparisons, unwritten = {}, {}, []
    reason = _NO_BASELINE.get(baselines.name, f"{baselines.name} has no such cell")
    for run, baseline in zip(runs, baselines.cells, strict=True):
        gating, name = run.lock.gating, run.folder.name
        if gating and gating.history:
            cells[name] = _recounted(run, baseline) if baseline.recounted else judge(run)
            try:
                cells[name] = remember(run, cells[name], baseline.history)
            except (StorageError, InputError) as error:
                unwritten.append(str(error))
                streak = baseline.history.nights_running if baseline.history else 0
                cells[name] = _with_streak(cells[name], replace(baseline, nights_running=streak))
        elif gating and gating.reference:
            cells[name] = _with_streak(judge(run), baseline)
        elif baseline.run:
            try:
                comparisons[name] = compare_runs(baseline.run.open(), run, run.settings.margin)
            except InputError as error:
                cells[name] = _not_compared(run, str(error), named=baselines.name != "previous")
        else:
            cells[name] = unjudged(run, reason)
    comparisons = judged_together(comparisons)
    for run, baseline in zip(runs, baselines.cells, strict=True):
        if comparison := comparisons.get(run.folder.name):
            cells[run.folder.name] = _with_streak(_compared(run, comparison, baseline), baseline)
    verdicts = [_with_caveats(unless_capped(cells[run.folder.name], run), run) for run in runs]
    return Judged(verdicts, comparisons, unwritten)


def _recounted(run: Run, baseline: Baseline) -> CellVerdict:
    """One selected answer a problem can show a fall, but seldom rules one out."""
    change = f"early stop was turned {'on' if run.grading.stops_early else 'off'}"
    with suppress(InputError):
        comparison = baseline.run and compare_runs(baseline.run.open(), run, run.settings.margin)
        if comparison and comparison.verdict == "regression":
            return _compared(run, comparison, replace(baseline, changed=(change,)))
    return unjudged(run, f"{change}, so this night becomes its reference")


def _with_caveats(cell: CellVerdict, run: Run) -> CellVerdict:
    """A webhook or a JUnit file may be all that is read, and the fall may be the host's doing."""
    if cell.verdict != "regression" or not (caveats := run.totals.caveats):
        return cell
    kinds = ", ".join(caveat.kind.replace("_", " ") for caveat in caveats)
    return structs.replace(cell, reason="; ".join(filter(None, (cell.reason, f"see its caveats: {kinds}"))))


def _with_streak(cell: CellVerdict, baseline: Baseline) -> CellVerdict:
    return structs.replace(
        cell, nights_running=(baseline.nights_running + 1) * (cell.verdict == "regression")
    )


def _not_compared(run: Run, why: str, *, named: bool) -> CellVerdict:
    """The user who names a baseline expects every cell to be held to it."""
    cell = unjudged(run, why)
    return structs.replace(cell, verdict="inconclusive") if named and cell.verdict == "ungated" else cell


def _compared(run: Run, comparison: Comparison, baseline: Baseline) -> CellVerdict:
    assert baseline.run
    cell = structs.replace(
        unjudged(run, ""), baseline=night_folder(baseline.run.folder).name, changed=baseline.changed
    )
    if cell.verdict == "incomplete":
        return structs.replace(cell, verdict="regression") if comparison.verdict == "regression" else cell
    if not comparison.base.complete:
        return structs.replace(cell, verdict=comparison.verdict, reason="its baseline is incomplete")
    pairs = ((move.task_id, move.counts) for move in comparison.moved)
    return structs.replace(
        cell,
        verdict=comparison.verdict,
        reason=None,
        difference=comparison.difference,
        baseline_score=comparison.base.score,
        lower_bound=comparison.lower_bound,
        p_value=comparison.adjusted_p_value,
        moved=largest_moves(
            Moved(name, p.base_right / p.base_samples, p.new_right / p.new_samples) for name, p in pairs
        ),
    )
