"""A stored run, sweep, problem or transcript as terminal text, for `aimo show`."""

from collections.abc import Iterable, Iterator, Sequence

from runner.core.records import Problem
from runner.core.results import ProblemResult, Results
from runner.core.textfiles import printable, shortened
from runner.core.words import counted, dollars, percent
from runner.reports.endings import ending_words
from runner.reports.listing import local_time
from runner.reports.summary import caveat_rows, length_clauses, metric_rows, outcome_row, score_words, summary
from runner.reports.text import Labelled, brief_range, fitted_table, labelled, table, tokens, wrapped
from runner.runs.gate_file import verdict_words
from runner.runs.rows import SampleRow
from runner.runs.run import Run
from runner.runs.service import Service
from runner.runs.status import Status, with_lengths
from runner.runs.totals import read_results
from runner.runs.transcripts import Transcript

_SHOWN_PROBLEMS = 60
_LOST = "deleted, so the replies are gone; these figures are from results.json"
_LARGE = (
    "not read, as it is large; these figures are from results.json; --json reads it, for the service figures"
)


def run_text(run: Run, status: Status, *, from_journal: bool) -> str:
    rows = [*_standing(status), *([("Verdict", verdict_words(run.verdict))] if run.verdict else [])]
    rows += _headed("Service", service_lines(status.service))
    if not from_journal and (results := read_results(run.folder, whole=True)):
        rows += [
            *_written_scores(run, with_lengths(results)),
            ("Journal", _LOST if run.has_lost_journal else _LARGE),
        ]
        return f"{labelled(rows)}\n\n{_problems(results.results, results.total)}"
    return f"{summary(run)}\n\n{labelled(rows)}\n\n{_problems(run.problem_results(), len(run.problems))}"


def _headed(heading: str, lines: Iterable[str]) -> list[Labelled]:
    return [("" if number else heading, line) for number, line in enumerate(lines)]


def _standing(status: Status) -> Iterator[Labelled]:
    yield "Folder", f"{status.path}, begun {local_time(status.created)}"
    yield "State", progress_words(status)


def progress_words(status: Status) -> str:
    said = [status.state, f"{status.done:,}/{status.planned:,} samples"]
    said += [f"{count:,} {name}" for name in ("correct", "failed") if (count := status.outcomes.get(name))]
    return ", ".join(said + ([] if status.cost is None else [dollars(status.cost)]))


def service_lines(service: Service | None) -> Iterator[str]:
    if service is None:
        return
    if service.tries:
        errors = ", ".join(f"{count:,} {kind}" for kind, count in (service.errors or {}).items())
        yield f"{service.tries:,} {'try' if service.tries == 1 else 'tries'}; errors: {errors or 'none'}"
    spreads = (
        ("first token", service.first_token_seconds, ",.2f", " s"),
        ("reply", service.seconds, ",.2f", " s"),
        (
            "sample",
            service.sample_seconds if service.sample_seconds != service.seconds else None,
            ",.2f",
            " s",
        ),
        ("tokens/s", service.tokens_per_second, ",.0f", ""),
    )
    known = [f"{name} {s.p50:{form}}{unit} (p95 {s.p95:{form}})" for name, s, form, unit in spreads if s]
    if known:
        yield "median " + ", ".join(known)
    if service.cost_per_correct is not None:
        yield f"{dollars(service.cost_per_correct)} for each correct sample"


def _written_scores(run: Run, results: Results) -> Iterator[Labelled]:
    yield "Model", f"{run.lock.name} on {run.lock.dataset.source}"
    if results.pass_rate is not None:
        yield "Score", score_words(results, run.settings.samples) + length_clauses(results)
    yield from caveat_rows(results)
    if results.pass_rate is not None:
        yield from metric_rows(results, run.settings.samples)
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
    return table(rows, right=(1, 2, 3)) + (more if total > _SHOWN_PROBLEMS else "")


def _short(value: object) -> str:
    return "-" if value is None else shortened(str(value), 24)


def sweep_text(status: Status) -> str:
    verdicts = {cell.folder: cell for cell in status.gate.cells} if status.gate else {}
    head = [*_standing(status), *([("Verdict", status.verdict)] if status.verdict else [])]
    rows = [("Cell", "Done", "Score", "avg", "Trunc.", "Tokens", "Cost", "State")]
    notes = []
    for cell in status.cells:
        done = f"{cell.done:,}/{cell.planned:,}" if cell.planned else "-"
        cost = "-" if cell.cost is None else dollars(cell.cost)
        avg = brief_range(cell.avg_bounds) if cell.avg is None and cell.avg_bounds else percent(cell.avg)
        lengths = percent(cell.truncated_share), tokens(cell.mean_output_tokens)
        state = cell.verdict if cell.verdict and cell.state == "complete" else cell.state
        rows.append((cell.name, done, percent(cell.score), avg, *lengths, cost, state))
        said = [verdict_words(verdicts[cell.name])] if cell.name in verdicts else []
        stop = f"stopped: {cell.stopped.words}" if cell.stopped else None
        said += filter(None, [cell.error, stop])
        said += (f"caveat: {caveat.message}" for caveat in cell.caveats)
        said += service_lines(cell.service)
        if said:
            notes.append("\n".join([printable(cell.name), *(wrapped(f"  {line}", "    ") for line in said)]))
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
    ending = wrapped(ending_words(transcript.sample, transcript.records, transcript.grading), "")
    parts = [f"Problem {row['task_id']}, sample {row['sample']}: {', '.join(facts)}\n{ending}"]
    for step in transcript.steps:
        name = f" ({printable(step.name)})" if step.name else ""
        parts.append(f"{step.kind.replace('_', ' ').capitalize()}{name}:\n{_quoted(step.text)}")
    if row["error"] and not any(step.kind == "failed" for step in transcript.steps):
        parts.append(f"Failed:\n{_quoted(printable(row['error']))}")
    return "\n\n".join(parts)


def _quoted(text: str) -> str:
    """The text indented, so that a line of a reply cannot pass for one of our headings."""
    return "\n".join(f"  {line}".rstrip() for line in text.replace("\r\n", "\n").expandtabs(4).split("\n"))
