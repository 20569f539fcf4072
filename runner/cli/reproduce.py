"""`aimo reproduce`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from runner.actions.audit import audit
from runner.cli.console import VERDICT_EXITS, Exit, show
from runner.cli.flags import run_path
from runner.config.roles import Role
from runner.config.settings import named
from runner.config.validate import flag_of
from runner.core.errors import InputError
from runner.planning.invocation import configured
from runner.planning.plan import make_plan
from runner.runs.finder import open_run, open_stored, stands_for_folder
from runner.runs.folder import RESULTS, has_problems
from runner.runs.lock import LOCK
from runner.runs.run import Run, Sweep

SETTINGS = {*named(Role.LIVE), "dry_run", "samples", "margin", "until", "model", "fail_on_change"}
HELP = {
    "model": "the model, if it now has another name than in the run",
    "samples": "samples per problem (default: the run's)",
    "margin": "the gap in accuracy that still counts as the same score (default: the run's)",
    "run_dir": "a folder for the fresh samples",
}
EXAMPLES = (
    "aimo reproduce runs/first",
    "aimo reproduce runs/first --live --dry-run",
    "aimo reproduce runs/first --live --base-url http://localhost:8000/v1",
)


def add_operands(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=run_path, help="a run or, without --live, a sweep")
    about = "take fresh samples under the run's settings, and compare; the flags below need this"
    parser.add_argument("--live", action="store_true", help=about)


def command(arguments: Namespace, flags: dict[str, Any]) -> Exit:
    if arguments.live:
        return _live(_original(arguments.run), flags)
    if flags:
        raise InputError(f"{flag_of(next(iter(flags)))} applies only with --live")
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


def _original(path: Path) -> Run:
    if (
        path.suffix == ".json"
        and path.is_file()
        and not (stands_for_folder(path) and has_problems(path.parent))
    ):
        raise InputError(
            f"{path} alone has no samples, and so no score to reproduce. `aimo eval {path}` takes a lock's "
            "config afresh, and with a figure such as `--baseline 79%` holds it to a published score"
        )
    original = open_run(path)
    if not original.totals.complete or original.totals.pass_rate is None:
        raise InputError(f"{original.folder} is incomplete or ungraded, so it has no score to reproduce")
    return original


def _live(original: Run, flags: dict[str, Any]) -> Exit:
    from runner.actions.work import prepare_run
    from runner.cli.eval import evaluate
    from runner.comparison.pair import compare_runs
    from runner.gate.reproduction import reproduction
    from runner.reports.comparison import comparison_text

    fails_on_change = flags.pop("fail_on_change", False)
    if flags.get("until") == "verdict":
        flags["baseline"] = str(original.folder.absolute())
    plan = make_plan(*configured(original.folder / LOCK, flags))
    if plan.lock.run_id == original.lock.run_id:
        raise InputError("--run-dir: the fresh samples need a folder of their own")
    status = evaluate(prepare_run(plan, both_ways=True), shows_gate=False)
    if status not in VERDICT_EXITS.values() or plan.settings.dry_run:
        return status
    fresh = Run(plan.folder)
    comparison = compare_runs(original, fresh, plan.settings.margin)
    verdict, words = reproduction(original, fresh, is_echo=comparison.echoed)
    show(f"\n{comparison_text(comparison, gate=False)}\n\n{words}")
    has_changed = comparison.behaviour.verdict == "changed"
    return Exit.REGRESSION if fails_on_change and has_changed else VERDICT_EXITS[verdict]
