"""Where `aimo eval` takes its settings from: flags over a TOML file, or over a run's lock."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from runner.config.files import read_config, read_environment
from runner.config.settings import Settings, settings_from
from runner.planning.draft import Inputs
from runner.planning.retake import retaken
from runner.runs.finder import named_folder
from runner.runs.lock import LOCK


def configured(config: Path | None, flags: Mapping[str, Any]) -> tuple[Settings, Inputs]:
    if config is None and "run_dir" in flags and "dataset" not in flags:
        config = stored if (stored := Path(flags["run_dir"], LOCK)).is_file() else None
    if config is None:
        return settings_from(flags), Inputs(read_environment())
    if config.suffix == ".json":
        return retaken(named_folder(config), flags)
    settings = settings_from(read_config(config) | dict(flags))
    return settings, Inputs(read_environment(config.parent), config=config)
