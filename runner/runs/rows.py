"""A flat row for each sample: what `aimo export` writes, and what the library yields."""

from array import array
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import TYPE_CHECKING, NotRequired, TypedDict

from runner.core.records import Answer, CheckStatus, Outcome
from runner.core.results import ProblemResult
from runner.runs.entries import Replied, decode_line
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


def problem_rows(run: "Run", problem: ProblemResult, graded: Sequence[Sample] = ()) -> Iterator[SampleRow]:
    """One problem's rows. Without `graded` samples, they have no times and no reasoning tokens."""
    expected, lock = problem.expected, run.lock
    for index, sample in enumerate(problem.samples):
        own = graded[index] if graded else None
        yield {
            "run": str(run.folder),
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
    """Every planned sample, in the dataset's order. With `text`, one reply is in memory at a time."""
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
    for row, reply in zip(rows, repeat(None) if run.has_lost_journal else _last_replies(run), strict=False):
        row["response"] = reply.text if reply else None
        row["reasoning"] = reply.completion.reasoning if reply else None
        yield row


def _last_replies(run: "Run") -> Iterator[Replied | None]:
    """For each slot, the reply that was graded."""
    journal, ledger = JournalReader(run.folder), run.ledger
    offsets = array("q", [-1]) * len(ledger.standings)
    for offset, entry in journal:
        if isinstance(entry, Replied) and entry.ending:
            slot = ledger.slot(entry.key, entry.sample)
            if slot is None or offset < ledger.reopened_at.get(slot, 0):
                continue
            # A run under way may have gained the reply since its ledger was made.
            if offsets[slot] < 0 and ledger.standings[slot].state == entry.ending:
                offsets[slot] = offset
    if max(offsets) < 0:
        yield from [None] * len(offsets)
        return
    with journal.seekable() as file:
        for offset in offsets:
            found = None
            if offset >= 0:
                file.seek(offset)
                found = decode_line(file.readline())
            yield found if isinstance(found, Replied) else None
