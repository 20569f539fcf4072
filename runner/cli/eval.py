"""`aimo eval`."""

import shlex
from argparse import Namespace
from pathlib import Path
from typing import Any

from runner.cli.console import Exit, note, show, warn
from runner.cli.running import run_plans
from runner.config.files import read_config, read_environment
from runner.config.settings import Settings
from runner.continuing import previous_complete
from runner.errors import InputError
from runner.planning import Inputs, Plan, make_plan
from runner.reports.summary import summary
from runner.store.folder import REPORT, run_folder
from runner.store.lock import LOCK


def command(arguments: Namespace, flags: dict[str, Any]) -> Exit:
    plan = make_plan(*_configured(arguments.config, flags))
    warn(plan.warnings)
    baseline = _baseline(plan)
    if plan.settings.dry_run:
        from runner.reports.dry_run import dry_run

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
        from runner.reproducing import locked_config

        return locked_config(config, flags, read_environment())
    return Settings(**read_config(config) | flags), Inputs(read_environment(config.parent))


def _baseline(plan: Plan) -> Path | None:
    name = plan.settings.baseline
    if name == "previous":
        if not (previous := previous_complete(plan.folder, plan.lock)):
            warn(["there is no earlier complete run of this config, so this one is not gated"])
        return previous
    if name and run_folder(Path(name)).resolve() == plan.folder.resolve():
        raise InputError(f"baseline: {name} is this run itself")
    return Path(name) if name else None


def evaluate(plan: Plan) -> Exit:
    verb = "Continuing" if plan.earlier else "Run folder:"
    (ended,), status = run_plans([plan], lambda: note(f"{verb} {plan.folder}"))
    refused = ended.halt is not None and ended.halt.bad_input
    if ended.stored and (ended.run.ledger.totals.replies or not refused):
        show(f"{summary(ended.run)}\n\nReport: {plan.folder / REPORT}")
    if ended.halt:
        note(f"error: {ended.halt}")
    if status != Exit.COMPLETE and (ended.run.ledger.totals.replies or not refused):
        note(f"Finished samples are kept. Continue with: aimo eval --run-dir {shlex.quote(str(plan.folder))}")
    return Exit.BAD_INPUT if refused and status == Exit.INCOMPLETE else status
