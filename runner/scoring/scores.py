"""From graded samples to a run's scores."""

from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from typing import get_args

from runner.core.records import CheckStatus, Outcome, Problem
from runner.core.results import ProblemResult, SampleResult, expected_answer
from runner.scoring.metrics import majority_credit, pass_at_k, reported_ks, wilson
from runner.scoring.rules import Grading, Sample, claimed_answer
from runner.scoring.selection import pass_bounds, select


def problem_result(problem: Problem, samples: Sequence[Sample], grading: Grading) -> ProblemResult:
    golds = problem.answers
    answer = select(samples, grading)
    return ProblemResult(
        task_id=problem.id,
        expected=expected_answer(golds),
        answer=answer,
        passed=answer in golds,
        samples=[_sample_result(sample) for sample in samples],
    )


def _sample_result(sample: Sample) -> SampleResult:
    spend, rule = sample.spend, sample.standing.reading.rule
    error = sample.standing.note if sample.outcome == "failed" else None
    return SampleResult(
        sample.answer,
        sample.outcome,
        sample.check,
        rule,
        spend.input_tokens,
        spend.output_tokens,
        spend.cost,
        error,
    )


class Scores:
    """Sums over problems, added one at a time. Every planned sample stays in every denominator."""

    def __init__(self, grading: Grading, distinct: int | None = None) -> None:
        """`distinct` is the number of problems, where some rows are copies of others."""
        self._grading, self._distinct = grading, distinct
        self.total = self.passed = self.right_after_reduction = 0
        self.complete = True
        self._graded = False
        self._at_worst = self._at_best = 0
        self._outcomes: Counter[str] = Counter()
        self._checks: Counter[tuple[CheckStatus, bool]] = Counter()
        self._problems_by_correct: Counter[int] = Counter()
        self._majority = Fraction(0)

    def add(self, golds: tuple[int, ...], samples: Sequence[Sample]) -> None:
        grading = self._grading
        passed = at_worst = at_best = select(samples, grading) in golds
        if any(sample.standing.is_open or sample.standing.check_due for sample in samples):
            self.complete = False
            at_worst, at_best = pass_bounds(samples, golds, grading)
        correct = [sample for sample in samples if sample.outcome == "correct"]
        self.total += 1
        self.passed += passed
        self._at_worst += at_worst
        self._at_best += at_best
        self._graded |= bool(golds)
        self._outcomes.update(sample.outcome for sample in samples)
        self._checks.update((s.check, s.outcome == "correct") for s in samples if s.check)
        self._problems_by_correct[len(correct)] += 1
        self._majority += majority_credit((sample.vote for sample in samples), golds)
        self.right_after_reduction += sum(
            s.answer != claimed_answer(s.standing.reading, grading.extract) for s in correct
        )

    @property
    def pass_rate(self) -> float | None:
        return self.passed / self.total if self._graded else None

    @property
    def bounds(self) -> list[float] | None:
        return [self._at_worst / self.total, self._at_best / self.total] if self._graded else None

    @property
    def outcomes(self) -> dict[str, int]:
        return {name: self._outcomes[name] for name in get_args(Outcome) if self._outcomes[name]}

    @property
    def checks(self) -> dict[str, dict[str, int]]:
        counts = {
            name: (self._checks[name, True], self._checks[name, False]) for name in get_args(CheckStatus)
        }
        return {
            name: {"samples": right + other, "correct": right}
            for name, (right, other) in counts.items()
            if right + other
        }

    @property
    def missing(self) -> int:
        """The samples that failed or are pending."""
        return self._outcomes["pending"] + self._outcomes["failed"]

    @property
    def avg_bounds(self) -> tuple[float, float]:
        """The bounds of `avg`: with every missing sample wrong, and with every one right."""
        correct, planned = self._outcomes["correct"], self.total * self._grading.samples
        return correct / planned, (correct + self.missing) / planned

    @property
    def withheld(self) -> str | None:
        if self.bias or not self.missing:
            return self.bias
        (low, high), planned = self.avg_bounds, self.total * self._grading.samples
        return (
            f"the run lacks {self.missing:,} of {planned:,} samples; avg is between {low:.1%} and {high:.1%}"
        )

    @property
    def bias(self) -> str | None:
        """Why even the finished run has no per-sample metrics."""
        if not self._graded:
            return "there are no gold answers"
        if self._grading.stops_early:
            return "early stop takes fewer samples where they agree, which would bias them"
        if self._outcomes["skipped"]:
            return "the time limit dropped the slower samples, which would bias them"
        return None

    @property
    def metrics(self) -> dict[str, float | None]:
        samples = self._grading.samples
        sums = {"avg": Fraction(self._outcomes["correct"], samples)}
        for k in reported_ks(samples):
            shares = (n * pass_at_k(samples, correct, k) for correct, n in self._problems_by_correct.items())
            sums[f"pass@{k}"] = sum(shares, Fraction(0))
        sums[f"maj@{samples}"] = self._majority
        return {name: None if self.withheld else float(value / self.total) for name, value in sums.items()}

    @property
    def intervals(self) -> dict[str, list[float]]:
        """The intervals around `avg`, or `pass_rate` where that is withheld. An incomplete run has none."""
        if self.pass_rate is None or not self.complete:
            return {}
        problems = self._distinct or self.total
        if self.withheld:
            return {"similar_problems": list(wilson(self.pass_rate, problems))}
        planned = self.total * self._grading.samples
        avg = self._outcomes["correct"] / planned
        return {"similar_problems": list(wilson(avg, problems)), "rerun": list(wilson(avg, planned))}
