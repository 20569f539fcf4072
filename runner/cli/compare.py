"""`aimo compare`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from runner.cli.console import VERDICT_EXITS, Exit, show, show_json, warn
from runner.cli.flags import run_path
from runner.comparison.board import make_board
from runner.comparison.pair import Comparison, SweepComparison, compare, refuse_copies
from runner.config.settings import Settings
from runner.core.errors import InputError
from runner.reports.comparison import comparison_text, sweep_comparison_text
from runner.reports.leaderboard import board_text
from runner.reports.listing import as_json
from runner.runs.finder import open_stored, with_samples
from runner.runs.run import Run

SETTINGS = ("margin", "keep_order", "fail_on_change")
EXAMPLES = (
    "aimo compare runs/first runs/second",
    "aimo compare runs/first runs/second --gate --margin 0.1 --json",
    "aimo compare runs/first runs/host-a runs/host-b",
)


def add_operands(parser: ArgumentParser) -> None:
    parser.add_argument(
        "base", metavar="BASE", type=run_path, help="a run, or a sweep, which alone is ranked"
    )
    parser.add_argument(
        "new", metavar="NEW", type=run_path, nargs="*", help="another; with more, all are ranked"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--gate", action="store_true", help="exit 1 on a regression, 4 if inconclusive")


def command(arguments: Namespace, flags: dict[str, Any]) -> Exit:
    settings = Settings(**flags)
    if len(arguments.new) != 1:
        return _rank([arguments.base, *arguments.new], arguments, keep_order=settings.keep_order)
    result = compare(open_stored(arguments.base), open_stored(arguments.new[0]), settings.margin, warn)
    if arguments.json:
        show_json(as_json(result))
    else:
        show(_text(result))
    cells = [result] if isinstance(result, Comparison) else result.cells.values()
    if settings.fail_on_change and any(cell.behaviour.verdict == "changed" for cell in cells):
        return Exit.REGRESSION
    return VERDICT_EXITS[result.verdict] if arguments.gate else Exit.COMPLETE


def _rank(paths: list[Path], arguments: Namespace, *, keep_order: bool) -> Exit:
    if arguments.gate or getattr(arguments, "fail_on_change", False):
        raise InputError(
            f"{'--gate' if arguments.gate else '--fail-on-change'} needs exactly two folders, BASE and NEW"
        )
    stored = list(map(open_stored, paths))
    if len(stored) == 1 and isinstance(stored[0], Run):
        raise InputError(f"{paths[0]} is one run; name another to compare it with, or a sweep")
    refuse_copies(*(run for one in stored for run in one.runs))
    runs, warnings = with_samples(stored)
    warn(warnings)
    board = make_board(runs, keep_order=keep_order)
    if arguments.json:
        show_json(as_json(board))
    else:
        show(board_text(board))
    return Exit.COMPLETE


def _text(result: Comparison | SweepComparison) -> str:
    return comparison_text(result) if isinstance(result, Comparison) else sweep_comparison_text(result)
