"""A run's totals: worked out from its journal, or read from its results.json."""

from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from runner.core.errors import InputError
from runner.core.results import BENCHMARK, Results, Served
from runner.runs.caveats.finders import find_caveats
from runner.runs.folder import RESULTS
from runner.runs.formats import FORMAT
from runner.runs.identity import problem_groups
from runner.scoring.scores import Scores

if TYPE_CHECKING:
    from runner.runs.run import Run

_HEAD_BYTES = 2**14
_PROBLEMS_START = b',\n  "results": ['


def scores_of(run: "Run") -> Scores:
    scores = Scores(run.grading)
    for rows in problem_groups(run.problems):
        for row in rows:
            scores.add(run.problems[row].answers, run.graded(row), len(rows))
    return scores


def totals_of(run: "Run") -> Results:
    scores, ledger, settings = run.scores, run.ledger, run.settings
    reported = ledger.reported_models, ledger.upstreams, ledger.fingerprints
    return Results(
        format=FORMAT,
        benchmark=BENCHMARK,
        model=settings.model or "",
        rules=settings.rules,
        rules_reason=run.lock.rules_reason,
        extract=settings.extract,
        select=settings.select,
        complete=scores.complete,
        total=scores.total,
        passed=scores.passed,
        pass_rate=scores.pass_rate,
        bounds=scores.bounds,
        avg_bounds=None if scores.bias else list(scores.avg_bounds),
        caveats=find_caveats(run),
        metrics=scores.metrics,
        withheld=scores.withheld,
        intervals=scores.intervals,
        outcomes=scores.outcomes,
        mean_output_tokens=scores.mean_output_tokens,
        truncated_share=scores.truncated_share,
        served=Served(*(dict(sorted(names.items())) for names in reported)),
        right_after_reduction=scores.right_after_reduction,
        checks=scores.checks,
        total_cost=ledger.known_cost,
        unpriced_requests=ledger.totals.unpriced,
        unsettled_cost=ledger.unsettled_cost or None,
        results=[],
    )


def read_results(folder: Path, *, whole: bool) -> Results | None:
    """The folder's results.json, or None. Unless `whole`, its problems are left unread where possible."""
    path = folder / RESULTS
    try:
        with path.open("rb") as file:
            start = file.read(_HEAD_BYTES)
            head, found, _ = start.partition(_PROBLEMS_START)
            is_all_there = found and b'"unsettled_cost"' in head  # the last field before the problems
            text = head + found + b"]}" if is_all_there and not whole else start + file.read()
        return msgspec.json.decode(text, type=Results)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
