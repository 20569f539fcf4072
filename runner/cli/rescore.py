"""`aimo rescore`."""

from argparse import ArgumentParser, Namespace
from typing import Any

from runner.actions.rescore import rescore
from runner.cli.console import Exit, show, warn
from runner.cli.flags import run_path
from runner.config.files import read_environment
from runner.config.roles import Role
from runner.config.settings import Settings, named
from runner.config.validate import description_of
from runner.planning.outputs import check_outputs, inputs_of, write_outputs
from runner.reports.strategies import strategy_table
from runner.reports.summary import summary
from runner.runs.finder import open_run

SETTINGS = named(Role.RESCORE)
HELP = {name: description_of(name) for name in SETTINGS} | {  # with no defaults, since those are the run's
    "dataset": "the run's problems, with corrected gold answers",
    "max_tokens": "give the score that this lower cap on output tokens would have given",
    "output": "write the new results here, as .json",
}
EXAMPLES = (
    "aimo rescore runs/first --rules mod1000 --extract last-integer --output classic.json",
    "aimo rescore runs/first --max-tokens 4096",
)


def add_operands(parser: ArgumentParser) -> None:
    parser.add_argument(
        "run", metavar="RUN", type=run_path, help="a run; settings that are not given stay its own"
    )


def command(arguments: Namespace, flags: dict[str, Any]) -> Exit:
    settings, stored = Settings(**flags), open_run(arguments.run)
    run, warnings = rescore(stored, flags, read_environment())
    check_outputs(settings, inputs_of([stored]))
    warn(warnings)
    write_outputs(run, settings)
    show(summary(run, is_recapped="max_tokens" in flags))
    if run.settings.samples > 1:
        show(f"\n{strategy_table(run)}")
    return Exit.COMPLETE if run.totals.complete else Exit.INCOMPLETE
