"""`aimo problems`."""

import sys
from argparse import ArgumentParser, Namespace
from typing import Any

from runner.cli.console import Exit, warn
from runner.config.files import read_environment
from runner.config.roles import Role
from runner.config.settings import Settings, named
from runner.datasets.export import problem_line
from runner.datasets.load import load_dataset

SETTINGS = {*named(Role.READING), "limit"} - {"dataset"}
EXAMPLES = ("aimo problems aimo.csv --answer-column gold",)


def add_operands(parser: ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="FILE", help="a file, hf:OWNER/NAME[:SPLIT] or builtin")


def command(arguments: Namespace, flags: dict[str, Any]) -> Exit:
    settings = Settings(**flags)
    dataset = load_dataset(settings, read_environment())
    warn(dataset.warnings)
    sys.stdout.buffer.writelines(map(problem_line, dataset.problems[: settings.limit]))
    sys.stdout.buffer.flush()
    return Exit.COMPLETE
