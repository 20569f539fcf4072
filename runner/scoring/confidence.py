"""When a vote is sure: the Beta posterior of the leader against the runner-up.

After Aggarwal et al., "Let's Sample Step by Step: Adaptive-Consistency" (2023).
"""

import functools
import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable

from runner.scoring.rules import Sample
from runner.scoring.values import Key


def chance_of_leading(votes: int, rival_votes: int) -> float:
    """That the first answer is the more frequent of the two, from a flat prior."""
    tosses = votes + rival_votes + 1
    ways, behind = 1, 1
    for heads in range(1, rival_votes + 1):
        ways = ways * (tosses - heads + 1) // heads
        behind += ways
    return 1 - behind / (1 << tosses)


@functools.lru_cache(maxsize=4096)
def _votes_to_be_sure(rival_votes: int, confidence: float) -> int:
    candidates = range(rival_votes + 1, rival_votes + 200 + 20 * math.isqrt(rival_votes))
    return candidates[bisect_left(candidates, confidence, key=lambda v: chance_of_leading(v, rival_votes))]


def count_until_sure(samples: Iterable[Sample], confidence: float) -> tuple[int, int]:
    """How many samples were counted, and the fewest more that could make the vote sure (0 if it is).

    Counting goes in index order and waits at a sample that is still to come. Short replies finish
    first, and must not outvote long ones for that. A sample that failed might have gone to the runner-up.
    """
    votes: Counter[Key] = Counter()
    counted, failed, short = 0, 0, _votes_to_be_sure(0, confidence)
    for sample in samples:
        if not short or sample.standing.state == "pending":
            break
        counted += 1
        failed += sample.standing.state == "failed"
        if sample.vote is not None:
            votes[sample.vote] += 1
        first, second, *_ = *(count for _, count in votes.most_common(2)), 0, 0
        short = max(0, _votes_to_be_sure(second + failed, confidence) - first)
    return counted, short
