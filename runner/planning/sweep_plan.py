"""Planning a sweep: one run folder per cell, under one folder. Every cell is checked before any is run."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from msgspec import structs

from runner.config.files import read_environment
from runner.config.roles import Role
from runner.config.settings import Settings, named, settings_from
from runner.config.sweep import CellConfig, read_sweep_config
from runner.config.validate import model_path
from runner.core.errors import InputError
from runner.core.model_names import model_family
from runner.datasets.load import Dataset
from runner.planning.cell_names import named_cells
from runner.planning.continuation import can_continue, holds_paid_work, is_same_work, stored_locks
from runner.planning.draft import Draft, Inputs, make_draft
from runner.planning.outputs import BOARD_FORMS, check_outputs
from runner.planning.plan import Plan, plan_in
from runner.providers.credentials import with_keys_named
from runner.providers.endpoint import chosen_cap
from runner.runs.finder import stored_under
from runner.runs.folder import (
    LEADERBOARDS,
    RUNS,
    Cell,
    SweepIndex,
    is_sweep,
    new_folder,
    read_sweep,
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
    cells = named_cells(configs, env)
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
    caps, plans = _shared_caps(folder, placed), []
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
    """Each cell's folder in a sweep that is continued. Refuses to leave paid samples behind."""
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


def _shared_caps(folder: Path, drafts: Mapping[str, Draft]) -> dict[str, int]:
    """By cell, one output cap for the hosts of one model, so that none is compared under a lower one."""
    families: dict[str, list[str]] = {}
    for cell, draft in drafts.items():
        prefix, _, name = str(draft.settings.model).partition("/")
        if draft.settings.max_tokens is None and prefix != "replay":
            families.setdefault(model_family(name), []).append(cell)
    groups = [cells for cells in families.values() if len(cells) > 1]
    stored = stored_locks(folder) if groups and is_sweep(folder) else {}
    caps: dict[str, int] = {}
    for cells in groups:
        # A cell with samples keeps its cap, so one that joins later takes that and not today's default.
        kept = (stored[c].settings.max_tokens for c in cells if c in stored and holds_paid_work(folder / c))
        usual = (chosen_cap(drafts[cell].settings) for cell in cells)
        if cap := max(filter(None, kept), default=0) or max(filter(None, usual), default=0):
            caps |= dict.fromkeys(cells, cap)
    return caps
