"""One run's summary for the terminal."""

import textwrap
from collections import Counter
from collections.abc import Iterator

from runner.comparison.truncation import Limit, loops, main_limit
from runner.core.results import Results
from runner.core.textfiles import printable
from runner.core.words import counted, dollars, percent, percent_range
from runner.reports.text import WIDTH, Labelled, labelled, tokens
from runner.runs.run import Run
from runner.runs.status import ended_samples, other_failures
from runner.scoring.extraction import DOUBTFUL_RULES

_INTERVALS = {"similar_problems": "on similar problems", "rerun": "on a rerun of these"}
_FIGURES_A_LINE = 4
_ADVICE: dict[Limit, str] = {
    "cap": "a higher --max-tokens may help",
    "turns": "a higher --max-turns may help",
    "server": "the server's context or its own output limit ended them",
    "loop": "more tokens would not mend that",
}


def summary(run: Run, *, is_recapped: bool = False) -> str:
    """`is_recapped` is for a run that is scored at another cap than it was sampled with."""
    size = f"{counted(len(run.problems), 'problem')} × {counted(run.settings.samples, 'sample')}"
    title = printable(f"{run.lock.name} on {run.lock.dataset.source}: {size}")
    truncation = _other_cap if is_recapped else _truncated
    parts = (_score, _stop, _caveats, _metrics, _outcomes, truncation, _losses, _grading, _checks, _spending)
    rows = [row for part in parts for row in part(run)]
    return f"{textwrap.fill(title, WIDTH, break_on_hyphens=False)}\n\n{labelled(rows)}"


def _score(run: Run) -> Iterator[Labelled]:
    totals, vote = run.totals, _vote(run.totals, run.settings.samples)
    if totals.bounds is None:
        answered = sum(result.answer is not None for result in run.problem_results())
        state = "" if totals.complete else "INCOMPLETE; "
        score = f"{state}ungraded, as there are no gold answers; {answered}/{totals.total} answered"
    elif totals.complete:
        score = score_words(totals, run.settings.samples)
    else:
        score = f"between {' and '.join(map(percent, totals.bounds))} ({totals.passed}/{totals.total} so far)"
        if vote and not run.scored_by_vote:
            score = f"avg {percent_range(run.scores.avg_bounds)}; {score}"
        score = f"INCOMPLETE: {score}{vote}"
    yield "Score", score + length_clauses(totals)


def _vote(totals: Results, samples: int) -> str:
    """How the answers were chosen. One sample makes no vote, and with no check there is none to weigh."""
    is_plain = totals.select == "verified" and not totals.checks
    return f", by {'majority' if is_plain else totals.select} vote" if samples > 1 else ""


def score_words(totals: Results, samples: int) -> str:
    """A complete, graded run's `avg`, then the problems that it passed."""
    passed, avg = f"{totals.passed}/{totals.total} = {percent(totals.pass_rate)}", totals.metrics.get("avg")
    vote = _vote(totals, samples)
    if avg is None:
        return passed + vote
    return f"avg {passed}" if not vote and avg == totals.pass_rate else f"avg {percent(avg)}; {passed}{vote}"


def length_clauses(totals: Results) -> str:
    """The share truncated and the mean length, to follow a score."""
    if totals.truncated_share is None:
        return ""
    count, mean = totals.outcomes.get("truncated"), totals.mean_output_tokens
    share = f"{count}/{ended_samples(totals)} samples truncated ({percent(totals.truncated_share)})"
    length = "length unknown" if mean is None else f"mean {tokens(mean)} tokens"
    return f"; {share if count else 'none truncated'}; {length}"


def _stop(run: Run) -> Iterator[Labelled]:
    if (stop := run.stop) and not (stop.reason == "finished" and run.totals.complete):
        yield "Stopped", stop.words


def _caveats(run: Run) -> Iterator[Labelled]:
    return caveat_rows(run.totals)


def caveat_rows(totals: Results) -> Iterator[Labelled]:
    return (("CAVEAT", caveat.message) for caveat in totals.caveats)


def _metrics(run: Run) -> Iterator[Labelled]:
    totals = run.totals
    if totals.pass_rate is not None and totals.complete:
        yield from metric_rows(totals, run.settings.samples)


def metric_rows(totals: Results, samples: int) -> Iterator[Labelled]:
    """The metrics and intervals of a complete, graded run."""
    if totals.withheld:
        yield "Metrics", f"avg and pass@k are withheld: {totals.withheld}"
    elif samples > 1:
        figures = [
            f"{name} {percent(v)}" for name, v in totals.metrics.items() if name not in ("avg", "pass@1")
        ]
        for start in range(0, len(figures), _FIGURES_A_LINE):
            yield "" if start else "Metrics", "  ".join(figures[start : start + _FIGURES_A_LINE])
    of = "avg: " if samples > 1 and not totals.withheld else ""
    for line, (name, bounds) in enumerate(totals.intervals.items()):
        yield "" if line else "95% intervals", f"{of}{percent_range(bounds)} {_INTERVALS[name]}"


def outcome_row(totals: Results) -> Labelled:
    return "Samples", ", ".join(f"{n:,} {name.replace('_', ' ')}" for name, n in totals.outcomes.items())


def _outcomes(run: Run) -> Iterator[Labelled]:
    yield outcome_row(run.totals)


def _truncated(run: Run) -> Iterator[Labelled]:
    if (truncated := run.totals.outcomes.get("truncated")) and run.totals.metrics["avg"] is not None:
        ceiling = percent(run.scores.avg_without_truncation)
        limit, looped = main_limit(run), loops(run)
        advice = _ADVICE[limit]
        if looped:
            seen = f"{looped:,} of {truncated:,} ended in a loop"
            advice = f"{seen}, and {advice}" if limit == "loop" else f"{seen}; for the rest, {advice}"
        yield "Truncated", f"had they all been right, avg would be {ceiling}; {advice}"


def _other_cap(run: Run) -> Iterator[Labelled]:
    yield "Cap", f"scored as if --max-tokens had been {run.settings.max_tokens}; the cost is what was paid"


def _losses(run: Run) -> Iterator[Labelled]:
    outcomes, standings = run.totals.outcomes, run.standings
    for error, count in other_failures(run).most_common(3):
        yield "Failed", f"{count:,} × {error[:200]}"
    if run.settings.time_limit:
        ledger = run.ledger
        rows = (ledger.slots(row) for row in range(len(run.problems)))
        if unreached := sum(all(standings[slot].state == "skipped" for slot in slots) for slots in rows):
            yield (
                "Time limit",
                f"{counted(unreached, 'problem')} got no finished sample, and count as not passed",
            )
    if outcomes.get("no_answer") and not outcomes.keys() & {"correct", "wrong", "ungraded"}:
        yield (
            "WARNING",
            "no reply gave an answer that could be read; the prompt, the server or extraction may be broken",
        )


def _grading(run: Run) -> Iterator[Labelled]:
    totals, standings = run.totals, Counter(run.standings)
    reduced = f"; {counted(totals.right_after_reduction, 'sample')} right only after reduction"
    yield "Rules", f"{totals.rules} ({totals.rules_reason}){reduced if totals.rules == 'mod1000' else ''}"
    notes = [totals.extract]
    has_rival = totals.pass_rate is not None and (totals.rules, totals.extract) != ("value", "stated")
    if has_rival and any(s.reading.stated != s.reading.last_integer for s in standings):
        name = "last-integer" if totals.extract == "stated" else "stated"
        other = run.with_settings(extract=name).totals
        correct = other.outcomes.get("correct", 0)
        if (other.passed, correct) != (totals.passed, totals.outcomes.get("correct", 0)):
            notes.append(
                f"{name} would give {other.passed}/{other.total}, with {counted(correct, 'correct sample')}"
            )
    doubtful = sum(count for standing, count in standings.items() if standing.reading.rule in DOUBTFUL_RULES)
    if doubtful and totals.extract == "stated":
        notes.append(f"{counted(doubtful, 'doubtful reading')}, listed in the report")
    yield "Extraction", "; ".join(notes)


def _checks(run: Run) -> Iterator[Labelled]:
    graded = run.totals.pass_rate is not None
    parts = [
        f"{counts['samples']:,} {status}"
        + (f" ({counts['correct']:,} with a correct answer)" if graded else "")
        for status, counts in run.totals.checks.items()
    ]
    if run.ledger.due_checks:
        parts.append(f"{len(run.ledger.due_checks):,} still to run")
    if parts or run.settings.verify:
        yield "Checks", ", ".join(parts) or ("none ran" if run.settings.time_limit else "no reply held one")


def _spending(run: Run) -> Iterator[Labelled]:
    totals, sums = run.totals, run.ledger.totals
    if sums.input_tokens or sums.output_tokens:
        read = f"{sums.input_tokens:,} in, " if sums.input_tokens else ""
        yield "Tokens", f"{read}{sums.output_tokens:,} out"
    notes = [dollars(totals.total_cost)]
    if ahead := run.ledger.cost_ahead:
        notes[0] += f" ({dollars(ahead)} of it for samples that count once the run is continued)"
    if totals.total_cost is not None and totals.unpriced_requests:
        notes.append(f"{counted(totals.unpriced_requests, 'request')} with no price")
    if totals.unsettled_cost:
        notes.append(f"up to {dollars(totals.unsettled_cost)} for cut, cancelled or uncounted requests")
    yield "Cost", ", plus ".join(notes)
