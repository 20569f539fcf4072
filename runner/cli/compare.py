"""`aimo compare`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from runner.cli.console import VERDICT_EXITS, Exit, show, show_json, warn
from runner.cli.flags import run_path
from runner.comparison.board import Board, make_board
from runner.comparison.pair import Comparison, SweepComparison, compare, refuse_copies
from runner.config.settings import Settings
from runner.core.errors import InputError
from runner.core.files import write_file
from runner.planning.outputs import BOARD_FORMS, check_outputs, inputs_of
from runner.reports.comparison import comparison_text, sweep_comparison_text
from runner.reports.leaderboard import board_file, board_text
from runner.reports.listing import as_json
from runner.runs.finder import is_collection, open_all, runs_of, with_samples
from runner.runs.run import Run, Sweep
from runner.runs.series import identities, match_cells

SETTINGS = ("margin", "keep_order", "fail_on_change")
EXAMPLES = (
    "aimo compare runs/first runs/second",
    "aimo compare runs/first runs/second --gate --margin 0.1 --json",
    "aimo compare runs/first runs/host-a runs/host-b",
    "aimo compare runs/first runs/second --output table.tex",
)


def add_operands(parser: ArgumentParser) -> None:
    parser.add_argument("base", metavar="BASE", type=run_path, help="a run, a sweep or a folder of them")
    parser.add_argument(
        "new", metavar="NEW", type=run_path, nargs="*", help="another; with more, all are ranked"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--output", metavar="FILE", help="write the leaderboard as .md, .tex, .csv or .json")
    parser.add_argument("--gate", action="store_true", help="exit 1 on a regression, 4 if inconclusive")


def command(arguments: Namespace, flags: dict[str, Any]) -> Exit:
    settings, paths = Settings(**flags), [arguments.base, *arguments.new]
    gating = "--gate" if arguments.gate else "--fail-on-change" if settings.fail_on_change else None
    is_pair = len(paths) == 2 and not any(map(is_collection, paths))
    if gating and not is_pair:
        raise InputError(f"{gating} needs exactly two runs or sweeps, BASE and NEW")
    stored = [one for path in paths for one in open_all([path])]
    if settings.output:
        check_outputs(settings, inputs_of(runs_of(stored)), forms=BOARD_FORMS)
    # Two that cannot be paired still make a table.
    if not is_pair or (settings.output and not gating and not _can_be_paired(*stored)):
        board = _ranked(stored, settings)
        if arguments.json:
            show_json(as_json(board))
        else:
            show(board_text(board))
        return Exit.COMPLETE
    result = compare(stored[0], stored[1], settings.margin, warn)
    if settings.output:
        _ranked(stored, settings)
    if arguments.json:
        show_json(as_json(result))
    else:
        show(_text(result))
    cells = [result] if isinstance(result, Comparison) else result.cells.values()
    if settings.fail_on_change and any(cell.behaviour.verdict == "changed" for cell in cells):
        return Exit.REGRESSION
    return VERDICT_EXITS[result.verdict] if arguments.gate else Exit.COMPLETE


def _can_be_paired(base: Run | Sweep, new: Run | Sweep) -> bool:
    if isinstance(base, Run) and isinstance(new, Run):
        return bool(base.distinct.shared(new.distinct)[0])
    cells = {run.folder.name: own for run, own in identities(new.runs).items()}
    return type(base) is type(new) and bool(match_cells(cells, base.runs))


def _ranked(stored: Sequence[Run | Sweep], settings: Settings) -> Board:
    """Their board, which is also written to any `output`."""
    if len(stored) == 1 and isinstance(stored[0], Run) and not settings.output:
        raise InputError(f"{stored[0].folder} is one run; name another to compare it with, or a sweep")
    refuse_copies(*(run for one in stored for run in one.runs))
    runs, warnings = with_samples(stored)
    warn(warnings)
    board = make_board(runs, keep_order=settings.keep_order)
    if settings.output:
        write_file(Path(settings.output), [board_file(board, Path(settings.output))])
    return board


def _text(result: Comparison | SweepComparison) -> str:
    return comparison_text(result) if isinstance(result, Comparison) else sweep_comparison_text(result)
