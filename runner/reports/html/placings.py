"""What the page says about one run in one showing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import urlencode

from msgspec import structs

from runner.comparison.board import Line
from runner.comparison.trend import (
    ScoreChange,
    first_red_night,
    forerunners,
    has_fallen,
    uncounted_red_nights,
)
from runner.core.textfiles import shortened
from runner.core.words import counted, percent, points, points_apart
from runner.reports.columns import behaviour_words
from runner.reports.html.entrants import Entrant, planned_samples, started
from runner.reports.html.showings import Showing
from runner.runs.caveats.fates import CAUSES
from runner.runs.gate_file import CellVerdict, Moved, verdict_details
from runner.runs.run import Run, Stop
from runner.runs.status import is_under_way
from runner.scoring.behaviour import change_words

_LEAST_MOVE = 0.2  # of those that the gate lists, smaller moves are not worth a link
_CAVEAT_CHARS = 1000
_BEHAVIOUR = {"same": "as before", "changed": "changed", "unknown": "too little is known to compare"}
_FAULTS = {cause: kind.replace("_", " ") for kind, cause in CAUSES.items()}


@dataclass(frozen=True)
class Findings:
    """What is known about each run, whichever showing has it."""

    changes: Mapping[Run, ScoreChange]
    causes: Mapping[Entrant, Mapping[str, int]]
    entrants: Mapping[Run, Entrant]
    scored: Sequence[Run]  # those of which the page has only scores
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
    def change(self) -> ScoreChange | None:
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
            # A fall that is spread thinly still needs transcripts to read.
            return self.linkable(gate.moved) or self.linkable(
                [m for m in gate.moved if m.after < m.before][:3], 0
            )
        return self.linkable(self.change.moved) if self.change else ()

    def linkable(self, moved: Sequence[Moved], least: float = _LEAST_MOVE) -> list[Moved]:
        """The larger moves, with this run's problem ids changed for the page's."""
        rows = {problem.id: row for row, problem in enumerate(self.entrant.run.problems)}
        known = (m for m in moved if m.task_id in rows and abs(m.after - m.before) >= least)
        return [Moved(self.entrant.problem_id(rows[m.task_id]), m.before, m.after) for m in known]

    def link(self, **filters: str) -> str:
        return "#" + urlencode({"night": self.showing.id, "only_run": self.entrant.id, **filters})

    @property
    def has_fallen(self) -> bool:
        return has_fallen(self.entrant.run)

    @cached_property
    def earlier(self) -> list[Entrant]:
        """The runs on the page that it follows, with the best to set beside it first."""
        entrants = self.findings.entrants
        alike = (run for run, entrant in entrants.items() if entrant.dataset is self.entrant.dataset)
        return [entrants[run] for run in forerunners(self.entrant.run, alike)]

    def move_link(self, move: Moved) -> str:
        """The address of a problem's samples, beside an earlier run that got it right if it fell."""
        right = (old.id for old in self.earlier if move.after < move.before and old.has_solved(move.task_id))
        beside = next(right, None)
        return self.link(only_problem=move.task_id, **({"beside": beside} if beside else {}))

    @cached_property
    def gate_facts(self) -> dict[str, str]:
        """What the gate knows besides its verdict. A quiet pass says only what it could have missed."""
        if not (gate := self.line.gate):
            return {}
        facts = {}
        if self.has_fallen and gate.baseline_score is not None and gate.difference is not None:
            after = max(0.0, gate.baseline_score + gate.difference)
            p = "" if gate.p_value is None else f" (p = {gate.p_value:.2g})"
            facts["Score"] = f"from {percent(gate.baseline_score)} to {percent(after)}{p}"
        if gate.nights_running and (since := self._since(gate)):
            facts["Since"] = since
        # On a regression's first night, drift would only repeat the verdict.
        if (drift := gate.drift) and gate.nights_running != 1:
            facts["Drift"] = f"{points(drift.difference)} since {drift.created[:10] or drift.since}"
        if gate.behaviour and (self.has_fallen or gate.has_changed or gate.behaviour.changes):
            words = change_words(gate.behaviour) or _BEHAVIOUR[gate.behaviour.verdict]
            facts["Behaviour"] = shortened(words, _CAVEAT_CHARS)
        if gate.detectable_drop is not None and gate.verdict != "regression":
            facts["Sensitivity"] = (
                f"catches a drop of {points_apart(gate.detectable_drop)} four times in five"
            )
        return facts

    def _since(self, gate: CellVerdict) -> str:
        """When its regression began. Empty if neither the gate nor an earlier run at hand can tell."""
        run, nights = self.entrant.run, gate.nights_running
        earlier = [*(old.run for old in self.earlier), *forerunners(run, self.findings.scored)]
        if nights > 1:
            first = first_red_night(run, earlier)
        elif red := uncounted_red_nights(run, earlier):
            first, nights = red[-1], len(red) + 1
        else:
            is_counted = gate.baseline_folder or (run.lock.gating and run.lock.gating.baseline == "history")
            return "this night" if earlier or is_counted else ""
        return f"{started(first)}, {nights:,} nights running" if first else f"{nights:,} nights running"

    @property
    def setup(self) -> str:
        return f"{counted(self.line.samples, 'sample')} each · {self.entrant.run.totals.rules} rules"

    @property
    def change_words(self) -> str:
        if gate := self.line.gate:
            return verdict_details(structs.replace(gate, drift=None, behaviour=None, nights_running=0))
        if change := self.change:
            earlier = counted(change.earlier, "earlier night")
            return f"{points(change.difference)} against {earlier} (p = {change.p_value:.2g})"
        return ""

    @property
    def behaviour(self) -> str:
        return shortened(behaviour_words(self.line), _CAVEAT_CHARS)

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
        if run.stop in (None, Stop("killed"), Stop("finished")):  # that line and the errors say it all
            caveats = [caveat for caveat in caveats if caveat.kind != "unfinished"]
    yield from (shortened(caveat.message, _CAVEAT_CHARS) for caveat in caveats)
    if totals.withheld and totals.pass_rate is not None and totals.complete:
        yield f"Per-sample metrics withheld: {totals.withheld}."
    if totals.right_after_reduction:
        yield f"{counted(totals.right_after_reduction, 'sample')} right only modulo 1000."
    if run.journal.damaged:
        yield f"{counted(len(run.journal.damaged), 'damaged journal line')} left out."
