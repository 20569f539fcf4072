"""`aimo sweep`."""

from argparse import ArgumentParser, Namespace
from typing import Any

from runner.actions.dry_run import dry_run
from runner.actions.work import prepare_sweep
from runner.cli.console import Exit, note, show, warn
from runner.cli.flags import user_path
from runner.cli.work import (
    exit_status,
    note_how_to_continue,
    run_work,
    show_comparisons,
    show_gate,
    with_page,
)
from runner.config.settings import NAMES
from runner.core.words import counted
from runner.reports.leaderboard import board_text
from runner.runs.finder import refuse_namesake

SETTINGS = set(NAMES) - {"submission"}
HELP = {
    "output": "also write the leaderboard here, as .md, .tex, .csv or .json",
    "run_dir": "the sweep's folder, continued if it exists",
    "resume": "continue the newest unfinished sweep with these cells",
}
EXAMPLES = (
    "aimo sweep configs/providers.toml --dry-run",
    "aimo sweep configs/nightly.toml --junit gate.xml",
)


def add_operands(parser: ArgumentParser) -> None:
    parser.usage = "aimo sweep CONFIG [options]"
    parser.add_argument("config", metavar="CONFIG", type=user_path, help="a TOML file; flags win")


def command(arguments: Namespace, flags: dict[str, Any]) -> Exit:
    if run_dir := flags.get("run_dir"):
        refuse_namesake(run_dir)
    work = prepare_sweep(arguments.config, flags)
    warn(work.warnings)
    if work.settings.dry_run:
        show(dry_run(work))
        return Exit.COMPLETE
    result = run_work(work, f"Sweep folder: {work.folder} ({counted(len(work.plans), 'cell')})")
    for end in result.ended:
        if end.halt:
            note(f"error: {end.plan.folder.name}: {end.halt}")
    if result.board:
        show(with_page(board_text(result.board, gate=not result.gate), result))
    if not result.complete:
        note_how_to_continue(work.folder)
    show_comparisons(result)
    show_gate(result)
    return exit_status(result)
