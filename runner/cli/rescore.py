"""`aimo rescore`."""

from argparse import ArgumentParser, Namespace
from typing import Any

from runner.actions.rescore import rescore
from runner.cli.console import Exit, show, warn
from runner.cli.flags import run_path
from runner.config.files import read_environment
from runner.config.roles import Role
from runner.config.settings import Settings, named
from runner.planning.outputs import check_outputs, write_outputs
from runner.reports.strategies import strategy_table
from runner.reports.summary import summary
from runner.runs.finder import open_run
from runner.runs.guard import stored_input_keys

SETTINGS = named(Role.RESCORE)
EXAMPLES = (
    "aimo rescore runs/first --rules mod1000 --extract last-integer --output classic.json",
    "aimo rescore runs/first --max-tokens 4096",
)


def add_operands(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=run_path, help="a run folder")


def command(arguments: Namespace, flags: dict[str, Any]) -> Exit:
    settings, stored = Settings(**flags), open_run(arguments.run)
    run, warnings = rescore(stored, flags, read_environment())
    check_outputs(settings, stored_input_keys(stored.folder, stored.lock))
    warn(warnings)
    write_outputs(run, settings)
    show(summary(run, is_recapped="max_tokens" in flags))
    if run.settings.samples > 1:
        show(f"\n{strategy_table(run)}")
    return Exit.COMPLETE if run.totals.complete else Exit.INCOMPLETE
