"""The commands and their flags. A setting's flag is made from its entry in Settings."""

import argparse
import difflib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from runner.config.settings import Settings
from runner.config.validate import NAMES, checked_value, choices_of, field_types
from runner.errors import InputError
from runner.version import VERSION

_READING = ("id_column", "problem_column", "answer_column", "skip_bad_rows")
_RESCORING = (
    "dataset",
    *_READING,
    "rules",
    "extract",
    "select",
    "passed_weight",
    "failed_weight",
    "output",
    "submission",
)
_LIVE = (
    "base_url",
    "api_key_env",
    "unconfined",
    "concurrency",
    "rpm",
    "tpm",
    "max_cost",
    "scheduler",
    "run_dir",
)

_EXITS = """\
exit status:
  0 complete, whatever the score    2 bad input, config or credentials    4 gate inconclusive
  1 regression, or does not reproduce    3 incomplete and resumable    130 interrupted"""

_COMMANDS: dict[str, tuple[str, Collection[str], list[str]]] = {
    "eval": (
        "score one model on one dataset",
        NAMES,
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
        (*_READING, "limit"),
        ["aimo problems aimo.csv --answer-column gold"],
    ),
    "rescore": (
        "score a stored run again, with no requests",
        _RESCORING,
        ["aimo rescore runs/first --rules mod1000 --extract last-integer --output classic.json"],
    ),
    "sweep": (
        "run models × datasets × settings",
        [name for name in NAMES if name != "submission"],
        [
            "aimo sweep configs/providers.toml --dry-run",
            "aimo sweep configs/nightly.toml --baseline previous",
        ],
    ),
    "compare": (
        "say whether two runs or two sweeps differ, and why",
        ("margin",),
        [
            "aimo compare runs/first runs/second",
            "aimo compare runs/first runs/second --gate --margin 0.1 --json",
        ],
    ),
    "reproduce": (
        "check a run against its journal, or sample it afresh",
        _LIVE,
        ["aimo reproduce runs/first", "aimo reproduce runs/first --live --base-url http://localhost:8000/v1"],
    ),
    "report": ("write one self-contained HTML page", (), ["aimo report runs/* --output report.html"]),
}


def _parser() -> argparse.ArgumentParser:
    style: dict[str, Any] = {"formatter_class": argparse.RawDescriptionHelpFormatter, "allow_abbrev": False}
    example = f"example:\n  {_COMMANDS['eval'][2][1]}\n\n{_EXITS}"
    parser = argparse.ArgumentParser(
        prog="aimo", description="Score language models on AIMO.", epilog=example, **style
    )
    parser.add_argument("--version", action="version", version=f"aimo-runner {VERSION}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (about, settings, examples) in _COMMANDS.items():
        epilog = "examples:\n" + "\n".join(f"  {example}" for example in examples)
        command = commands.add_parser(
            name, help=about, description=f"{about[0].upper()}{about[1:]}.", epilog=epilog, **style
        )
        _add_operands(name, command)
        if len(settings) > len(_RESCORING):
            command.usage = f"aimo {name} {'[CONFIG]' if name == 'eval' else 'CONFIG'} [options]"
        _add_settings(command, settings)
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


def _add_settings(parser: argparse.ArgumentParser, names: Collection[str]) -> None:
    defaults, groups = Settings(), {}
    for name, about in field_types().items():
        if name not in names:
            continue
        assert about.extra and about.extra_json_schema
        title, default = about.extra["group"], getattr(defaults, name)
        if title not in groups:
            groups[title] = parser.add_argument_group(title)
        text = about.extra_json_schema["description"]
        options: dict[str, Any]
        if isinstance(default, bool):
            options = {"action": argparse.BooleanOptionalAction}
            text += " (default: on)" if default else ""
        else:
            choices = choices_of(name) if name != "tools" else ()
            options = {"metavar": "|".join(choices) or about.extra["value"]}
            text += f" (default: {default:{'g' if isinstance(default, float) else ''}})" if default else ""
        groups[title].add_argument(_flag(name), default=argparse.SUPPRESS, help=text, **options)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def parse(argv: Sequence[str]) -> tuple[argparse.Namespace, dict[str, Any]]:
    """The arguments, and those of them that are settings, validated."""
    arguments, strays = _parser().parse_known_args(argv or ["--help"])
    if strays:
        stray = strays[0].partition("=")[0]
        close = difflib.get_close_matches(stray, map(_flag, _COMMANDS[arguments.command][1]), n=1)
        hint = f"did you mean {close[0]}?" if close else f"see `aimo {arguments.command} --help`"
        raise InputError(f"{arguments.command} does not take {stray!r}; {hint}")
    given = {name: value for name, value in vars(arguments).items() if name in NAMES}
    flags = {name: checked_value(name, value, _flag(name)) for name, value in given.items()}
    # A flag also wins over a config's other way of saying the same thing.
    for name, other in (("prompt", "prompt_file"), ("prompt_file", "prompt")):
        if name in given:
            flags.setdefault(other, None)
    if flags.get("early_stop") is False:
        flags.setdefault("stop_at", None)
    return arguments, flags
