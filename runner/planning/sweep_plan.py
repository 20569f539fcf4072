"""Planning a sweep: one run folder per cell, under one folder. Every cell is checked before any is run."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from msgspec import structs

from runner.config.files import read_environment
from runner.config.roles import Role
from runner.config.settings import Settings, named, settings_from
from runner.config.sweep import CellConfig, read_sweep_config
from runner.config.validate import model_path
from runner.core.errors import InputError
from runner.datasets.load import Dataset
from runner.planning.continuation import (
    can_continue,
    holds_paid_work,
    is_same_work,
    stored_locks,
)
from runner.planning.draft import Draft, Inputs, make_draft
from runner.planning.outputs import BOARD_FORMS, check_outputs
from runner.planning.plan import Plan, plan_in
from runner.planning.shared_caps import shared_caps
from runner.providers.credentials import with_keys_named
from runner.providers.serving.command import short_names
from runner.runs.finder import stored_under
from runner.runs.folder import (
    LEADERBOARDS,
    RUNS,
    Cell,
    SweepIndex,
    is_sweep,
    new_folder,
    read_sweep,
    short_value,
    timestamp,
)
from runner.runs.guard import check_sweep_folder, input_keys
from runner.runs.identity import digest
from runner.runs.lock import Lock
from runner.runs.run import Sweep


@dataclass(frozen=True)
class SweepPlan:
    settings: Settings  # for those that hold for the whole sweep
    folder: Path
    index: SweepIndex
    plans: list[Plan]
    warnings: Sequence[str]


def plan_sweep(path: Path, flags: Mapping[str, Any]) -> SweepPlan:
    configs, env = read_sweep_config(path, flags), read_environment(path.parent)
    configs = [_with_keys_named(config, env) for config in configs]
    asked = [settings_from(config.values) for config in configs]
    shared = asked[0]
    read = {key for settings in asked for key in input_keys(settings, path)}
    check_outputs(shared, read, forms=BOARD_FORMS, rewrites=LEADERBOARDS)
    cells = _cells(_with_commands_named(configs, env), env)
    drafts = dict(_drafts(cells, asked, Inputs(env, config=path)))
    capped, warnings = shared.max_cost is not None, []
    folder = Path(shared.run_dir) if shared.run_dir else None
    if shared.resume and not (folder := folder or _newest_unfinished(drafts, capped=capped)):
        warnings.append("no unfinished sweep has these cells, so a new one starts")
    folder = folder or new_folder()
    homes = _stored_homes(folder, drafts, shared) if is_sweep(folder) else {}
    cells = [structs.replace(cell, folder=homes.get(cell.folder, cell.folder)) for cell in cells]
    check_sweep_folder(folder, (cell.folder for cell in cells))
    placed = {cell.folder: draft for cell, draft in zip(cells, drafts.values(), strict=True)}
    caps, plans = shared_caps(folder, placed), []
    for cell in cells:
        with _naming(cell):
            plans.append(plan_in(folder / cell.folder, placed[cell.folder], caps.get(cell.folder)))
    created = read_sweep(folder).created if is_sweep(folder) else timestamp()
    return SweepPlan(shared, folder, SweepIndex(created=created, cells=tuple(cells)), plans, warnings)


def _with_keys_named(config: CellConfig, env: Mapping[str, str]) -> CellConfig:
    """The cell with its keys given by name. Labels are made from it, and are stored, as the matrix is."""
    settings = with_keys_named(settings_from(config.values), env)
    values, matrix = (
        {name: getattr(settings, name) for name in one} for one in (config.values, config.matrix)
    )
    return structs.replace(config, values=values, matrix=matrix)


def _drafts(cells: Sequence[Cell], asked: Sequence[Settings], inputs: Inputs) -> Iterator[tuple[str, Draft]]:
    datasets: dict[object, Dataset] = {}
    for cell, settings in zip(cells, asked, strict=True):
        reading = settings.rules, *settings.given(Role.READING).items()
        own = structs.replace(settings, label=cell.label, run_dir=None, resume=False, output=None)
        with _naming(cell):
            draft = make_draft(own, replace(inputs, dataset=datasets.get(reading)), settings)
        datasets[reading] = draft.dataset
        yield cell.folder, draft


@contextmanager
def _naming(cell: Cell) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{cell.label} on {cell.dataset}: {error}") from None


def _matched(stored: Mapping[str, Lock], drafts: Mapping[str, Draft]) -> dict[str, str]:
    """The stored folder that each cell can continue, whatever it was called, so that none is paid twice."""
    homes = {name: name for name in drafts if name in stored and can_continue(stored[name], drafts[name])}
    moved = any(draft.settings.server_moved for draft in drafts.values())
    free: dict[str, dict[str, Lock]] = {}
    for name, lock in stored.items():
        if name not in homes:
            likeness = _likeness(lock.dataset.sha256, lock.settings, lock.serve_digest, moved=moved)
            free.setdefault(likeness, {})[name] = lock
    for name, draft in drafts.items():
        if name in homes:
            continue
        alike = free.get(_likeness(draft.dataset_hash, draft.settings, draft.serve_digest, moved=moved), {})
        if fits := [home for home in alike if can_continue(alike[home], draft)]:
            score = draft.settings.given(Role.SCORE)
            homes[name] = min(fits, key=lambda home: (alike[home].settings.given(Role.SCORE) != score, home))
            del alike[homes[name]]
    return homes


def _likeness(dataset_hash: str, settings: Settings, serve_digest: str | None, *, moved: bool) -> str:
    """A key that is equal wherever `can_continue` may hold, so that a cell is tried against few folders.

    A cell whose command and name have both changed is like no folder, or two builds could swap samples.
    """
    shaping = [getattr(settings, n) for n in named(Role.SAMPLES) if n not in ("model", "rules", "max_tokens")]
    place = None if moved else (model_path(settings.model) or settings.model, settings.base_url)
    return digest([dataset_hash, shaping, place, serve_digest])


def _stored_homes(folder: Path, drafts: Mapping[str, Draft], shared: Settings) -> dict[str, str]:
    stored = {name: lock for name, lock in stored_locks(folder).items() if holds_paid_work(folder / name)}
    homes = _matched(stored, drafts)
    taken = set(homes.values())
    for name in drafts.keys() - homes.keys():
        homes[name] = f"{name}-{digest(sorted(taken))[:6]}" if name in taken else name
    # Samples left behind would be paid for again by a new cell, or go uncounted by the cap.
    strays = stored.keys() - homes.values()
    # `resume` has seen to it that no new cell is one of these under other settings.
    if strays and (shared.max_cost is not None or (shared.run_dir and set(homes.values()) - stored.keys())):
        raise InputError(
            f"cannot continue {folder}: its cell {min(strays)} has samples, but matches no cell "
            "of this config. Restore its settings, move that cell's folder out, or use a new folder"
        )
    return homes


def _newest_unfinished(drafts: Mapping[str, Draft], *, capped: bool) -> Path | None:
    """The sweep to resume. Its cells may since have been relabelled, added or removed, or a model swapped."""
    for sweep in stored_under(RUNS):
        if not (isinstance(sweep, Sweep) and sweep.unfinished):
            continue
        stored = stored_locks(sweep.folder)
        homes = _matched(stored, drafts).items()
        same = {name: home for name, home in homes if is_same_work(stored[home], drafts[name])}
        gone = {home: stored[home].settings for home in stored.keys() - same.values()}
        new = {name: drafts[name].settings for name in drafts.keys() - same.keys()}
        if same and not (gone and new and (capped or _known_as(gone) & _known_as(new))):
            return sweep.folder
    return None


def _known_as(cells: Mapping[str, Settings]) -> set[str]:
    """Their folders and their models, whoever serves those."""
    return {*cells, *(Path(settings.model or "").name for settings in cells.values())}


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


def _cells(configs: Sequence[CellConfig], env: Mapping[str, str]) -> list[Cell]:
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
