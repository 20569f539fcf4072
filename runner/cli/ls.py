"""`aimo ls`."""

import sys
from argparse import ArgumentParser, Namespace
from typing import Any

from runner.cli.console import Exit, show, show_json, terminal_width, warn
from runner.cli.flags import run_path
from runner.reports.listing import as_json, listed_fields, listing_text
from runner.runs.folder import RUNS
from runner.runs.status import statuses_at

SETTINGS = ()
EXAMPLES = ("aimo ls", "aimo ls latest --json")


def add_operands(parser: ArgumentParser) -> None:
    about = "a folder of runs, or a sweep for its cells (default: runs)"
    parser.add_argument("folder", metavar="DIR", nargs="?", type=run_path, default=RUNS, help=about)
    parser.add_argument("--json", action="store_true", help="print JSON")


def command(arguments: Namespace, flags: dict[str, Any]) -> Exit:
    folder = arguments.folder
    found = [] if folder == RUNS and not folder.exists() else statuses_at(folder)
    warn(one.error for listed in found for one in (listed, *listed.cells) if one.error)
    if arguments.json:
        show_json(as_json(list(map(listed_fields, found))))
    elif found:
        show(listing_text(found, terminal_width(sys.stdout)))
    else:
        show(f"There are no runs under {folder}/.")
    return Exit.COMPLETE
