"""Choosing the samples whose transcripts a report keeps."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec import Struct

from runner.scoring.extraction import DOUBTFUL_RULES
from runner.scoring.rules import Grading, Sample

# How many of each kind are taken in a round. Readers come to see what went wrong.
_SHARES = {
    "doubtful": 4,
    "failed": 1,
    "no_answer": 2,
    "truncated": 2,
    "refused": 2,
    "wrong": 3,
    "check_disagrees": 1,
    "correct": 1,
    "ungraded": 1,
}


class Pick(Struct, frozen=True, gc=False):
    row: int
    sample: Sample


def is_doubtful(sample: Sample, grading: Grading) -> bool:
    reading = sample.standing.reading
    if grading.extract == "stated":
        return reading.rule in DOUBTFUL_RULES
    return reading.stated != reading.last_integer


class Shortlist:
    """The samples to keep. Within a kind, every problem gets one sample before any gets two."""

    def __init__(self, size: int, grading: Grading) -> None:
        self._size, self._grading = size, grading
        self._heaps: defaultdict[str, list[tuple[int, Pick]]] = defaultdict(list)

    def offer(self, row: int, shared_row: int, samples: Sequence[Sample]) -> None:
        if not self._size:
            return
        # A fixed shuffle of the rows: picks cover the whole dataset, and runs tend to keep the same problems.
        place = shared_row * 0x9E3779B1 % 2**32
        seen: Counter[str] = Counter()
        for sample in samples:
            if (kind := self._kind(sample)) not in _SHARES:
                continue
            heap, merit = self._heaps[kind], -(seen[kind] << 32 | place)
            seen[kind] += 1
            if len(heap) < self._size:
                heapq.heappush(heap, (merit, Pick(row, sample)))
            elif merit > heap[0][0]:
                heapq.heapreplace(heap, (merit, Pick(row, sample)))

    def _kind(self, sample: Sample) -> str:
        if is_doubtful(sample, self._grading):
            return "doubtful"
        if (sample.outcome, sample.check) in (("correct", "failed"), ("wrong", "passed")):
            return "check_disagrees"
        return sample.outcome

    def picks(self) -> list[Pick]:
        queue = [
            (turn / share, order, pick)
            for order, (kind, share) in enumerate(_SHARES.items())
            for turn, (_, pick) in enumerate(sorted(self._heaps[kind], reverse=True))
        ]
        return [pick for *_, pick in sorted(queue)[: self._size]]
