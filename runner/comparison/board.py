"""A leaderboard's data: every cell, each dataset's recommendation, and the sums across datasets."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from msgspec import Struct

from runner.comparison.diagnosis import Sign
from runner.comparison.peers import signs_among
from runner.comparison.ranking import AgainstBest
from runner.comparison.recommendation import Recommendation
from runner.comparison.scorecard import Placing, scorecard
from runner.core.results import Caveat
from runner.runs.folder import Cell
from runner.runs.formats import FORMAT
from runner.runs.run import Run
from runner.runs.service import Service


class Line(Struct, frozen=True, kw_only=True):
    dataset: str
    label: str
    model: str
    cell: str
    matrix: dict[str, Any]
    complete: bool
    total: int
    samples: int
    passed: int
    pass_rate: float | None
    bounds: list[float] | None
    metrics: dict[str, float | None]
    intervals: dict[str, list[float]]
    outcomes: dict[str, int]
    total_cost: float | None
    unsettled_cost: float | None
    signs: list[Sign]
    caveats: list[Caveat]
    service: Service
    traits: list[str]
    against_best: AgainstBest | None
    comparison: str  # the same, in words

    @property
    def doubts(self) -> list[str]:
        """The messages of its signs and caveats, each kind once."""
        shown = {sign.kind for sign in self.signs}
        return [sign.message for sign in self.signs] + [
            c.message for c in self.caveats if c.kind not in shown
        ]


class DatasetAdvice(Struct, frozen=True):
    basis: str
    recommendation: Recommendation | None
    differences: list[str]


class Mean(Struct, frozen=True):
    label: str
    score: float | None  # None unless it has a score on every dataset
    total_cost: float | None


class Board(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    cells: list[Line]
    datasets: dict[str, DatasetAdvice]
    means: list[Mean]  # empty for one dataset
    total_cost: float | None  # of the cells whose cost is known
    unsettled_cost: float | None
    unpriced_cells: int


def make_board(
    cells: Sequence[Cell], runs: Sequence[Run], halts: Sequence[str | None], *, keep_order: bool = False
) -> Board:
    """Each dataset's cells are in the order of its scorecard, or with `keep_order` as they are given."""
    signs = [
        [*_unfinished(run, halt), *found]
        for run, halt, found in zip(runs, halts, signs_among(runs), strict=True)
    ]
    groups: dict[str, list[int]] = {}
    for index, cell in enumerate(cells):
        groups.setdefault(cell.dataset, []).append(index)
    lines, datasets = [], {}
    scores: dict[str, list[float | None]] = {cell.label: [] for cell in cells}
    for dataset, members in groups.items():
        card = scorecard(
            [runs[i] for i in members], [cells[i].label for i in members], [signs[i] for i in members]
        )
        datasets[dataset] = DatasetAdvice(card.basis, card.recommendation, card.differences)
        for place in range(len(members)) if keep_order else card.order:
            index, placing = members[place], card.placings[place]
            lines.append(_line(cells[index], runs[index], signs[index], placing))
            scores[placing.label].append(placing.score)
    means = _means(scores, lines, len(groups)) if len(groups) > 1 else []
    return Board(
        cells=lines,
        datasets=datasets,
        means=means if keep_order else sorted(means, key=lambda m: (m.score is None, -(m.score or 0))),
        total_cost=_sum([line.total_cost for line in lines]),
        unsettled_cost=_sum([line.unsettled_cost for line in lines]),
        unpriced_cells=sum(bool(run.totals.unpriced_requests) for run in runs),
    )


def _unfinished(run: Run, halt: str | None) -> list[Sign]:
    if run.is_short_of_aim and run.ledger.stopped:
        return [Sign("unfinished", run.ledger.stopped.detail)]
    if run.totals.complete:
        return []
    why = halt or next((s.note for s in run.ledger.standings if s.state == "failed"), "it was interrupted")
    dead = "unfinished" if run.ledger.totals.replies else "dead, no request was answered"
    return [Sign("unfinished", f"{dead}: {why}")]


def _line(cell: Cell, run: Run, signs: list[Sign], placing: Placing) -> Line:
    shared = {
        name: getattr(source, name)
        for source in (run.totals, placing)
        for name in Line.__struct_fields__
        if name in source.__struct_fields__
    }
    return Line(
        dataset=cell.dataset,
        cell=cell.folder,
        matrix=cell.matrix,
        samples=run.settings.samples,
        signs=signs,
        **shared,
    )


def _means(scores: dict[str, list[float | None]], lines: Sequence[Line], datasets: int) -> list[Mean]:
    """Every dataset weighs the same, whatever its size or its samples."""
    costs: dict[str, list[float | None]] = {label: [] for label in scores}
    for line in lines:
        costs[line.label].append(line.total_cost)
    means = []
    for label, own in scores.items():
        known = [score for score in own if score is not None]
        cost = None if None in costs[label] else _sum(costs[label])
        means.append(Mean(label, fmean(known) if len(known) == datasets else None, cost))
    return means


def _sum(amounts: Sequence[float | None]) -> float | None:
    known = [amount for amount in amounts if amount is not None]
    return round(math.fsum(known), 12) if known else None
