"""What the page's scripts draw from."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from runner.records import Problem
from runner.reports.html.boards import Board, Entrant, planned_samples, started
from runner.reports.html.maths import PIECES
from runner.reports.html.shortlist import Pick, is_doubtful
from runner.reports.html.survey import MAX_HEAT_PROBLEMS, Survey, shortened
from runner.runs import Run
from runner.scoring.rules import claimed_answer

Data = dict[str, Any]

OPENING_CHARS = 110

# A report gets passed around, so addresses, headers, request bodies and folders stay out of it.
_SHOWN_SETTINGS = (
    *("model", "samples", "temperature", "top_p", "max_tokens", "thinking", "seed", "few_shot"),
    *("tools", "verify", "extract", "select", "early_stop", "stop_at", "time_limit", "concurrency"),
)


def board_data(board: Board) -> Data:
    problems = board.reference.problems
    return {
        "name": board.name,
        "measure": board.measure,
        "graded": board.is_graded,
        "total": len(problems),
        "problems": [(shortened(p.id, 80), _golds(p), opening(p)) for p in problems[:MAX_HEAT_PROBLEMS]],
        "trends": list(_trends(board)),
    }


def run_data(entrant: Entrant, survey: Survey, picks: Mapping[int, Pick]) -> Data:
    run, totals = entrant.run, entrant.run.totals
    cost = None if totals.unpriced_requests else totals.total_cost
    return {
        "name": entrant.name,
        "score": entrant.score,
        "complete": totals.complete,
        "withheld": totals.withheld,
        "planned": planned_samples(run),
        "replied": survey.replied,
        "outcomes": totals.outcomes,
        "doubtful": survey.doubtful,
        "costPerSample": cost / survey.replied if cost is not None and survey.replied else None,
        "seconds": survey.seconds.summary(),
        "tokens": survey.tokens.summary(),
        "curves": survey.curves(),
        "cells": survey.tiles,
        "facts": dict(_facts(run)),
        "transcripts": [_transcript(run, number, pick) for number, pick in picks.items()],
    }


def _golds(problem: Problem) -> str:
    return shortened(" or ".join(map(str, problem.answers)))


def opening(problem: Problem) -> str:
    """The first words, not cut inside a formula."""
    text, end = " ".join(problem.text[: 4 * OPENING_CHARS].split()), OPENING_CHARS
    for piece in re.finditer(PIECES, text):
        if piece.end() > end:
            end = min(end, piece.start()) or piece.end()
            break
    return text if end >= len(text) else text[:end] + "…"


def _trends(board: Board) -> Iterator[Data]:
    series: defaultdict[str, list[Entrant]] = defaultdict(list)
    for entrant in sorted((*board.entrants, *board.earlier), key=lambda e: e.run.lock.created):
        series[entrant.run.lock.name].append(entrant)
    for name, nights in series.items():
        if len(nights) > 1 and board.is_graded:
            yield {
                "name": name,
                "latest": nights[-1].name,
                "nights": [{"created": e.run.lock.created, "score": e.score} for e in nights],
            }


def _facts(run: Run) -> Iterator[tuple[str, str]]:
    lock = run.lock
    yield "started", f"{started(run)} UTC"
    for name in _SHOWN_SETTINGS:
        yield name, _shown(getattr(lock.settings, name))
    yield "rules", f"{lock.rules} ({lock.rules_reason})"
    yield "server’s model name", _shown([name for name, _ in run.ledger.reported_models.most_common(3)])
    checks = run.totals.checks.items()
    yield "checks", _shown([f"{counts['samples']:,} {status}" for status, counts in checks])
    yield "fingerprint", lock.fingerprint[:12]
    yield "dataset hash", lock.dataset.sha256[:12]
    yield "run id", lock.run_id


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Sequence) and not isinstance(value, str):
        value = ", ".join(value)
    return "" if value is None else shortened(str(value), 200)


def _transcript(run: Run, number: int, pick: Pick) -> Data:
    sample, problem = pick.sample, run.problems[pick.row]
    reading = sample.standing.reading
    read = claimed_answer(reading, run.settings.extract)
    return {
        "number": number,
        "row": pick.board_row,
        "problem": shortened(problem.id, 80),
        "gold": _golds(problem),
        "sample": sample.index,
        "outcome": sample.outcome,
        "answer": None if sample.answer is None else shortened(str(sample.answer)),
        "unreduced": None if sample.answer in (None, read) else shortened(str(read)),
        "rule": reading.rule if run.settings.extract == "stated" else "last-integer",
        "doubtful": is_doubtful(sample, run.grading),
        "check": sample.check,
        "note": shortened(sample.standing.note or "", 1000),
        "tokens": sample.spend.output_tokens,
        "seconds": sample.spend.seconds,
        "cost": sample.spend.cost,
    }
