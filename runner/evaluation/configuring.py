"""Where `aimo eval` takes its settings from: flags over a TOML file, or over a run's lock."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import structs

from runner.config.files import read_config, read_environment
from runner.config.roles import Role
from runner.config.settings import DEFAULTS, MOST_SAMPLES, Settings, defaults, settings_from
from runner.datasets.load import Dataset, at_revision, load_dataset
from runner.errors import InputError
from runner.evaluation.drafts import Inputs
from runner.store.folder import PROBLEMS, is_sweep, named_folder, read_problems
from runner.store.identity import dataset_hash
from runner.store.lock import LOCK, Lock, read_lock


def configured(config: Path | None, flags: Mapping[str, Any]) -> tuple[Settings, Inputs]:
    if config is None and "run_dir" in flags and "dataset" not in flags:
        config = stored if (stored := Path(flags["run_dir"], LOCK)).is_file() else None
    if config is None:
        return settings_from(flags), Inputs(read_environment())
    if config.suffix == ".json":
        return _locked_config(named_folder(config), flags, read_environment())
    settings = settings_from(read_config(config) | dict(flags))
    return settings, Inputs(read_environment(config.parent), config=config)


def _locked_config(path: Path, flags: Mapping[str, Any], env: Mapping[str, str]) -> tuple[Settings, Inputs]:
    """The settings and inputs that take a lock's run again. Flags win."""
    lock = read_lock(path)
    before, model = lock.settings.model or "", flags.get("model", lock.settings.model)
    dropped = Role.OF_MACHINE
    if model != before and not flags.get("server_moved"):
        dropped |= Role.OF_MODEL
    if model.partition("/")[0] != before.partition("/")[0]:
        dropped |= Role.OF_HOST
    # Planning chooses these again, or takes them from `original` where the choice still holds.
    left_to_us = {name: getattr(DEFAULTS, name) for name in ("rules", "max_tokens") if name not in lock.asked}
    flags = _stopping(path, lock, flags) | dict(flags)
    settings = structs.replace(lock.settings, **defaults(dropped) | left_to_us | flags)
    more_problems = lock.settings.limit is not None and flags.get("limit", 0) > lock.settings.limit
    read_otherwise = "dataset" in flags or settings.given(Role.READING) != lock.settings.given(Role.READING)
    dataset = None if more_problems or read_otherwise else _locked_dataset(path, lock, env)
    return settings, Inputs(env, dataset, original=lock, config=path)


def _stopping(path: Path, lock: Lock, flags: Mapping[str, Any]) -> dict[str, Any]:
    """A run is continued under its own gate. Taken afresh, it has the samples at which it stopped."""
    gating = lock.gating
    if gating and "run_dir" in flags and Path(flags["run_dir"]).resolve() == path.parent.resolve():
        # A cell that is continued alone cannot be held to a whole sweep.
        baseline = None if gating.baseline and is_sweep(Path(gating.baseline)) else gating.baseline
        failing = {"fail_on": gating.fail_on, "confirm": gating.confirm}
        return {"baseline": baseline, "until": gating.until, "samples": gating.most_samples, **failing}
    if "until" not in flags:
        return {}
    return {"samples": lock.most_samples if gating and gating.until else max(MOST_SAMPLES, lock.most_samples)}


def _locked_dataset(path: Path, lock: Lock, env: Mapping[str, str]) -> Dataset:
    locked = lock.dataset
    if (path.parent / PROBLEMS).exists():
        problems, place = read_problems(path.parent), str(path.parent / PROBLEMS)
    else:
        place = at_revision(locked.source, locked.revision)
        problems = load_dataset(structs.replace(lock.settings, dataset=place), env).problems[
            : lock.settings.limit
        ]
    if dataset_hash(problems) != locked.sha256:
        raise InputError(f"{place} is not the dataset that {path} locked: its hash differs")
    return Dataset(
        problems=tuple(problems),
        source=locked.source,
        revision=locked.revision,
        skipped=locked.skipped_rows,
        warnings=(),
    )
