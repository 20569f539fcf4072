"""`aimo sweep`."""

from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from typing import Any

from runner.cli.compare import gate
from runner.cli.console import Exit, note, show, warn
from runner.cli.flags import user_path
from runner.cli.running import note_how_to_continue, run_plans
from runner.config.settings import NAMES
from runner.evaluation.baselines import sweep_baseline
from runner.evaluation.dry_run import dry_run
from runner.evaluation.publishing import claimed_sweep, publish
from runner.evaluation.sweep import SweepPlan, plan_sweep
from runner.reports.text import counted
from runner.store.folder import REPORT

SETTINGS = set(NAMES) - {"submission"}
EXAMPLES = (
    "aimo sweep configs/providers.toml --dry-run",
    "aimo sweep configs/nightly.toml --baseline previous",
)


def add_operands(parser: ArgumentParser) -> None:
    parser.usage = "aimo sweep CONFIG [options]"
    parser.add_argument("config", metavar="CONFIG", type=user_path, help="a TOML file; flags win")


def command(arguments: Namespace, flags: dict[str, Any]) -> Exit:
    sweep = plan_sweep(arguments.config, flags)
    warn(warning for plan in sweep.plans for warning in plan.warnings)
    baseline = sweep_baseline(sweep, warn)
    if sweep.settings.dry_run:
        show(dry_run(sweep.plans))
        return Exit.COMPLETE
    status = _run(sweep)
    if status != Exit.COMPLETE:
        note_how_to_continue(sweep.folder)
    if baseline is None or status == Exit.INTERRUPTED:
        return status
    # The finished cells are compared even beside a dead one, but an unfinished sweep never passes.
    verdict = gate(baseline, sweep.folder, sweep.settings.margin)
    return status or verdict


def _run(sweep: SweepPlan) -> Exit:
    with ExitStack() as held:

        def begin() -> None:
            held.enter_context(claimed_sweep(sweep))
            note(f"Sweep folder: {sweep.folder} ({counted(len(sweep.plans), 'cell')})")

        ended, status = run_plans(sweep.plans, begin)
        for end in ended:
            if end.halt:
                note(f"error: {end.plan.folder.name}: {end.halt}")
        if all(end.stored for end in ended):
            show(f"{publish(sweep, ended).text()}\n\nReport: {sweep.folder / REPORT}")
    return status
