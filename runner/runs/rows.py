"""A flat row for each sample: what `aimo export` writes, and what the library yields."""

from array import array
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import TYPE_CHECKING, NotRequired, TypedDict

from runner.core.records import Answer, CheckStatus, Outcome
from runner.core.results import ProblemResult
from runner.runs.conversation import Json, chat_messages, chat_tools
from runner.runs.entries import Replied, ToolsRan, decode_line
from runner.runs.journal import JournalReader
from runner.scoring.rules import Sample
from runner.scoring.scores import problem_result

if TYPE_CHECKING:
    from runner.runs.run import Run


class SampleRow(TypedDict):
    run: str  # the folder
    created: str
    label: str
    model: str
    dataset: str
    task_id: str
    sample: int
    expected: Answer | list[Answer] | None
    answer: Answer | None
    outcome: Outcome
    check: CheckStatus | None
    rule: str | None
    input_tokens: int | None
    output_tokens: int | None
    reasoning_tokens: int | None
    cost: float | None
    seconds: float | None
    error: str | None
    response: NotRequired[str | None]
    reasoning: NotRequired[str | None]
    problem: NotRequired[str]
    messages: NotRequired[list[Json] | None]
    tools: NotRequired[list[Json] | None]


def problem_rows(run: "Run", problem: ProblemResult, graded: Sequence[Sample] = ()) -> Iterator[SampleRow]:
    """One problem's rows. Without `graded` samples, they have no times and no reasoning tokens."""
    expected, lock = problem.expected, run.lock
    for index, sample in enumerate(problem.samples):
        own = graded[index] if graded else None
        yield {
            "run": run.shown_as,
            "created": lock.created,
            "label": lock.name,
            "model": lock.settings.model or "",
            "dataset": lock.dataset.source,
            "task_id": problem.task_id,
            "sample": own.index if own else index,
            "expected": expected if isinstance(expected, list) else _within_64_bits(expected),
            "answer": _within_64_bits(sample.answer),
            "outcome": sample.outcome,
            "check": sample.check,
            "rule": sample.rule,
            "input_tokens": sample.input_tokens,
            "output_tokens": sample.output_tokens,
            "reasoning_tokens": own.spend.reasoning_tokens if own else None,
            "cost": sample.cost,
            "seconds": own.spend.seconds if own else None,
            "error": sample.error,
        }


def _within_64_bits(answer: Answer | None) -> Answer | None:
    """A longer integer is given as text, since pandas and Arrow refuse a whole table over it."""
    return str(answer) if isinstance(answer, int) and answer.bit_length() > 63 else answer


def sample_rows(run: "Run", *, text: bool = False) -> Iterator[SampleRow]:
    """Every planned sample, in the dataset's order. With `text`, one sample is in memory at a time."""
    if run.has_lost_journal:
        rows = (row for problem in run.results.results for row in problem_rows(run, problem))
    else:
        each = ((problem, run.graded(row)) for row, problem in enumerate(run.problems))
        rows = (
            row
            for p, samples in each
            for row in problem_rows(run, problem_result(p, samples, run.grading), samples)
        )
    if not text:
        yield from rows
        return
    prompt, texts = run.lock.prompt, {problem.id: problem.text for problem in run.problems}
    for row, records in zip(rows, repeat(()) if run.has_lost_journal else _attempts(run), strict=False):
        reply = records[-1] if records and isinstance(records[-1], Replied) else None
        problem = texts[row["task_id"]]
        row["response"] = reply.text if reply else None
        row["reasoning"] = reply.completion.reasoning if reply else None
        row["problem"] = problem
        row["messages"] = chat_messages(prompt, problem, records, run.settings.tool_mode) if reply else None
        row["tools"] = chat_tools(prompt)
        yield row


def _attempts(run: "Run") -> Iterator[Sequence[Replied | ToolsRan]]:
    """For each slot, its turns up to the reply that was graded. There are none if no reply was."""
    journal, ledger = JournalReader(run.folder), run.ledger
    lasts = array("q", [-1]) * len(ledger.standings)
    earlier: dict[int, list[int]] = {}
    for offset, entry in journal:
        if not isinstance(entry, Replied | ToolsRan):
            continue
        slot = ledger.slot(entry.key, entry.sample)
        if slot is None or offset < ledger.reopened_at.get(slot, 0) or lasts[slot] >= 0:
            continue
        if isinstance(entry, ToolsRan) or not entry.ending:
            earlier.setdefault(slot, []).append(offset)
        # A run under way may have gained the reply since its ledger was made.
        elif ledger.standings[slot].state == entry.ending:
            lasts[slot] = offset
    if max(lasts) < 0:
        yield from [()] * len(lasts)
        return
    with journal.seekable() as file:
        for slot, last in enumerate(lasts):
            records = []
            for offset in (*earlier.get(slot, ()), last) if last >= 0 else ():
                file.seek(offset)
                records.append(decode_line(file.readline()))
            yield [record for record in records if isinstance(record, Replied | ToolsRan)]
