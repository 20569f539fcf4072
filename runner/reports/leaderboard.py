"""A leaderboard as terminal text, Markdown, JSON and CSV."""

import re
from collections.abc import Callable, Sequence

import msgspec

from runner.comparison.board import Advice, Board, Line
from runner.core.textfiles import printable
from runner.core.words import counted, dollars, listed, percent
from runner.reports.columns import BRIEF_SCORES, LEGEND, SCORES, SERVICE, behaviour_words, grid
from runner.reports.leaderboard_csv import board_csv
from runner.reports.text import fitted_table, tokens, wrapped
from runner.runs.gate_file import verdict_words

_MEAN = "Mean across datasets"
_LEGEND = (
    "Intervals are 95%, around avg where it is shown. The share truncated and the mean output tokens are of "
    f"the samples that ended. {LEGEND} "
    "Each p is from a paired test, corrected for all pairs."
)


def board_text(board: Board) -> str:
    blocks = []
    for dataset, lines in board.tables.items():
        advice = board.datasets[dataset]
        blocks += [
            f"{wrapped(dataset)}\n{fitted_table(grid(lines, BRIEF_SCORES, brief=True))}",
            fitted_table(grid(lines, SERVICE, brief=True)),
            "\n".join(map(wrapped, _findings(lines))),
            "\n".join(wrapped(f"! {caveat}") for caveat in _caveats(lines, advice)),
            "\n".join(map(wrapped, _recommendation(advice))),
        ]
    if board.means:
        blocks.append(f"{_MEAN}\n{fitted_table(_means(board))}")
    blocks += [wrapped(_LEGEND, indent=""), "\n".join(map(wrapped, _totals(board)))]
    return "\n\n".join(filter(None, blocks))


def board_markdown(board: Board) -> str:
    blocks = []
    for dataset, lines in board.tables.items():
        advice = board.datasets[dataset]
        blocks += [
            f"## {_escaped(dataset)}",
            _markdown_table(grid(lines, SCORES, brief=False)),
            _markdown_table(grid(lines, SERVICE, brief=False)),
            _section("Findings", _findings(lines)),
            _section("Caveats", _caveats(lines, advice)),
            _section("Recommendation", _recommendation(advice)),
        ]
    if board.means:
        blocks += [f"## {_MEAN}", _markdown_table(_means(board))]
    blocks += map(_escaped, [_LEGEND, *_totals(board)])
    return "\n\n".join(filter(None, blocks)) + "\n"


def board_json(board: Board) -> str:
    return msgspec.json.format(msgspec.json.encode(board)).decode() + "\n"


FORMS: dict[str, Callable[[Board], str]] = {".json": board_json, ".csv": board_csv, ".md": board_markdown}


def _findings(lines: Sequence[Line]) -> list[str]:
    found = []
    for line in lines:
        said = [line.comparison] if len(lines) > 1 or line.estimate.bounds else []
        if failed := line.outcomes.get("failed"):
            said.append(f"{counted(failed, 'sample')} failed")
        if pending := line.outcomes.get("pending"):
            said.append(f"{counted(pending, 'sample')} still to take")
        said += filter(None, [", ".join(line.traits), _errors(line), behaviour_words(line)])
        if line.unsettled_cost:
            said.append(f"up to {dollars(line.unsettled_cost)} more is unsettled")
        if line.gate:
            said.append(f"gate: {verdict_words(line.gate)}")
        if said:
            found.append(f"{line.label}: {'; '.join(said)}")
    return found


def _errors(line: Line) -> str | None:
    kinds = [f"{count:,} {kind.replace('_', ' ')}" for kind, count in (line.service.errors or {}).items()]
    return f"errors in {line.service.tries:,} tries: {', '.join(kinds)}" if kinds else None


def _caveats(lines: Sequence[Line], advice: Advice) -> list[str]:
    return [
        *(f"{line.label}: {caveat.message}" for line in lines for caveat in line.caveats),
        *advice.differences,
    ]


def _recommendation(advice: Advice) -> list[str]:
    if not (found := advice.recommendation):
        return []
    said = [found.message]
    if len(found.candidates) > 1:
        said += (f"{title} of these: {choice.message}" for title, choice in found.choices.items())
    if doubted := dict.fromkeys(label for choice in found.choices.values() for label in choice.caveats):
        said.append(f"Before choosing, read the caveats above on {listed(list(doubted))}.")
    return said


def _means(board: Board) -> list[tuple[str, ...]]:
    body = (
        (
            m.label,
            percent(m.score),
            percent(m.truncated_share),
            tokens(m.mean_output_tokens),
            dollars(m.total_cost),
        )
        for m in board.means
    )
    return [("Model", "Mean", "Truncated", "Mean tokens", "Cost"), *body]


def _totals(board: Board) -> list[str]:
    cost = f"Total cost: {dollars(board.total_cost)}"
    if board.unsettled_cost:
        cost += f", and up to {dollars(board.unsettled_cost)} more that is unsettled"
    if board.unpriced_cells and board.total_cost is not None:
        cost += f", leaving out unpriced requests in {counted(board.unpriced_cells, 'cell')}"
    return [cost, f"Gate: {board.verdict}"] if board.verdict else [cost]


def _markdown_table(rows: Sequence[Sequence[str]]) -> str:
    headings, *body = ([*map(_escaped, row)] for row in rows)
    rule = ["---", *["---:"] * (len(headings) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, rule, *body))


def _section(title: str, items: Sequence[str]) -> str:
    return "\n".join([f"### {title}\n", *(f"- {_escaped(item)}" for item in items)]) if items else ""


def _escaped(text: str) -> str:
    # Two dollar signs on a line would be typeset as maths.
    marks = r"[\\`*_\[\]|~&<>$]" if text.count("$") > 1 else r"[\\`*_\[\]|~&<>]"
    return re.sub(marks, lambda match: f"&#{ord(match[0])};", printable(text))
