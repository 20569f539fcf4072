"""A sweep's leaderboard, as terminal text, JSON, CSV and Markdown."""

import csv
import io
import re
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import msgspec

from runner.comparison.board import make_board
from runner.core.textfiles import csv_cell, printable
from runner.reports import leaderboard_parts as parts
from runner.reports.leaderboard_rows import csv_rows
from runner.reports.text import fitted_table, wrapped
from runner.runs.folder import Cell, is_sweep
from runner.runs.gate_file import Gate, read_gate
from runner.runs.run import Run


class Leaderboard:
    def __init__(
        self,
        cells: Sequence[Cell],
        runs: Sequence[Run],
        halts: Sequence[str | None],
        *,
        keep_order: bool = False,
    ) -> None:
        self.board = board = make_board(cells, runs, halts, keep_order=keep_order)
        self.gate = _gate_of(cells, runs[0].folder.parent)
        self._verdicts = {cell.folder: cell for cell in self.gate.cells} if self.gate else {}
        self._datasets = {name: list(lines) for name, lines in groupby(board.cells, lambda x: x.dataset)}

    def text(self) -> str:
        blocks = []
        for dataset, lines in self._datasets.items():
            advice = self.board.datasets[dataset]
            blocks += [
                f"{wrapped(dataset)}\n{fitted_table(parts.narrow_scores(lines))}",
                fitted_table(parts.services(lines)),
                "\n".join(map(wrapped, parts.findings(lines, self._verdicts))),
                "\n".join(wrapped(f"! {doubt}") for doubt in parts.doubts(lines, advice)),
                "\n".join(map(wrapped, parts.recommendation(advice))),
            ]
        if self.board.means:
            blocks.append(f"{parts.MEAN}\n{fitted_table(parts.means(self.board))}")
        blocks += [
            wrapped(parts.LEGEND, indent=""),
            "\n".join(map(wrapped, parts.totals(self.board, self.gate))),
        ]
        return "\n\n".join(filter(None, blocks))

    def markdown(self) -> str:
        blocks = []
        for dataset, lines in self._datasets.items():
            advice = self.board.datasets[dataset]
            blocks += [
                f"## {_escaped(dataset)}",
                _grid(parts.wide_scores(lines)),
                _grid(parts.services(lines)),
                _section("Findings", parts.findings(lines, self._verdicts)),
                _section("Caveats", parts.doubts(lines, advice)),
                _section("Recommendation", parts.recommendation(advice)),
            ]
        if self.board.means:
            blocks += [f"## {parts.MEAN}", _grid(parts.means(self.board))]
        blocks += map(_escaped, [parts.LEGEND, *parts.totals(self.board, self.gate)])
        return "\n\n".join(filter(None, blocks)) + "\n"

    def json(self) -> str:
        fields = msgspec.to_builtins(self.board)
        for cell in fields["cells"]:
            cell["gate"] = self._verdicts.get(cell["cell"])
        fields["verdict"] = self.gate.verdict if self.gate else None
        return msgspec.json.format(msgspec.json.encode(fields)).decode() + "\n"

    def csv(self) -> str:
        rows = csv_rows(self.board, self._verdicts)
        file = io.StringIO()
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(
            {k: csv_cell(printable(v)) if isinstance(v, str) else v for k, v in row.items()} for row in rows
        )
        return file.getvalue()


def _gate_of(cells: Sequence[Cell], parent: Path) -> Gate | None:
    """The sweep's, if these are its cells."""
    gate = read_gate(parent) if is_sweep(parent) else None
    return gate if gate and {cell.folder for cell in cells} <= {cell.folder for cell in gate.cells} else None


def _grid(rows: Sequence[Sequence[str]]) -> str:
    headings, *body = ([*map(_escaped, row)] for row in rows)
    rule = ["---", *["---:"] * (len(headings) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, rule, *body))


def _section(title: str, items: Sequence[str]) -> str:
    return "\n".join([f"### {title}\n", *(f"- {_escaped(item)}" for item in items)]) if items else ""


def _escaped(text: str) -> str:
    # Two dollar signs on a line would be typeset as maths.
    marks = r"[\\`*_\[\]|~&<>$]" if text.count("$") > 1 else r"[\\`*_\[\]|~&<>]"
    return re.sub(marks, lambda match: f"&#{ord(match[0])};", printable(text))
