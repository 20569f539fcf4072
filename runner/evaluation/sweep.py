"""Planning a sweep: one run folder per cell, under one folder. Every cell is checked before any is run."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import structs

from runner.config.settings import Settings
from runner.config.sweep import CellConfig
from runner.datasets.load import Dataset, load_dataset
from runner.errors import InputError
from runner.evaluation.continuing import (
    conflicts,
    holds_paid_work,
    is_same_config,
    is_same_work,
    stored_locks,
)
from runner.evaluation.outputs import check_outputs
from runner.evaluation.planning import Inputs, Plan, draft_plan, place
from runner.store.folder import (
    RUNS,
    SWEEP,
    Cell,
    SweepIndex,
    is_complete,
    is_sweep,
    new_folder,
    read_sweep,
    timestamp,
)
from runner.store.identity import digest
from runner.store.lock import LOCK, Lock, read_lock


@dataclass(frozen=True)
class SweepPlan:
    settings: Settings  # for those that hold for the whole sweep
    folder: Path
    index: SweepIndex
    plans: list[Plan]


def plan_sweep(configs: Sequence[CellConfig], env: Mapping[str, str]) -> SweepPlan:
    shared = Settings(**configs[0].values)
    check_outputs(shared)
    cells = _cells(configs, env)
    datasets: dict[object, Dataset] = {}
    drafts = {
        cell.folder: _draft(cell, config, env, datasets) for cell, config in zip(cells, configs, strict=True)
    }
    folder = (
        Path(shared.run_dir)
        if shared.run_dir
        else (shared.resume and _newest_unfinished(drafts)) or new_folder()
    )
    if (folder / LOCK).exists() or (folder.exists() and not folder.is_dir()):
        raise InputError(f"run_dir: {folder} is not a sweep's folder")
    homes = _stored_homes(folder, drafts, capped=shared.max_cost is not None) if is_sweep(folder) else {}
    cells = [structs.replace(cell, folder=homes.get(cell.folder, cell.folder)) for cell in cells]
    plans = [
        place(replace(draft, folder=folder / cell.folder), Inputs(env))
        for cell, draft in zip(cells, drafts.values(), strict=True)
    ]
    created = read_sweep(folder).created if is_sweep(folder) else timestamp()
    return SweepPlan(shared, folder, SweepIndex(created=created, cells=tuple(cells)), plans)


def _stored_homes(folder: Path, drafts: Mapping[str, Plan], *, capped: bool) -> dict[str, str]:
    """The stored folders of cells whose name has changed, as with a new label, so that none is paid twice."""
    strays = {f.name: lock for f, lock in stored_locks(folder) if f.name not in drafts and holds_paid_work(f)}
    newcomers = [name for name in drafts if not (folder / name / LOCK).exists()]
    homes = {}
    for name in newcomers:
        wanted = structs.replace(drafts[name].lock, settings=drafts[name].settings)
        same_problems = (s for s, lock in strays.items() if lock.dataset.sha256 == wanted.dataset.sha256)
        if len(fits := [s for s in same_problems if not conflicts(strays[s], wanted)]) == 1:
            homes[name] = fits[0]
            del strays[fits[0]]
    if strays and (capped or len(homes) < len(newcomers)):
        raise InputError(
            f"cannot continue {folder}: its cell {min(strays)} has samples, but matches no cell "
            "of this config. "
            "Restore its settings, move that cell's folder out, or use a new folder"
        )
    return homes


def _draft(cell: Cell, config: CellConfig, env: Mapping[str, str], datasets: dict[object, Dataset]) -> Plan:
    settings = Settings(**config.values)
    settings = structs.replace(settings, label=cell.label, run_dir=None, resume=False, output=None)
    reading = (
        settings.dataset,
        settings.id_column,
        settings.problem_column,
        settings.answer_column,
        settings.skip_bad_rows,
    )
    try:
        if settings.dataset and reading not in datasets:
            datasets[reading] = load_dataset(settings)
        return draft_plan(settings, Inputs(env, datasets.get(reading)))
    except InputError as error:
        raise InputError(f"{cell.label} on {cell.dataset}: {error}") from None


def _cells(configs: Sequence[CellConfig], env: Mapping[str, str]) -> list[Cell]:
    sources = {config.values.get("dataset", "") for config in configs}
    names = {source: re.sub(r"(\.\w+)?(\.gz)?$", "", Path(source).name) for source in sources}
    if len(set(names.values())) < len(names):
        names = {source: "/".join(Path(source).parts[-2:]) for source in sources}
    labelled = [(_label(config, configs, env), names[config.values.get("dataset", "")]) for config in configs]
    for (label, dataset), count in Counter(labelled).items():
        if count > 1:
            raise InputError(
                f"two cells are both {label!r} on {dataset!r}; give each of [[models]] its own label"
            )
    slugs = [f"{_slug(label)}--{_slug(dataset)}" for label, dataset in labelled]
    # Letter case alone does not tell folders apart on every file system.
    uses = Counter(slug.lower() for slug in slugs)
    return [
        Cell(slug if uses[slug.lower()] == 1 else f"{slug}-{digest(pair)[:6]}", *pair, config.matrix)
        for slug, pair, config in zip(slugs, labelled, configs, strict=True)
    ]


def _label(config: CellConfig, configs: Sequence[CellConfig], env: Mapping[str, str]) -> str:
    values = config.values
    label: str = values.get("label") or values.get("model") or env.get("AIMO_MODEL", "the sweep")
    hosts = {
        other.values.get("base_url") for other in configs if other.values.get("model") == values.get("model")
    }
    if "label" not in values and len(hosts) > 1 and values.get("base_url"):
        label += f" at {_host(values['base_url'])}"
    varied = {
        name: _host(value) if name == "base_url" else value
        for name, value in config.matrix.items()
        if name != "label" and ("label" in values or name not in ("model", "base_url"))
    }
    point = ", ".join(f"{name}={_short(value)}" for name, value in varied.items())
    return f"{label} ({point})" if point else label


def _host(url: str) -> str:
    try:
        return urlsplit(url).netloc.rpartition("@")[2]
    except ValueError:  # refused later, with a better message
        return "?"


def _short(value: object) -> str:
    text = "+".join(value) or "none" if isinstance(value, tuple) else str(value)
    return text if len(text) <= 30 and not isinstance(value, dict) else f"#{digest(value)[:6]}"


def _slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.=]+", "-", text).strip("-.")[:100] or "cell"


def _sweeps_like(
    parent: Path, plans: Mapping[str, Plan], alike: Callable[[Lock, Lock], bool]
) -> Iterator[tuple[str, Path, bool]]:
    """Each sweep under `parent` with these cells: when it began, its folder, and whether it is complete."""
    for folder in (path.parent for path in parent.glob(f"*/{SWEEP}")):
        try:
            index = read_sweep(folder)
            begun = [name for name in plans if (folder / name / LOCK).exists()]
            if {cell.folder for cell in index.cells} == plans.keys() and all(
                alike(read_lock(folder / name / LOCK), plans[name].lock) for name in begun
            ):
                yield index.created, folder, all(is_complete(folder / name) for name in plans)
        except InputError:
            continue


def _newest_unfinished(drafts: Mapping[str, Plan]) -> Path | None:
    found = [sweep for sweep in _sweeps_like(RUNS, drafts, is_same_work) if not sweep[2]]
    return max(found)[1] if found else None


def previous_sweep(sweep: SweepPlan) -> Path | None:
    plans = {plan.folder.name: plan for plan in sweep.plans}
    alike = _sweeps_like(sweep.folder.absolute().parent, plans, is_same_config)
    found = [
        (created, folder) for created, folder, complete in alike if complete and created < sweep.index.created
    ]
    return max(found)[1] if found else None
