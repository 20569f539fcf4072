"""Settings as flags. Each is made from its entry in Settings."""

import argparse
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from runner.config.settings import DEFAULTS, NAMES
from runner.config.validate import (
    checked_value,
    choices_of,
    description_of,
    field_types,
    flag_of,
    unknown_setting_hint,
)
from runner.core.errors import InputError
from runner.runs.finder import LATEST, named_folder


def user_path(text: str) -> Path:
    return Path(os.path.expanduser(text))


def run_path(text: str) -> Path:
    """The type of an operand that names a run or a sweep, which may be `latest`."""
    try:
        return named_folder(text)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_flags(parser: argparse.ArgumentParser, names: Collection[str], own_help: Mapping[str, str]) -> None:
    """Add a flag for each named setting. `own_help` has the lines that differ in this command."""
    groups = {}
    for name, about in field_types().items():
        if name not in names:
            continue
        assert about.extra
        title, default, text = about.extra["group"], getattr(DEFAULTS, name), description_of(name)
        if title not in groups:
            groups[title] = parser.add_argument_group(title)
        options: dict[str, Any]
        if isinstance(default, bool):
            options = {"action": argparse.BooleanOptionalAction}
            text += " (default: on)" if default else ""
        else:
            choices = choices_of(name) if name != "tools" else ()
            options = {"metavar": "|".join(choices) or about.extra["value"]}
            text += f" (default: {default:{'g' if isinstance(default, float) else ''}})" if default else ""
        text = own_help.get(name, text).replace("%", "%%")
        groups[title].add_argument(flag_of(name), default=argparse.SUPPRESS, help=text, **options)


def read_flags(
    arguments: argparse.Namespace, strays: Sequence[str], names: Collection[str]
) -> dict[str, Any]:
    """The arguments that are settings, validated."""
    if strays:
        stray = strays[0].partition("=")[0]
        hint = unknown_setting_hint(stray.lstrip("-").replace("-", "_"), names, flag_of)
        hint = hint or f"see `aimo {arguments.command} --help`"
        raise InputError(f"{arguments.command} does not take {stray!r}; {hint}")
    given = {name: value for name, value in vars(arguments).items() if name in NAMES}
    flags = {name: checked_value(name, value, flag_of(name)) for name, value in given.items()}
    # A flag also wins over a config's other way of saying the same thing.
    for name, other in (("prompt", "prompt_file"), ("prompt_file", "prompt")):
        if name in given:
            flags.setdefault(other, None)
    if flags.get("early_stop") is False:
        flags.setdefault("stop_at", None)
        flags.setdefault("stop_confidence", None)
    if flags.get("baseline") == LATEST:
        flags["baseline"] = str(named_folder(LATEST))
    return flags
