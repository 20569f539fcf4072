"""`aimo eval`."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from typing import Any

from runner.actions.work import Work, prepare_run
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
from runner.planning.invocation import configured, refuse_mistaken_config
from runner.planning.plan import make_plan
from runner.reports.summary import summary
from runner.runs.finder import refuse_namesake

SETTINGS = NAMES
HELP = dict.fromkeys(("keep_order", "max_servers"), SUPPRESS)  # these matter only in a sweep
EXAMPLES = (
    "aimo eval --model anthropic/claude-opus-4-7 --dataset aimo.csv --samples 8 --max-cost 20",
    "aimo eval --model compatible/qwen --base-url http://localhost:8000/v1 --dataset builtin",
    "aimo eval configs/winners.toml --model vllm/openai/gpt-oss-120b --dry-run",
    "aimo eval --run-dir runs/first       # continue that run",
    "aimo eval runs/first/lock.json       # take the same config afresh",
)


def add_operands(parser: ArgumentParser) -> None:
    parser.usage = "aimo eval [CONFIG] [options]"
    about = "a TOML file or a run's lock.json; flags win"
    parser.add_argument("config", metavar="CONFIG", nargs="?", type=user_path, help=about)


def command(arguments: Namespace, flags: dict[str, Any]) -> Exit:
    if arguments.config:
        refuse_mistaken_config(arguments.config)
    if run_dir := flags.get("run_dir"):
        refuse_namesake(run_dir)
    return evaluate(prepare_run(make_plan(*configured(arguments.config, flags))))


def evaluate(work: Work, *, shows_gate: bool = True) -> Exit:
    warn(work.warnings)
    if work.settings.dry_run:
        from runner.actions.dry_run import dry_run

        show(dry_run(work))
        return Exit.COMPLETE
    verb = "Continuing" if work.plans[0].earlier else "Run folder:"
    result = run_work(work, f"{verb} {work.folder}")
    (ended,), status = result.ended, exit_status(result)
    refused = ended.halt is not None and ended.halt.bad_input
    has_begun = bool(ended.run.ledger.totals.replies) or not refused
    if ended.stored and has_begun:
        show(with_page(summary(ended.run), result))
    if ended.halt:
        note(f"error: {ended.halt}")
    if result.complete and shows_gate:
        show_comparisons(result)
        show_gate(result)
    if not result.complete and has_begun:
        note_how_to_continue(work.folder)
    return Exit.BAD_INPUT if refused and status == Exit.INCOMPLETE else status
