"""What the page says about one run on one night."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import urlencode

from msgspec import structs

from runner.comparison.diagnosis import Sign
from runner.comparison.scorecard import Placing
from runner.reports.html.boards import (
    Entrant,
    Score,
    open_samples,
    planned_samples,
    score,
)
from runner.reports.html.nights import LEAST_MOVE, Change, Gates, Night
from runner.reports.html.survey import shortened
from runner.reports.text import counted, dollars
from runner.runs.gate_file import CellVerdict, Moved, verdict_words
from runner.runs.run import Run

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
    findings: Findings
    place: float = math.inf  # in the order of scores
    placing: Placing | None = None
    signs: Sequence[Sign] = ()  # of a fault that shows only beside the other runs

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
        """The gate's larger moves, with this run's problem ids changed for the page's."""
        rows = {problem.id: row for row, problem in enumerate(self.run.problems)}
        known = (
            move for move in moved if move.task_id in rows and abs(move.after - move.before) >= LEAST_MOVE
        )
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


def points(difference: float) -> str:
    return f"{100 * difference:+.1f} points"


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


def row_figures(run: Run, counts: set[int]) -> Iterator[Figure]:
    """`counts` are the numbers of samples that the board's runs took."""
    totals, samples = run.totals, run.settings.samples
    if totals.pass_rate is None:
        yield "Answered", f"{totals.outcomes.get('ungraded', 0):,}", f"/{planned_samples(run):,}", ""
    else:
        low, high = (round(bound * totals.total) for bound in totals.bounds or (0, 0))
        yield (
            "Solved",
            f"{low:,}" if low == high else f"{low:,}–{high:,}",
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
