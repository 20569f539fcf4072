"""Choosing one answer from a problem's samples. A new strategy is one more entry in STRATEGIES."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from runner.core.errors import InputError
from runner.core.records import Answer
from runner.scoring.confidence import count_until_sure
from runner.scoring.rules import Grading, Sample
from runner.scoring.values import Key, accepted_keys

# Without a floor, one reply of near-zero entropy would outvote any number of others.
MIN_ENTROPY = 0.01
_ANOTHER_ANSWER = None  # stands for an answer that no sample has given yet


class Strategy(Struct, frozen=True):
    weight: Callable[[Sample, Grading], float]
    weight_range: Callable[[Grading], tuple[float, float]]  # of a vote that is still to come
    weighs_checks: bool = False  # if so, a vote weighs 1 until its check has run


def _check_weight(sample: Sample, grading: Grading) -> float:
    if sample.check == "passed":
        return grading.passed_weight
    return grading.failed_weight if sample.check == "failed" else 1.0


def _check_weight_range(grading: Grading) -> tuple[float, float]:
    weights = (1.0, grading.passed_weight, grading.failed_weight) if grading.runs_checks else (1.0,)
    return min(weights), max(weights)


def _confidence_weight(sample: Sample, grading: Grading) -> float:
    entropy = sample.spend.entropy
    return 0.0 if entropy is None else 1 / max(entropy, MIN_ENTROPY)


STRATEGIES = {
    "majority": Strategy(lambda sample, grading: 1.0, lambda grading: (1.0, 1.0)),
    "verified": Strategy(_check_weight, _check_weight_range, weighs_checks=True),
    "confidence": Strategy(_confidence_weight, lambda grading: (0.0, 1 / MIN_ENTROPY)),
}


def check_strategy(name: str) -> None:
    if name not in STRATEGIES:
        raise InputError(f"select: there is no strategy {name!r}; choose from {', '.join(STRATEGIES)}")


class Tally:
    """Pooled votes. Between equal weights, the answer with the lowest sample index leads."""

    def __init__(self, grading: Grading, samples: Iterable[Sample] = ()) -> None:
        self._grading = grading
        self._strategy = STRATEGIES[grading.select]
        self._pools: dict[Key | None, tuple[float, int]] = {}  # weight, lowest index
        self._votes: Counter[Key] = Counter()
        self._unchecked: dict[int, Key] = {}  # the answers whose check is still to run, by sample index
        for sample in samples:
            self.add(sample)

    def add(self, sample: Sample) -> None:
        """A sample whose check is due may be added again once it has run."""
        if sample.vote is None:
            return
        weight = self._strategy.weight(sample, self._grading)
        if self._unchecked.pop(sample.index, None) is None:
            self._votes[sample.vote] += 1
        else:
            weight -= self._strategy.weight(replace(sample, check=None), self._grading)
        if sample.standing.check_due:
            self._unchecked[sample.index] = sample.vote
        self.pool(sample.vote, sample.index, weight)

    def pool(self, answer: Key | None, index: int, weight: float) -> None:
        self._pools[answer] = self._with(answer, index, weight)

    def _with(self, answer: Key | None, index: int, weight: float) -> tuple[float, int]:
        total, first = self._pools.get(answer, (0.0, index))
        return total + weight, min(first, index)

    def leader(self) -> Key | None:
        return max(self._pools, key=lambda answer: _rank(self._pools[answer]), default=None)

    def is_decided(self, undecided: int, lowest_undecided: int) -> bool:
        """Whether the early-stop settings end the problem, with so many votes still to come."""
        stop_at = self._grading.stop_at
        if stop_at is not None and max(self._votes.values(), default=0) >= stop_at:
            return True
        if not self._grading.early_stop or (leader := self.leader()) is None:
            return False
        lightest, heaviest = self._strategy.weight_range(self._grading)
        unchecked = self._awaiting_checks()
        rivals = {*self._pools, _ANOTHER_ANSWER} - {leader}
        reaches = ((rival, undecided * heaviest + unchecked[rival] * (heaviest - 1)) for rival in rivals)
        best = max(_rank(self._with(rival, lowest_undecided, reach)) for rival, reach in reaches)
        weight, first = self._pools[leader]
        return _rank((weight - unchecked[leader] * (1 - lightest), first)) > best

    def fewest_to_decide(self, undecided: int) -> int:
        """Of the votes to come, the fewest that could end the problem. 0 if checks under way could."""
        stop_at, fewest = self._grading.stop_at, undecided
        if stop_at is not None:
            fewest = min(fewest, stop_at - max(self._votes.values(), default=0))
        if not self._grading.early_stop:
            return fewest
        lightest, heaviest = self._strategy.weight_range(self._grading)
        unchecked = self._awaiting_checks()
        weights = {_ANOTHER_ANSWER: 0.0} | {answer: weight for answer, (weight, _) in self._pools.items()}
        least = {answer: weight - unchecked[answer] * (1 - lightest) for answer, weight in weights.items()}
        strongest = sorted(least, key=least.__getitem__)[-2:]
        lead = max(
            weight
            + unchecked[answer] * (heaviest - 1)
            - max((least[rival] for rival in strongest if rival != answer), default=0.0)
            for answer, weight in weights.items()
        )
        # At best, each vote adds the most to that lead and takes as much from what a rival can still get.
        votes = math.ceil(round((undecided - lead / heaviest) / 2, 9))
        return min(fewest, max(votes, 0 if unchecked else 1))

    def _awaiting_checks(self) -> Counter[Key | None]:
        """For each answer, the votes whose weight may yet change."""
        return Counter(self._unchecked.values() if self._strategy.weighs_checks else ())


def _rank(pool: tuple[float, int]) -> tuple[float, int]:
    # Rounded, so that the order in which weights were added cannot break a tie.
    return round(pool[0], 9), -pool[1]


def voters(samples: Sequence[Sample], grading: Grading) -> Sequence[Sample]:
    """Samples that were taken ahead and finished after the point where the vote became sure do not count."""
    if grading.stop_confidence is None:
        return samples
    counted, short = count_until_sure(samples, grading.stop_confidence)
    return samples if short else samples[:counted]


def select(samples: Sequence[Sample], grading: Grading) -> Key | None:
    """The vote that wins."""
    return Tally(grading, voters(samples, grading)).leader()


def passes(samples: Sequence[Sample], golds: Sequence[Answer], grading: Grading) -> bool:
    return select(samples, grading) in accepted_keys(golds)


def answer_of(vote: Key | None, samples: Sequence[Sample]) -> Answer | None:
    """A vote's answer, as the first sample to cast it wrote it."""
    return next(s.answer for s in samples if s.vote == vote) if isinstance(vote, str) else vote


def pass_bounds(samples: Sequence[Sample], golds: Sequence[Key], grading: Grading) -> tuple[bool, bool]:
    """Whether the problem passes at worst and at best, once its open samples and checks are in."""
    samples = voters(samples, grading)
    wrong = [sample for sample in samples if sample.vote not in golds]
    rivals = {_ANOTHER_ANSWER, Tally(grading, wrong).leader()} | {
        s.vote for s in wrong if s.standing.check_due
    }
    return (
        all(_leader_favouring(rival, samples, grading) in golds for rival in rivals),
        # A problem that an imported log lacks has no gold, and might have passed.
        not golds or any(_leader_favouring(gold, samples, grading) in golds for gold in golds),
    )


def _leader_favouring(answer: Key | None, samples: Sequence[Sample], grading: Grading) -> Key | None:
    lightest, heaviest = STRATEGIES[grading.select].weight_range(grading)
    tally = Tally(grading)
    for sample in samples:
        if sample.standing.is_open:
            tally.pool(answer, sample.index, heaviest)
        elif sample.standing.check_due and sample.vote is not None:
            tally.pool(sample.vote, sample.index, heaviest if sample.vote == answer else lightest)
        else:
            tally.add(sample)
    return tally.leader()


def until_stopped(samples: Sequence[Sample], grading: Grading) -> Sequence[Sample]:
    """The samples that early stop would have taken, had they run one after another."""
    tally, samples = Tally(grading), voters(samples, grading)
    for taken, sample in enumerate(samples, start=1):
        tally.add(sample)
        if tally.is_decided(len(samples) - taken, taken):
            return samples[:taken]
    return samples
