"""What the templates say about one night: its verdict, and a leaderboard for each dataset."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from urllib.parse import urlencode

from msgspec import structs

from runner.analysis.diagnosis import Sign
from runner.analysis.peers import signs_among
from runner.analysis.recommending import Recommendation, listed
from runner.analysis.scorecard import Placing, Scorecard, scorecard
from runner.gate.record import CellVerdict, Moved, Verdict, verdict_words
from runner.reports.html.boards import (
    RANGES,
    Dataset,
    Entrant,
    Score,
    measure,
    open_samples,
    planned_samples,
    score,
    unique_names,
)
from runner.reports.html.nights import Change, Gates, Night
from runner.reports.html.survey import shortened
from runner.reports.text import counted, dollars
from runner.runs import Run

# Service figures take a pass over the journal. A lone run has nothing to set them against.
_MAX_LONE_SERVICE_SAMPLES = 10_000
_STOPS = {
    "interrupted": "It was interrupted",
    "cost_cap": "It reached its cost cap",
    "time_limit": "It reached its time limit",
    "provider": "The provider stopped it",
    "sandbox": "The sandbox stopped it",
    "bad_input": "It was stopped",
    "crashed": "It crashed",
}

Figure = tuple[str, str, str, str]  # its heading, its value, a quieter ending, and a line below


@dataclass(frozen=True)
class Findings:
    """What is known about each run, whichever night shows it."""

    gates: Gates
    changes: Mapping[Entrant, Change]
    causes: Mapping[Entrant, Mapping[str, int]]
    colours: dict[str, int]

    def colour(self, name: str) -> int:
        """A name keeps its colour and shape from one night or dataset to the next."""
        return self.colours.setdefault(name, len(self.colours))


@dataclass(frozen=True)
class Row:
    entrant: Entrant
    night: Night
    name: str
    by_selection: bool
    place: int  # in the order of scores
    placing: Placing | None
    signs: Sequence[Sign]  # of a fault that shows only beside the other runs
    findings: Findings

    @property
    def run(self) -> Run:
        return self.entrant.run

    @property
    def series(self) -> int:
        return self.findings.colour(self.name)

    @cached_property
    def score(self) -> Score:
        return score(self.run, self.by_selection)

    @property
    def gate(self) -> CellVerdict | None:
        return self.findings.gates.cells.get(self.entrant)

    @property
    def change(self) -> Change | None:
        return self.findings.changes.get(self.entrant) if self.night.is_night else None

    @property
    def causes(self) -> Mapping[str, int]:
        return self.findings.causes[self.entrant]

    @property
    def moved(self) -> Sequence[Moved]:
        if self.gate and self.gate.verdict == "regression" and self.gate.moved:
            return self.shared_ids(self.gate.moved)
        return self.change.moved if self.change else ()

    def shared_ids(self, moved: Sequence[Moved]) -> list[Moved]:
        """The gate names problems as its run does, and the page as the dataset's first run does."""
        rows = {problem.id: row for row, problem in enumerate(self.run.problems)}
        known = (move for move in moved if move.task_id in rows)
        return [Moved(self.entrant.problem_id(rows[m.task_id]), m.before, m.after) for m in known]

    def link(self, **filters: str) -> str:
        return "#" + urlencode({"night": self.night.id, "only_run": self.entrant.id, **filters})

    @property
    def setup(self) -> str:
        return f"{counted(self.run.settings.samples, 'sample')} each · {self.run.totals.rules} rules"

    @property
    def change_words(self) -> str:
        if self.gate:
            words = verdict_words(structs.replace(self.gate, drift=None))
            return words.removeprefix(self.gate.verdict).removeprefix(": ")
        change = self.change
        return (
            f"{points(change.difference)} against {counted(change.earlier, 'earlier night')}"
            if change
            else ""
        )

    @cached_property
    def cautions(self) -> list[str]:
        return list(_cautions(self.run, self.signs))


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
        return [list(_figures(row.run, counts)) for row in self.rows]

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


def points(difference: float) -> str:
    return f"{100 * difference:+.1f} points"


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
    card = Scorecard([], [], "samples", None, [])
    if len(runs) > 1 or planned_samples(runs[0]) <= _MAX_LONE_SERVICE_SAMPLES:
        card = scorecard(runs, [names[entrant] for entrant in compared], signs)
    placed = {compared[at]: (place, card.placings[at], signs[at]) for place, at in enumerate(card.order)}
    unplaced = len(placed), None, ()
    rows = [
        Row(e, night, names[e], by_selection or e.by_selection, *placed.get(e, unplaced), findings)
        for e in entrants
    ]
    return Board(entrants[0].dataset, by_selection, rows, card.recommendation, card.differences)


def _cautions(run: Run, signs: Sequence[Sign]) -> Iterator[str]:
    totals, stopped = run.totals, run.ledger.stopped
    if not totals.complete:
        missing = open_samples(run)
        what = f"{missing:,} of {planned_samples(run):,} samples failed or are pending"
        yield f"Incomplete: {what if missing else 'some checks have yet to run'}."
        if stopped and stopped.reason in _STOPS:
            yield _STOPS[stopped.reason] + (f": {shortened(stopped.detail, 500)}" if stopped.detail else ".")
    yield from ({c.kind: c.message for c in totals.caveats} | {s.kind: s.message for s in signs}).values()
    if totals.withheld and totals.pass_rate is not None and totals.complete:
        yield f"Per-sample metrics withheld: {totals.withheld}."
    if totals.right_after_reduction:
        yield f"{counted(totals.right_after_reduction, 'sample')} right only modulo 1000."
    if run.damaged_lines:
        yield f"{counted(len(run.damaged_lines), 'damaged journal line')} left out."


def _figures(run: Run, counts: set[int]) -> Iterator[Figure]:
    """`counts` are the numbers of samples that the board's runs took."""
    totals, samples = run.totals, run.settings.samples
    if totals.pass_rate is None:
        yield "Answered", f"{totals.outcomes.get('ungraded', 0):,}", f"/{planned_samples(run):,}", ""
    else:
        low, high = (round(bound * totals.total) for bound in totals.bounds or (0, 0))
        yield (
            "Solved",
            f"{totals.passed:,}" if totals.complete else f"{low:,}–{high:,}",
            f"/{totals.total:,}",
            "",
        )
        for metric in ("pass", "maj") if counts != {1} else ():
            value = totals.metrics.get(f"{metric}@{samples}")
            heading = f"{metric}@{'k' if len(counts) > 1 else samples}"
            if totals.complete and value is not None:
                yield heading, f"{value:.1%}", "", ""
            else:
                yield heading, "", "withheld" if totals.complete else "undecided", ""
    yield _cost(run)


def _cost(run: Run) -> Figure:
    totals = run.totals
    if totals.total_cost is None:
        return "Cost", "", "unknown", ""
    notes = [f"{totals.unpriced_requests:,} unpriced"] if totals.unpriced_requests else []
    notes += [f"up to {dollars(totals.unsettled_cost)} unsettled"] if totals.unsettled_cost else []
    return (
        "Cost",
        ("≥ " if totals.unpriced_requests else "") + dollars(totals.total_cost),
        "",
        ", ".join(notes),
    )
