"""A flat row for each sample: what `aimo export` writes, and what the library yields."""

from array import array
from collections.abc import Iterator
from typing import NotRequired, TypedDict

from runner.records import CheckStatus, Outcome, Problem
from runner.results import expected_answer
from runner.runs import Run
from runner.scoring.rules import Sample
from runner.store.entries import Replied, decode_line
from runner.store.journal import JournalReader
from runner.store.lock import Lock


class SampleRow(TypedDict):
    run: str  # the folder
    created: str
    label: str
    model: str
    dataset: str
    task_id: str
    sample: int
    expected: int | str | list[int] | None
    answer: int | str | None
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


def sample_row(folder: str, lock: Lock, problem: Problem, sample: Sample) -> SampleRow:
    spend, expected = sample.spend, expected_answer(problem.answers)
    return {
        "run": folder,
        "created": lock.created,
        "label": lock.name,
        "model": lock.settings.model or "",
        "dataset": lock.dataset.source,
        "task_id": problem.id,
        "sample": sample.index,
        "expected": expected if isinstance(expected, list) else _within_64_bits(expected),
        "answer": _within_64_bits(sample.answer),
        "outcome": sample.outcome,
        "check": sample.check,
        "rule": sample.standing.reading.rule,
        "input_tokens": spend.input_tokens,
        "output_tokens": spend.output_tokens,
        "reasoning_tokens": spend.reasoning_tokens,
        "cost": spend.cost,
        "seconds": spend.seconds,
        "error": sample.standing.note if sample.outcome == "failed" else None,
    }


def _within_64_bits(number: int | None) -> int | str | None:
    """A longer one is given as text, since pandas and Arrow refuse a whole table over it."""
    return str(number) if number is not None and number.bit_length() > 63 else number


def sample_rows(run: Run, *, text: bool = False) -> Iterator[SampleRow]:
    """Every planned sample, in the dataset's order. With `text`, one reply is in memory at a time."""
    folder = str(run.folder)
    rows = (
        sample_row(folder, run.lock, problem, sample)
        for row, problem in enumerate(run.problems)
        for sample in run.samples(row)
    )
    if not text:
        yield from rows
        return
    for row, reply in zip(rows, _last_replies(run), strict=True):
        row["response"] = reply.text if reply else None
        row["reasoning"] = reply.completion.reasoning if reply else None
        yield row


def _last_replies(run: Run) -> Iterator[Replied | None]:
    """For each slot, the reply that was graded."""
    journal, ledger = JournalReader(run.folder), run.ledger
    offsets = array("q", [-1]) * len(ledger.standings)
    for offset, entry in journal:
        if isinstance(entry, Replied) and entry.ending:
            slot = ledger.slot(entry.key, entry.sample)
            # A run under way may have gained the reply since its ledger was made.
            if slot is not None and offsets[slot] < 0 and ledger.standings[slot].state == entry.ending:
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
