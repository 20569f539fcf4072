"""Settings as flags. Each is made from its entry in Settings."""

import argparse
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from runner.config.settings import DEFAULTS, NAMES
from runner.config.validate import checked_value, choices_of, field_types, unknown_setting_hint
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


def add_flags(
    parser: argparse.ArgumentParser, names: Collection[str], unlisted: Collection[str] = ()
) -> None:
    """Add a flag for each named setting. The `unlisted` ones are left out of the help."""
    groups = {}
    for name, about in field_types().items():
        if name not in names:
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
        text = argparse.SUPPRESS if name in unlisted else text.replace("%", "%%")
        groups[title].add_argument(_flag(name), default=argparse.SUPPRESS, help=text, **options)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def read_flags(
    arguments: argparse.Namespace, strays: Sequence[str], names: Collection[str]
) -> dict[str, Any]:
    """The arguments that are settings, validated."""
    if strays:
        stray = strays[0].partition("=")[0]
        hint = unknown_setting_hint(stray.lstrip("-").replace("-", "_"), names, _flag)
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
        flags.setdefault("stop_confidence", None)
    if flags.get("baseline") == LATEST:
        flags["baseline"] = str(named_folder(LATEST))
    return flags
