"""From graded samples to a run's scores."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cached_property
from typing import get_args

from runner.core.records import Answer, CheckStatus, Ending, Outcome, Problem
from runner.core.results import ProblemResult, SampleResult, expected_answer
from runner.scoring.curves import Votes, count_votes, majority_curve
from runner.scoring.metrics import pass_at_k, reported_ks, wilson
from runner.scoring.rules import Grading, Sample, claimed_answer
from runner.scoring.selection import answer_of, pass_bounds, select
from runner.scoring.values import accepted_keys

_ENDINGS = get_args(Ending)


def problem_result(problem: Problem, samples: Sequence[Sample], grading: Grading) -> ProblemResult:
    golds = problem.answers
    vote = select(samples, grading)
    return ProblemResult(
        task_id=problem.id,
        expected=expected_answer(golds),
        answer=answer_of(vote, samples),
        passed=vote in accepted_keys(golds),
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
    """Sums over problems, which are added one at a time and read only once all are in.

    Every planned sample stays in every denominator. The copies of a problem share one problem's weight in
    the metrics. `passed` and `total` count rows.
    """

    def __init__(self, grading: Grading) -> None:
        self._grading = grading
        self.total = self.passed = self.right_after_reduction = 0
        self.complete = True
        self._graded = False
        self._at_worst = self._at_best = 0
        self._outcomes: Counter[str] = Counter()
        self._checks: Counter[tuple[CheckStatus, bool]] = Counter()
        self._rows: Counter[tuple[int, int, int]] = Counter()  # by correct samples, missing ones and copies
        self._votes: Counter[tuple[Votes, int]] = Counter()  # rows, by their votes and copies
        self._truncated: Counter[int] = Counter()  # samples, by their problem's copies
        self._ended = self._measured = self._output_tokens = 0

    def add(self, answers: Sequence[Answer], samples: Sequence[Sample], copies: int = 1) -> None:
        grading, golds = self._grading, accepted_keys(answers)
        passed = at_worst = at_best = select(samples, grading) in golds
        missing = sum(sample.standing.is_open for sample in samples)
        if missing or any(sample.standing.check_due for sample in samples):
            self.complete = False
            at_worst, at_best = pass_bounds(samples, golds, grading)
        correct = [sample for sample in samples if sample.outcome == "correct"]
        self.total += 1
        self.passed += passed
        self._at_worst += at_worst
        self._at_best += at_best
        self._graded |= bool(golds)
        outcomes = Counter(sample.outcome for sample in samples)
        self._outcomes.update(outcomes)
        self._truncated[copies] += outcomes["truncated"]
        self._checks.update((s.check, s.outcome == "correct") for s in samples if s.check)
        self._rows[len(correct), missing, copies] += 1
        self._votes[count_votes((sample.vote for sample in samples), answers), copies] += 1
        lengths = [s.spend.output_tokens for s in samples if s.standing.state in _ENDINGS]
        self._ended += len(lengths)
        self._measured += len(lengths) - lengths.count(None)
        self._output_tokens += sum(filter(None, lengths))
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
    def truncated_share(self) -> float | None:
        return self._outcomes["truncated"] / self._ended if self._ended else None

    @property
    def mean_output_tokens(self) -> float | None:
        return self._output_tokens / self._measured if self._output_tokens else None

    @property
    def missing(self) -> int:
        """The samples that failed or are pending."""
        return self._outcomes["pending"] + self._outcomes["failed"]

    @cached_property
    def avg_bounds(self) -> tuple[float, float]:
        """The bounds of `avg`: with every missing sample wrong, and with every one right."""
        samples = self._grading.samples
        low = self._mean(lambda correct, _: Fraction(correct, samples))
        return low, self._mean(lambda correct, missing: Fraction(correct + missing, samples))

    @property
    def avg_without_truncation(self) -> float:
        """What `avg` would be, had every truncated sample been right."""
        truncated = sum(Fraction(count, copies) for copies, count in self._truncated.items())
        return self.avg_bounds[0] + float(truncated / (self._problems * self._grading.samples))

    @cached_property
    def _problems(self) -> Fraction:
        return sum((Fraction(rows, copies) for (_, _, copies), rows in self._rows.items()), Fraction(0))

    def _mean(self, score: Callable[[int, int], Fraction]) -> float:
        """The mean over problems of a score that goes by correct and missing samples."""
        parts = (n * score(correct, missing) / copies for (correct, missing, copies), n in self._rows.items())
        return float(sum(parts) / self._problems)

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

    @cached_property
    def metrics(self) -> dict[str, float | None]:
        samples = self._grading.samples
        means = {"avg": self.avg_bounds[0]}
        for k in reported_ks(samples):
            means[f"pass@{k}"] = self._pass_at(k)
        means[f"maj@{samples}"] = float(sum(share * v.credit for v, share in self._vote_shares().items()))
        return dict.fromkeys(means) if self.withheld else {**means}

    def curves(self) -> dict[str, list[tuple[int, float | None]]] | None:
        """pass@k and maj@k at each k that is reported. None where the run has no such metrics."""
        if not self.complete or self.bias or (samples := self._grading.samples) == 1:
            return None
        metrics, ks = self.metrics, reported_ks(samples)
        return {
            "pass": [(k, metrics[f"pass@{k}"]) for k in ks],
            "maj": [*majority_curve(self._vote_shares(), ks[:-1]), (samples, metrics[f"maj@{samples}"])],
        }

    def _vote_shares(self) -> dict[Votes, Fraction]:
        """For each count of votes, the share of the problems that have it."""
        shares: defaultdict[Votes, Fraction] = defaultdict(Fraction)
        problems = self._problems
        for (votes, copies), rows in self._votes.items():
            shares[votes] += Fraction(rows, copies) / problems
        return shares

    def _pass_at(self, k: int) -> float:
        return self._mean(lambda correct, _: pass_at_k(self._grading.samples, correct, k))

    @property
    def intervals(self) -> dict[str, list[float]]:
        """The intervals around `avg`, or `pass_rate` where that is withheld. An incomplete run has none."""
        if self.pass_rate is None or not self.complete:
            return {}
        problems = int(self._problems)
        if self.withheld:
            return {"similar_problems": list(wilson(self.pass_rate, problems))}
        planned, avg = self.total * self._grading.samples, self.avg_bounds[0]
        return {"similar_problems": list(wilson(avg, problems)), "rerun": list(wilson(avg, planned))}
