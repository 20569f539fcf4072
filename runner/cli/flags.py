"""Settings as flags. Each is made from its entry in Settings."""

import argparse
from collections.abc import Collection, Sequence
from typing import Any

from runner.config.roles import Role
from runner.config.settings import DEFAULTS, NAMES, named
from runner.config.validate import checked_value, choices_of, field_types, unknown_setting_hint
from runner.errors import InputError

_SETTINGS: dict[str, Collection[str]] = {
    "eval": NAMES,
    "problems": {*named(Role.READING), "limit"} - {"dataset"},
    "rescore": named(Role.RESCORE),
    "sweep": set(NAMES) - {"submission"},
    "compare": ("margin",),
    "reproduce": named(Role.LIVE),
    "report": (),
}


def add_flags(parser: argparse.ArgumentParser, command: str) -> None:
    groups = {}
    for name, about in field_types().items():
        if name not in _SETTINGS[command]:
            continue
        assert about.extra and about.extra_json_schema
        title, default = about.extra["group"], getattr(DEFAULTS, name)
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
        hint = unknown_setting_hint(stray.lstrip("-").replace("-", "_"), _SETTINGS[arguments.command], _flag)
        hint = hint or f"see `aimo {arguments.command} --help`"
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
