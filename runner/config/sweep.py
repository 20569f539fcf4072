"""Expanding a sweep config into cells: models × datasets × matrix."""

import itertools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from runner.config.files import SWEEP_KEYS, ConfigFile
from runner.config.roles import Role
from runner.config.settings import named
from runner.config.validate import setting_name
from runner.errors import InputError

MAX_CELLS = 2000


class CellConfig(Struct, frozen=True):
    values: dict[str, Any]
    matrix: dict[str, Any]


def read_sweep_config(path: Path, flags: Mapping[str, Any]) -> list[CellConfig]:
    """Flags win over the matrix, the matrix over the top level. A model's own setting beats both of those."""
    config = ConfigFile(path)
    base = config.settings(config.table, SWEEP_KEYS)
    models = _models(config, base.pop("models", [{}]))
    axes = _axes(config, base.pop("matrix", {}))
    if "datasets" in base:
        if "dataset" in base or "dataset" in axes:
            raise InputError(f"{config.place('datasets')}: give either dataset or datasets, not both")
        axes["dataset"] = _choices(config, "dataset", base.pop("datasets"), "datasets")
    if len(models) > 1 and flags.keys() & {"model", "label"}:
        raise InputError(f"{path} lists several models, so --model and --label would make them all one")
    if (count := len(models) * math.prod(map(len, axes.values()))) > MAX_CELLS:
        raise InputError(f"{path} expands to {count:,} cells; the limit is {MAX_CELLS:,}")
    cells = []
    for model in models:
        varied = {name: axis for name, axis in axes.items() if name not in flags and name not in model}
        for choice in itertools.product(*varied.values()):
            point = dict(zip(varied, choice, strict=True))
            matrix = {name: value for name, value in point.items() if name != "dataset"}
            cells.append(CellConfig(base | point | model | dict(flags), matrix))
    if any("submission" in cell.values for cell in cells):
        raise InputError("submission: a sweep has no single one; use `aimo rescore CELL --submission FILE`")
    return cells


def _models(config: ConfigFile, tables: object) -> list[dict[str, Any]]:
    if not isinstance(tables, list) or not tables or not all(isinstance(t, dict | str) for t in tables):
        raise InputError(f"{config.place('models')}: models must be one or more [[models]] tables")
    models = [config.settings({"model": t} if isinstance(t, str) else t) for t in tables]
    for model in models:
        _refuse_shared(config, model, "[[models]]")
    return models


def _axes(config: ConfigFile, matrix: object) -> dict[str, list[Any]]:
    if not isinstance(matrix, dict):
        raise InputError(f"{config.place('matrix')}: matrix must be a [matrix] table of lists")
    names = {key: setting_name(key, config.place(key)) for key in matrix}
    axes = {name: _choices(config, name, matrix[key], key) for key, name in names.items()}
    _refuse_shared(config, axes, "[matrix]")
    return axes


def _choices(config: ConfigFile, name: str, values: object, key: str) -> list[Any]:
    if not isinstance(values, list) or not values:
        raise InputError(f"{config.place(key)}: {key} must be a list of at least one value")
    return [config.value(name, value, key) for value in values]


def _refuse_shared(config: ConfigFile, values: Mapping[str, object], table: str) -> None:
    for name in sorted(values.keys() & named(Role.SWEEP)):
        raise InputError(
            f"{config.place(name)}: {name} holds for the whole sweep; move it above the first "
            f"table, out of {table}"
        )
