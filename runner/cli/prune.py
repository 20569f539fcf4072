"""`aimo prune`."""

import math
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import Any

from runner.archive.pruning import Pruner, baselines_in_use
from runner.cli.console import Exit, show
from runner.cli.flags import run_path

SETTINGS = ()
EXAMPLES = ("aimo prune runs", "aimo prune runs --older-than 90 --dry-run")

_SECONDS_PER_DAY = 86_400


def add_operands(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=run_path, help="a run, a sweep, or a folder of them")
    about = "also DELETE the replies of complete runs older than this; their scores are kept"
    parser.add_argument("--older-than", metavar="DAYS", type=days, help=about)
    parser.add_argument("--dry-run", action="store_true", help="say what would be done, and do nothing")


def days(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise ArgumentTypeError(f"{text!r} is not a number of days, 0 or more")
    return float(text)


def command(arguments: Namespace, flags: dict[str, Any]) -> Exit:
    age, dry_run = arguments.older_than, arguments.dry_run
    pruner = Pruner(dry_run)
    if age is not None:
        pruner = Pruner(dry_run, time.time() - age * _SECONDS_PER_DAY, baselines_in_use(arguments.folder))
    before = after = 0
    for pruned in pruner.prune(arguments.folder):
        if pruned.left_because:
            show(f"{pruned.folder}: left alone: {pruned.left_because}")
        elif pruned.actions:
            sizes = f"{_size(pruned.before)} to {_size(pruned.after)}"
            show(f"{pruned.folder}: {'would ' * dry_run}{', '.join(pruned.actions)} ({sizes})")
            before, after = before + pruned.before, after + pruned.after
    verb = "Would go" if dry_run else "Went"
    show(f"{verb} from {_size(before)} to {_size(after)}." if before else "Nothing to prune.")
    return Exit.COMPLETE


def _size(count: int) -> str:
    unit, scale = ("GB", 10**9) if count >= 10**9 else ("MB", 10**6) if count >= 10**6 else ("kB", 10**3)
    return f"{count / scale:,.1f} {unit}"
