"""A stored run, sweep, problem or transcript as terminal text, for `aimo show`."""

from collections.abc import Iterable, Iterator, Sequence

from runner.core.records import Problem
from runner.core.results import ProblemResult
from runner.core.textfiles import printable
from runner.reports.listing import local_time
from runner.reports.summary import caveat_rows, metric_rows, outcome_row, summary
from runner.reports.text import Row, counted, dollars, fitted_table, labelled, percent, table, wrapped
from runner.runs.gate_file import verdict_words
from runner.runs.overview import Overview
from runner.runs.rows import SampleRow
from runner.runs.service import Service
from runner.runs.stored import StoredRun, Transcript
from runner.runs.watcher import Progress

_SHOWN_PROBLEMS = 60
_STOPS = {
    "finished": "every sample was tried",
    "time_limit": "its time limit was reached",
    "interrupted": "it was interrupted",
    "cost_cap": "its cost cap was reached",
    "provider": "the provider stopped serving it",
    "sandbox": "the sandbox failed",
    "bad_input": "its settings or its key were refused",
    "crashed": "aimo-runner crashed",
    "killed": "its process was killed, or could not write to the folder",
}
_UNREAD = {
    "lost": "deleted, so the replies are gone; these figures are from results.json",
    "large": "not read, as it is large; these figures are from results.json; --json reads it, for the "
    "service figures",
}


def run_text(stored: StoredRun, overview: Overview) -> str:
    rows = [*_standing(overview), *(("Stopped", why) for why in _why_stopped(overview))]
    rows += [("Verdict", verdict_words(cell)) for cell in overview.gate.cells] if overview.gate else []
    rows += _headed("Service", _service(overview.service))
    if overview.unread:
        results = stored.written_results
        rows += [*_written_scores(stored), ("Journal", _UNREAD[overview.unread])]
        return f"{labelled(rows)}\n\n{_problems(results.results, results.total)}"
    problems = _problems(stored.run.problem_results(), len(stored.problems))
    return f"{summary(stored.run)}\n\n{labelled(rows)}\n\n{problems}"


def _headed(heading: str, lines: Iterable[str]) -> list[Row]:
    return [("" if number else heading, line) for number, line in enumerate(lines)]


def _standing(overview: Overview) -> Iterator[Row]:
    yield "Folder", f"{overview.listed.path}, begun {local_time(overview.listed.created)}"
    yield "State", progress_words(overview.progress)


def progress_words(progress: Progress) -> str:
    said = [progress.state, f"{progress.done:,}/{progress.planned:,} samples"]
    said += [f"{count:,} {name}" for name in ("correct", "failed") if (count := progress.outcomes.get(name))]
    return ", ".join(said + ([] if progress.cost is None else [dollars(progress.cost)]))


def _why_stopped(overview: Overview) -> Iterator[str]:
    stop = overview.stopped
    if stop and not (stop.reason == "finished" and overview.listed.state == "complete"):
        yield _STOPS.get(stop.reason, stop.reason) + (f": {stop.detail}" if stop.detail else "")


def _service(service: Service | None) -> Iterator[str]:
    if service is None:
        return
    if service.tries:
        errors = ", ".join(f"{count:,} {kind}" for kind, count in (service.errors or {}).items())
        yield f"{service.tries:,} {'try' if service.tries == 1 else 'tries'}; errors: {errors or 'none'}"
    spreads = (
        ("first token", service.first_token_seconds, ",.2f", " s"),
        ("reply", service.seconds, ",.2f", " s"),
        ("tokens/s", service.tokens_per_second, ",.0f", ""),
    )
    known = [f"{name} {s.p50:{form}}{unit} (p95 {s.p95:{form}})" for name, s, form, unit in spreads if s]
    if known:
        yield "median " + ", ".join(known)
    if service.cost_per_correct is not None:
        yield f"{dollars(service.cost_per_correct)} for each correct sample"


def _written_scores(stored: StoredRun) -> Iterator[Row]:
    results = stored.written_results
    yield "Model", f"{stored.lock.name} on {stored.lock.dataset.source}"
    if results.pass_rate is not None:
        score = f"{results.passed}/{results.total} = {percent(results.pass_rate)}"
        yield "Score", f"{score}; avg {percent(results.metrics.get('avg'))}"
    yield from caveat_rows(results)
    if results.pass_rate is not None:
        yield from metric_rows(results, stored.settings.samples)
    yield outcome_row(results)


def _problems(results: Iterable[ProblemResult], total: int) -> str:
    rows = [("Problem", "Expected", "Answer", "Correct", "")]
    for _, result in zip(range(_SHOWN_PROBLEMS), results, strict=False):
        outcomes = [sample.outcome for sample in result.samples]
        unfinished = "pending" in outcomes or "failed" in outcomes
        graded = result.expected is not None
        correct = f"{outcomes.count('correct')}/{len(outcomes)}" if graded else "-"
        note = "unfinished" if unfinished else "missed" if graded and not result.passed else ""
        rows.append((result.task_id, _short(result.expected), _short(result.answer), correct, note))
    more = f"\n... and {total - _SHOWN_PROBLEMS:,} more, which `aimo export` lists"
    return table(rows, right=(1, 2, 3)) + more * (total > _SHOWN_PROBLEMS)


def _short(value: object) -> str:
    text = "-" if value is None else str(value)
    return text if len(text) <= 24 else f"{text[:21]}..."


def sweep_text(overview: Overview) -> str:
    gate = overview.gate
    head = [*_standing(overview), *([("Verdict", gate.verdict)] if gate else [])]
    rows = [("Cell", "Done", "Score", "avg", "Verdict", "Cost", "State")]
    notes = []
    for cell in overview.cells:
        listed, progress = cell.listed, cell.progress
        done = f"{progress.done:,}/{progress.planned:,}" if progress.planned else "-"
        scores = percent(listed.score), percent(listed.avg)
        cost = "-" if progress.cost is None else dollars(progress.cost)
        rows.append((listed.name, done, *scores, listed.verdict or "-", cost, listed.state))
        verdict = gate.cell(listed.name) if gate else None
        said = [verdict_words(verdict)] if verdict else []
        said += filter(None, [listed.error])
        said += (f"stopped: {why}" for why in _why_stopped(cell))
        said += (f"caveat: {caveat.message}" for caveat in cell.caveats)
        said += _service(cell.service)
        if said:
            notes.append(
                "\n".join([printable(listed.name), *(wrapped(f"  {line}", "    ") for line in said)])
            )
    return "\n\n".join([labelled(head), fitted_table(rows), *notes])


def problem_text(problem: Problem, result: ProblemResult, samples: Sequence[SampleRow]) -> str:
    rows = [("Sample", "Answer", "Outcome", "Check", "Tokens", "Cost", "Seconds", "")]
    rows += (
        (
            str(row["sample"]),
            _short(row["answer"]),
            row["outcome"],
            row["check"] or "-",
            "-" if row["output_tokens"] is None else f"{row['output_tokens']:,}",
            "-" if row["cost"] is None else dollars(row["cost"]),
            "-" if row["seconds"] is None else f"{row['seconds']:,.1f}",
            (row["error"] or "")[:200],
        )
        for row in samples
    )
    answers = f"expected {_short(result.expected)}, selected {_short(result.answer)}"
    return (
        f"Problem {problem.id}: {answers}\n\n{_quoted(problem.text)}\n\n{table(rows, right=(0, 1, 4, 5, 6))}"
    )


def transcript_text(transcript: Transcript) -> str:
    row = transcript.row
    facts = [row["outcome"], f"answer {_short(row['answer'])}", f"expected {_short(row['expected'])}"]
    facts += [counted(row["output_tokens"], "output token")] if row["output_tokens"] else []
    facts += [] if row["cost"] is None else [dollars(row["cost"])]
    parts = [f"Problem {row['task_id']}, sample {row['sample']}: {', '.join(facts)}"]
    for step in transcript.steps:
        name = f" ({printable(step.name)})" if step.name else ""
        parts.append(f"{step.kind.replace('_', ' ').capitalize()}{name}:\n{_quoted(step.text)}")
    return "\n\n".join(parts)


def _quoted(text: str) -> str:
    """Indented, so that a line of a reply cannot pass for one of our headings."""
    return "\n".join(f"  {line}".rstrip() for line in text.replace("\r\n", "\n").expandtabs(4).split("\n"))
