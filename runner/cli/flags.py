"""Settings as flags. Each is made from its entry in Settings."""

import argparse
import difflib
from collections.abc import Collection, Sequence
from typing import Any

from runner.config.settings import Settings
from runner.config.validate import NAMES, checked_value, choices_of, field_types
from runner.errors import InputError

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

_SETTINGS: dict[str, Collection[str]] = {
    "eval": NAMES,
    "problems": (*_READING, "limit"),
    "rescore": _RESCORING,
    "sweep": [name for name in NAMES if name != "submission"],
    "compare": ("margin",),
    "reproduce": _LIVE,
    "report": (),
}


def add_flags(parser: argparse.ArgumentParser, command: str) -> None:
    defaults, groups = Settings(), {}
    for name, about in field_types().items():
        if name not in _SETTINGS[command]:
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


def read_flags(arguments: argparse.Namespace, strays: Sequence[str]) -> dict[str, Any]:
    """The arguments that are settings, validated."""
    if strays:
        stray = strays[0].partition("=")[0]
        close = difflib.get_close_matches(stray, map(_flag, _SETTINGS[arguments.command]), n=1)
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
    return flags
