"""One showing's leaderboard, arranged for the templates."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from runner.comparison.board import Advice, Board, Score, make_board
from runner.comparison.tables import cell_names
from runner.core.words import counted, listed, percent
from runner.reports.columns import COST, LENGTHS, PASSED, Column, Figure, metric
from runner.reports.html.entrants import PageDataset
from runner.reports.html.placings import Findings, Placing
from runner.reports.html.showings import Showing
from runner.reports.overview import factor_words, overview, split_marks
from runner.scoring.metrics import Range

_RANGES = {
    "similar": "95% interval on similar problems",
    "rerun": "95% interval on a rerun of these problems",
    "bounds": "Bounds of an incomplete run",
}


def span(ends: Range) -> str:
    return f"{100 * ends[0]:.1f}–{ends[1]:.1%}"


def ranges(score: Score) -> list[tuple[str, str, Range]]:
    """Each range that a score has: its kind, its meaning and its ends."""
    return [(kind, meaning, ends) for kind, meaning in _RANGES.items() if (ends := getattr(score, kind))]


@dataclass(frozen=True)
class BoardCard:
    """One showing's runs on one dataset."""

    dataset: PageDataset
    rows: Sequence[Placing]
    advice: Advice

    @property
    def measure(self) -> str:
        return "Problems solved" if self.advice.basis == "selected" else "Accuracy"

    @cached_property
    def is_graded(self) -> bool:
        return any(row.line.bounds for row in self.rows)

    @cached_property
    def is_uniform(self) -> bool:
        return len({row.setup for row in self.rows}) == 1

    @property
    def about(self) -> str:
        problems = counted(max(row.line.total for row in self.rows), "problem")
        problems += f" · {self.rows[0].setup}" if self.is_uniform else ""
        if not self.is_graded:
            return f"{problems}. There are no gold answers, so nothing is scored."
        if self.advice.basis == "selected":
            return (
                f"{problems}. Scored by each one’s selected answer, since not every run took all its samples."
            )
        basis = "Accuracy is the share of samples that are correct; Passed counts selected answers."
        return f"{problems}. {basis}"

    @property
    def test(self) -> str:
        """How its gaps were tested, since a p-value depends on how many runs stand together."""
        if not (others := sum(bool(row.line.against_best) for row in self.rows)):
            return ""
        corrected = (
            f", with p corrected for all {math.comb(others + 1, 2):,} pairs of these {others + 1:,} runs. "
            "A gap that shows between two alone may not show here"
        )
        return f"Gaps are by a paired test{corrected if others > 1 else ''}."

    @property
    def key(self) -> dict[str, str]:
        return {kind: meaning for row in self.rows for kind, meaning, _ in ranges(row.line.estimate)}

    @cached_property
    def columns(self) -> list[Column]:
        counts = {row.line.samples for row in self.rows}
        if not self.is_graded or counts == {1}:
            metrics = []
        elif len(counts) == 1:
            metrics = [metric(name, min(counts)) for name in ("pass", "maj")]
        else:
            curves = {row.line.cell: row.entrant.run.scores.curves() or {} for row in self.rows}
            metrics = [_at_shared_k(name, curves) for name in ("pass", "maj") if any(curves.values())]
        return [*LENGTHS, PASSED, *metrics, COST]

    @property
    def served(self) -> list[Placing]:
        """The rows with service figures."""
        return [row for row in self.rows if row.line.service.tries and not row.entrant.run.lock.is_replay]


def _at_shared_k(name: str, curves: Mapping[str, Mapping[str, Sequence[tuple[int, float | None]]]]) -> Column:
    """The column of `pass` or `maj` at the largest k that every cell with such a curve has."""
    points = {cell: dict(own[name]) for cell, own in curves.items() if own}
    k = max(set.intersection(*map(set, points.values())))
    return Column(
        f"{name}@{k}",
        lambda line: Figure(percent(points[line.cell][k])) if line.cell in points else Figure(ending="-"),
    )


@dataclass(frozen=True)
class Scoreboard:
    showing: Showing
    board: Board
    tables: Sequence[BoardCard]

    @classmethod
    def of(cls, showing: Showing, findings: Findings, *, keep_order: bool) -> "Scoreboard":
        runs = [entrant.run for entrant in showing.entrants]
        board = make_board(
            runs, [entrant.dataset.name for entrant in showing.entrants], keep_order=keep_order
        )
        entrants, tables = dict(zip(cell_names(runs), showing.entrants, strict=True)), []
        for name, lines in board.tables.items():
            rows = [Placing(line, entrants[line.cell], showing, findings) for line in lines]
            tables.append(BoardCard(rows[0].entrant.dataset, rows, board.datasets[name]))
        return cls(showing, board, tables)

    @cached_property
    def watched(self) -> list[Placing]:
        """The rows that were gated or have an earlier night, those that call for attention first."""
        return sorted(
            (row for table in self.tables for row in table.rows if row.line.gate or row.change), key=_calm
        )

    @property
    def missing(self) -> Sequence[str]:
        """The cells that only its baseline has."""
        sweeps = {entrant.run.night: entrant.run.sweep for entrant in self.showing.entrants}
        sweep, *others = sweeps.values()
        return sweep.gate.missing if sweep and sweep.gate and not others else ()

    @property
    def overview(self) -> tuple[Sequence[str], list[tuple[str, list[tuple[str, str]]]], str]:
        """The table of models by datasets: its headings, each label's figures with their marks, and notes."""
        (headings, *rows), notes = overview(self.board, marks_worse=True)
        return headings, [(label, list(map(split_marks, rest))) for label, *rest in rows], " ".join(notes)

    @property
    def factors(self) -> list[str]:
        return list(map(factor_words, self.board.factors))

    @property
    def headline(self) -> str:
        if (verdict := self.board.verdict) is None:
            if moved := sum(len(row.moved) for row in self.watched):
                return f"{counted(moved, 'problem')} moved"
            changed = [row.line.label for row in self.watched if row.change and row.change.is_real]
            return (
                f"Changed: {listed(list(dict.fromkeys(changed)))}"
                if changed
                else "Nothing moved by more than chance"
            )
        gated = [line for line in self.board.cells if line.gate]
        names = [
            line.label + f" on {line.dataset}" * bool(self.tables[1:])
            for line in gated
            if line.gate and line.gate.verdict == verdict
        ]
        which = f": {listed(list(dict.fromkeys(names)))}" if 0 < len(names) < len(gated) else ""
        changed = list(dict.fromkeys(line.label for line in gated if line.gate and line.gate.has_changed))
        if verdict == "pass":
            return f"Pass, but behaviour changed: {listed(changed)}" if changed else "Pass"
        also = f"; behaviour changed: {listed(changed)}" if changed and verdict != "regression" else ""
        return verdict.capitalize() + which + also


def _calm(row: Placing) -> tuple[int, tuple[int, float]]:
    """A key that puts what the gate showed to have moved first, then its other news, each by the worst."""
    gate = row.line.gate
    return (not gate.has_moved, gate.urgency) if gate and gate.is_news else (2, (not row.moved, 0))
