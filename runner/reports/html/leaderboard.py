"""What the templates say about one night: its verdict, and a leaderboard for each dataset."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

from runner.comparison.peers import signs_among
from runner.comparison.recommendation import Recommendation, listed
from runner.comparison.scorecard import scorecard
from runner.reports.html.boards import (
    RANGES,
    Dataset,
    Entrant,
    measure,
    unique_names,
)
from runner.reports.html.nights import Night
from runner.reports.html.rows import Figure, Findings, Row, row_figures
from runner.reports.text import counted
from runner.runs.gate_file import Verdict


@dataclass(frozen=True)
class Board:
    """One night's runs on one dataset."""

    dataset: Dataset
    by_selection: bool
    rows: Sequence[Row]
    recommendation: Recommendation | None
    differences: Sequence[str]

    @property
    def measure(self) -> str:
        return measure(self.by_selection)

    @cached_property
    def is_uniform(self) -> bool:
        return len({row.setup for row in self.rows}) == 1

    @property
    def about(self) -> str:
        problems = counted(len(self.dataset.reference.problems), "problem")
        problems += f" · {self.rows[0].setup}" if self.is_uniform else ""
        if not self.dataset.is_graded:
            return f"{problems}. There are no gold answers, so nothing is scored."
        if self.by_selection:
            return (
                f"{problems}. Scored by each one’s selected answer, since not every run took all its samples."
            )
        paired = " Gaps are by a paired test." if self.recommendation else ""
        meaning = "Accuracy is the share of samples that are correct; Solved counts selected answers."
        return f"{problems}. {meaning}{paired}"

    @property
    def key(self) -> dict[str, str]:
        return {kind: RANGES[kind] for row in self.rows for kind in row.score.ranges}

    def ranks(self) -> list[int | None]:
        values = [row.score.value if row.by_selection == self.by_selection else None for row in self.rows]
        ordered = sorted(value for value in values if value is not None)
        return [
            None if value is None else 1 + len(ordered) - bisect_right(ordered, value) for value in values
        ]

    def figures(self) -> list[list[Figure]]:
        counts = {row.run.settings.samples for row in self.rows}
        return [list(row_figures(row.run, counts)) for row in self.rows]

    @property
    def served(self) -> list[Row]:
        """The rows with service figures."""
        rows = (row for row in self.rows if row.placing and not row.run.lock.is_replay)
        return [row for row in rows if row.placing and row.placing.service.tries]


@dataclass(frozen=True)
class Standings:
    night: Night
    boards: Sequence[Board]
    verdict: Verdict | None
    keeps_order: bool

    @property
    def rows(self) -> list[Row]:
        return [row for board in self.boards for row in board.rows]

    @property
    def watched(self) -> list[Row]:
        """The rows that were gated or have an earlier night, those that call for attention first."""
        rows = [row for row in self.rows if row.gate or row.change]
        return sorted(rows, key=lambda row: (not _is_regression(row), not _calls_for_attention(row)))

    @cached_property
    def means(self) -> list[tuple[str, float]]:
        """Across datasets, for each name with a score on all of them."""
        scores = defaultdict(list)
        for row in self.rows:
            if row.placing and row.placing.score is not None:
                scores[row.name].append(row.placing.score)
        means = [(name, fmean(own)) for name, own in scores.items() if len(own) == len(self.boards) > 1]
        return means if self.keeps_order else sorted(means, key=lambda mean: -mean[1])

    @property
    def headline(self) -> str:
        if self.verdict is None:
            moved = sum(len(row.moved) for row in self.rows)
            return f"{counted(moved, 'problem')} moved" if moved else "No problem moved by more than chance"
        gated = [row for row in self.rows if row.gate]
        names = [row.name for row in gated if row.gate and row.gate.verdict == self.verdict]
        which = f": {listed(list(dict.fromkeys(names)))}" if 0 < len(names) < len(gated) else ""
        return "Pass" if self.verdict == "pass" else self.verdict.capitalize() + which


def _is_regression(row: Row) -> bool:
    return bool(row.gate and row.gate.verdict == "regression")


def _calls_for_attention(row: Row) -> bool:
    return bool(row.moved or (row.gate and (row.gate.verdict != "pass" or row.gate.drift)))


def standings(night: Night, findings: Findings, *, repeats: bool, keep_order: bool) -> Standings:
    """`repeats` says that the page has other nights."""
    groups = defaultdict(list)
    for entrant in night.entrants:
        groups[entrant.dataset].append(entrant)
    boards = [_board(entrants, night, findings, repeats) for entrants in groups.values()]
    if not keep_order:
        boards = [replace(board, rows=sorted(board.rows, key=lambda row: row.place)) for board in boards]
    return Standings(night, boards, findings.gates.verdict(night.entrants), keep_order)


def _board(entrants: Sequence[Entrant], night: Night, findings: Findings, repeats: bool) -> Board:
    names = dict(zip(entrants, unique_names([entrant.run for entrant in entrants]), strict=True))
    # Among nights, a run that stopped early stands apart, so that the others' measure never changes.
    by_selection = (all if repeats else any)(entrant.by_selection for entrant in entrants)
    compared = [entrant for entrant in entrants if by_selection or not entrant.by_selection]
    runs = [entrant.run for entrant in compared]
    signs = signs_among(runs) if len(runs) > 1 else [[]]
    card = scorecard(runs, [names[entrant] for entrant in compared], signs)
    rows = {e: Row(e, night, names[e], by_selection or e.by_selection, findings) for e in entrants}
    for place, at in enumerate(card.order):
        rows[compared[at]] = replace(
            rows[compared[at]], place=place, placing=card.placings[at], signs=signs[at]
        )
    return Board(
        entrants[0].dataset, by_selection, list(rows.values()), card.recommendation, card.differences
    )
