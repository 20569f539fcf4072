"""From what a user typed to validated Settings, with errors that name the key."""

import difflib
import functools
import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import msgspec
import msgspec.inspect

from runner.config.roles import Role
from runner.config.settings import NAMES, Settings, named
from runner.core.errors import InputError
from runner.core.textfiles import shortened

# Where a path could stand too.
WORDS = (("dataset", "builtin"), ("baseline", "previous"), ("baseline", "history"))
# Fields of a request's body that some servers take, and that have no setting here.
_BODY_FIELD = re.compile(
    r"top_[ak]|min_(p|tokens)|typical_p|\w+_penalty|stop(_sequences)?|logit_bias|\w+_kwargs"
)
_CREDENTIAL = re.compile(r"(?i)(x.)?api.?key|authorization|password|secret|(access|auth).token")
# What TOML and Python make of \boxed, \frac, \times and \angle when the backslash is not doubled.
_EATEN_BACKSLASH = re.compile(r"[\a\b\f]|\t(?:ext|imes)")
_NUMBERS: dict[type, type] = {msgspec.inspect.FloatType: float, msgspec.inspect.IntType: int}


def setting_name(key: str, where: str, also: Iterable[str] = ()) -> str:
    """The setting that a key names, in any case or spacing. `also` are other names to take."""
    name = re.sub(r"[-\s]+", "_", key.strip().lower())
    if name in NAMES or name in also:
        return name
    hint = unknown_setting_hint(name, [*NAMES, *also]) or "`aimo eval --help` lists them"
    raise InputError(f"{where}: unknown setting {key!r}; {hint}")


def unknown_setting_hint(name: str, known: Iterable[str], shown: Callable[[str], str] = repr) -> str | None:
    if name in ("api_key", "key", "token"):
        return "keys come from the environment or .env, and api_key_env names the variable"
    if _BODY_FIELD.fullmatch(name):
        return f"to send {name} to the server, put it in {shown('extra_body')}"
    close = difflib.get_close_matches(name, list(known), n=1)
    return f"did you mean {shown(close[0])}?" if close else None


def is_path(name: str, value: object) -> bool:
    named_otherwise = (name, value) in WORDS or str(value).startswith("hf:")
    return name in named(Role.INPUT | Role.OUTPUT) and not named_otherwise


def model_path(model: str | None) -> str | None:
    """The file or folder that a model's name stands for, if it plainly names one."""
    prefix, _, rest = (model or "").partition("/")
    is_local_path = prefix == "local" and (rest.startswith(("/", "~", ".")) or os.path.exists(rest))
    return os.path.expanduser(rest) if rest and (prefix == "replay" or is_local_path) else None


def command_words(command: str) -> list[str]:
    """A command's arguments, as a shell would split them. Raises ValueError."""
    return shlex.split(command.replace("\\\n", ""))


def checked_value(name: str, value: object, where: str) -> Any:
    """The value in its setting's type."""
    try:
        settings = msgspec.convert({name: _tidied(name, value)}, Settings, strict=False)
        result = getattr(settings, name)
        msgspec.json.encode(result)
        if name == "serve" and not any(command_words(result)[:1]):
            raise ValueError("it names no program")
    except (ValueError, TypeError, RecursionError) as error:
        # A header's value, a webhook's address or a command may hold a key, so it is not repeated.
        shown = name if name in ("headers", "notify", "serve") else f"{name} = {shortened(repr(value), 80)}"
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
    if name == "model" and (path := model_path(result)):
        return f"{result.partition('/')[0]}/{path}"
    return os.path.expanduser(result) if result and is_path(name, result) else result


def _tidied(name: str, value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if getattr(value, "shape", None) == ():  # a scalar of numpy's, as from a data frame
        value = value.item()  # type: ignore[attr-defined]
    if name == "baseline" and type(value) in (int, float):
        return str(value)
    if name == "tools":
        value = value.replace(",", " ").split() if isinstance(value, str) else value
        if isinstance(value, list | tuple | set):
            return sorted({str(tool).strip().lower() for tool in value})
    if not isinstance(value, str) or name in ("prompt", "system"):
        return value
    if name in ("headers", "extra_body"):
        return msgspec.json.decode(value)
    is_choice = name in ("select", "thinking") or choices_of(name)
    text = value.strip().lower() if is_choice else value.strip()
    if (name, text.lower()) in WORDS:
        return text.lower()
    if number := _NUMBERS.get(type(_kind(name))):
        with suppress(ValueError):  # as Python reads them, such as .5 or 1_000
            return number(text)
    if name == "extract":
        return text.replace("_", "-")
    return int(text) if name == "thinking" and re.fullmatch(r"-?\d+", text) else text


def _explained(name: str, error: Exception) -> str:
    """What the setting takes, in a user's terms where it has choices or a range."""
    kind = _kind(name)
    if choices := choices_of(name):
        return f"choose from {', '.join(choices)}"
    if isinstance(kind, msgspec.inspect.DictType):
        return 'expected a JSON object or a TOML table, such as {"name": "value"}'
    if isinstance(kind, msgspec.inspect.IntType | msgspec.inspect.FloatType) and name != "thinking":
        number = "a whole number" if isinstance(kind, msgspec.inspect.IntType) else "a number"
        bounds = {"from": kind.ge, "above": kind.gt, "up to": kind.le, "and below": kind.lt}
        span = " ".join(f"{words} {bound:,.16g}" for words, bound in bounds.items() if bound is not None)
        return f"expected {number} {span} ({description_of(name)})"
    reason = re.sub(r" - at `.*`$| \| null|`", "", str(error))
    return reason[:1].lower() + reason[1:]


@functools.cache
def field_types() -> dict[str, msgspec.inspect.Metadata]:
    info = msgspec.inspect.type_info(Settings)
    assert isinstance(info, msgspec.inspect.StructType)
    return {f.name: f.type for f in info.fields if isinstance(f.type, msgspec.inspect.Metadata)}


def _kind(name: str) -> msgspec.inspect.Type:
    """The setting's type, or its items', leaving None aside."""
    kind = field_types()[name].type
    kind = kind.item_type if isinstance(kind, msgspec.inspect.VarTupleType) else kind
    return kind.types[0] if isinstance(kind, msgspec.inspect.UnionType) else kind


def description_of(name: str) -> str:
    return str((field_types()[name].extra_json_schema or {})["description"])


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def choices_of(name: str) -> tuple[str, ...]:
    kind = _kind(name)
    return tuple(map(str, kind.values)) if isinstance(kind, msgspec.inspect.LiteralType) else ()


def checked_values(values: Mapping[str, object], where: str) -> dict[str, Any]:
    """Settings under their proper names and types. None means "not given"."""
    given = {setting_name(key, where): value for key, value in values.items()}
    return {name: checked_value(name, value, where) for name, value in given.items() if value is not None}
