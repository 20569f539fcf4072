"""`aimo rescore`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from runner.cli.console import Exit, show, warn
from runner.config.settings import Settings
from runner.engine import write_outputs
from runner.errors import InputError
from runner.planning import check_outputs
from runner.reports.strategies import strategy_table
from runner.reports.summary import summary
from runner.rescoring import rescore
from runner.store.folder import REPORT, RESULTS, run_folder


def command(arguments: Namespace, flags: dict[str, Any]) -> Exit:
    settings, folder = Settings(**flags), run_folder(arguments.run)
    check_outputs(settings)
    if settings.output and Path(settings.output).resolve() in {
        (folder / name).resolve() for name in (RESULTS, REPORT)
    }:
        raise InputError(
            f"--output: a rescore leaves the run as it was; name a file other than {settings.output}"
        )
    run, warnings = rescore(folder, flags)
    warn(warnings)
    write_outputs(run, settings)
    show(summary(run))
    if run.settings.samples > 1:
        show(f"\n{strategy_table(run)}")
    return Exit.COMPLETE if run.totals.complete else Exit.INCOMPLETE
