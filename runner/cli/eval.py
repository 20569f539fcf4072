"""`aimo eval`."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from runner.cli.console import Exit, note, show, warn
from runner.cli.running import note_how_to_continue, run_plans
from runner.config.files import read_config, read_environment
from runner.config.settings import Settings
from runner.errors import InputError
from runner.evaluation.continuing import previous_complete
from runner.evaluation.planning import Inputs, Plan, make_plan
from runner.records import Problem
from runner.reports.summary import summary
from runner.store.folder import REPORT, read_problems, run_folder
from runner.store.identity import content_keys
from runner.store.lock import LOCK, read_lock


def command(arguments: Namespace, flags: dict[str, Any]) -> Exit:
    plan = make_plan(*_configured(arguments.config, flags))
    warn(plan.warnings)
    baseline = _baseline(plan)
    if plan.settings.dry_run:
        from runner.evaluation.dry_run import dry_run

        show(dry_run([plan]))
        return Exit.COMPLETE
    status = evaluate(plan)
    if baseline is None or status != Exit.COMPLETE:
        return status
    from runner.cli.compare import gate

    return gate(baseline, plan.folder, plan.settings.margin)


def _configured(config: Path | None, flags: dict[str, Any]) -> tuple[Settings, Inputs]:
    if (
        config is None
        and "dataset" not in flags
        and (stored := Path(flags.get("run_dir", ""), LOCK)).is_file()
    ):
        config = stored if "run_dir" in flags else None
    if config is None:
        return Settings(**flags), Inputs(read_environment())
    if config.suffix == ".json":
        from runner.evaluation.retaking import locked_config

        return locked_config(config, flags, read_environment())
    return Settings(**read_config(config) | flags), Inputs(read_environment(config.parent))


def _baseline(plan: Plan) -> Path | None:
    name = plan.settings.baseline
    if name == "previous":
        if not (previous := previous_complete(plan.folder, plan.lock)):
            warn(["there is no earlier complete run of this config, so this one is not gated"])
        return previous
    if not name:
        return None
    folder = run_folder(Path(name))
    if read_lock(folder / LOCK).run_id == plan.lock.run_id:
        raise InputError(f"baseline: {name} is this run itself, or a copy of it")
    if not _graded(read_problems(folder)) & _graded(plan.problems):
        raise InputError(f"baseline: {name} and this run have no graded problem in common")
    return folder


def _graded(problems: Sequence[Problem]) -> set[str]:
    return {key for key, problem in zip(content_keys(problems), problems, strict=True) if problem.answers}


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
