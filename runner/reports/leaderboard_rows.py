"""A leaderboard as flat rows, one for each cell. New columns go after the released ones."""

from collections.abc import Iterator, Mapping
from typing import get_args

from runner.comparison.board import Board, Line
from runner.comparison.recommendation import Recommendation
from runner.core.records import TryError
from runner.reports.leaderboard_parts import INTERVALS
from runner.runs.gate_file import CellVerdict

Row = dict[str, object]


def csv_rows(board: Board, verdicts: Mapping[str, CellVerdict]) -> list[Row]:
    means = {mean.label: mean.score for mean in board.means}
    roles: dict[tuple[str, str], list[str]] = {}
    for dataset, advice in board.datasets.items():
        for label, role in _roles(advice.recommendation) if advice.recommendation else ():
            roles.setdefault((dataset, label), []).append(role)
    rows = []
    for line in board.cells:
        gap, verdict = line.against_best, verdicts.get(line.cell)
        advice_columns = {
            "caveats": " / ".join(caveat.message for caveat in line.caveats),
            "against_best": gap and gap.label,
            "difference": gap and gap.difference,
            "adjusted_p_value": gap and gap.adjusted_p_value,
            "comparison": line.comparison,
            "traits": " / ".join(line.traits),
            "recommended": " / ".join(roles.get((line.dataset, line.label), ())),
            "mean_across_datasets": means.get(line.label),
            "gate_verdict": verdict and verdict.verdict,
            "gate_difference": verdict and verdict.difference,
        }
        rows.append(_scores(line) | _service(line) | advice_columns)
    return rows


def _roles(found: Recommendation) -> Iterator[tuple[str, str]]:
    for title, choice in found.choices.items():
        role = title.lower() if choice.label else f"joint {title.lower()}"
        yield from ((label, role) for label in choice.among)


def _scores(line: Line) -> Row:
    row: Row = {
        name: getattr(line, name)
        for name in ("dataset", "label", "model", "cell", "complete", "total", "samples")
    }
    # A score in a spreadsheet is read alone, so an incomplete cell gives only its bounds.
    scores = {"passed": line.passed, "pass_rate": line.pass_rate, "avg": line.metrics["avg"]}
    row |= scores if line.complete else dict.fromkeys(scores)
    for name, ends in {
        "pass_rate": line.bounds,
        **{name: line.intervals.get(name) for name in INTERVALS},
    }.items():
        row[f"{name}_low"], row[f"{name}_high"] = ends or (None, None)
    for name in ("correct", "wrong", "no_answer", "truncated", "refused", "skipped", "failed", "pending"):
        row[name] = line.outcomes.get(name, 0)
    return row | {"total_cost": line.total_cost, "signs": " / ".join(sign.message for sign in line.signs)}


def _service(line: Line) -> Row:
    service = line.service
    row: Row = {"unsettled_cost": line.unsettled_cost}
    row |= {name: getattr(service, name) for name in ("cost_per_correct", "tries", "fault_rate")}
    for kind in get_args(TryError):
        if kind != "cancelled":
            row[f"errors_{kind}"] = None if service.errors is None else service.errors.get(kind, 0)
    for name in ("first_token_seconds", "tokens_per_second", "seconds", "concurrency"):
        spread = getattr(service, name)
        row[f"{name}_p50"], row[f"{name}_p95"] = (spread.p50, spread.p95) if spread else (None, None)
    return row
