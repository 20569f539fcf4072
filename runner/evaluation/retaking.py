"""A run's lock as the config of another run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import structs

from runner.config.settings import Settings
from runner.datasets.load import Dataset, load_dataset
from runner.errors import InputError
from runner.evaluation.planning import Inputs
from runner.store.folder import PROBLEMS, read_problems
from runner.store.identity import dataset_hash
from runner.store.lock import Lock, read_lock


def locked_config(path: Path, flags: Mapping[str, Any], env: Mapping[str, str]) -> tuple[Settings, Inputs]:
    """The settings and inputs that take a lock's run again. Flags win."""
    lock = read_lock(path)
    # Whether to trust model-written code, and which cluster to use, is for this machine's user to say.
    dropped = ["unconfined", "scheduler"]
    if "model" in flags and flags["model"] != lock.settings.model:
        dropped += [
            "label",
            "input_price",
            "output_price",
            "cached_price",
            *({"max_tokens"} & set(lock.defaulted)),
        ]
        if flags["model"].partition("/")[0] != (lock.settings.model or "").partition("/")[0]:
            dropped += ["base_url", "api_key_env", "headers"]  # or one provider's key would go to another
    defaults = Settings()
    settings = structs.replace(
        lock.settings, **{name: getattr(defaults, name) for name in dropped} | dict(flags)
    )
    more_problems = lock.settings.limit is not None and flags.get("limit", 0) > lock.settings.limit
    dataset = None if "dataset" in flags or more_problems else _locked_dataset(path, lock)
    return settings, Inputs(env, dataset, original=lock)


def _locked_dataset(path: Path, lock: Lock) -> Dataset:
    locked = lock.dataset
    if (path.parent / PROBLEMS).exists():
        problems, place = read_problems(path.parent), str(path.parent / PROBLEMS)
    else:
        place = locked.source
        if locked.revision and "@" not in place:
            name, colon, split = place.removeprefix("hf:").partition(":")
            place = f"hf:{name}@{locked.revision}{colon}{split}"
        problems = load_dataset(structs.replace(lock.settings, dataset=place)).problems[: lock.settings.limit]
    if dataset_hash(problems) != locked.sha256:
        raise InputError(f"{place} is not the dataset that {path} locked: its hash differs")
    return Dataset(
        problems=tuple(problems),
        source=locked.source,
        revision=locked.revision,
        skipped=locked.skipped_rows,
        warnings=(),
    )
