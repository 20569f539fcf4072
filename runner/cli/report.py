"""`aimo report`."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from runner.cli.console import Exit, show, warn
from runner.cli.flags import run_path
from runner.config.settings import Settings
from runner.planning.outputs import check_outputs, inputs_of
from runner.reports.html import write_report
from runner.runs.finder import open_all, runs_of, with_samples
from runner.runs.folder import REPORT
from runner.runs.guard import check_own

SETTINGS = ("keep_order",)
EXAMPLES = ("aimo report runs/* --output report.html",)


def add_operands(parser: ArgumentParser) -> None:
    parser.add_argument(
        "runs", metavar="RUN", nargs="+", type=run_path, help="runs, sweeps or folders of them"
    )
    parser.add_argument("--output", metavar="FILE", default=SUPPRESS, help=f"the page (default: {REPORT})")


def command(arguments: Namespace, flags: dict[str, Any]) -> Exit:
    stored = open_all(arguments.runs)
    runs, warnings = with_samples(stored, has_trend=True)
    pruned = [run for run in runs_of(stored) if run.has_lost_journal]
    if "output" not in flags:
        check_own([Path(REPORT)], "output")
    output = flags.setdefault("output", REPORT)
    settings = Settings(**flags)
    check_outputs(settings, inputs_of([*runs, *pruned]), forms=(".html", ".htm"), rewrites=[REPORT])
    warn(warnings)
    write_report(runs, Path(output), keep_order=settings.keep_order, pruned=pruned)
    show(output)
    return Exit.COMPLETE
