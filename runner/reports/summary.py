"""One run's summary for the terminal."""

import textwrap
from collections import Counter
from collections.abc import Iterator

from runner.core.results import Results
from runner.core.textfiles import printable
from runner.core.words import counted, dollars, percent, percent_range
from runner.reports.text import WIDTH, Labelled, labelled
from runner.runs.caveats.symptoms import SHORT_OF_CAP
from runner.runs.run import Run
from runner.scoring.extraction import DOUBTFUL_RULES

_INTERVALS = {"similar_problems": "on similar problems", "rerun": "on a rerun of these"}
_FIGURES_A_LINE = 4


def summary(run: Run) -> str:
    size = f"{counted(len(run.problems), 'problem')} × {counted(run.settings.samples, 'sample')}"
    title = printable(f"{run.lock.name} on {run.lock.dataset.source}: {size}")
    parts = (_score, _stop, _caveats, _metrics, _outcomes, _grading, _checks, _spending)
    rows = [row for part in parts for row in part(run)]
    return f"{textwrap.fill(title, WIDTH, break_on_hyphens=False)}\n\n{labelled(rows)}"


def _score(run: Run) -> Iterator[Labelled]:
    totals = run.totals
    chosen = f", by {totals.select} vote" if run.settings.samples > 1 else ""
    if totals.bounds is None:
        answered = sum(result.answer is not None for result in run.problem_results())
        state = "" if totals.complete else "INCOMPLETE; "
        yield "Score", f"{state}ungraded, as there are no gold answers; {answered}/{totals.total} answered"
    elif totals.complete:
        avg = f"; avg {percent(totals.metrics['avg'])}" if chosen and not totals.withheld else ""
        passed = f"{totals.passed}/{totals.total} = {percent(totals.pass_rate)}"
        yield "Score", f"{passed}{chosen}{avg}{_truncation_note(run)}"
    else:
        low, high = map(percent, totals.bounds)
        yield "Score", f"INCOMPLETE: between {low} and {high} ({totals.passed}/{totals.total} so far){chosen}"


def _truncation_note(run: Run) -> str:
    truncated = run.totals.outcomes.get("truncated")
    return f"; {truncated}/{len(run.ledger.standings)} samples truncated" if truncated else ""


def _stop(run: Run) -> Iterator[Labelled]:
    if (stop := run.stop) and not (stop.reason == "finished" and run.totals.complete):
        yield "Stopped", stop.words


def _caveats(run: Run) -> Iterator[Labelled]:
    return caveat_rows(run.totals)


def caveat_rows(totals: Results) -> Iterator[Labelled]:
    return (("CAVEAT", caveat.message) for caveat in totals.caveats)


def _metrics(run: Run) -> Iterator[Labelled]:
    totals = run.totals
    if totals.pass_rate is None:
        return
    if totals.complete:
        yield from metric_rows(totals, run.settings.samples)
    elif run.settings.samples > 1 and not run.scored_by_vote:
        yield "Metrics", f"withheld until the run is complete; avg is {percent_range(run.scores.avg_bounds)}"


def metric_rows(totals: Results, samples: int) -> Iterator[Labelled]:
    """The metrics and intervals of a complete, graded run."""
    if totals.withheld:
        yield "Metrics", f"avg and pass@k are withheld: {totals.withheld}"
    elif samples > 1:
        figures = [f"{name} {percent(v)}" for name, v in totals.metrics.items() if name != "pass@1"]
        for start in range(0, len(figures), _FIGURES_A_LINE):
            yield "" if start else "Metrics", "  ".join(figures[start : start + _FIGURES_A_LINE])
    of = "avg: " if samples > 1 and not totals.withheld else ""
    for line, (name, bounds) in enumerate(totals.intervals.items()):
        yield "" if line else "95% intervals", f"{of}{percent_range(bounds)} {_INTERVALS[name]}"


def outcome_row(totals: Results) -> Labelled:
    return "Samples", ", ".join(f"{n:,} {name.replace('_', ' ')}" for name, n in totals.outcomes.items())


def _outcomes(run: Run) -> Iterator[Labelled]:
    outcomes, standings = run.totals.outcomes, run.ledger.standings
    yield outcome_row(run.totals)
    if (truncated := outcomes.get("truncated")) and run.totals.metrics["avg"] is not None:
        ceiling = percent((outcomes.get("correct", 0) + truncated) / len(standings))
        yield "Truncated", f"had they all been right, avg would be {ceiling}; {_truncation_advice(run)}"
    for error, count in Counter(s.note for s in standings if s.state == "failed").most_common(3):
        yield "Failed", f"{count:,} × {(error or '')[:200]}"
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


def _truncation_advice(run: Run) -> str:
    """Advice on what ended most truncated replies. A higher cap helps only those that reached ours."""
    evidence, cap = run.evidence, run.settings.max_tokens
    truncated = sum(standing.state == "length" for standing in run.ledger.standings)
    short = sum(n for (_, written), n in evidence.truncated_at.items() if written < SHORT_OF_CAP * (cap or 0))
    by_context = short + evidence.truncated_at_lowered_cap + evidence.overflowed
    by_cap = truncated - by_context - evidence.out_of_turns
    if evidence.out_of_turns > max(by_cap, by_context):
        return "a higher --max-turns may help"
    if cap and by_cap > by_context:
        return "a higher --max-tokens may help"
    return "the server's context or its own output limit ended them"


def _grading(run: Run) -> Iterator[Labelled]:
    totals, standings = run.totals, Counter(run.ledger.standings)
    reduced = f"; {counted(totals.right_after_reduction, 'sample')} right only after reduction"
    yield "Rules", f"{totals.rules} ({totals.rules_reason}){reduced if totals.rules == 'mod1000' else ''}"
    notes = [totals.extract]
    if totals.pass_rate is not None and any(s.reading.stated != s.reading.last_integer for s in standings):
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
