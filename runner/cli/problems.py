"""`aimo problems`."""

import sys
from argparse import ArgumentParser, Namespace
from typing import Any

from runner.cli.console import Exit, show, warn
from runner.config.catalogue import CATALOGUE
from runner.config.files import read_environment
from runner.config.roles import Role
from runner.config.settings import Settings, named
from runner.config.validate import checked_value, description_of
from runner.datasets.export import problem_line
from runner.datasets.load import load_dataset
from runner.reports.text import table

SETTINGS = {*named(Role.READING), "limit", "rules"} - {"dataset"}
EXAMPLES = ("aimo problems aimo.csv --answer-column gold", "aimo problems --list")


def add_operands(parser: ArgumentParser) -> None:
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("source", metavar="FILE", nargs="?", help=description_of("dataset"))
    choice.add_argument("--list", action="store_true", help="list the named datasets")


def command(arguments: Namespace, flags: dict[str, Any]) -> Exit:
    if arguments.list:
        show(_catalogue())
        return Exit.COMPLETE
    settings = Settings(**flags, dataset=checked_value("dataset", arguments.source, "FILE"))
    dataset = load_dataset(settings, read_environment())
    warn(dataset.warnings)
    sys.stdout.buffer.writelines(map(problem_line, dataset.problems[: settings.limit]))
    sys.stdout.buffer.flush()
    return Exit.COMPLETE


def _catalogue() -> str:
    rows = [(name, str(d.rows or "?"), d.rules, d.address()) for name, d in CATALOGUE.items()]
    return table([("Name", "Rows", "Rules", "Address"), *rows], right=(1,))
