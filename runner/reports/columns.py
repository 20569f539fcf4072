"""The columns of a leaderboard's tables. The terminal, Markdown and the page all draw from these."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from runner.comparison.board import Line
from runner.core.words import dollars, percent, percent_range
from runner.reports.text import brief_range
from runner.runs.service import Spread
from runner.scoring.behaviour import change_words, has_change

LEGEND = (
    "Faults are failed tries, rate limits aside, and Limited the tries that met one. Times and rates are "
    "medians, without our own waits."
)


class Figure(NamedTuple):
    """What one line has in one column."""

    value: str = ""
    ending: str = ""  # said more quietly
    detail: str = ""  # for where there is room below
    brief: str = ""  # stands for the value in a terminal


class Column(NamedTuple):
    heading: str
    figure: Callable[[Line], Figure]
    brief: str = ""  # its heading in a terminal


_UNKNOWN = Figure(ending="-")


def grid(lines: Sequence[Line], columns: Sequence[Column], *, brief: bool) -> list[tuple[str, ...]]:
    """A table as text, headings first."""

    def text(figure: Figure) -> str:
        return (brief and figure.brief) or figure.value + figure.ending

    headings = ("Model", *((brief and column.brief) or column.heading for column in columns))
    return [headings, *((line.label, *(text(column.figure(line)) for column in columns)) for line in lines)]


def behaviour_words(line: Line) -> str:
    """How it behaves beside the other hosts of its model, unless its caveat says so."""
    if not (behaviour := line.behaviour) or any(caveat.kind == "odd_one_out" for caveat in line.caveats):
        return ""
    if behaviour.verdict == "same":
        said = [change.message for change in behaviour.changes if change.kind == "prompt_tokens"]
        return ", but ".join([f"behaves like {behaviour.against}", *said])
    if behaviour.verdict == "changed" or has_change(behaviour):
        return f"differs from {behaviour.against}: {change_words(behaviour)}"
    return "too little is known to compare its behaviour" if line.complete else ""


def _passed(line: Line) -> Figure:
    if not line.bounds:
        return Figure(ending="ungraded" if line.complete else "incomplete")
    low, high = (round(bound * line.total) for bound in line.bounds)
    passed = f"{low:,}" if low == high else f"{low:,}–{high:,}"
    return Figure(passed, f"/{line.total:,}", brief="" if line.complete else "incomplete")


def metric(name: str, samples: int | None = None) -> Column:
    """The column of `pass` or `maj` at each line's own samples. `samples` is given if all have the same."""

    def figure(line: Line) -> Figure:
        value = line.metrics.get(f"{name}@{line.samples}")
        return (
            Figure(ending="withheld" if line.complete else "undecided")
            if value is None
            else Figure(percent(value))
        )

    return Column(f"{name}@{samples or 'k'}", figure)


def _interval(name: str) -> Callable[[Line], Figure]:
    def figure(line: Line) -> Figure:
        ends = line.intervals.get(name)
        return Figure(percent_range(ends), brief=brief_range(ends)) if ends else _UNKNOWN

    return figure


def _avg(line: Line) -> Figure:
    if line.complete or not (line.bounds and line.avg_bounds):
        return _known(line.metrics["avg"], percent)
    return Figure(percent_range(line.avg_bounds), brief=brief_range(line.avg_bounds))


def _cost(line: Line) -> Figure:
    if line.total_cost is None:
        return Figure(ending="unknown")
    notes = [f"{line.unpriced_requests:,} unpriced"] if line.unpriced_requests else []
    notes += [f"up to {dollars(line.unsettled_cost)} unsettled"] if line.unsettled_cost else []
    return Figure(("≥ " if line.unpriced_requests else "") + dollars(line.total_cost), "", ", ".join(notes))


def _faults(line: Line) -> Figure:
    errors = (line.service.errors or {}).items()
    kinds = (f"{count:,} {kind.replace('_', ' ')}" for kind, count in errors if kind != "rate_limit")
    return Figure(percent(line.service.fault_rate), "", ", ".join(kinds))


def _spread(spread: Spread | None, words: Callable[[float], str]) -> Figure:
    return Figure(words(spread.p50), "", f"p95 {words(spread.p95)}") if spread else _UNKNOWN


def _seconds(seconds: float) -> str:
    return f"{seconds:.2f}s" if seconds < 10 else f"{seconds:,.0f}s"


def _known(amount: float | None, words: Callable[[float], str]) -> Figure:
    return _UNKNOWN if amount is None else Figure(words(amount))


_whole = "{:,.0f}".format

PASSED, COST = Column("Passed", _passed), Column("Cost", _cost)
LENGTHS = (
    Column("Truncated", lambda line: _known(line.truncated_share, percent), "Trunc."),
    Column("Mean tokens", lambda line: _known(line.mean_output_tokens, _whole), "Tokens"),
)
FAILED = Column("Failed", lambda line: _known(line.outcomes.get("failed", 0), _whole))
SCORES = (
    Column("avg", _avg),
    PASSED,
    Column("Similar problems", _interval("similar_problems"), "Similar"),
    Column("Rerun", _interval("rerun")),
    *LENGTHS,
    FAILED,
    COST,
)
# A terminal has no room for it beside the labels, so the findings give that count.
BRIEF_SCORES = tuple(column for column in SCORES if column is not FAILED)
SERVICE = (
    Column("Tries", lambda line: _known(line.service.tries, _whole)),
    Column("Faults", _faults),
    Column("Limited", lambda line: _known(line.service.limited_rate, percent)),
    Column("First token", lambda line: _spread(line.service.first_token_seconds, _seconds), "Start"),
    Column("Tokens a second", lambda line: _spread(line.service.tokens_per_second, _whole), "Tok/s"),
    Column("Whole sample", lambda line: _spread(line.service.sample_seconds, _seconds), "Sample"),
    Column("In flight", lambda line: _spread(line.service.concurrency, _whole), "Conc."),
    Column("Cost per correct", lambda line: _known(line.service.cost_per_correct, dollars), "$/correct"),
)
