"""A sweep's leaderboard, as terminal text, JSON, CSV and Markdown."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import msgspec
from msgspec import Struct, structs

from runner.analysis.diagnosis import Habits, Sign, effort_without_effect, read_habits, signs
from runner.formats import FORMAT
from runner.reports.text import dollars, percent, percent_range, table
from runner.runs import Run
from runner.store.folder import Cell
from runner.textfiles import csv_cell, printable

_HEADINGS = ("Model", "Passed", "avg", "Similar problems", "Rerun", "Truncated", "Failed", "Cost")
_INTERVALS = ("similar_problems", "rerun")


class Line(Struct, frozen=True):
    dataset: str
    label: str
    model: str
    cell: str
    matrix: dict[str, Any]
    complete: bool
    total: int
    samples: int
    passed: int
    pass_rate: float | None
    bounds: list[float] | None
    metrics: dict[str, float | None]
    intervals: dict[str, list[float]]
    outcomes: dict[str, int]
    total_cost: float | None
    signs: list[Sign]


class Leaderboard:
    """Ranked within each dataset by avg, or by passes if any cell has no avg. Incomplete cells come last."""

    def __init__(self, cells: Sequence[Cell], runs: Sequence[Run], halts: Sequence[str | None]) -> None:
        habits = [read_habits(run) for run in runs]
        lines = [_line(cell, own, habits, halt) for cell, own, halt in zip(cells, habits, halts, strict=True)]
        order = list(dict.fromkeys(cell.dataset for cell in cells))
        by_passes = {line.dataset for line in lines if line.metrics["avg"] is None}

        def place(line: Line) -> tuple[int, bool, float, int]:
            score = line.pass_rate if line.dataset in by_passes else line.metrics["avg"]
            return order.index(line.dataset), not line.complete, -(score or 0), -line.passed

        self._lines = sorted(lines, key=place)

    def _by_dataset(self) -> list[tuple[str, list[Line]]]:
        return [(name, list(lines)) for name, lines in groupby(self._lines, lambda line: line.dataset)]

    def text(self) -> str:
        parts = []
        for dataset, lines in self._by_dataset():
            grid = table([_HEADINGS, *map(_figures, lines)], right=range(1, len(_HEADINGS)))
            notes = [printable(f"! {line.label}: {sign.message}") for line in lines for sign in line.signs]
            parts.append("\n".join([printable(dataset), grid, *notes]))
        return "\n\n".join([*parts, "Intervals are 95%, around avg where it is shown."])

    def markdown(self) -> str:
        parts: list[str] = []
        for dataset, lines in self._by_dataset():
            rows = [_HEADINGS, ("---", *["---:"] * (len(_HEADINGS) - 1))]
            grid = "\n".join(
                f"| {' | '.join(row)} |" for row in [*rows, *(map(_escaped, _figures(x)) for x in lines)]
            )
            notes = "\n".join(
                f"- {_escaped(f'{x.label}: {sign.message}')}" for x in lines for sign in x.signs
            )
            parts += filter(None, [f"## {_escaped(dataset)}", grid, notes])
        return "\n\n".join(parts) + "\n"

    def json(self) -> str:
        return (
            msgspec.json.format(msgspec.json.encode({"format": FORMAT, "cells": self._lines})).decode() + "\n"
        )

    def csv(self) -> str:
        rows = [_flat(line) for line in self._lines]
        file = io.StringIO()
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(
            {k: csv_cell(printable(v)) if isinstance(v, str) else v for k, v in row.items()} for row in rows
        )
        return file.getvalue()


def _line(cell: Cell, own: Habits, everyone: Sequence[Habits], halt: str | None) -> Line:
    run, totals = own.run, own.run.totals
    others = [h for h in everyone if h is not own and h.run.lock.dataset.sha256 == run.lock.dataset.sha256]
    found = signs(own, [other for other in others if _recipe(other.run) == _recipe(run)])
    if not any(sign.kind == "effort_ignored" for sign in found):
        found += effort_without_effect(
            own, [other for other in others if _but_effort(other.run) == _but_effort(run)]
        )
    if not totals.complete:
        why = halt or next(
            (s.note for s in run.ledger.standings if s.state == "failed"), "it was interrupted"
        )
        dead = "unfinished" if run.ledger.totals.replies else "dead, no request was answered"
        found.insert(0, Sign("unfinished", f"{dead}: {why}"))
    shared = {
        name: getattr(totals, name) for name in Line.__struct_fields__ if name in totals.__struct_fields__
    }
    return Line(
        cell.dataset,
        cell.label,
        cell=cell.folder,
        matrix=cell.matrix,
        samples=run.settings.samples,
        signs=found,
        **shared,
    )


def _recipe(run: Run) -> object:
    """Equal for one model asked the same way, whichever host serves it."""
    name = re.sub(r"[^a-z0-9]", "", (run.settings.model or "").rpartition("/")[2].lower())
    return name, run.lock.prompt, run.settings.thinking


def _but_effort(run: Run) -> object:
    return structs.replace(run.settings, thinking=None, label=None)


def _figures(line: Line) -> tuple[str, ...]:
    if line.bounds is None:
        passed = "ungraded" if line.complete else "incomplete"
    else:
        passed = (
            f"{line.passed}/{line.total}" if line.complete else f"incomplete, {percent_range(line.bounds)}"
        )
    return (
        line.label,
        passed,
        percent(line.metrics["avg"] if line.complete else None),
        *(percent_range(line.intervals[name]) if name in line.intervals else "-" for name in _INTERVALS),
        f"{line.outcomes.get('truncated', 0):,}",
        f"{line.outcomes.get('failed', 0) + line.outcomes.get('pending', 0):,}",
        dollars(line.total_cost),
    )


def _flat(line: Line) -> dict[str, object]:
    row: dict[str, object] = {
        name: getattr(line, name)
        for name in ("dataset", "label", "model", "cell", "complete", "total", "samples")
    }
    # A spreadsheet shows no caveats, so an incomplete cell gives its bounds and no score.
    scores = {"passed": line.passed, "pass_rate": line.pass_rate, "avg": line.metrics["avg"]}
    row |= scores if line.complete else dict.fromkeys(scores)
    for name, ends in {
        "pass_rate": line.bounds,
        **{name: line.intervals.get(name) for name in _INTERVALS},
    }.items():
        row[f"{name}_low"], row[f"{name}_high"] = ends or (None, None)
    for name in ("correct", "wrong", "no_answer", "truncated", "refused", "skipped", "failed", "pending"):
        row[name] = line.outcomes.get(name, 0)
    return row | {"total_cost": line.total_cost, "signs": " / ".join(sign.message for sign in line.signs)}


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]|~&<>]", lambda match: f"&#{ord(match[0])};", printable(text))
