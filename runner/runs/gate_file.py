"""gate.json: what the gate decided about a run or a sweep."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

from runner.core.errors import InputError
from runner.runs.folder import GATE, is_complete, is_sweep, night_folder, stored_folders
from runner.runs.formats import FORMAT
from runner.runs.journal import ended_at_cap
from runner.runs.lock import LOCK, check_name, read_lock, read_versioned

Verdict = Literal["pass", "regression", "inconclusive", "incomplete", "ungated"]
_Share = Annotated[float, Meta(ge=0, le=1)]
_Change = Annotated[float, Meta(ge=-1, le=1)]


class Moved(Struct, frozen=True):
    """A problem whose share of right answers has changed."""

    task_id: str
    before: _Share
    after: _Share


class Drift(Struct, frozen=True):
    since: str  # the folder name of the night on which it most likely began
    difference: _Change
    created: str = ""  # when that night began
    moved: tuple[Moved, ...] = ()


class CellVerdict(Struct, frozen=True, kw_only=True):
    label: str
    dataset: str
    verdict: Verdict
    difference: _Change | None = None  # None if ungated or incomplete
    samples: int  # for each problem
    drift: Drift | None = None
    reason: str | None = None  # why it is ungated, or what else the verdict needs said
    folder: str = "."  # inside the sweep's
    baseline: str | None = None  # in words
    baseline_score: _Share | None = None
    lower_bound: float | None = None
    p_value: float | None = None
    fails: bool = False
    nights_running: int = 0  # of regression, this one included
    changed: tuple[str, ...] = ()  # settings that differ from the baseline's, in words
    moved: tuple[Moved, ...] = ()  # the largest moves first


class Gate(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    verdict: Verdict
    fails: bool = False  # whether the command exits non-zero for it, by `fail_on` and `confirm`
    margin: float
    cells: tuple[CellVerdict, ...]
    missing: tuple[str, ...] = ()  # cells that only the baseline has, where that is a named sweep

    def __post_init__(self) -> None:
        for cell in self.cells:
            if cell.folder != ".":
                check_name(cell.folder, "a cell's folder")

    def cell(self, folder: str) -> CellVerdict | None:
        return next((cell for cell in self.cells if cell.folder == folder), None)


def read_gate(folder: Path) -> Gate | None:
    """Of a run, a sweep, or one cell of a sweep, which then is its only cell. None if it was not gated."""
    if (folder / GATE).is_file():
        return read_versioned(folder / GATE, Gate)
    folder = folder.resolve()
    whole = read_gate(folder.parent) if is_sweep(folder.parent) else None
    cell = whole.cell(folder.name) if whole else None
    return (
        Gate(verdict=cell.verdict, fails=cell.fails, margin=whole.margin, cells=(cell,))
        if whole and cell
        else None
    )


def is_finished(folder: Path) -> bool:
    """A gated run still lacks its verdict if it was killed just after its results were written."""
    if not is_complete(folder):
        return False
    gating = read_lock(folder / LOCK).gating
    if gating and gating.until and ended_at_cap(folder):
        return False
    return not (gating and gating.baseline) or (night_folder(folder) / GATE).exists()


def verdicts_under(parent: Path) -> Iterator[tuple[Path, CellVerdict]]:
    """Of the readable runs and sweeps directly under a folder, each cell that was held to something."""
    for night in stored_folders(parent):
        with suppress(InputError):
            if gate := read_gate(night):
                yield from ((night, cell) for cell in gate.cells if cell.baseline)


def gated_against(base: Path) -> list[Path]:
    """The runs and sweeps beside `base` that were held to it."""
    return [night for night, cell in verdicts_under(base.parent) if cell.baseline == base.name]


def verdict_words(cell: CellVerdict) -> str:
    """Such as "regression: -8.1 points against 14 pooled nights". It may hold users' text, unescaped."""
    said = []
    if cell.difference is not None:
        said.append(f"{cell.difference * 100:+.1f} points against {cell.baseline}")
    if cell.nights_running > 1:
        said.append(f"{cell.nights_running} nights running")
    if cell.reason:
        said.append(cell.reason)
    if cell.changed:
        said.append(f"since then {', '.join(cell.changed)}")
    # On a regression's first night, drift would only repeat the verdict.
    if cell.drift and cell.nights_running != 1:
        said.append(f"drift of {cell.drift.difference * 100:+.1f} points since {cell.drift.since}")
    return f"{cell.verdict}: {'; '.join(said)}" if said else cell.verdict
