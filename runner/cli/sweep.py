"""`aimo sweep`."""

from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from runner.cli.compare import gate
from runner.cli.console import Exit, note, show, warn
from runner.cli.running import note_how_to_continue, run_plans
from runner.config.files import read_environment
from runner.config.sweep import read_sweep_config
from runner.errors import InputError
from runner.evaluation.dry_run import dry_run
from runner.evaluation.engine import Ended
from runner.evaluation.sweep import SweepPlan, plan_sweep, previous_sweep
from runner.files import write_file
from runner.reports.html import write_report
from runner.reports.leaderboard import Leaderboard
from runner.reports.text import counted
from runner.store.folder import REPORT, SWEEP, claim, is_sweep
from runner.store.lock import write_json


def command(arguments: Namespace, flags: dict[str, Any]) -> Exit:
    sweep = plan_sweep(read_sweep_config(arguments.config, flags), read_environment(arguments.config.parent))
    warn(warning for plan in sweep.plans for warning in plan.warnings)
    baseline = _baseline(sweep)
    if sweep.settings.dry_run:
        show(dry_run(sweep.plans))
        return Exit.COMPLETE
    status = _run(sweep)
    if status != Exit.COMPLETE:
        note_how_to_continue(sweep.folder)
    if baseline is None or status == Exit.INTERRUPTED:
        return status
    # The finished cells are compared even beside a dead one, but an unfinished sweep never passes.
    verdict = gate(baseline, sweep.folder, sweep.settings.margin)
    return status or verdict


def _baseline(sweep: SweepPlan) -> Path | None:
    name = sweep.settings.baseline
    if name == "previous":
        if not (previous := previous_sweep(sweep)):
            warn(["there is no earlier complete sweep of this config, so this one is not gated"])
        return previous
    if name and (not is_sweep(Path(name)) or Path(name).resolve() == sweep.folder.resolve()):
        raise InputError(f"baseline: {name} is not the folder of another sweep")
    return Path(name) if name else None


def _run(sweep: SweepPlan) -> Exit:
    with ExitStack() as held:

        def begin() -> None:
            held.enter_context(claim(sweep.folder))
            write_json(sweep.folder / SWEEP, sweep.index)
            note(f"Sweep folder: {sweep.folder} ({counted(len(sweep.plans), 'cell')})")

        ended, status = run_plans(sweep.plans, begin)
        for end in ended:
            if end.halt:
                note(f"error: {end.plan.folder.name}: {end.halt}")
        if all(end.stored for end in ended):
            _publish(sweep, ended)
    return status


def _publish(sweep: SweepPlan, ended: list[Ended]) -> None:
    runs = [end.run for end in ended]
    board = Leaderboard(sweep.index.cells, runs, [str(end.halt) if end.halt else None for end in ended])
    forms = {".json": board.json(), ".csv": board.csv(), ".md": board.markdown()}
    for suffix, text in forms.items():
        write_file(sweep.folder / f"leaderboard{suffix}", [text.encode()])
    if output := sweep.settings.output:
        write_file(Path(output), [forms.get(Path(output).suffix.lower(), forms[".json"]).encode()])
    write_report(runs, sweep.folder / REPORT)
    show(f"{board.text()}\n\nReport: {sweep.folder / REPORT}")
