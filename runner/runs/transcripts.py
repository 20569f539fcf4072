"""One problem's samples, or one sample's conversation step by step, read without the rest of the run."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from msgspec import Struct

from runner.core.errors import InputError
from runner.core.records import Completion, Problem, Prompt, UserText, opening_messages
from runner.core.results import ProblemResult
from runner.runs.entries import Checked, Failed, Reopened, Replied, SampleEntry, Skipped, ToolsRan
from runner.runs.folder import is_claimed
from runner.runs.identity import problem_keys
from runner.runs.index import find_entries
from runner.runs.ledger import Ledger
from runner.runs.rows import SampleRow, problem_rows
from runner.runs.run import Run
from runner.scoring.rules import Grading, Sample, grade
from runner.scoring.scores import problem_result

StepKind = Literal[
    "system",
    "user",
    "example",
    "reasoning",
    "reply",
    "call",
    "tool",
    "tool_error",
    "check",
    "failed",
    "skipped",
]


class Step(Struct, frozen=True):
    kind: StepKind
    text: str
    name: str = ""  # the tool's, the check's status, or how the last reply ended


def prompt_steps(prompt: Prompt, problem: str) -> Iterator[Step]:
    if prompt.system:
        yield Step("system", prompt.system)
    for message in opening_messages(prompt, problem):
        if isinstance(message, UserText | Completion):
            yield Step("user" if isinstance(message, UserText) else "example", message.text)


def record_steps(records: Iterable[SampleEntry]) -> Iterator[Step]:
    for record in records:
        match record:
            case Replied():
                yield from _reply_steps(record)
            case ToolsRan():
                for result in record.results:
                    yield Step("tool_error" if result.is_error else "tool", result.output, result.call.name)
            case Checked():
                yield Step("check", record.output, record.status or "dropped")
            case Failed():
                yield Step("failed", record.error)
            case Skipped():
                yield Step("skipped", record.reason)


def _reply_steps(reply: Replied) -> Iterator[Step]:
    completion = reply.completion
    if completion.reasoning:
        yield Step("reasoning", completion.reasoning)
    # A paused reply's text comes again at the head of the reply that continues it.
    if reply.ending or (reply.text and completion.finish != "continue"):
        yield Step("reply", reply.text, reply.ending or "")
    for call in completion.tool_calls:
        yield Step("call", call.arguments, call.name)


class Transcript(Struct, frozen=True):
    problem: Problem
    sample: Sample
    grading: Grading
    row: SampleRow
    records: Sequence[SampleEntry]  # as the journal has them
    steps: list[Step]  # the same for reading, after the prompt


def find_problem(run: Run, task_id: str) -> Problem:
    for problem in run.problems:
        if problem.id == task_id:
            return problem
    ids = [problem.id for problem in run.problems[:2000]]
    near = difflib.get_close_matches(task_id[:100], ids) or ids[:5]
    raise InputError(f"{run.folder} has no problem {task_id!r:.80}; its ids include {', '.join(near)}")


def problem_samples(run: Run, problem: Problem) -> tuple[ProblemResult, list[SampleRow]]:
    """One problem's result and rows, read without the rest of the journal."""
    if run.has_lost_journal:
        result = run.results.results[run.problems.index(problem)]
        return result, list(problem_rows(run, result))
    _, samples = _look_up(run, problem)
    result = problem_result(problem, samples, run.grading)
    return result, list(problem_rows(run, result, samples))


def read_transcript(run: Run, task_id: str, index: int) -> Transcript:
    problem, last = find_problem(run, task_id), run.settings.samples - 1
    if not 0 <= index <= last:
        raise InputError(f"{run.folder} has no sample {index}; they are numbered from 0 to {last}")
    records, (sample,) = _look_up(run, problem, index)
    (row,) = problem_rows(run, problem_result(problem, [sample], run.grading), [sample])
    steps = [*prompt_steps(run.lock.prompt, problem.text), *record_steps(records)]
    return Transcript(problem, sample, run.grading, row, records, steps)


def _look_up(run: Run, problem: Problem, index: int | None = None) -> tuple[list[SampleEntry], list[Sample]]:
    """The records and the graded samples of one problem, or of one of its samples."""
    # A key depends on no problem but those with the same text, and hashing them all takes seconds.
    copies = [other for other in run.problems if other.text == problem.text]
    key = problem_keys(copies, run.lock.fingerprint)[copies.index(problem)]
    ledger = Ledger([key], run.settings.samples)
    records: list[SampleEntry] = []
    for entry in filter(None, map(run.revise, find_entries(run.folder, key, index))):
        ledger.apply(entry, 0)
        if isinstance(entry, Reopened):
            records.clear()
        elif index is not None and isinstance(entry, SampleEntry):
            records.append(entry)
    indices = range(ledger.samples) if index is None else [index]
    if _may_have_failed_samples(run):
        graded = run.graded(run.problems.index(problem))
        return records, [graded[i] for i in indices]
    return records, [
        grade(i, ledger.standings[i], ledger.spend(i), problem.answers, run.grading) for i in indices
    ]


def _may_have_failed_samples(run: Run) -> bool:
    """Whether its whole journal has to be read, since the others decide what a doubtful sample counts as."""
    if totals := run.summary:
        return "failed" in totals.outcomes
    return not is_claimed(run.folder)
