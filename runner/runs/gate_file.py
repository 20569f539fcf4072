"""gate.json: what the gate decided about a run or a sweep."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct, structs

from runner.core.results import Behaviour
from runner.core.words import points
from runner.runs.folder import GATE
from runner.runs.formats import FORMAT, read_stored, upgrade_gate
from runner.runs.lock import check_name
from runner.scoring.paired import Gap

GateVerdict = Literal["pass", "regression", "inconclusive", "incomplete", "ungated"]
_WORST_FIRST: tuple[GateVerdict, ...] = ("regression", "incomplete", "inconclusive", "pass", "ungated")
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
    verdict: GateVerdict
    difference: _Change | None = None  # None if ungated or incomplete
    samples: int  # for each problem
    drift: Drift | None = None
    reason: str | None = None  # why it is ungated, or what else the verdict needs said
    folder: str = "."  # inside the sweep's
    baseline: str | None = None  # in words
    baseline_folder: str | None = None  # its name, where the baseline is one run or sweep
    baseline_score: _Share | None = None
    lower_bound: float | None = None
    p_value: float | None = None
    detectable_drop: _Share | None = None  # the least that these samples call a regression four times in five
    wobble: _Share | None = None  # of the true score between its history's nights, once there are enough
    fails: bool = False
    nights_running: int = 0  # of regression, this one included
    changed: tuple[str, ...] = ()  # settings that differ from the baseline's, in words
    edited: bool = False  # whether that is more than a new address or build
    moved: tuple[Moved, ...] = ()  # the largest moves first
    behaviour: Behaviour | None = None  # None with no reference

    @property
    def has_changed(self) -> bool:
        return bool(self.behaviour and self.behaviour.verdict == "changed")

    @property
    def has_moved(self) -> bool:
        """Whether the model is shown not to be as it was."""
        return self.verdict == "regression" or self.has_changed or self.drift is not None

    @property
    def is_news(self) -> bool:
        return self.verdict not in ("pass", "ungated") or self.has_moved

    @property
    def urgency(self) -> tuple[int, float]:
        """A key that puts the worst verdict first, and within it the largest fall."""
        return _WORST_FIRST.index(self.verdict), self.difference or 0

    def in_place_of(self, cell: "CellVerdict") -> "CellVerdict":
        """This verdict under the names that a sweep gives that cell."""
        return structs.replace(self, label=cell.label, dataset=cell.dataset, folder=cell.folder)

    def with_reason(self, more: str) -> "CellVerdict":
        return structs.replace(self, reason="; ".join(filter(None, (self.reason, more))))


class Gate(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    verdict: GateVerdict
    fails: bool = False  # whether the command exits non-zero for it, by `fail_on` and `confirm`
    margin: float
    cells: tuple[CellVerdict, ...]
    missing: tuple[str, ...] = ()  # cells that only the baseline has, where that is a sweep or a file

    def __post_init__(self) -> None:
        for cell in self.cells:
            if cell.folder != ".":
                check_name(cell.folder, "a cell's folder")
            if cell.baseline_folder:
                check_name(cell.baseline_folder, "a baseline's folder")


def read_gate(folder: Path) -> Gate | None:
    """The record in a run's or a sweep's folder. None if it was not gated."""
    return read_stored(folder / GATE, Gate, upgrade_gate) if (folder / GATE).is_file() else None


def worst(verdicts: Iterable[GateVerdict], missing: Sequence[str] = ()) -> GateVerdict:
    """A night's verdict: the worst of its cells', where a cell that has gone missing is inconclusive."""
    found = {*verdicts, "inconclusive" if missing else "ungated"}
    return next(verdict for verdict in _WORST_FIRST if verdict in found)


def moves(gap: Gap, ids: Sequence[str], places: Sequence[int]) -> tuple[Moved, ...]:
    before, after = gap.base.rates.tolist(), gap.new.rates.tolist()
    return tuple(Moved(ids[place], before[place], after[place]) for place in places)


def verdict_words(cell: CellVerdict) -> str:
    """Such as "regression: -8.1 points against 14 pooled nights". It may hold users' text, unescaped."""
    return ": ".join(filter(None, (cell.verdict, verdict_details(cell))))


def verdict_details(cell: CellVerdict) -> str:
    said = []
    if cell.difference is not None:
        said.append(f"{points(cell.difference)} against {cell.baseline}")
    if cell.nights_running > 1:
        said.append(f"{cell.nights_running} nights running")
    if cell.reason:
        said.append(cell.reason)
    if cell.has_changed:
        said.append("its behaviour has changed")
    if cell.changed:
        said.append(f"since then {', '.join(cell.changed)}")
    # On a regression's first night, drift would only repeat the verdict.
    if cell.drift and cell.nights_running != 1:
        said.append(f"drift of {points(cell.drift.difference)} since {cell.drift.since}")
    return "; ".join(said)
