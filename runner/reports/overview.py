"""A board at a glance: one table of models by datasets, and a line for each factor. Every form uses these."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from runner.comparison.board import Board, Line, Overall
from runner.comparison.factors import Factor
from runner.core.words import counted, points
from runner.runs.folder import short_value
from runner.scoring.significance import SIGNIFICANCE

_MISSING = "-"
_DOUBTED, _PARTIAL, _WORSE = "*", "+", "<"
_NARROW = 64  # characters: an article's text, or a terminal less the two columns that it adds


class Overview(NamedTuple):
    rows: list[tuple[str, ...]]  # headings first. They hold users' text, unescaped
    notes: list[str]  # what the figures are, then what each mark in use means

    def narrowed(self) -> "Overview":
        """If it is too wide, with the words that begin every label moved to a note."""
        headings, *body = self.rows
        width = sum(2 + max(map(len, column)) for column in zip(*self.rows, strict=True)) - 2
        starts = (body[0][0][: mark.end()] for mark in re.finditer(r"[-/_ ]", body[0][0]))
        shared = [start for start in starts if all(label[:-1].startswith(start) for label, *_ in body)]
        if width <= _NARROW or not (shared and body[1:]):
            return self
        rows = [(label.removeprefix(shared[-1]), *entries) for label, *entries in body]
        return Overview([headings, *rows], [f"Left off the start of each label: {shared[-1]}", *self.notes])


def overview(board: Board, *, marks_worse: bool = False) -> Overview:
    """With several datasets, the last column is the mean. `marks_worse` adds the paired tests' verdicts."""
    voted = [name for name, advice in board.datasets.items() if advice.basis == "selected"]
    means = {mean.label: mean for mean in board.means}
    rows = [("Model", *(f"{n} (vote)" if n in voted else n for n in board.datasets), *["Mean"] * bool(means))]
    for label, lines in board.by_label.items():
        own = [lines.get(dataset) for dataset in board.datasets]
        entries = [_entry(line) + _WORSE * (marks_worse and _is_worse(line)) for line in own]
        if mean := means.get(label):
            entries.append(
                _mean(mean.score, list(lines.values())) + _WORSE * (marks_worse and _is_worse(mean))
            )
        rows.append((label, *entries))
    scored = [line for line in board.cells if line.estimate.value is not None or line.estimate.bounds]
    notes = {
        "avg: the percentage of samples that are correct.": len(voted) < len(board.datasets),
        "(vote): the percentage of problems passed, as samples were skipped.": voted,
        "Each dataset weighs the same in the mean.": means,
        "A range holds all that an incomplete run can still score.": any(s.estimate.bounds for s in scored),
        f"{_PARTIAL} Lacks problems that others in its column have.": any(s.is_partial for s in scored),
        f"{_DOUBTED} Has a caveat.": any(line.caveats for line in board.cells),
        f"{_WORSE} Shown to be worse than the best in its column; other gaps may be noise.": marks_worse
        and len(rows) > 2,
        "A mean needs a whole score on every dataset.": any(mean.score is None for mean in board.means),
    }
    return Overview(rows, [note for note, applies in notes.items() if applies])


def _is_worse(one: Line | Overall | None) -> bool:
    return bool(one and one.against_best and one.against_best.is_worse)


def _entry(line: Line | None) -> str:
    if not line:
        return _MISSING
    marks = _PARTIAL * line.is_partial + _DOUBTED * bool(line.caveats)
    if (value := line.estimate.value) is not None:
        return f"{100 * value:.1f}{marks}"
    if bounds := line.estimate.bounds:
        return f"{100 * bounds[0]:.0f}-{100 * bounds[1]:.0f}{marks}"
    return f"ungraded{marks}"


def _mean(score: float | None, lines: Sequence[Line]) -> str:
    return _MISSING if score is None else f"{100 * score:.1f}{_DOUBTED * any(line.caveats for line in lines)}"


def split_marks(entry: str) -> tuple[str, str]:
    """A figure of the table and the marks after it, for a form that sets those apart."""
    figure = entry.rstrip(_DOUBTED + _PARTIAL + _WORSE)
    return figure, entry[len(figure) :]


def factor_words(factor: Factor) -> str:
    """Such as "few_shot=4 against 0: +6.2 points, more than noise (p = 0.003)". It is unescaped."""
    name = f"{factor.factor}={short_value(factor.value)} against {short_value(factor.against)}"
    if factor.difference is None or (p := factor.adjusted_p_value) is None:
        return f"{name}: not tested, as no pair of its cells is complete and graded"
    basis = " by vote" if factor.basis == "selected" else ""
    noise = "more than noise" if p < SIGNIFICANCE else "within noise"
    said = [f"{name}: {points(factor.difference)}{basis}, {noise} (p = {p:.2g})"]
    if vote := factor.by_vote:
        said.append(f"by vote {100 * vote.difference:+.1f} (p = {vote.p_value:.2g})")
    if factor.left_out:
        said.append(f"{factor.left_out:,} of {counted(factor.pairs + factor.left_out, 'pair')} left out")
    return "; ".join(said)
