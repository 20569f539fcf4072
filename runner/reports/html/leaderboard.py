"""The leaderboards, as plain HTML so that the scores show even where scripts do not run."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape

from runner.reports.html.boards import (
    Board,
    Entrant,
    Range,
    Score,
    open_samples,
    planned_samples,
    series_numbers,
)
from runner.reports.text import counted, dollars
from runner.runs import Run

SERIES_COLOURS = 7  # as in page.css


def leaderboards(boards: Sequence[Board]) -> str:
    series = series_numbers(boards)
    return "".join(
        _leaderboard(board, board.name if len(boards) > 1 else "Leaderboard", series) for board in boards
    )


def _leaderboard(board: Board, title: str, series: Mapping[str, int]) -> str:
    about = f"{counted(len(board.reference.problems), 'problem')}. {_meaning(board)}"
    rows = [
        f"<tr class='s{series[e.name] % SERIES_COLOURS}'>{_cells(board, e, board.rank(e))}</tr>"
        for e in board.entrants
    ]
    return (
        f"<section class='card board'><header><h2>{escape(title)}</h2><p>{about}</p></header>"
        f"{_table(board, rows)}{_key(board)}{_earlier(board)}</section>"
    )


def _earlier(board: Board) -> str:
    rows = [f"<tr>{_cells(board, entrant, None)}</tr>" for entrant in board.earlier]
    summary = f"<summary>{counted(len(rows), 'earlier run')}</summary>"
    return f"<details class='earlier'>{summary}{_table(board, rows)}</details>" if rows else ""


def _meaning(board: Board) -> str:
    if not board.is_graded:
        return "There are no gold answers, so nothing is scored."
    if board.by_selection:
        return "Scored by each problem’s selected answer, since not every run took all its samples."
    return "Accuracy is the share of samples that are correct. Solved counts the selected answers."


def _table(board: Board, rows: Sequence[str]) -> str:
    figures = [heading for heading, _ in _figures(board, board.reference)]
    head = "<th scope='col' class='rank'>#</th><th scope='col' class='name'>Run</th>"
    if board.is_graded:
        ticks = "".join(f"<span>{tick}%</span>" for tick in (0, 50, 100))
        head += f"<th scope='col' class='score'>{board.measure}</th>"
        head += f"<th scope='col' class='plot'><div class='ticks'>{ticks}</div></th>"
    head += "".join(f"<th scope='col'>{heading}</th>" for heading in figures)
    return f"<table class='leaderboard'><thead><tr>{head}</tr></thead><tbody>{''.join(rows)}</tbody></table>"


def _cells(board: Board, entrant: Entrant, rank: int | None) -> str:
    run = entrant.run
    notes = "".join(f"<small class='caution'>{escape(note)}</small>" for note in _cautions(board, run))
    cells = (
        f"<td class='rank'>{rank or '–'}</td><th scope='row' class='name'><b>{escape(entrant.name)}</b>"
        f"<small>{counted(run.settings.samples, 'sample')} each · {run.totals.rules} rules</small>"
        f"{notes}</th>"
    )
    if board.is_graded:
        cells += f"<td class='score'>{_score(entrant.score)}</td><td class='plot'>{_plot(entrant.score)}</td>"
    cells += "".join(f"<td data-label='{label}'>{figure}</td>" for label, figure in _figures(board, run))
    return cells


def _cautions(board: Board, run: Run) -> Iterator[str]:
    totals = run.totals
    if not totals.complete:
        missing = open_samples(run)
        what = f"{missing:,} of {planned_samples(run):,} samples failed or are pending"
        yield f"Incomplete: {what if missing else 'some checks have yet to run'}."
    if totals.withheld and board.is_graded:
        yield f"Per-sample metrics withheld: {totals.withheld}."
    if totals.right_after_reduction:
        yield f"{counted(totals.right_after_reduction, 'sample')} right only modulo 1000."
    if run.damaged_lines:
        yield f"{counted(len(run.damaged_lines), 'damaged journal line')} left out."


def _score(score: Score) -> str:
    if score.bounds:
        return f"<b class='bounded'>{_span(score.bounds)}</b><small>still possible</small>"
    return f"<b>{score.value:.1%}</b><small>{_span(score.similar)}</small>" if score.similar else ""


def _plot(score: Score) -> str:
    ranges = (
        ("similar", "Similar problems", score.similar),
        ("rerun", "A rerun", score.rerun),
        ("bounds", "Still possible", score.bounds),
    )
    label = "; ".join(f"{name}: {_span(span)}" for _, name, span in ranges if span)
    grid = "".join(f"<line class='grid' x1='{x}%' x2='{x}%' y2='100%'/>" for x in range(0, 101, 25))
    bars = "".join(_bar(kind, span) for kind, _, span in ranges if span)
    dot = "" if score.value is None else f"<circle cx='{score.value:.2%}' cy='50%' r='5.5'/>"
    return (
        f"<svg class='interval' role='img' aria-label='{label}'><title>{label}</title>{grid}{bars}{dot}</svg>"
    )


def _bar(kind: str, span: Range) -> str:
    return f"<line class='{kind}' x1='{span[0]:.2%}' x2='{span[1]:.2%}' y1='50%' y2='50%'/>"


def _key(board: Board) -> str:
    scores = [entrant.score for entrant in (*board.entrants, *board.earlier)]
    meanings = (
        ("similar", "95% interval on <b>similar problems</b>", any(s.similar for s in scores)),
        ("rerun", "95% interval on <b>a rerun</b> of these problems", any(s.rerun for s in scores)),
        ("bounds", "<b>Bounds</b> of an incomplete run", any(s.bounds for s in scores)),
    )
    items = "".join(
        f"<li><svg class='interval' aria-hidden='true'>{_bar(kind, (0.15, 0.85))}</svg>"
        f"<span>{meaning}</span></li>"
        for kind, meaning, used in meanings
        if used
    )
    if sum(entrant.score.value is not None for entrant in board.entrants) > 1:
        items += "<li><span>Close ranks may be noise: <code>aimo compare</code> tests a gap.</span></li>"
    return f"<ul class='legend'>{items}</ul>" if items else ""


def _figures(board: Board, run: Run) -> Iterator[tuple[str, str]]:
    if board.is_graded:
        yield "Solved", _solved(run)
        counts = {entrant.run.settings.samples for entrant in (*board.entrants, *board.earlier)}
        for metric in ("pass", "maj") if counts != {1} else ():
            heading = f"{metric}@{'k' if len(counts) > 1 else run.settings.samples}"
            yield heading, _metric(run, f"{metric}@{run.settings.samples}")
    else:
        yield "Answered", f"{run.totals.outcomes.get('ungraded', 0):,}<span>/{planned_samples(run):,}</span>"
    yield "Cost", _cost(run)


def _solved(run: Run) -> str:
    totals = run.totals
    low, high = (round(bound * totals.total) for bound in totals.bounds or (0, 0))
    count = f"{totals.passed:,}" if totals.complete else f"{low:,}–{high:,}"
    return f"{count}<span>/{totals.total:,}</span>"


def _metric(run: Run, name: str) -> str:
    value = run.totals.metrics[name]
    if value is None:
        return "<span>withheld</span>"
    if run.totals.complete:
        return f"{value:.1%}"
    # More samples can only raise pass@k, but may move a majority either way.
    return f"≥ {value:.1%}" if name.startswith("pass") else "<span>undecided</span>"


def _cost(run: Run) -> str:
    totals = run.totals
    if totals.total_cost is None:
        return "<span>unknown</span>"
    cost = escape(dollars(totals.total_cost))
    if totals.unpriced_requests:
        cost = f"≥ {cost}<small>{totals.unpriced_requests:,} unpriced</small>"
    if totals.unsettled_cost:
        cost += f"<small>up to {escape(dollars(totals.unsettled_cost))} unsettled</small>"
    return cost


def _span(span: Range) -> str:
    return f"{100 * span[0]:.1f}–{span[1]:.1%}"
