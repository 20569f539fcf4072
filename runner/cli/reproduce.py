"""`aimo reproduce`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from runner.actions.audit import audit
from runner.cli.console import Exit, show
from runner.cli.flags import run_path
from runner.config.roles import Role
from runner.config.settings import named
from runner.core.errors import InputError
from runner.planning.invocation import configured
from runner.planning.plan import make_plan
from runner.runs.finder import open_run, open_stored
from runner.runs.folder import RESULTS
from runner.runs.lock import LOCK
from runner.runs.run import Run, Sweep

SETTINGS = {*named(Role.LIVE), "dry_run"}
EXAMPLES = (
    "aimo reproduce runs/first",
    "aimo reproduce runs/first --live --dry-run",
    "aimo reproduce runs/first --live --base-url http://localhost:8000/v1",
)


def add_operands(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=run_path, help="a run or, offline, a sweep")
    about = "sample the locked config afresh; the flags below apply to that"
    parser.add_argument("--live", action="store_true", help=about)


def command(arguments: Namespace, flags: dict[str, Any]) -> Exit:
    if arguments.live:
        return _live(open_run(arguments.run), flags)
    if flags:
        raise InputError(f"--{next(iter(flags)).replace('_', '-')} applies only with --live")
    stored = open_stored(arguments.run)
    sweep = stored if isinstance(stored, Sweep) else None
    return max(_offline(folder, sweep) for folder in stored.run_folders)


def _offline(folder: Path, sweep: Sweep | None) -> Exit:
    found = audit(folder, sweep)
    if found.faults:
        show("\n  ".join([f"{folder} does NOT reproduce:", *found.faults]))
    else:
        show(f"{folder} reproduces: the hashes hold, and its journal gives the values in {RESULTS}.")
    for line in found.notes:
        show(f"  Note: {line}")
    return Exit.REGRESSION if found.faults else Exit.COMPLETE


def _live(original: Run, flags: dict[str, Any]) -> Exit:
    from runner.actions.work import prepare_run
    from runner.cli.eval import evaluate
    from runner.comparison.pair import compare_runs
    from runner.reports.comparison import comparison_text
    from runner.scoring.significance import SIGNIFICANCE

    folder = original.folder
    if not original.totals.complete or original.totals.pass_rate is None:
        raise InputError(f"{folder} is incomplete or ungraded, so it has no score to reproduce")
    plan = make_plan(*configured(folder / LOCK, flags))
    if plan.lock.run_id == original.lock.run_id:
        raise InputError("--run-dir: the fresh samples need a folder of their own")
    if (status := evaluate(prepare_run(plan))) != Exit.COMPLETE or plan.settings.dry_run:
        return status
    comparison = compare_runs(original, Run(plan.folder), plan.settings.margin)
    if comparison.echoed:
        verdict = "Inconclusive: the replies are the original's word for word, so they are no fresh samples."
        show(f"\n{comparison_text(comparison, gate=False)}\n\n{verdict}")
        return Exit.INCONCLUSIVE
    within = comparison.p_value >= SIGNIFICANCE
    verdict = (
        "Reproduces: the score is within noise" if within else "Does NOT reproduce: the gap is beyond noise"
    )
    show(
        f"\n{comparison_text(comparison, gate=False)}\n\n{verdict} (two-sided p = {comparison.p_value:.3g})."
    )
    return Exit.COMPLETE if within else Exit.REGRESSION
