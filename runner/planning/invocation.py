"""Where `aimo eval` takes its settings from: flags over a TOML file, or over a run's lock."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from runner.config.catalogue import named_dataset
from runner.config.files import read_config, read_environment
from runner.config.settings import Settings, settings_from
from runner.core.errors import InputError
from runner.planning.draft import Inputs
from runner.planning.retake import retaken
from runner.runs.finder import named_folder
from runner.runs.folder import RESULTS
from runner.runs.lock import LOCK

_DATASET_SUFFIXES = (".jsonl", ".csv", ".tsv", ".parquet", ".xlsx")


def configured(config: Path | None, flags: Mapping[str, Any]) -> tuple[Settings, Inputs]:
    """The settings and inputs of one run. A `run_dir` with no config or dataset stands for its lock."""
    if config is None and "run_dir" in flags and "dataset" not in flags:
        config = Path(flags["run_dir"], LOCK)
        if not config.is_file():
            raise InputError(f"{config.parent} holds no run to continue; to begin one, give --dataset")
    if config is None:
        return settings_from(flags), Inputs(read_environment())
    if config.suffix == ".json":
        return retaken(named_folder(config), flags)
    settings = settings_from(read_config(config) | dict(flags))
    return settings, Inputs(read_environment(config.parent), config=config)


def refuse_mistaken_config(path: Path) -> None:
    """Say what to give instead, where a run or a dataset was named as the config."""
    if os.path.isfile((run := path.parent if path.name == RESULTS else path) / LOCK):
        raise InputError(
            f"{run} is a run; continue it with --run-dir {run}, or name {run / LOCK} to sample afresh"
        )
    is_named = (named_dataset(str(path)) or str(path) == "builtin") and not os.path.exists(path)
    if is_named or path.suffix.lower() in _DATASET_SUFFIXES:
        raise InputError(f"{path} is no config; to score its problems, give --dataset {path}")
