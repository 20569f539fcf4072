"""The tables and sentences that a leaderboard has both in a terminal and in Markdown. Nothing is escaped."""

from collections.abc import Mapping, Sequence

from runner.comparison.board import Board, DatasetAdvice, Line
from runner.comparison.recommendation import listed
from runner.reports.text import counted, dollars, percent, percent_range
from runner.runs.gate_file import CellVerdict, Gate, verdict_words
from runner.runs.service import Spread

Row = tuple[str, ...]

INTERVALS = ("similar_problems", "rerun")
MEAN = "Mean across datasets"
LEGEND = (
    "Intervals are 95%, around avg where it is shown. Faults are failed tries, rate limits aside. Start (to "
    "the first token), Tok/s and Reply are medians, at the median concurrency under Conc. Each p is from a "
    "paired test, corrected for all pairs."
)


def wide_scores(lines: Sequence[Line]) -> list[Row]:
    rows: list[Row] = [("Model", "Passed", "avg", "Similar problems", "Rerun", "Truncated", "Failed", "Cost")]
    for line in lines:
        label, passed, avg, *losses = _scores(line)
        if line.bounds and not line.complete:
            passed += f", {percent_range(line.bounds)}"
        ranges = (
            percent_range(line.intervals[name]) if name in line.intervals else "-" for name in INTERVALS
        )
        rows.append((label, passed, avg, *ranges, *losses, dollars(line.total_cost)))
    return rows


def narrow_scores(lines: Sequence[Line]) -> list[Row]:
    rows: list[Row] = [("Model", "Passed", "avg", "Similar", "Rerun", "Trunc.", "Failed", "Cost")]
    for line in lines:
        label, passed, avg, *losses = _scores(line)
        ends = (line.intervals.get(name) for name in INTERVALS)
        ranges = (f"{100 * pair[0]:.0f}-{100 * pair[1]:.0f}%" if pair else "-" for pair in ends)
        rows.append((label, passed, avg, *ranges, *losses, dollars(line.total_cost)))
    return rows


def _scores(line: Line) -> Row:
    graded = f"{line.passed}/{line.total}" if line.bounds else "ungraded"
    return (
        line.label,
        graded if line.complete else "incomplete",
        percent(line.metrics["avg"] if line.complete else None),
        f"{line.outcomes.get('truncated', 0):,}",
        f"{line.outcomes.get('failed', 0):,}",
    )


def services(lines: Sequence[Line]) -> list[Row]:
    rows: list[Row] = [("Model", "Tries", "Faults", "Start", "Tok/s", "Reply", "Conc.", "$/correct")]
    for line in lines:
        service = line.service
        rows.append(
            (
                line.label,
                "-" if service.tries is None else f"{service.tries:,}",
                percent(service.fault_rate),
                _seconds(service.first_token_seconds),
                _whole(service.tokens_per_second),
                _seconds(service.seconds),
                _whole(service.concurrency),
                "-" if service.cost_per_correct is None else dollars(service.cost_per_correct),
            )
        )
    return rows


def _seconds(spread: Spread | None) -> str:
    return "-" if spread is None else f"{spread.p50:.2f}s" if spread.p50 < 10 else f"{spread.p50:,.0f}s"


def _whole(spread: Spread | None) -> str:
    return "-" if spread is None else f"{spread.p50:,.0f}"


def findings(lines: Sequence[Line], verdicts: Mapping[str, CellVerdict]) -> list[str]:
    found = []
    for line in lines:
        said = [line.comparison] if len(lines) > 1 else []
        if pending := line.outcomes.get("pending"):
            said.append(f"{counted(pending, 'sample')} still to take")
        if line.bounds and not line.complete:
            said.append(f"it can still pass {percent_range(line.bounds)}")
        said += filter(None, [", ".join(line.traits), _errors(line)])
        if line.unsettled_cost:
            said.append(f"up to {dollars(line.unsettled_cost)} more is unsettled")
        if verdict := verdicts.get(line.cell):
            said.append(f"gate: {verdict_words(verdict)}")
        if said:
            found.append(f"{line.label}: {'; '.join(said)}")
    return found


def _errors(line: Line) -> str | None:
    errors, tries = line.service.errors, line.service.tries
    if not errors or not tries:
        return None
    kinds = (
        f"{count:,} {kind.replace('_', ' ')} ({percent(count / tries)})" for kind, count in errors.items()
    )
    return f"errors in {tries:,} tries: {', '.join(kinds)}"


def doubts(lines: Sequence[Line], advice: DatasetAdvice) -> list[str]:
    return [*(f"{line.label}: {doubt}" for line in lines for doubt in line.doubts), *advice.differences]


def recommendation(advice: DatasetAdvice) -> list[str]:
    if not (found := advice.recommendation):
        return []
    said = [found.message]
    if len(found.candidates) > 1:
        said += (f"{title} of these: {choice.message}" for title, choice in found.choices.items())
    doubted = dict.fromkeys(label for choice in found.choices.values() for label in choice.caveats)
    if doubted:
        said.append(f"Before choosing, read the caveats above on {listed(list(doubted))}.")
    return said


def means(board: Board) -> list[Row]:
    body = ((mean.label, percent(mean.score), dollars(mean.total_cost)) for mean in board.means)
    return [("Model", "Mean", "Cost"), *body]


def totals(board: Board, gate: Gate | None) -> list[str]:
    cost = f"Total cost: {dollars(board.total_cost)}"
    if board.unsettled_cost:
        cost += f", and up to {dollars(board.unsettled_cost)} more that is unsettled"
    if board.unpriced_cells and board.total_cost is not None:
        cost += f", leaving out unpriced requests in {counted(board.unpriced_cells, 'cell')}"
    return [cost, f"Gate: {gate.verdict}"] if gate else [cost]
