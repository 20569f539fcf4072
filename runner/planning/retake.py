"""The settings and inputs that take a lock's run again, afresh or to continue it.

A lock may be a stranger's. It says what was asked of which model, but not where this user's secrets go,
which of this user's files are sent, or what this user's money buys.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import structs

from runner.config.files import read_environment
from runner.config.roles import Role
from runner.config.settings import DEFAULTS, MOST_SAMPLES, Settings, changes, defaults
from runner.core.errors import InputError
from runner.core.records import Request, UserText
from runner.datasets.load import Dataset, at_revision, load_dataset
from runner.planning.consent import lacking_consent
from runner.planning.draft import Inputs
from runner.planning.sources import identified
from runner.providers.endpoint import Endpoint, resolve_endpoint
from runner.providers.prices import find_price
from runner.providers.serving.command import MODEL, PORT, ServeCommand
from runner.runs.folder import PROBLEMS, has_problems, is_sweep, read_problems
from runner.runs.identity import dataset_hash
from runner.runs.lock import FAILING, LOCK, Lock, read_lock

_PRICES = ("input_price", "output_price", "cached_price")
_OWN_SERVER = re.compile(r"https?://(127\.0\.0\.1|localhost):\{port\}(/[\w./-]*)?")
_PLAIN_NAME = re.compile(r"(?!-)[\w./:@+-]+")


def retaken(path: Path, flags: Mapping[str, Any]) -> tuple[Settings, Inputs]:
    """The settings of the lock at `path`, with the flags over them."""
    lock, env = read_lock(path), read_environment()
    is_continued = bool(flags.get("run_dir")) and Path(flags["run_dir"]).resolve() == path.parent.resolve()
    settings = _overlaid(lock, _stopping(lock, flags, is_continued=is_continued) | dict(flags))
    settings, warnings = identified(settings, env, None), []
    if settings.serve:
        _check_served_name(path, settings, flags)
    elif settings.base_url and not str(settings.model).startswith(("replay/", "local/")):
        endpoint = resolve_endpoint(settings, env, need_key=False)
        if refusal := lacking_consent(settings, endpoint, flags.keys(), env):
            if not settings.dry_run:
                raise InputError(f"{path} {refusal}")
            warnings.append(f"without --dry-run this is refused: {path} {refusal}")
        if "max_cost" in flags and not flags.keys() & _PRICES and _is_under_list_price(settings, endpoint):
            settings = _at_list_price(settings)
            warnings.append(
                f"--max-cost goes by the list price, not the lower one in {path}; give yours as flags"
            )
    reworded = changes(lock.settings, settings, Role.PROMPT)
    if reworded and settings.examples and "examples" not in flags:
        raise InputError(
            f"another prompt needs the examples again, and {path} cannot name a file to send. "
            f"If {settings.examples} holds them, give it with --examples"
        )
    dataset = None if "dataset" in flags else _dataset(path, lock, settings, env)
    return settings, Inputs(env, dataset, original=lock, config=path, warnings=tuple(warnings))


def _overlaid(lock: Lock, flags: Mapping[str, Any]) -> Settings:
    before = lock.settings.model or ""
    model, dropped = flags.get("model", before), Role.OF_MACHINE
    if model != before and not flags.get("server_moved"):
        dropped |= Role.OF_MODEL
    if model.partition("/")[0] != before.partition("/")[0] or flags.get("serve"):
        dropped |= Role.OF_HOST
    # The path on the user's own server may be taken from a lock, since it leads nowhere else.
    if PORT in (flags.get("serve") or "") and _OWN_SERVER.fullmatch(address := lock.settings.base_url or ""):
        flags = {"base_url": address, **flags}
    # Planning chooses these again, or takes them from `original` where the choice still holds.
    left_to_us = {name: getattr(DEFAULTS, name) for name in ("rules", "max_tokens") if name not in lock.asked}
    return structs.replace(lock.settings, **defaults(dropped) | left_to_us | dict(flags))


def _check_served_name(path: Path, settings: Settings, flags: Mapping[str, Any]) -> None:
    """Refuse to put a lock's model into the user's command if a program or a shell might obey it."""
    command = ServeCommand.of(settings)
    if MODEL in command.text and "model" not in flags and not _PLAIN_NAME.fullmatch(command.model):
        raise InputError(
            f"{path} names the model {settings.model!r:.200}, which is not plain enough for a stored run to "
            f"put into serve as {MODEL}. If it is the one that you mean, give it with --model"
        )


def _stopping(lock: Lock, flags: Mapping[str, Any], *, is_continued: bool) -> dict[str, Any]:
    """The settings that decide where it stops: its own gate if it is continued, or else its samples."""
    gating = lock.gating
    if gating and is_continued:
        # A cell that is continued alone cannot be matched with a sweep's, so it needs its reference.
        is_lost = gating.baseline and is_sweep(Path(gating.baseline)) and not gating.reference
        baseline = None if is_lost else gating.baseline
        failing = {name: getattr(gating, name) for name in FAILING}
        return {"baseline": baseline, "until": gating.until, "samples": gating.most_samples, **failing}
    if "until" not in flags:
        return {}
    return {"samples": lock.most_samples if gating and gating.until else max(MOST_SAMPLES, lock.most_samples)}


def _at_list_price(settings: Settings) -> Settings:
    return structs.replace(settings, **dict.fromkeys(_PRICES))


def _is_under_list_price(settings: Settings, endpoint: Endpoint) -> bool:
    """Whether the lock has a discount, which must not stretch this user's cap."""
    request = Request("", 0, (UserText("?" * 1000),))

    def ceiling(priced: Settings) -> float:
        price = find_price(priced, endpoint.price_provider, endpoint.model_name)
        return price.ceiling(request, endpoint.max_tokens or 1) if price else -1.0

    return ceiling(settings) < ceiling(_at_list_price(settings))


def _dataset(path: Path, lock: Lock, settings: Settings, env: Mapping[str, str]) -> Dataset | None:
    """The lock's problems, or None if the flags need its file read again."""
    locked, limit = lock.dataset, lock.settings.limit
    more_problems = limit is not None and (settings.limit or 0) > limit
    if more_problems or changes(lock.settings, settings, Role.READING):
        if dataset_hash(load_dataset(lock.settings, env).problems[:limit]) != locked.sha256:
            raise InputError(
                f"{lock.settings.dataset} does not hold the problems that {path} locked; "
                "to use it as it is now, give it with --dataset"
            )
        return None
    if path.name == LOCK and has_problems(path.parent):
        problems, place = read_problems(path.parent), str(path.parent / PROBLEMS)
    else:
        place = at_revision(locked.source, locked.revision)
        problems = load_dataset(structs.replace(lock.settings, dataset=place), env).problems[:limit]
    if dataset_hash(problems) != locked.sha256:
        raise InputError(f"{place} is not the dataset that {path} locked: its hash differs")
    return Dataset(tuple(problems), locked.source, locked.revision, locked.skipped_rows)
