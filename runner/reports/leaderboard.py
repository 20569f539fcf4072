"""A leaderboard as terminal text, Markdown and JSON, and the form that each suffix names."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import PurePath

import msgspec

from runner.comparison.board import Advice, Board, Line
from runner.core.results import Caveat
from runner.core.textfiles import printable
from runner.core.words import counted, dollars, listed, percent
from runner.reports.columns import BRIEF_SCORES, LEGEND, SCORES, SERVICE, behaviour_words, grid
from runner.reports.latex import board_latex
from runner.reports.leaderboard_csv import board_csv
from runner.reports.overview import factor_words, overview, split_marks
from runner.reports.text import banded_table, fitted_table, tokens, wrapped
from runner.runs.gate_file import verdict_words
from runner.scoring.behaviour import has_change

_INTERVALS = "Intervals are 95%, around avg where it is shown."
_LENGTHS = "The share truncated and the mean output tokens are of the samples that ended."
_TESTS = "Each p is from a paired test, corrected for all pairs."
_OFTEN = 0.1
_FACTORS = "Factors, other things equal"


def board_text(board: Board, *, gate: bool = True) -> str:
    """Several datasets make one table, unless hosts are compared. Without `gate`, no verdict is given."""
    is_brief = bool(board.means) and not _has_hosts(board)
    blocks = [_overview_text(board)] if board.means else []
    if is_brief:
        blocks += [_paragraphs(f"! {doubt}" for doubt in _doubts(board))]
        blocks.append(
            _paragraphs(
                _once((_cell(c), f"gate: {verdict_words(c.gate)}") for c in board.cells if gate and c.gate)
            )
        )
    for dataset, lines in {} if is_brief else board.tables.items():
        advice = board.datasets[dataset]
        blocks += [
            f"{wrapped(dataset)}\n{fitted_table(grid(lines, BRIEF_SCORES, brief=True))}",
            fitted_table(grid(lines, SERVICE, brief=True)) if advice.compares_hosts else "",
            _paragraphs(_findings(lines, advice, gate=gate)),
            _paragraphs(f"! {caveat}" for caveat in _caveats(lines, advice)),
            _paragraphs(_recommendation(advice)),
        ]
    if board.factors:
        blocks.append(f"{_FACTORS}\n{_paragraphs(map(factor_words, board.factors))}")
    blocks += ["" if is_brief else wrapped(_legend(board), indent=""), _paragraphs(_totals(board, gate=gate))]
    return "\n\n".join(filter(None, blocks))


def board_markdown(board: Board) -> str:
    blocks = []
    if board.means:
        rows, notes = overview(board)
        blocks += ["## Models by datasets", _markdown_table(rows), _escaped(" ".join(notes))]
    for dataset, lines in board.tables.items():
        advice = board.datasets[dataset]
        blocks += [
            f"## {_escaped(dataset)}",
            _markdown_table(grid(lines, SCORES, brief=False)),
            _markdown_table(grid(lines, SERVICE, brief=False)) if advice.compares_hosts else "",
            _section("### Findings", _findings(lines, advice, gate=True)),
            _section("### Caveats", _caveats(lines, advice)),
            _section("### Recommendation", _recommendation(advice)),
        ]
    if board.means:
        blocks += ["## Mean across datasets", _markdown_table(_means(board))]
    blocks.append(_section(f"## {_FACTORS}", list(map(factor_words, board.factors))))
    blocks += map(_escaped, [_legend(board), *_totals(board, gate=True)])
    return "\n\n".join(filter(None, blocks)) + "\n"


def board_json(board: Board) -> str:
    return msgspec.json.format(msgspec.json.encode(board)).decode() + "\n"


FORMS: dict[str, Callable[[Board], str]] = {
    ".json": board_json,
    ".csv": board_csv,
    ".md": board_markdown,
    ".tex": board_latex,
}


def board_file(board: Board, path: PurePath) -> bytes:
    """In the form that the path's suffix names, or else as JSON."""
    return FORMS.get(path.suffix.lower(), board_json)(board).encode()


def _paragraphs(texts: Iterable[str]) -> str:
    return "\n".join(map(wrapped, texts))


def _has_hosts(board: Board) -> bool:
    return any(advice.compares_hosts for advice in board.datasets.values())


def _legend(board: Board) -> str:
    return " ".join([_INTERVALS, _LENGTHS, *[LEGEND] * _has_hosts(board), _TESTS])


def _overview_text(board: Board) -> str:
    (headings, *body), notes = overview(board, marks_worse=True).narrowed()
    rows = [[*headings, "Trunc.", "Tokens"]]
    for (label, *entries), mean in zip(body, board.means, strict=True):
        rows.append([label, *entries, percent(mean.truncated_share), tokens(mean.mean_output_tokens)])
    for column in range(1, len(headings)):  # so that marks leave the digits in line
        parts = [split_marks(row[column]) for row in rows[1:]]
        room = max(len(marks) for _, marks in parts)
        for row, (figure, marks) in zip(rows[1:], parts, strict=True):
            row[column] = figure + marks.ljust(room)
    return f"{banded_table(rows)}\n{_paragraphs(notes)}"


def _cell(line: Line) -> str:
    return f"{line.label} on {line.dataset}"


def _once(said: Iterable[tuple[str, str]]) -> list[str]:
    """Each text once, after all the names that it was given with."""
    names: dict[str, list[str]] = {}
    for name, text in said:
        names.setdefault(text, []).append(name)
    return [f"{listed(own)}: {text}" for text, own in names.items()]


def _truncation(board: Board) -> Iterator[str]:
    """What a mean across datasets would hide."""
    ordered = sorted(board.cells, key=lambda line: -(line.truncated_share or 0))
    kinds = {
        "Truncation could explain why these scored lower": [c for c in ordered if c.is_truncation_a_cause],
        "Often truncated": [
            c for c in ordered if (c.truncated_share or 0) >= _OFTEN and not c.is_truncation_a_cause
        ],
    }
    for words, lines in kinds.items():
        if lines:
            yield f"{words}: {listed([f'{_cell(c)} ({percent(c.truncated_share)})' for c in lines])}"


def _doubts(board: Board) -> list[str]:
    """Every cell's caveats. Of those that differ only in their figures, the largest stands for the rest."""
    alike: dict[str, list[tuple[Line, Caveat]]] = {}
    for line in board.cells:
        for caveat in line.caveats:
            wording = (
                re.sub(r"\d[\d,.]*", "0", caveat.message) if caveat.kind != "unfinished" else caveat.message
            )
            alike.setdefault(wording, []).append((line, caveat))
    doubts = []
    for group in alike.values():
        (line, caveat), *rest = sorted(group, key=lambda pair: -pair[1].count)
        others = f" (likewise {listed([_cell(other) for other, _ in rest])})" if rest else ""
        doubts.append(f"{_cell(line)}: {caveat.message}{others}")
    losses = ((_cell(line), "; ".join(_losses(line))) for line in board.cells if _losses(line))
    differences = ((name, text) for name, advice in board.datasets.items() for text in advice.differences)
    changes = ((_cell(line), _unlike(line)) for line in board.cells if _unlike(line))
    return [*doubts, *_once(losses), *_truncation(board), *_once(changes), *_once(differences)]


def _unlike(line: Line) -> str:
    return behaviour_words(line) if line.behaviour and has_change(line.behaviour) else ""


def _losses(line: Line) -> list[str]:
    counts = {"failed": line.outcomes.get("failed"), "still to take": line.outcomes.get("pending")}
    return [f"{counted(count, 'sample')} {words}" for words, count in counts.items() if count]


def _findings(lines: Sequence[Line], advice: Advice, *, gate: bool) -> list[str]:
    found = []
    for line in lines:
        said = [line.comparison] if len(lines) > 1 or line.estimate.bounds else []
        said += _losses(line)
        if advice.compares_hosts:
            said += filter(None, [", ".join(line.traits), _errors(line), behaviour_words(line)])
        else:
            said += filter(None, [None if line.complete else _errors(line), _unlike(line)])
        if line.unsettled_cost:
            said.append(f"up to {dollars(line.unsettled_cost)} more is unsettled")
        if gate and line.gate:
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
    if not advice.compares_hosts:
        return said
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


def _totals(board: Board, *, gate: bool) -> list[str]:
    cost = f"Total cost: {dollars(board.total_cost)}"
    if board.unsettled_cost:
        cost += f", and up to {dollars(board.unsettled_cost)} more that is unsettled"
    if board.unpriced_cells and board.total_cost is not None:
        cost += f", leaving out unpriced requests in {counted(board.unpriced_cells, 'cell')}"
    return [cost, f"Gate: {board.verdict}"] if gate and board.verdict else [cost]


def _markdown_table(rows: Sequence[Sequence[str]]) -> str:
    headings, *body = ([*map(_escaped, row)] for row in rows)
    rule = ["---", *["---:"] * (len(headings) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, rule, *body))


def _section(title: str, items: Sequence[str]) -> str:
    return "\n".join([f"{title}\n", *(f"- {_escaped(item)}" for item in items)]) if items else ""


def _escaped(text: str) -> str:
    # Two dollar signs on a line would be typeset as maths.
    marks = r"[\\`*_\[\]|~&<>$]" if text.count("$") > 1 else r"[\\`*_\[\]|~&<>]"
    # An underscore inside a word marks nothing, and names are full of them.
    marks = rf"(?!(?<=[A-Za-z0-9])_[A-Za-z0-9]){marks}"
    return re.sub(marks, lambda match: f"&#{ord(match[0])};", printable(text))
