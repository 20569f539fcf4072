"""From what a user typed to validated Settings, with errors that name the key."""

import difflib
import functools
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import msgspec.inspect

from runner.config.settings import Settings
from runner.errors import InputError

NAMES: tuple[str, ...] = Settings.__struct_fields__
WORDS = (("dataset", "builtin"), ("baseline", "previous"))  # where a path could stand too
_CHOICES = frozenset({"benchmark", "rules", "extract", "select", "tool_mode", "thinking"})
_CREDENTIAL = re.compile(r"(?i)(x.)?api.?key|authorization|password|secret|(access|auth).token")
# What TOML and Python make of \boxed, \frac, \times and \angle when the backslash is not doubled.
_EATEN_BACKSLASH = re.compile(r"[\a\b\f]|\t(?:ext|imes)")


def setting_name(key: str, where: str, also: Iterable[str] = ()) -> str:
    name = re.sub(r"[-\s]+", "_", key.strip().lower())
    known = [*NAMES, *also]
    if name in known:
        return name
    close = difflib.get_close_matches(name, known, n=1)
    hint = f"did you mean {close[0]!r}?" if close else "`aimo eval --help` lists them"
    if name in ("api_key", "key", "token"):
        hint = "keys come from the environment or .env, and api_key_env names the variable"
    raise InputError(f"{where}: unknown setting {key!r}; {hint}")


def checked_value(name: str, value: object, where: str) -> Any:
    """The value in its setting's type."""
    try:
        settings = msgspec.convert({name: _tidied(name, value)}, Settings, strict=False)
        result = getattr(settings, name)
        msgspec.json.encode(result)
    except (ValueError, TypeError, RecursionError) as error:
        # A header's value may be a key, so it is not repeated.
        shown = name if name == "headers" else f"{name} = {value!r:.80}"
        raise InputError(f"{where}: {shown} is not valid: {_explained(name, error)}") from None
    if isinstance(result, str) and "\0" in result:
        raise InputError(f"{where}: {name} holds a NUL character")
    if name == "extra_body" and (key := next(filter(_CREDENTIAL.fullmatch, result), None)):
        raise InputError(
            f"{where}: extra_body is stored with the run, so it may not hold {key}; use "
            "api_key_env or headers"
        )
    if name in ("prompt", "system") and result and _EATEN_BACKSLASH.search(result):
        raise InputError(
            f"{where}: {name} holds a control character, probably from LaTeX such as \\boxed; "
            "write it in single quotes in TOML, or as a raw string in Python"
        )
    return result


def _tidied(name: str, value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if name == "tools":
        value = value.replace(",", " ").split() if isinstance(value, str) else value
        if isinstance(value, list | tuple | set):
            return sorted({str(tool).strip().lower() for tool in value})
    if not isinstance(value, str) or name in ("prompt", "system"):
        return value
    if name in ("headers", "extra_body"):
        return msgspec.json.decode(value)
    text = value.strip().lower() if name in _CHOICES else value.strip()
    if (name, text.lower()) in WORDS:
        return text.lower()
    if name == "extract":
        return text.replace("_", "-")
    return int(text) if name == "thinking" and re.fullmatch(r"-?\d+", text) else text


def _explained(name: str, error: Exception) -> str:
    if choices := choices_of(name):
        return f"choose from {', '.join(choices)}"
    reason = re.sub(r" - at `.*`$| \| null|`", "", str(error))
    return reason[:1].lower() + reason[1:]


@functools.cache
def field_types() -> dict[str, msgspec.inspect.Metadata]:
    info = msgspec.inspect.type_info(Settings)
    assert isinstance(info, msgspec.inspect.StructType)
    return {f.name: f.type for f in info.fields if isinstance(f.type, msgspec.inspect.Metadata)}


def choices_of(name: str) -> tuple[str, ...]:
    kind = field_types()[name].type
    kind = kind.item_type if isinstance(kind, msgspec.inspect.VarTupleType) else kind
    return tuple(map(str, kind.values)) if isinstance(kind, msgspec.inspect.LiteralType) else ()


def checked_values(values: Mapping[str, object], where: str) -> dict[str, Any]:
    """Settings under their proper names and types. None means "not given"."""
    named = {setting_name(key, where): value for key, value in values.items()}
    return {name: checked_value(name, value, where) for name, value in named.items() if value is not None}
