"""TOML configs, those that come with the package, and .env files."""

import io
import logging
import os
import re
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from runner.config.catalogue import named_dataset
from runner.config.validate import checked_value, is_path, setting_name
from runner.core.errors import InputError
from runner.core.textfiles import read_text

MAX_CONFIG_BYTES = 2**20
SWEEP_KEYS = ("datasets", "models", "matrix")
# Text copied from a web page has no-break spaces around its keys.
_KEY = re.compile(r"^[ \xa0]*+[\w-]++[ \xa0]*+=[ \xa0]*+", re.MULTILINE)
_FIGURE = re.compile(r"(\d{1,3}(?:\.\d+)?|\.\d+)\s?(%?)")


class ConfigFile:
    """A parsed TOML file, which checks its values and knows the line of each key."""

    def __init__(self, path: Path) -> None:
        self.path = path
        text = read_text(path, "config", MAX_CONFIG_BYTES)
        self._text = _KEY.sub(lambda key: key[0].replace("\xa0", " "), text)
        try:
            self.table = tomllib.loads(self._text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not valid TOML: {error}") from None

    def place(self, key: str) -> str:
        """The file, and the key's line where there is only one."""
        pattern = rf"^[ \t\[]*[\"']?{re.escape(key)}[\"']?[ \t]*[=\]]"
        found = list(re.finditer(pattern, self._text, re.MULTILINE))
        if len(found) != 1:
            return str(self.path)
        line = self._text.count("\n", 0, found[0].start()) + 1
        return f"{self.path}, line {line}"

    def settings(self, table: Mapping[str, object], unchecked: Collection[str] = ()) -> dict[str, Any]:
        """A table's settings. The keys named in `unchecked` pass through as they are."""
        values: dict[str, Any] = {}
        for key, value in table.items():
            name = setting_name(key, self.place(key), unchecked)
            if name in values:
                raise InputError(f"{self.place(key)}: {name} is set twice")
            values[name] = value if name in unchecked else self.value(name, value, key)
        return values

    def value(self, name: str, value: object, key: str) -> Any:
        """The checked value, with any path made to start from the config's folder."""
        checked = checked_value(name, value, self.place(key))
        if name == "model":
            prefix, _, rest = checked.partition("/")
            is_file = prefix == "replay" or (prefix == "local" and (self.path.parent / rest).exists())
            return f"{prefix}/{self._beside(rest)}" if is_file and rest else checked
        if name == "dataset" and named_dataset(checked) and not (self.path.parent / checked).is_file():
            return checked
        if name == "baseline" and baseline_figure(checked, self.path.parent) is not None:
            return checked
        is_folder = name == "baseline" and names_a_run(self.path.parent, checked)
        return self._beside(checked) if is_folder or is_path(name, checked) else checked

    def _beside(self, path: str) -> str:
        # Absolute, so that a config means the same run from any working directory.
        return os.path.abspath(self.path.parent / path)


def names_a_run(parent: Path, baseline: str) -> bool:
    """Whether `history` means a run or a sweep of that name, which wins over the word."""
    return baseline == "history" and any(
        (parent / baseline / n).is_file() for n in ("lock.json", "sweep.json")
    )


def baseline_figure(baseline: str, *parents: Path) -> float | None:
    """The share that a baseline such as 0.79 or 79% gives. A path of that name in `parents` wins."""
    found = _FIGURE.fullmatch(baseline)
    if not found or any(os.path.exists(parent / baseline) for parent in parents):
        return None
    if (figure := float(found[1]) / (100 if found[2] else 1)) > 1:
        raise InputError(f"baseline: {baseline} is no folder, and no figure such as 0.79 or 79%")
    return figure


def read_config(path: Path) -> dict[str, Any]:
    config = ConfigFile(path)
    values = config.settings(config.table, SWEEP_KEYS)
    if key := next((key for key in SWEEP_KEYS if key in values), None):
        raise InputError(f"{config.place(key)}: {key} belongs to a sweep; run `aimo sweep {path}`")
    return values


def shipped_configs() -> Path:
    """Their folder: inside the package once it is built, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def read_environment(*folders: Path) -> dict[str, str]:
    """The environment, over .env in the working directory, over .env in `folders`.

    The process's own environment is left alone, so that no child inherits these keys.
    """
    values: dict[str, str] = {}
    for folder in (*folders, Path()):
        if not (path := folder / ".env").is_file():
            continue
        if (folder / "lock.json").exists() or (
            (folder / "sweep.json").exists() and any(folder.glob("*/lock.json"))
        ):
            # It may have come with the run, and could send keys anywhere.
            logging.getLogger("runner").warning(f"{path} is not read, since it is inside a stored run")
            continue
        from dotenv import dotenv_values

        stream = io.StringIO(read_text(path, ".env file", MAX_CONFIG_BYTES))
        values |= {name: value for name, value in dotenv_values(stream=stream).items() if value}
    return values | {name: value for name, value in os.environ.items() if value}
