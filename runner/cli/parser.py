"""The commands, their operands and their examples."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from runner.version import VERSION

_EXITS = """\
exit status:
  0 complete, whatever the score    2 bad input, config or credentials    4 gate inconclusive
  1 regression, or does not reproduce    3 incomplete and resumable    130 interrupted"""

_COMMANDS: dict[str, tuple[str, list[str]]] = {
    "eval": (
        "score one model on one dataset",
        [
            "aimo eval --model anthropic/claude-opus-4-6 --dataset aimo.csv --samples 8 --max-cost 20",
            "aimo eval --model compatible/qwen --base-url http://localhost:8000/v1 --dataset builtin",
            "aimo eval configs/winners.toml --model vllm/openai/gpt-oss-120b --dry-run",
            "aimo eval --run-dir runs/first       # continue that run",
            "aimo eval runs/first/lock.json       # take the same config afresh",
        ],
    ),
    "problems": (
        "print a dataset as it is read",
        ["aimo problems aimo.csv --answer-column gold"],
    ),
    "rescore": (
        "score a stored run again, with no requests",
        ["aimo rescore runs/first --rules mod1000 --extract last-integer --output classic.json"],
    ),
    "sweep": (
        "run models × datasets × settings",
        [
            "aimo sweep configs/providers.toml --dry-run",
            "aimo sweep configs/nightly.toml --baseline previous",
        ],
    ),
    "compare": (
        "say whether two runs or two sweeps differ, and why",
        [
            "aimo compare runs/first runs/second",
            "aimo compare runs/first runs/second --gate --margin 0.1 --json",
        ],
    ),
    "reproduce": (
        "check a run against its journal, or sample it afresh",
        ["aimo reproduce runs/first", "aimo reproduce runs/first --live --base-url http://localhost:8000/v1"],
    ),
    "report": ("write one self-contained HTML page", ["aimo report runs/* --output report.html"]),
}


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    style: dict[str, Any] = {"formatter_class": argparse.RawDescriptionHelpFormatter, "allow_abbrev": False}
    example = f"example:\n  {_COMMANDS['eval'][1][1]}\n\n{_EXITS}"
    parser = argparse.ArgumentParser(
        prog="aimo", description="Score language models on AIMO.", epilog=example, **style
    )
    parser.add_argument("--version", action="version", version=f"aimo-runner {VERSION}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (about, examples) in _COMMANDS.items():
        epilog = "examples:\n" + "\n".join(f"  {example}" for example in examples)
        command = commands.add_parser(
            name, help=about, description=f"{about[0].upper()}{about[1:]}.", epilog=epilog, **style
        )
        _add_operands(name, command)
        if name in ("eval", "sweep"):
            command.usage = f"aimo {name} {'[CONFIG]' if name == 'eval' else 'CONFIG'} [options]"
        if name == chosen:  # only then, so that `aimo --help` loads no settings
            from runner.cli.flags import add_flags

            add_flags(command, name)
    return parser


def _add_operands(name: str, parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    if name == "eval":
        add(
            "config",
            metavar="CONFIG",
            nargs="?",
            type=Path,
            help="a TOML file or a run's lock.json; flags win",
        )
    elif name == "sweep":
        add("config", metavar="CONFIG", type=Path, help="a TOML file; flags win")
    elif name == "problems":
        add("dataset", metavar="FILE", help="a file, hf:OWNER/NAME[:SPLIT] or builtin")
    elif name == "compare":
        add("base", metavar="BASE", type=Path, help="a run or sweep folder")
        add("new", metavar="NEW", type=Path, help="another")
        add("--json", action="store_true", help="print JSON")
        add("--gate", action="store_true", help="exit 1 on a regression, 4 if inconclusive")
    elif name == "report":
        add("runs", metavar="RUN", nargs="+", type=Path, help="run or sweep folders")
        add("--output", metavar="FILE", default="report.html", help="the page (default: report.html)")
    else:
        add("run", metavar="RUN", type=Path, help="a run folder")
    if name == "reproduce":
        add(
            "--live",
            action="store_true",
            help="sample the locked config afresh; the flags below apply to that",
        )


def parse(argv: Sequence[str]) -> tuple[argparse.Namespace, dict[str, Any]]:
    """The arguments, and those of them that are settings."""
    arguments, strays = _parser(argv[0] if argv else None).parse_known_args(argv or ["--help"])
    from runner.cli.flags import read_flags

    return arguments, read_flags(arguments, strays)
