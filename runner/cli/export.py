"""`aimo export`."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from runner.cli.console import Exit, show, warn
from runner.cli.flags import run_path, runs_under
from runner.config.settings import Settings
from runner.core.errors import InputError
from runner.planning.outputs import check_outputs
from runner.reports.export import TABLE_FORMS, check_table_path, write_table
from runner.reports.text import counted
from runner.runs.folder import run_folders
from runner.runs.guard import stored_input_keys
from runner.runs.journal import has_lost_journal
from runner.runs.stored import StoredRun

SETTINGS = ()
EXAMPLES = ("aimo export runs/* --output samples.parquet", "aimo export latest --output samples.csv --text")


def add_operands(parser: ArgumentParser) -> None:
    parser.add_argument(
        "runs", metavar="RUN", nargs="+", type=run_path, help="runs, sweeps or folders of them"
    )
    parser.add_argument("--output", metavar="FILE", required=True, help="a .csv, .jsonl or .parquet file")
    parser.add_argument("--text", action="store_true", help="add each sample's response and reasoning")


def command(arguments: Namespace, flags: dict[str, Any]) -> Exit:
    if not flags.get("output"):
        raise InputError("--output needs a file's name")
    check_table_path(output := Path(flags["output"]))
    paths = runs_under(arguments.runs)
    folders = list({f.resolve(): f for path in paths for f in run_folders(path)}.values())
    inputs = {key for folder in folders for key in stored_input_keys(folder, StoredRun(folder).lock)}
    check_outputs(Settings(**flags), inputs, forms=TABLE_FORMS)
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Arrow's own keeps what it frees
    count = write_table(output, partial(_rows, folders, arguments.text), text=arguments.text)
    show(f"{output}: {counted(count, 'sample')} from {counted(len(folders), 'run')}")
    return Exit.COMPLETE


def _rows(folders: Sequence[Path], text: bool) -> Iterator[dict[str, Any]]:
    for folder in folders:
        if text and has_lost_journal(folder):
            warn([f"{folder} has no journal, so its rows have no text"])
        yield from map(dict, StoredRun(folder).samples(text=text))
