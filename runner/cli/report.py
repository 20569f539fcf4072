"""`aimo report`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from runner.cli.console import Exit, show, warn
from runner.cli.flags import run_path, runs_under
from runner.config.settings import Settings
from runner.evaluation.outputs import check_outputs, input_files
from runner.reports.html import write_report
from runner.reports.html.opening import open_runs
from runner.store.folder import REPORT

SETTINGS = ("keep_order",)
EXAMPLES = ("aimo report runs/* --output report.html",)


def add_operands(parser: ArgumentParser) -> None:
    parser.add_argument(
        "runs", metavar="RUN", nargs="+", type=run_path, help="runs, sweeps or folders of them"
    )
    parser.add_argument(
        "--output", metavar="FILE", default="report.html", help="the page (default: report.html)"
    )


def command(arguments: Namespace, flags: dict[str, Any]) -> Exit:
    runs, warnings = open_runs(runs_under(arguments.runs))
    inputs = {name for run in runs for name in input_files(run.settings)}
    settings = Settings(**flags)
    check_outputs(settings, inputs=inputs, rewrites=REPORT)
    warn(warnings)
    write_report(runs, Path(flags["output"]), keep_order=settings.keep_order)
    show(flags["output"])
    return Exit.COMPLETE
