"""The commands. Each has a module here with its SETTINGS, EXAMPLES, add_operands and command."""

import argparse
import importlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from runner.version import VERSION

_EXITS = """\
exit status:
  0 complete, whatever the score    2 bad input, config or credentials    4 gate inconclusive
  1 regression, or does not reproduce    3 incomplete and resumable    130 interrupted"""

_EXAMPLE = "aimo eval --model compatible/qwen --base-url http://localhost:8000/v1 --dataset builtin"
_COMMANDS = {
    "eval": "score one model on one dataset",
    "problems": "print a dataset as it is read",
    "rescore": "score a stored run again, with no requests",
    "sweep": "run models × datasets × settings",
    "compare": "say whether two runs or two sweeps differ, and why",
    "reproduce": "check a run against its journal, or sample it afresh",
    "report": "write one self-contained HTML page",
}


def parse(argv: Sequence[str]) -> Callable[[], int]:
    """The command that was asked for. Only its module is loaded, which keeps start-up short."""
    style: dict[str, Any] = {"formatter_class": argparse.RawDescriptionHelpFormatter, "allow_abbrev": False}
    epilog = f"example:\n  {_EXAMPLE}\n\n{_EXITS}"
    parser = argparse.ArgumentParser(
        "aimo", description="Score language models on AIMO.", epilog=epilog, **style
    )
    parser.add_argument("--version", action="version", version=f"aimo-runner {VERSION}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    parsers = {
        name: commands.add_parser(name, help=about, description=f"{about[0].upper()}{about[1:]}.", **style)
        for name, about in _COMMANDS.items()
    }
    if not argv or argv[0] not in parsers:
        parser.parse_args(argv or ["--help"])
        parser.error("the command comes first")
    from runner.cli.flags import add_flags, read_flags

    module, chosen = importlib.import_module(f"runner.cli.{argv[0]}"), parsers[argv[0]]
    chosen.epilog = "\n  ".join(["examples:", *module.EXAMPLES])
    module.add_operands(chosen)
    add_flags(chosen, module.SETTINGS)
    arguments, strays = parser.parse_known_args(argv)
    return partial(module.command, arguments, read_flags(arguments, strays, module.SETTINGS))
