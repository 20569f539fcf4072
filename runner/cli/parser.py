"""The commands. Each has a module here with its SETTINGS, EXAMPLES, add_operands and command.

A module's HELP, if it has one, replaces the usual help of some of those settings.
"""

import argparse
import importlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from runner.core.version import VERSION

_EPILOG = """\
to begin:
  aimo init
  aimo eval --model vllm/qwen --base-url http://localhost:8000/v1 \\
      --dataset builtin
  aimo COMMAND --help

exit status:
  0  complete, whatever the score        3    incomplete, and can be continued
  1  a regression, a failed probe, or    4    the verdict is inconclusive
     a run that does not reproduce       70   a bug in aimo-runner
  2  bad input, config or credentials    130  interrupted"""
_EXAMPLE_WIDTH = 78  # leaves room for a backslash
_COMMANDS = {
    "eval": "score one model on one dataset",
    "sweep": "score several models on several datasets, and rank them",
    "probe": "check that a host does what these settings rely on",
    "compare": "say whether runs or sweeps differ, and why",
    "accept": "make a run's score the reference that later runs are gated against",
    "ls": "list stored runs and sweeps",
    "show": "print a run, a problem's samples or a transcript",
    "view": "browse runs in a browser, with live progress",
    "report": "write one self-contained HTML page",
    "export": "write a table with a row for each sample",
    "rescore": "score a stored run again, with no requests",
    "reproduce": "check a run against its journal, or sample it afresh",
    "import": "turn another tool's log into a run",
    "prune": "compress finished runs",
    "problems": "print a dataset as it is read",
    "init": "write the shipped configs into configs/",
}


def parse(argv: Sequence[str]) -> Callable[[], int]:
    """The command that was asked for. Only its module is loaded, which keeps start-up short."""
    style: dict[str, Any] = {"formatter_class": argparse.RawDescriptionHelpFormatter, "allow_abbrev": False}
    parser = argparse.ArgumentParser(
        "aimo", description="Score language models on AIMO and contests like it.", epilog=_EPILOG, **style
    )
    parser.add_argument("--version", action="version", version=f"aimo-runner {VERSION}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    parsers = {
        name: commands.add_parser(name, help=about, description=f"{about[0].upper()}{about[1:]}.", **style)
        for name, about in _COMMANDS.items()
    }
    if not argv or argv[0] == "help":
        argv = [*argv[1:2], "--help"]
    if argv[0] not in parsers:
        parser.parse_args(argv)
        parser.error("the command comes first")
    from runner.cli.flags import add_flags, read_flags

    name = "import_" if argv[0] == "import" else argv[0]  # a module cannot be named by a keyword
    module, chosen = importlib.import_module(f"runner.cli.{name}"), parsers[argv[0]]
    chosen.epilog = "\n".join(["examples:", *map(_example, module.EXAMPLES)])
    module.add_operands(chosen)
    add_flags(chosen, module.SETTINGS, getattr(module, "HELP", {}))
    arguments, strays = parser.parse_known_args(argv)
    return partial(module.command, arguments, read_flags(arguments, strays, module.SETTINGS))


def _example(command: str) -> str:
    """The command, broken before flags so that it fits a terminal and can still be pasted into one."""
    first, *flags = command.split(" --")
    lines = [f"  {first}"]
    for flag in flags:
        if len(f"{lines[-1]} --{flag}") > _EXAMPLE_WIDTH:
            lines.append(" " * 5)
        lines[-1] += f" --{flag}"
    return " \\\n".join(lines)
