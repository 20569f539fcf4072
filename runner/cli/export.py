"""`aimo export`."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, get_args

from runner.cli.console import Exit, show, warn
from runner.cli.flags import run_path
from runner.config.settings import Settings
from runner.core.errors import InputError
from runner.core.records import Outcome
from runner.core.words import counted
from runner.planning.outputs import check_outputs, inputs_of
from runner.reports.export import TABLE_FORMS, check_table_path, write_table
from runner.runs.finder import open_all, runs_of
from runner.runs.run import Run

SETTINGS = ()
EXAMPLES = (
    "aimo export runs/* --output samples.parquet",
    "aimo export latest --output train.jsonl --text --outcome correct",
)


def add_operands(parser: ArgumentParser) -> None:
    parser.add_argument(
        "runs", metavar="RUN", nargs="+", type=run_path, help="runs, sweeps or folders of them"
    )
    parser.add_argument("--output", metavar="FILE", required=True, help="a .csv, .jsonl or .parquet file")
    parser.add_argument("--text", action="store_true", help="add the problem, the reply and the conversation")
    parser.add_argument(
        "--outcome",
        action="append",
        choices=get_args(Outcome),
        metavar="OUTCOME",
        help=f"keep only such samples; may be repeated. One of {', '.join(get_args(Outcome))}",
    )


def command(arguments: Namespace, flags: dict[str, Any]) -> Exit:
    if not flags.get("output"):
        raise InputError("--output needs a file's name")
    check_table_path(output := Path(flags["output"]))
    runs = runs_of(open_all(arguments.runs))
    folders = [run.folder for run in runs]
    check_outputs(Settings(**flags), inputs_of(runs), forms=TABLE_FORMS)
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Arrow's own keeps what it frees
    count = write_table(
        output, partial(_rows, folders, arguments.text, arguments.outcome), text=arguments.text
    )
    show(f"{output}: {counted(count, 'sample')} from {counted(len(folders), 'run')}")
    return Exit.COMPLETE


def _rows(folders: Sequence[Path], text: bool, outcomes: Sequence[str] | None) -> Iterator[dict[str, Any]]:
    for folder in folders:
        run = Run(folder)  # opened anew, so that one ledger is held at a time
        if not run.has_lost_journal:
            warn(run.warnings())
        elif text:
            warn([f"{folder} has no journal, so its rows have no replies"])
        yield from (dict(row) for row in run.samples(text=text) if not outcomes or row["outcome"] in outcomes)
