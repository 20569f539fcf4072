"""`aimo prune`."""

import math
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any

from runner.cli.console import Exit, show
from runner.cli.flags import run_path
from runner.runs.pruner import Pruned, Pruner, baselines_in_use

SETTINGS = ()
EXAMPLES = ("aimo prune runs", "aimo prune runs --older-than 90 --dry-run")

_SECONDS_PER_DAY = 86_400


def add_operands(parser: ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=run_path, help="a run, a sweep, or a folder of them")
    about = "also DELETE the replies of complete runs older than this; their scores are kept"
    parser.add_argument("--older-than", metavar="DAYS", type=_days, help=about)
    parser.add_argument("--dry-run", action="store_true", help="say what would be done, and do nothing")


def _days(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise ArgumentTypeError(f"{text!r} is not a number of days, 0 or more")


def command(arguments: Namespace, flags: dict[str, Any]) -> Exit:
    age, dry_run = arguments.older_than, arguments.dry_run
    pruner = Pruner(dry_run)
    if age is not None:
        pruner = Pruner(dry_run, time.time() - age * _SECONDS_PER_DAY, baselines_in_use(arguments.folder))
    before = after = deeds = 0
    for (folder, actions, left_because), alike in groupby(pruner.prune(arguments.folder), _deed):
        if left_because:
            show(f"{folder}: left alone: {left_because}")
        elif actions:
            group = list(alike)
            had, has = sum(one.before for one in group), sum(one.after for one in group)
            done = f"would {', '.join(actions)}" if dry_run else ", ".join(map(_past, actions))
            where = f"{folder}, each of {len(group):,} cells" if group[1:] else group[0].folder
            show(f"{where}: {done} ({_size(had)} to {_size(has)})")
            before, after, deeds = before + had, after + has, deeds + 1
    verb = "Would go" if dry_run else "Went"
    show(f"{verb} from {_size(before)} to {_size(after)}." if deeds else "Nothing to prune.")
    return Exit.COMPLETE


def _deed(pruned: Pruned) -> tuple[Path, tuple[str, ...], str | None]:
    """A key that is equal for the cells of one sweep that were treated alike, which share a line."""
    return pruned.folder.parent if pruned.is_cell else pruned.folder, pruned.actions, pruned.left_because


def _past(action: str) -> str:
    verb, _, rest = action.partition(" ")
    return f"{verb.removesuffix('e')}ed {rest}"


def _size(count: int) -> str:
    unit, scale = ("GB", 10**9) if count >= 10**9 else ("MB", 10**6) if count >= 10**6 else ("kB", 10**3)
    return f"{count / scale:,.1f} {unit}"
