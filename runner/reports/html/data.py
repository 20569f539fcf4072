"""What the page's scripts draw from."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from runner.comparison.board import Score
from runner.comparison.trend import stored_score
from runner.config.roles import Role
from runner.config.settings import named
from runner.core.records import Problem
from runner.core.textfiles import shortened
from runner.reports.html.entrants import Entrant, PageDataset, planned_samples, started
from runner.reports.html.maths import PIECES, Formulas, add_formulas
from runner.reports.html.placings import Findings, Placing
from runner.reports.html.scoreboard import Scoreboard
from runner.reports.html.showings import Series, Showing
from runner.reports.html.survey import MAX_HEAT_PROBLEMS, Survey, heat_orders
from runner.reports.html.transcripts import shown_answers
from runner.runs.identity import digest
from runner.runs.run import Run
from runner.scoring.quantiles import Quantiles

Data = dict[str, Any]

MAX_DRAWN_RUNS = 40
OPENING_CHARS = 110
_OPENING_TEX_CHARS = 8000
_FACT_CHARS = 600
_BOX = (0.05, 0.25, 0.5, 0.75, 0.95)

# A report gets passed around, so addresses, headers, request bodies and folders stay out of it.
_SHOWN_SETTINGS = (
    *("model", "samples", "temperature", "top_p", "max_tokens", "thinking", "seed", "few_shot"),
    *("tools", "verify", "extract", "select", "early_stop", "stop_at", "time_limit", "concurrency"),
)


def dataset_data(dataset: PageDataset, trends: Sequence[Data]) -> Data:
    problems = dataset.problems
    listed = [(p.id, shown_answers(p.answers), opening(p)) for p in problems[:MAX_HEAT_PROBLEMS]]
    formulas: Formulas = {}
    add_formulas(formulas, (text for _, *texts in listed for text in texts), _OPENING_TEX_CHARS)
    return {
        "name": dataset.name,
        "graded": dataset.is_graded,
        "total": len(problems),
        "problems": listed,
        "formulas": formulas,
        "trends": trends,
    }


def trend_data(
    series: Sequence[Series], showings: Sequence[Showing], findings: Findings, scored: Mapping[Run, str]
) -> Iterator[tuple[PageDataset, Data]]:
    """`scored` are the runs of which the page has only scores, each with the viewer's name for its night."""
    if not (scored or any(showing.is_night for showing in showings)):
        return
    nights_last = sorted(showings, key=lambda showing: showing.is_night)
    homes = {entrant.run: showing.id for showing in nights_last for entrant in showing.entrants}

    def point(run: Run) -> Data:
        return {
            "run": findings.entrants[run].id if run in findings.entrants else None,
            "created": run.created,
            "score": Score.of(run, by_vote=run.scored_by_vote) if run in homes else stored_score(run)[0],
            "verdict": run.verdict.verdict if run.verdict else None,
            "night": homes.get(run),
            "elsewhere": scored.get(run),
            "pruned": run in scored and run.has_lost_journal,
        }

    for one in series:
        if points := [p for p in map(point, one.runs) if p["score"] != Score()]:
            yield one.dataset, {"name": one.name, "series": findings.colour(one.name), "nights": points}


def night_data(scoreboard: Scoreboard, shares: Mapping[Entrant, Sequence[float]]) -> Data:
    showing = scoreboard.showing
    boards = [
        {
            "dataset": table.dataset.number,
            "measure": table.measure,
            "entrants": list(map(_row, table.rows)),
            **heat_orders([shares[row.entrant] for row in table.rows[:MAX_DRAWN_RUNS]]),
        }
        for table in scoreboard.tables
    ]
    return {
        "id": showing.id,
        "title": showing.title,
        "isNight": showing.is_night,
        "verdict": scoreboard.board.verdict if showing.is_night else None,
        "boards": boards,
    }


def _row(row: Placing) -> Data:
    service = None if row.entrant.run.lock.is_replay else row.line.service
    rate, wait = (service.tokens_per_second, service.first_token_seconds) if service else (None, None)
    return {
        "run": row.entrant.id,
        "name": row.line.label,
        "series": row.series,
        "score": row.line.estimate,
        "tokensPerSecond": rate.p50 if rate else None,
        "firstToken": wait.p50 if wait else None,
    }


def _box(values: Quantiles) -> Data | None:
    """What a box plot needs."""
    if not (values and values.mean):
        return None
    return {"quantiles": [values.at(share) for share in _BOX], "mean": values.mean, "known": len(values)}


def run_data(entrant: Entrant, survey: Survey, kept: int) -> Data:
    run, totals, measures = entrant.run, entrant.run.totals, entrant.run.measures
    return {
        "id": entrant.id,
        "dataset": entrant.dataset.number,
        "folder": entrant.place,
        "created": run.lock.created,
        "score": Score.of(run, by_vote=run.scored_by_vote),
        "complete": totals.complete,
        "withheld": totals.withheld,
        "samples": run.settings.samples,
        "planned": planned_samples(run),
        "replied": measures.replied,
        "kept": kept,
        "outcomes": totals.outcomes,
        "checks": {status: counts["samples"] for status, counts in totals.checks.items()},
        "causes": survey.causes,
        "doubtful": survey.doubtful,
        "costPerSample": measures.cost_per_sample,
        "seconds": _box(measures.sample_seconds),
        "tokens": _box(measures.sample_tokens),
        "curves": run.scores.curves(),
        "budgets": survey.budgets.points(),
        "cells": survey.tiles,
        "facts": dict(_facts(run)),
    }


def opening(problem: Problem) -> str:
    """The first words, not cut inside a formula."""
    text, end = " ".join(problem.text[: 4 * OPENING_CHARS].split()), OPENING_CHARS
    for piece in re.finditer(PIECES, text):
        if piece.end() > end:
            end = min(end, piece.start()) or piece.end()
            break
    return text if end >= len(text) else text[:end] + "…"


def _facts(run: Run) -> Iterator[tuple[str, str]]:
    lock, given = run.lock, run.settings.given(Role.SAMPLES | Role.SCORE)
    yield "started", f"{started(run)} UTC"
    for name in _SHOWN_SETTINGS:
        yield name, _shown(getattr(lock.settings, name))
    for name in sorted(given.keys() - {*_SHOWN_SETTINGS, *named(Role.PROMPT), "rules"}):
        value = given[name]
        yield name, _shown(value) if isinstance(value, int | float) else f"set (#{digest(value)[:6]})"
    yield "system", _shown(lock.prompt.system)
    yield "prompt", _shown(lock.prompt.template)
    yield "examples", f"#{digest(lock.prompt.examples)[:6]}" if lock.prompt.examples else ""
    yield "rules", f"{lock.rules} ({lock.rules_reason})"
    yield "server’s model name", _shown([name for name, _ in run.ledger.reported_models.most_common(3)])
    yield "upstreams", _shown(list(run.totals.served.upstreams))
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
    text = "" if value is None else str(value)
    # The hash keeps a difference in sight when it lies past the cut.
    return text if len(text) <= _FACT_CHARS else f"{shortened(text, _FACT_CHARS)} (#{digest(text)[:6]})"
