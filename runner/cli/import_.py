"""`aimo import`."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from typing import Any

from runner.actions.imports.imported_run import import_logs
from runner.cli.console import Exit, note, show, warn
from runner.cli.flags import user_path
from runner.config.roles import Role
from runner.config.settings import Settings, named
from runner.reports.summary import summary
from runner.runs.ledger import MAX_SLOTS

SETTINGS = {*named(Role.READING), "label", "rules", "extract"} - {"dataset"}
EXAMPLES = (
    "aimo import logs/aime.eval --run-dir runs/inspect",
    "aimo import eval-results/aime25/output-rs*.jsonl --label qwen --run-dir runs/nemo",
)
# Settings that mean something else here than in `aimo eval`.
_OWN_FLAGS = (
    ("--run-dir", "DIR", "a new folder for the run"),
    ("--model", "NAME", "the model, if the log does not name it"),
    ("--samples", "K", "keep only the first K samples of each problem"),
)


def add_operands(parser: ArgumentParser) -> None:
    about = "another tool's log, a folder of them, or a table of replies"
    parser.add_argument("logs", metavar="LOG", nargs="+", type=user_path, help=about)
    parser.add_argument("--response-column", metavar="NAME", help="the replies' column in a table")
    for flag, value, about in _OWN_FLAGS:
        parser.add_argument(flag, metavar=value, help=about, default=SUPPRESS)


def command(arguments: Namespace, flags: dict[str, Any]) -> Exit:
    flags.setdefault("samples", MAX_SLOTS)
    asked = Settings(**flags)
    imported = import_logs(arguments.logs, asked, arguments.response_column)
    run = imported.run
    warn(imported.warnings)
    show(f"{summary(run)}\n\n{imported.differences.text(run.folder)}\n\nImported into {run.folder}")
    if run.totals.complete:
        return Exit.COMPLETE
    note("The log has failed or missing samples, so the run is incomplete. An import cannot be continued.")
    return Exit.INCOMPLETE
