"""`aimo accept`."""

from argparse import ArgumentParser, Namespace
from typing import Any

from runner.cli.console import Exit, show, warn
from runner.cli.flags import run_path
from runner.core.errors import InputError
from runner.core.words import percent
from runner.gate.night import accept
from runner.runs.finder import open_stored

SETTINGS = ()
EXAMPLES = ("aimo accept runs/second",)


def add_operands(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=run_path, help="a run, a sweep, or one cell of a sweep")


def command(arguments: Namespace, flags: dict[str, Any]) -> Exit:
    runs = open_stored(arguments.run).runs
    accepted = list(zip(runs, accept(runs), strict=True)) if runs else []
    why = "is incomplete, ungraded or cut short by a time limit, so it has no level to accept"
    if all(score is None for _, score in accepted):
        raise InputError(f"{arguments.run} {why}")
    for run, score in accepted:
        if score is None:
            warn([f"{run.folder} {why}"])
        else:
            show(f"{run.folder}: the history of {run.lock.name} starts again here, at {percent(score)}")
    return Exit.COMPLETE
