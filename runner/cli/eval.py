"""`aimo eval`."""

from argparse import ArgumentParser, Namespace
from typing import Any

from runner.cli.console import Exit, note, show, warn
from runner.cli.flags import user_path
from runner.cli.running import note_how_to_continue, run_plans
from runner.config.settings import NAMES
from runner.evaluation.baselines import run_baseline
from runner.evaluation.configuring import configured
from runner.evaluation.planning import Plan, make_plan
from runner.reports.summary import summary
from runner.store.folder import REPORT

SETTINGS = NAMES
EXAMPLES = (
    "aimo eval --model anthropic/claude-opus-4-6 --dataset aimo.csv --samples 8 --max-cost 20",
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
    plan = make_plan(*configured(arguments.config, flags))
    warn(plan.warnings)
    baseline = run_baseline(plan, warn)
    if plan.settings.dry_run:
        from runner.evaluation.dry_run import dry_run

        show(dry_run([plan]))
        return Exit.COMPLETE
    status = evaluate(plan)
    if baseline is None or status != Exit.COMPLETE:
        return status
    from runner.cli.compare import gate

    return gate(baseline, plan.folder, plan.settings.margin)


def evaluate(plan: Plan) -> Exit:
    verb = "Continuing" if plan.earlier else "Run folder:"
    (ended,), status = run_plans([plan], lambda: note(f"{verb} {plan.folder}"))
    refused = ended.halt is not None and ended.halt.bad_input
    if ended.stored and (ended.run.ledger.totals.replies or not refused):
        show(f"{summary(ended.run)}\n\nReport: {plan.folder / REPORT}")
    if ended.halt:
        note(f"error: {ended.halt}")
    if status != Exit.COMPLETE and (ended.run.ledger.totals.replies or not refused):
        note_how_to_continue(plan.folder)
    return Exit.BAD_INPUT if refused and status == Exit.INCOMPLETE else status
