"""The stored formats, and the one door through which a file of any of them becomes today's."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from runner.config.settings import DEFAULTS
from runner.core.errors import InputError
from runner.core.model_names import without_address
from runner.core.textfiles import MEGABYTE, read_bytes

FORMAT = 3
MAX_STORED_BYTES = 256 * MEGABYTE  # a lock's reference takes about 125 bytes for each problem
_POOLED_IN_FORMAT_2 = 14

T = TypeVar("T")


class _Numbered(msgspec.Struct):
    format: int


def read_stored(path: Path, shape: type[T], upgrade: Callable[[dict[str, Any]], None] | None = None) -> T:
    """A JSON file of any released format, in today's shape. `upgrade` changes an older one's fields."""
    data = read_bytes(path, "lock", MAX_STORED_BYTES)
    try:
        text = data.decode(json.detect_encoding(data))
        if (found := msgspec.json.decode(text, type=_Numbered).format) > FORMAT:
            raise InputError(_written_by_newer(path, f"format {found}, and this one reads up to {FORMAT}"))
        if upgrade and found < FORMAT:
            upgrade(fields := msgspec.json.decode(text))
            return msgspec.convert(fields, shape)
        return msgspec.json.decode(text, type=shape)
    except (
        msgspec.DecodeError,
        UnicodeError,
        RecursionError,
        LookupError,
        TypeError,
        AttributeError,
    ) as error:
        if str(error).startswith(("Object contains unknown field", "Invalid enum value")):
            raise InputError(_written_by_newer(path, error)) from None
        raise InputError(f"{path} is damaged, or was not written by aimo: {error}") from None


def _written_by_newer(path: Path, sign: object) -> str:
    return f"{path} was written by a newer release ({sign}); upgrade aimo-runner"


def upgrade_lock(lock: dict[str, Any]) -> None:
    """Format 1 listed the settings chosen for the user, not those asked for.

    Format 2 named history files, and had a reference's edits only in words.
    """
    gating = lock.get("gating") or {}
    for name in ("history", "earlier_history"):
        gating.pop(name, None)
    if reference := gating.get("reference"):
        names = (words.partition(" changed")[0] for words in reference.get("changed", ()))
        reference["edited"] = [name for name in names if name != "base_url"]
    if lock["format"] == 1:
        defaults, chosen = json.loads(msgspec.json.encode(DEFAULTS)), lock.pop("defaulted", ())
        given = lock["settings"].items()
        lock["asked"] = {
            name: value for name, value in given if value != defaults.get(name) and name not in chosen
        }


def upgrade_gate(gate: dict[str, Any]) -> None:
    """Format 2 named a baseline's folder only in the words that are shown."""
    for cell in gate["cells"]:
        if cell.get("baseline") and not re.fullmatch(r"[\d,]+ pooled nights?", cell["baseline"]):
            cell["baseline_folder"] = cell["baseline"]


def upgrade_history(history: dict[str, Any]) -> None:
    """Format 2 had the address in an unlabelled cell's name, and marked only the nights of regression."""
    identity, nights = history["identity"], history["nights"]
    identity["problems"] = history.pop("problems")
    address = identity["shape"].get("base_url")
    identity["name"][0] = without_address(identity["name"][0].removesuffix(f" {address}"), address)
    history |= {"format": FORMAT, "grader": 2, "acceptances": int(bool(history.pop("started", "")))}
    running = 0
    for night in nights:
        night["nights_running"] = running = running + 1 if night.pop("regressed", False) else 0
    sound = [night for night in nights if not night["nights_running"]]
    last_deep = max((place for place, night in enumerate(sound) if night.get("deep")), default=0)
    for night in sound[: last_deep + _POOLED_IN_FORMAT_2]:
        night["pooled"] = True


def asked_less_of_verdicts(written_in: int) -> bool:
    """Whether a gate.json of this format may have decided on samples that are inconclusive today."""
    return written_in < 3


def judged_hosts(written_in: int) -> bool:
    """Whether a results.json of this format has samples failed for a host's faults."""
    return written_in > 2


def missing_results(written_in: int) -> tuple[str, ...]:
    """The fields that a results.json of this format lacks."""
    return () if written_in > 2 else ("avg_bounds", "mean_output_tokens", "truncated_share", "served")


def outdated_results(written_in: int, *, complete: bool, has_copies: bool) -> dict[str, str]:
    """The fields of an older results.json that today's rules work out otherwise, each with the reason."""
    outdated = {}
    if written_in < FORMAT:
        outdated["caveats"] = "hosts' faults are found by other rules"
    if written_in == 1 and not complete:
        outdated |= dict.fromkeys(("metrics", "withheld"), "an incomplete run has no metrics")
    if written_in < FORMAT and has_copies:
        outdated |= dict.fromkeys(("metrics", "intervals"), "copies of a problem count once")
    return outdated
