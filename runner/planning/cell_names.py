"""The label, the dataset's name and the folder of each cell of a sweep."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence, Sized
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import structs

from runner.config.sweep import CellConfig
from runner.core.errors import InputError
from runner.providers.serving.command import short_names
from runner.runs.folder import (
    Cell,
    short_value,
)
from runner.runs.identity import digest


def named_cells(configs: Sequence[CellConfig], env: Mapping[str, str]) -> list[Cell]:
    """The cells, each with names that no other has."""
    configs = _with_commands_named(configs, env)
    sources = {config.values.get("dataset", "") for config in configs}
    names = {source: re.sub(r"(\.\w+)?(\.gz)?$", "", Path(source).name) for source in sources}
    if len(set(names.values())) < len(names):
        names = {source: "/".join(Path(source).parts[-2:]) for source in sources}
    hosts: dict[str | None, set[str | None]] = {}
    for config in configs:
        hosts.setdefault(config.values.get("model"), set()).add(config.values.get("base_url"))
    labelled = [
        (_label(config, hosts, env), config.dataset_label or names[config.values.get("dataset", "")])
        for config in configs
    ]
    for (label, dataset), count in Counter(labelled).items():
        if count > 1:
            raise InputError(
                f"two cells are both {label!r} on {dataset!r}; give each of [[models]] its own label, "
                "or each of [[datasets]] that share a file"
            )
    slugs = [f"{_slug(label)}--{_slug(dataset)}" for label, dataset in labelled]
    # Letter case alone does not tell folders apart on every file system.
    uses = Counter(slug.lower() for slug in slugs)
    return [
        Cell(slug if uses[slug.lower()] == 1 else f"{slug}-{digest(pair)[:6]}", *pair, config.matrix)
        for slug, pair, config in zip(slugs, labelled, configs, strict=True)
    ]


def _with_commands_named(configs: Sequence[CellConfig], env: Mapping[str, str]) -> list[CellConfig]:
    """The cells with a short name in place of each command that tells them apart, since none is stored."""
    axis = short_names({config.matrix["serve"] for config in configs if "serve" in config.matrix}, env)
    unlabelled: dict[str | None, set[str]] = {}
    for config in configs:
        if "serve" in config.values and "label" not in config.values and "serve" not in config.matrix:
            unlabelled.setdefault(config.values.get("model"), set()).add(config.values["serve"])
    twins = {model: short_names(commands, env) for model, commands in unlabelled.items() if len(commands) > 1}

    def with_name(config: CellConfig) -> CellConfig:
        values, model = config.values, config.values.get("model")
        if "serve" in config.matrix:
            return structs.replace(
                config, matrix=config.matrix | {"serve": short_value(axis[values["serve"]])}
            )
        if "label" not in values and (name := twins.get(model, {}).get(values.get("serve", ""))):
            label = f"{model or env.get('AIMO_MODEL')} (serve={short_value(name)})"
            return structs.replace(config, values=values | {"label": label})
        return config

    return list(map(with_name, configs))


def _label(config: CellConfig, hosts: Mapping[str | None, Sized], env: Mapping[str, str]) -> str:
    """A cell's label. `hosts` has each model's addresses."""
    values = config.values
    label: str = values.get("label") or values.get("model") or env.get("AIMO_MODEL", "the sweep")
    if "label" not in values and len(hosts[values.get("model")]) > 1 and values.get("base_url"):
        label += f" at {_host(values['base_url'])}"
    varied = {
        name: _host(value) if name == "base_url" else value
        for name, value in config.matrix.items()
        if name != "label" and ("label" in values or name not in ("model", "base_url"))
    }
    point = ", ".join(f"{name}={short_value(value)}" for name, value in varied.items())
    return f"{label} ({point})" if point else label


def _host(url: str) -> str:
    try:
        return urlsplit(url).netloc.rpartition("@")[2]
    except ValueError:  # refused later, with a better message
        return "?"


def _slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.=]+", "-", text).strip("-.")[:100] or "cell"
