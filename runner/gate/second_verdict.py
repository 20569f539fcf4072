"""A verdict is given once: a folder that has one is gated again only if it takes more samples."""

from collections.abc import Sequence
from pathlib import Path

from runner.core.errors import InputError
from runner.pipeline.pipeline import has_open_samples
from runner.planning.plan import Plan
from runner.runs.folder import UNTOLD
from runner.runs.gate_file import read_gate


def refuse_second_verdict(folder: Path, plans: Sequence[Plan]) -> None:
    """Refuse to judge again what has been judged, or a CI job that reuses a folder would test nothing."""
    if not any(plan.earlier for plan in plans) or not (gate := read_gate(folder)):
        return
    verdicts = {cell.folder: cell.verdict for cell in gate.cells}
    if "incomplete" in verdicts.values() or (folder / UNTOLD).exists():
        return
    for plan in plans if all(plan.earlier for plan in plans) else ():  # a new cell renews no other's verdict
        verdict = verdicts.get("." if plan.folder == folder else plan.folder.name)
        is_decided = plan.settings.until == "verdict" and verdict in ("pass", "regression")
        if verdict is None or _takes_samples(plan, is_decided=is_decided):
            return
    raise InputError(
        f"{folder} already has its verdict ({gate.verdict}), which would be given again with no new sample. "
        f"To gate the model as it is now, use a new run folder. To see that verdict: aimo show {folder}"
    )


def _takes_samples(plan: Plan, *, is_decided: bool) -> bool:
    assert plan.earlier
    if plan.settings.samples > plan.earlier.most_samples and not is_decided:
        return True
    run = plan.at_samples(plan.earlier.settings.samples).stored_run()
    return not run.totals.complete or run.is_short_of_aim or has_open_samples(run)
