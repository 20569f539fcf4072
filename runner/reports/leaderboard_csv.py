"""A leaderboard as CSV, with a row for each cell."""

import csv
import io
from collections.abc import Iterator
from typing import get_args

from runner.comparison.board import Board, Line
from runner.comparison.recommendation import Recommendation
from runner.core.records import TryError
from runner.core.textfiles import csv_cell, printable

Fields = dict[str, object]


def board_csv(board: Board) -> str:
    rows, file = _rows(board), io.StringIO()
    writer = csv.DictWriter(file, list(rows[0]))
    writer.writeheader()
    writer.writerows(
        {k: csv_cell(printable(v)) if isinstance(v, str) else v for k, v in row.items()} for row in rows
    )
    return file.getvalue()


def _rows(board: Board) -> list[Fields]:
    means = {mean.label: mean.score for mean in board.means}
    roles: dict[tuple[str, str], list[str]] = {}
    for dataset, advice in board.datasets.items():
        for label, role in _roles(advice.recommendation) if advice.recommendation else ():
            roles.setdefault((dataset, label), []).append(role)
    curves = _curves(board)
    rows = []
    for line in board.cells:
        gap, verdict = line.against_best, line.gate
        advice_columns = {
            "caveats": " / ".join(caveat.message for caveat in line.caveats),
            "against_best": gap and gap.label,
            "difference": gap and gap.difference,
            "adjusted_p_value": gap and gap.adjusted_p_value,
            "comparison": line.comparison,
            "behaviour": line.behaviour and line.behaviour.verdict,
            "length_ratio": line.behaviour and line.behaviour.length_ratio,
            "upstreams": " / ".join(line.served.upstreams),
            "traits": " / ".join(line.traits),
            "recommended": " / ".join(roles.get((line.dataset, line.label), ())),
            "mean_across_datasets": means.get(line.label),
            "gate_verdict": verdict and verdict.verdict,
            "gate_difference": verdict and verdict.difference,
        }
        metrics = {name: line.metrics.get(name) if line.complete else None for name in curves}
        rows.append(_scores(line) | _service(line) | advice_columns | metrics)
    return rows


def _curves(board: Board) -> list[str]:
    """Each pass@k and maj@k that any cell has, so that a column holds one k."""
    names = {name.partition("@") for line in board.cells for name in line.metrics if "@" in name}
    return ["".join(name) for name in sorted(names, key=lambda name: (name[0] != "pass", int(name[2])))]


def _roles(found: Recommendation) -> Iterator[tuple[str, str]]:
    for title, choice in found.choices.items():
        role = title.lower() if choice.label else f"joint {title.lower()}"
        yield from ((label, role) for label in choice.among)


def _scores(line: Line) -> Fields:
    row: Fields = {
        name: getattr(line, name)
        for name in ("dataset", "label", "model", "cell", "complete", "total", "samples")
    }
    # A score in a spreadsheet is read alone, so an incomplete cell gives only its bounds.
    scores = {"passed": line.passed, "pass_rate": line.pass_rate, "avg": line.metrics["avg"]}
    row |= scores if line.complete else dict.fromkeys(scores)
    for name, ends in {
        "pass_rate": line.bounds,
        "avg": line.bounds and line.avg_bounds,
        **{name: line.intervals.get(name) for name in ("similar_problems", "rerun")},
    }.items():
        row[f"{name}_low"], row[f"{name}_high"] = ends or (None, None)
    row |= {"truncated_share": line.truncated_share, "mean_output_tokens": line.mean_output_tokens}
    for name in ("correct", "wrong", "no_answer", "truncated", "refused", "skipped", "failed", "pending"):
        row[name] = line.outcomes.get(name, 0)
    return row | {"total_cost": line.total_cost, "unsettled_cost": line.unsettled_cost}


def _service(line: Line) -> Fields:
    service = line.service
    row: Fields = {
        name: getattr(service, name) for name in ("cost_per_correct", "tries", "fault_rate", "limited_rate")
    }
    for kind in get_args(TryError):
        if kind != "cancelled":
            row[f"errors_{kind}"] = None if service.errors is None else service.errors.get(kind, 0)
    for name in ("first_token_seconds", "tokens_per_second", "seconds", "sample_seconds", "concurrency"):
        spread = getattr(service, name)
        row[f"{name}_p50"], row[f"{name}_p95"] = (spread.p50, spread.p95) if spread else (None, None)
    return row
