"""What the page says about one run in one showing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import urlencode

from msgspec import structs

from runner.comparison.board import Line
from runner.comparison.trend import Change
from runner.core.textfiles import shortened
from runner.core.words import counted, points
from runner.reports.columns import behaviour_words
from runner.reports.html.entrants import Entrant, planned_samples
from runner.reports.html.showings import Showing
from runner.runs.caveats.fates import CAUSES
from runner.runs.gate_file import Moved, verdict_details
from runner.runs.run import Run
from runner.runs.status import is_under_way

_LEAST_MOVE = 0.2  # of those that the gate lists, smaller moves are not worth a link
_CAVEAT_CHARS = 1000
_FAULTS = {cause: kind.replace("_", " ") for kind, cause in CAUSES.items()}


@dataclass(frozen=True)
class Findings:
    """What is known about each run, whichever showing has it."""

    changes: Mapping[Run, Change]
    causes: Mapping[Entrant, Mapping[str, int]]
    colours: dict[str, int]

    def colour(self, name: str) -> int:
        """A name's colour and shape, which it keeps from one night or dataset to the next."""
        return self.colours.setdefault(name, len(self.colours))


@dataclass(frozen=True)
class Placing:
    """A line of the leaderboard, with what the page adds to it."""

    line: Line
    entrant: Entrant
    showing: Showing
    findings: Findings

    @property
    def series(self) -> int:
        return self.findings.colour(self.line.label)

    @property
    def change(self) -> Change | None:
        return self.findings.changes.get(self.entrant.run) if self.showing.is_night else None

    @property
    def causes(self) -> list[tuple[str, str, int]]:
        """Each error with its words and its count. A host's fault is only named, since its caveat says it."""
        found = self.findings.causes[self.entrant].items()
        return [(cause, _FAULTS.get(cause, cause), count) for cause, count in found]

    @cached_property
    def moved(self) -> Sequence[Moved]:
        gate = self.line.gate
        if gate and gate.verdict == "regression" and gate.moved:
            return self.linkable(gate.moved)
        return self.linkable(self.change.moved) if self.change else ()

    def linkable(self, moved: Sequence[Moved]) -> list[Moved]:
        """The larger moves, with this run's problem ids changed for the page's."""
        rows = {problem.id: row for row, problem in enumerate(self.entrant.run.problems)}
        known = (m for m in moved if m.task_id in rows and abs(m.after - m.before) >= _LEAST_MOVE)
        return [Moved(self.entrant.problem_id(rows[m.task_id]), m.before, m.after) for m in known]

    def link(self, **filters: str) -> str:
        return "#" + urlencode({"night": self.showing.id, "only_run": self.entrant.id, **filters})

    @property
    def setup(self) -> str:
        return f"{counted(self.line.samples, 'sample')} each · {self.entrant.run.totals.rules} rules"

    @property
    def change_words(self) -> str:
        if gate := self.line.gate:
            return verdict_details(structs.replace(gate, drift=None))
        if change := self.change:
            earlier = counted(change.earlier, "earlier night")
            return f"{points(change.difference)} against {earlier} (p = {change.p_value:.2g})"
        return ""

    @property
    def behaviour(self) -> str:
        return shortened(behaviour_words(self.line), _CAVEAT_CHARS)

    @property
    def has_changed(self) -> bool:
        """Whether the gate found that it behaves otherwise than its reference."""
        gate = self.line.gate
        return bool(gate and gate.behaviour and gate.behaviour.verdict == "changed")

    @cached_property
    def cautions(self) -> list[str]:
        return list(_cautions(self.line, self.entrant.run))


def _shortfall(run: Run) -> str:
    """How far an incomplete run got, and whether it is still going."""
    failed, pending = (run.totals.outcomes.get(name, 0) for name in ("failed", "pending"))
    planned = planned_samples(run)
    done = f"{planned - pending - failed:,} of {planned:,} samples"
    failures = f"; {failed:,} failed" if failed else ""
    if is_under_way(run):
        return f"Under way: {done} are done{failures}."
    if run.stop and run.stop.reason == "killed":
        return (
            f"Killed after {done}{failures}. To continue, repeat its command with --run-dir and its folder."
        )
    if not (failed or pending):
        return "Incomplete: some checks have yet to run."
    lacking = (
        f"{count:,} {words}" for count, words in ((failed, "failed"), (pending, "were not taken")) if count
    )
    return f"Incomplete: of {planned:,} samples, {' and '.join(lacking)}."


def _cautions(line: Line, run: Run) -> Iterator[str]:
    totals = run.totals
    caveats = line.caveats
    if not totals.complete:
        yield _shortfall(run)
        if not run.ledger.stopped:  # which that has said
            caveats = [caveat for caveat in caveats if caveat.kind != "unfinished"]
    yield from (shortened(caveat.message, _CAVEAT_CHARS) for caveat in caveats)
    if totals.withheld and totals.pass_rate is not None and totals.complete:
        yield f"Per-sample metrics withheld: {totals.withheld}."
    if totals.right_after_reduction:
        yield f"{counted(totals.right_after_reduction, 'sample')} right only modulo 1000."
    if run.journal.damaged:
        yield f"{counted(len(run.journal.damaged), 'damaged journal line')} left out."
