"""What a solver takes as one problem, and what it says of it."""

import math
from collections import Counter
from itertools import chain

from msgspec import Struct

from runner.core.errors import Halt, InputError
from runner.core.records import Answer
from runner.runs.caveats.fates import CAUSES
from runner.runs.caveats.symptoms import NOTICE
from runner.runs.run import Run
from runner.scoring.selection import answer_of, select, voters

_REASONS = {
    "skipped": "the time limit came before any answer",
    "truncated": "the replies were truncated before an answer",
    "refused": "the model refused",
    "no_answer": "the replies gave no answer",
    "ungraded": "the answers were outside the range that the rules allow",
}


class Solution(Struct, frozen=True):
    answer: Answer | None
    votes: dict[Answer, int]  # how many samples gave each answer, most first
    reason: str | None  # why `answer` is None
    cost: float | None  # of its replies, in dollars; None if unknown
    seconds: float  # that this call took


def checked_problem(text: object) -> str:
    """The problem as text that can be stored, unlike numpy's strings or half a surrogate pair."""
    if not isinstance(text, str) or not text.strip():
        raise InputError(f"solve takes the problem as text, not {text!r:.60}")
    return text.encode(errors="replace").decode()


def solution(run: Run, row: int, halt: Halt | None, seconds: float) -> Solution:
    samples = run.graded(row)
    answer = answer_of(select(samples, run.grading), samples)
    votes = Counter(sample.vote for sample in voters(samples, run.grading) if sample.vote is not None)
    costs = [run.ledger.spend(slot).cost for slot in run.ledger.slots(row) if run.ledger.has_reply(slot)]
    reason = None
    if answer is None:
        errors = (f"requests failed: {s.standing.note}" for s in samples if s.outcome == "failed")
        usual = Counter(sample.outcome for sample in samples).most_common(1)[0][0]
        notices = (CAUSES["host_notices"] for s in samples if s.standing.reading.rule == NOTICE)
        reason = (
            str(halt)
            if halt
            else next(chain(errors, notices), None) or _REASONS.get(usual, _REASONS["skipped"])
        )
    cost = None if None in costs else round(math.fsum(filter(None, costs)), 12)
    written = {answer_of(vote, samples) or 0: count for vote, count in votes.most_common()}
    return Solution(answer, written, reason, cost, round(seconds, 3))
