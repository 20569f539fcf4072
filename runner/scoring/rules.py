"""The grading rules, and one sample's grade."""

from collections import Counter
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from runner.core.records import Answer, CheckStatus, Outcome, Problem, Reading, Rules, Spend, Standing
from runner.scoring.values import Key, accepted_keys, answer_key

LEGAL_ANSWERS: dict[str, range] = {"mod1000": range(1000), "aimo3": range(100_000)}


class Grading(Struct, frozen=True):
    """The settings that scores depend on, under the same names."""

    samples: int
    rules: str
    extract: str
    select: str
    passed_weight: float
    failed_weight: float
    runs_checks: bool
    early_stop: bool
    stop_at: int | None
    stop_confidence: float | None

    @property
    def stops_early(self) -> bool:
        return self.early_stop or self.stop_at is not None or self.stop_confidence is not None

    @classmethod
    def of(cls, settings: object) -> "Grading":
        return msgspec.convert(settings, cls, from_attributes=True)


class Sample(Struct, frozen=True, gc=False):
    """One planned sample, graded."""

    index: int
    outcome: Outcome
    answer: Answer | None  # as the rules reduce it
    vote: Key | None  # the answer's key, if the answer is legal
    check: CheckStatus | None
    standing: Standing
    spend: Spend


def resolve_rules(asked: str, problems: Sequence[Problem]) -> tuple[Rules, str]:
    """The rules and the reason for them. `problems` is the whole file, so that `limit` cannot sway it."""
    golds = [answer for problem in problems for answer in problem.answers]
    known: tuple[Rules, ...] = ("mod1000", "aimo3", "exact", "value")
    for rules in known:
        if asked == rules:
            return rules, "as asked"
    if not golds:
        return "aimo3", "there are no gold answers"
    if others := sum(str in map(type, problem.answers) for problem in problems):
        return "value", f"{others:,} of {len(problems):,} gold answers are not integers"
    for rules in known[:2]:
        if all(gold in LEGAL_ANSWERS[rules] for gold in golds):
            return rules, f"every gold answer is in 0..{LEGAL_ANSWERS[rules][-1]}"
    return "exact", "a gold answer is outside 0..99999"


def is_legal(answer: Answer, rules: str) -> bool:
    if isinstance(answer, str):
        return rules == "value"
    return rules not in LEGAL_ANSWERS or answer in LEGAL_ANSWERS[rules]


def claimed_answer(reading: Reading, extract: str) -> Answer | None:
    return reading.stated if extract == "stated" else reading.last_integer


def grade(index: int, standing: Standing, spend: Spend, golds: Sequence[Answer], grading: Grading) -> Sample:
    """Only the outcome depends on `golds`, so a vote can be taken without them."""
    claimed = claimed_answer(standing.reading, grading.extract)
    if claimed is None or standing.state == "refusal":
        return Sample(index, _WITHOUT_ANSWER[standing.state], None, None, None, standing, spend)
    answer = claimed % 1000 if grading.rules == "mod1000" and isinstance(claimed, int) else claimed
    vote = answer_key(answer) if is_legal(answer, grading.rules) else None
    outcome: Outcome = "ungraded" if not golds else "correct" if vote in accepted_keys(golds) else "wrong"
    # Under another extractor, the check may have been about another answer.
    check = standing.check if standing.checked_answer == claimed else None
    return Sample(index, outcome, answer, vote, check, standing, spend)


_WITHOUT_ANSWER: dict[str, Outcome] = {
    "stop": "no_answer",
    "length": "truncated",
    "refusal": "refused",
    "skipped": "skipped",
    "failed": "failed",
    "pending": "pending",
}


def unreachable_golds(problems: Sequence[Problem], rules: str) -> list[str]:
    """A warning, if one is due."""
    uses = Counter(problem.answers for problem in problems if problem.answers)
    count = sum(n for golds, n in uses.items() if not any(is_legal(gold, rules) for gold in golds))
    warning = f"{count} problem(s) have a gold answer that no reply can match under {rules} rules"
    return [warning] if count else []
