"""`aimo sweep`."""

from argparse import ArgumentParser, Namespace
from typing import Any

from runner.actions.dry_run import dry_run
from runner.actions.work import Outcome, Work, prepare_sweep
from runner.cli.console import Exit, note, show, warn
from runner.cli.flags import user_path
from runner.cli.running import (
    exit_status,
    note_how_to_continue,
    refuse_namesake,
    run_work,
    show_gate,
    with_page,
)
from runner.config.settings import NAMES
from runner.reports.comparison import comparison_text
from runner.reports.text import counted

SETTINGS = set(NAMES) - {"submission"}
EXAMPLES = (
    "aimo sweep configs/providers.toml --dry-run",
    "aimo sweep configs/nightly.toml --junit gate.xml",
)


def add_operands(parser: ArgumentParser) -> None:
    parser.usage = "aimo sweep CONFIG [options]"
    parser.add_argument("config", metavar="CONFIG", type=user_path, help="a TOML file; flags win")


def command(arguments: Namespace, flags: dict[str, Any]) -> Exit:
    refuse_namesake(flags.get("run_dir"))
    work = prepare_sweep(arguments.config, flags)
    warn(work.warnings)
    if work.settings.dry_run:
        show(dry_run(work))
        return Exit.COMPLETE
    outcome = run_work(work, f"Sweep folder: {work.folder} ({counted(len(work.plans), 'cell')})")
    for end in outcome.ended:
        if end.halt:
            note(f"error: {end.plan.folder.name}: {end.halt}")
    if outcome.board:
        show(with_page(outcome.board.text(), outcome))
    if not outcome.complete:
        note_how_to_continue(work.folder)
    _show_verdicts(work, outcome)
    return exit_status(outcome)


def _show_verdicts(work: Work, outcome: Outcome) -> None:
    for name, comparison in outcome.comparisons.items():
        if comparison.verdict != "pass" or comparison.base.signs or comparison.new.signs:
            show(f"\n{name}, against {comparison.base.folder}:\n\n{comparison_text(comparison)}")
    show_gate(work, outcome)
