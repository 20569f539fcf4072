"""maj@k: the exact mean over every choice of k samples, with ties split."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from math import comb, lcm

from msgspec import Struct

from runner.core.records import Answer
from runner.scoring.values import Key, accepted_keys

MAX_MAJORITY_K = 32  # the exact sum is slow above it


class Votes(Struct, frozen=True):
    """A problem's vote counts, without the answers or their order. Many problems share one."""

    right: tuple[int, ...]
    wrong: tuple[int, ...]
    samples: int  # including those that cast no vote

    @property
    def credit(self) -> Fraction:
        """The share of the most frequent answers that are right."""
        most = max(self.right + self.wrong, default=0)
        right = self.right.count(most)
        return Fraction(right, right + self.wrong.count(most) or 1)


def count_votes(votes: Iterable[Key | None], answers: Sequence[Answer]) -> Votes:
    counts, golds = Counter(votes), accepted_keys(answers)
    samples = counts.total()
    del counts[None]
    right = sorted(count for answer, count in counts.items() if answer in golds)
    wrong = sorted(count for answer, count in counts.items() if answer not in golds)
    return Votes(tuple(right), tuple(wrong), samples)


def majority_curve(weights: Mapping[Votes, Fraction], ks: Sequence[int]) -> list[tuple[int, float]]:
    """maj@k for each k that is small enough to work out, given each vote's share of the problems."""
    ks = [k for k in ks if k <= MAX_MAJORITY_K]
    sums = dict.fromkeys(ks, 0.0)
    for votes, weight in weights.items():
        for k, chance in zip(ks, majority_at(votes, ks), strict=True):
            sums[k] += float(weight) * float(chance)
    return list(sums.items())


def majority_at(votes: Votes, ks: Sequence[int]) -> list[Fraction]:
    """For each k, the chance that a majority of k samples, drawn without replacement, is right.

    Ties are split, as in `Votes.credit`. The work grows steeply with the largest k.
    """
    wins = dict.fromkeys(ks, 0)
    most = max(ks, default=0)
    win = lcm(*range(1, most + 1))  # in these units, every share of a tie is whole
    for at, count in enumerate(votes.right):
        rivals = votes.right[:at] + votes.right[at + 1 :] + votes.wrong
        for drawn in range(1, min(count, most) + 1):
            draws = _OtherDraws(votes.samples - count, rivals, drawn, most - drawn)
            for k in wins:
                if k >= drawn:
                    wins[k] += comb(count, drawn) * draws.won(k - drawn, win)
    return [Fraction(wins[k], win * comb(votes.samples, k)) for k in ks]


class _OtherDraws:
    """The ways to draw up to `most` of the other samples so that no rival has over `lead` votes.

    They are a polynomial's coefficients, packed into one integer so that products run at C speed.
    """

    def __init__(self, others: int, rivals: Sequence[int], lead: int, most: int) -> None:
        self._lead = lead
        self._bits = comb(others, min(most, others // 2)).bit_length()
        mask = (1 << self._bits * (most + 1)) - 1
        threats = [count for count in rivals if lead <= min(count, most)]
        # By the number of rivals that tie, whose own votes are left out of the polynomial.
        by_ties = [1]
        for count in threats:
            behind, level = self._binomials(count, lead - 1), comb(count, lead)
            pairs = zip([*by_ties, 0], [0, *by_ties], strict=True)
            by_ties = [(same * behind + fewer * level) & mask for same, fewer in pairs][: most // lead + 1]
        harmless = self._binomials(others - sum(threats), most)
        self._by_ties = [ways * harmless for ways in by_ties]

    def _binomials(self, count: int, most: int) -> int:
        return sum(comb(count, drawn) << self._bits * drawn for drawn in range(min(count, most) + 1))

    def won(self, drawn: int, win: int) -> int:
        """What the leader wins over all draws of this size, where those that tie share a `win`."""
        digit = (1 << self._bits) - 1
        return sum(
            (ways >> self._bits * (drawn - ties * self._lead) & digit) * win // (ties + 1)
            for ties, ways in enumerate(self._by_ties[: drawn // self._lead + 1])
        )
