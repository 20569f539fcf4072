"""One pass over a run's graded samples, which keeps only aggregates."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from functools import lru_cache
from itertools import accumulate

from msgspec import Struct

from runner.reports.html.shortlist import Shortlist, is_doubtful
from runner.runs.run import Run
from runner.scoring.curves import Votes, count_votes, majority_at
from runner.scoring.metrics import reported_ks
from runner.scoring.rules import Sample
from runner.scoring.selection import select

MAX_HEAT_PROBLEMS = 5000
MAX_MAJORITY_K = 32  # the exact sum is slow above it; maj@k at the full sample count is always shown
MAX_CAUSES = 12
_OTHER_CAUSES = "other errors"
# Request ids, counts and waits vary within one cause. Three digits may be an HTTP status.
_VARYING = re.compile(r"\b(?=[\w-]{8})[a-zA-Z_-]*\d[\w-]*|\b\d+\.\d+|\b(?:\d{1,2}|\d{4,})(?!\d)")
_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


class HeatTile(Struct, array_like=True, gc=False):
    """One run on one problem, in the heat map."""

    correct: int
    open: int
    taken: int  # not skipped
    answer: str | None  # as text, since a browser would round a long integer
    passed: bool


class Spread:
    """Quantiles to three significant figures, in memory that does not grow with the run."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._sum = 0.0

    def add(self, values: Iterable[float | None]) -> None:
        known = [value for value in values if value is not None]
        self._counts.update(map("{:.2e}".format, known))
        self._sum += sum(known)

    def summary(self) -> dict[str, object] | None:
        if not self._sum:  # unknown, or not timed, as in a batch
            return None
        values = sorted(self._counts, key=float)
        ranks = list(accumulate(self._counts[value] for value in values))
        quantiles = [float(values[bisect_left(ranks, share * ranks[-1])]) for share in _QUANTILES]
        return {"quantiles": quantiles, "mean": self._sum / ranks[-1], "known": ranks[-1]}


class Survey:
    def __init__(self, run: Run, rows: Sequence[int], transcripts: int) -> None:
        """`rows` gives each problem's row in the page's dataset."""
        self.run = run
        self.tiles: list[HeatTile | None] = [None] * min(len(rows), MAX_HEAT_PROBLEMS)
        self.seconds, self.tokens = Spread(), Spread()
        self.doubtful = self.replied = 0
        self.causes: Counter[str] = Counter()
        self.shortlist = Shortlist(transcripts, run.grading)
        self._votes: Counter[Votes] = Counter()
        self._is_timed = not run.lock.is_replay
        self._has_curves = run.totals.complete and not run.scored_by_vote and run.settings.samples > 1
        for row, shared_row in enumerate(rows):
            self._add(row, shared_row, run.samples(row))

    def _add(self, row: int, shared_row: int, samples: Sequence[Sample]) -> None:
        golds, grading = self.run.problems[row].answers, self.run.grading
        if self._is_timed:
            self.seconds.add([sample.spend.seconds for sample in samples])
        self.tokens.add([sample.spend.output_tokens for sample in samples])
        for sample in samples:
            self.replied += sample.spend.seconds is not None
            self.doubtful += is_doubtful(sample, grading)
            if sample.outcome == "failed":
                cause = _cause(sample.standing.note or "")
                self.causes[
                    cause if cause in self.causes or len(self.causes) < MAX_CAUSES else _OTHER_CAUSES
                ] += 1
        self.shortlist.offer(row, shared_row, samples)
        if self._has_curves and (votes := count_votes((s.vote for s in samples), golds)).right:
            self._votes[votes] += 1
        if shared_row < MAX_HEAT_PROBLEMS:
            outcomes, answer = Counter(sample.outcome for sample in samples), select(samples, grading)
            self.tiles[shared_row] = HeatTile(
                correct=outcomes["correct"],
                open=outcomes["failed"] + outcomes["pending"],
                taken=len(samples) - outcomes["skipped"],
                answer=None if answer is None else shortened(str(answer)),
                passed=answer in golds,
            )

    def curves(self) -> dict[str, list[tuple[int, float | None]]] | None:
        if not self._has_curves:
            return None
        totals, samples = self.run.totals, self.run.settings.samples
        ks = [k for k in reported_ks(samples)[:-1] if k <= MAX_MAJORITY_K]
        sums = dict.fromkeys(ks, 0.0)
        for votes, problems in self._votes.items():
            for k, chance in zip(ks, majority_at(votes, ks), strict=True):
                sums[k] += problems * float(chance)
        return {
            "pass": [(k, totals.metrics[f"pass@{k}"]) for k in reported_ks(samples)],
            "maj": [*((k, sums[k] / totals.total) for k in ks), (samples, totals.metrics[f"maj@{samples}"])],
        }


def cause_of(sample: Sample, causes: Container[str]) -> str | None:
    """The group of a failed sample's error, among those that a survey found."""
    if sample.outcome != "failed":
        return None
    cause = _cause(sample.standing.note or "")
    return cause if cause in causes else _OTHER_CAUSES


@lru_cache(maxsize=256)
def _cause(error: str) -> str:
    return shortened(_VARYING.sub("…", " ".join(error[:300].split())), 160)


def shortened(text: str, most: int = 40) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
