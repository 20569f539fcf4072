"""Expanding a sweep config into cells: models × datasets × matrix."""

import itertools
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from runner.config.files import SWEEP_KEYS, ConfigFile
from runner.config.roles import Role
from runner.config.settings import named
from runner.config.validate import setting_name
from runner.core.errors import InputError

MAX_CELLS = 2000
# What people call a dataset's file or address in its own table.
_SOURCE_KEYS = ("dataset", "source", "path", "file", "name")


class CellConfig(Struct, frozen=True):
    values: dict[str, Any]
    matrix: dict[str, Any]
    dataset_label: str | None = None


class _Dataset(Struct, frozen=True):
    values: dict[str, Any]  # `dataset`, and the settings that hold for it alone
    label: str | None = None


def read_sweep_config(path: Path, flags: Mapping[str, Any]) -> list[CellConfig]:
    """The cells. Flags win over a model's settings, those over a dataset's, the matrix and the top level."""
    config = ConfigFile(path)
    base = config.settings(config.table, SWEEP_KEYS)
    models = _models(config, base.pop("models", [{}]))
    axes = _axes(config, base.pop("matrix", {}))
    datasets = [_Dataset({})]
    if "datasets" in base:
        if "dataset" in base or "dataset" in axes:
            raise InputError(f"{config.place('datasets')}: give either dataset or datasets, not both")
        datasets = _datasets(config, base.pop("datasets"))
    if len(models) > 1 and flags.keys() & {"model", "label"}:
        raise InputError(f"{path} lists several models, so --model and --label would make them all one")
    if (count := len(models) * len(datasets) * math.prod(map(len, axes.values()))) > MAX_CELLS:
        raise InputError(f"{path} expands to {count:,} cells; the limit is {MAX_CELLS:,}")
    cells = [cell for model in models for cell in _cells(base, axes, datasets, model | dict(flags))]
    if any("submission" in cell.values for cell in cells):
        raise InputError("submission: a sweep has no single one; use `aimo rescore CELL --submission FILE`")
    return cells


def _cells(
    base: dict[str, Any], axes: Mapping[str, list[Any]], datasets: list[_Dataset], fixed: dict[str, Any]
) -> Iterator[CellConfig]:
    """One model's cells. A setting that the model, a flag or a dataset gives is not varied."""
    if "dataset" in fixed:
        names = (fixed["dataset"], os.path.abspath(fixed["dataset"]))
        datasets = [own for own in datasets if own.values.get("dataset") in names][:1] or [_Dataset({})]
    varied = {name: axis for name, axis in axes.items() if name not in fixed}
    for places in itertools.product(*(range(len(axis)) for axis in varied.values())):
        at = dict(zip(varied, places, strict=True))
        for dataset in datasets:
            if not any(place for name, place in at.items() if name in dataset.values):
                point = {
                    name: varied[name][place] for name, place in at.items() if name not in dataset.values
                }
                matrix = {name: value for name, value in point.items() if name != "dataset"}
                yield CellConfig(base | point | dataset.values | fixed, matrix, dataset.label)


def _datasets(config: ConfigFile, listed: object) -> list[_Dataset]:
    """The datasets, from a list of names and tables or from a table of tables under their names."""
    if isinstance(listed, dict) and all(isinstance(table, dict) for table in listed.values()):
        listed = [{"name": name} | table for name, table in listed.items()]
    if not isinstance(listed, list) or not listed:
        raise InputError(
            f"{config.place('datasets')}: datasets must be a list of at least one value or table"
        )
    return [_dataset(config, one if isinstance(one, dict) else {"dataset": one}) for one in listed]


def _dataset(config: ConfigFile, table: Mapping[str, object]) -> _Dataset:
    values = config.settings(table, _SOURCE_KEYS)
    given = {key: values.pop(key) for key in _SOURCE_KEYS if key in values}
    name = given.pop("name") if len(given) > 1 and "name" in given else None
    if len(given) != 1:
        raise InputError(
            f'{config.place("datasets")}: each of [[datasets]] needs one dataset = "FILE or NAME"'
        )
    if "model" in values:
        raise InputError(f"{config.place('model')}: model belongs in [[models]], not in [[datasets]]")
    _refuse_shared(config, values, "[[datasets]]")
    label = values.pop("label", None) or (None if name is None else config.value("label", name, "name"))
    return _Dataset(values | {"dataset": config.value("dataset", given.popitem()[1], "datasets")}, label)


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
