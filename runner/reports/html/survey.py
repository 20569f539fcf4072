"""One pass over a run's graded samples, which keeps only aggregates."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

from msgspec import Struct

from runner.reports.html.shortlist import Shortlist, is_doubtful
from runner.runs import Run
from runner.scoring.curves import Votes, count_votes, majority_at
from runner.scoring.metrics import reported_ks
from runner.scoring.rules import Sample
from runner.scoring.selection import select

MAX_HEAT_PROBLEMS = 5000
MAX_MAJORITY_K = 32  # the exact sum is slow above it; maj@k at the full sample count is always shown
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

    def add(self, value: float | None) -> None:
        if value is not None:
            self._counts[f"{value:.2e}"] += 1
            self._sum += value

    def summary(self) -> dict[str, object] | None:
        if not self._sum:  # unknown, or not timed, as in a batch
            return None
        values = sorted(self._counts, key=float)
        ranks = list(accumulate(self._counts[value] for value in values))
        quantiles = [float(values[bisect_left(ranks, share * ranks[-1])]) for share in _QUANTILES]
        return {"quantiles": quantiles, "mean": self._sum / ranks[-1], "known": ranks[-1]}


class Survey:
    def __init__(self, run: Run, rows: Sequence[int], transcripts: int) -> None:
        """`rows` gives each problem's row on its board."""
        self.run = run
        self.tiles: list[HeatTile | None] = [None] * min(len(rows), MAX_HEAT_PROBLEMS)
        self.seconds, self.tokens = Spread(), Spread()
        self.doubtful = self.replied = 0
        self.shortlist = Shortlist(transcripts, run.grading)
        self._votes: Counter[Votes] = Counter()
        self._has_curves = run.totals.complete and not run.totals.withheld and run.settings.samples > 1
        for row, board_row in enumerate(rows):
            self._add(row, board_row, run.samples(row))

    def _add(self, row: int, board_row: int, samples: Sequence[Sample]) -> None:
        golds, grading = self.run.problems[row].answers, self.run.grading
        for sample in samples:
            self.seconds.add(None if self.run.lock.is_replay else sample.spend.seconds)
            self.tokens.add(sample.spend.output_tokens)
            self.replied += sample.spend.seconds is not None
            self.doubtful += is_doubtful(sample, grading)
        self.shortlist.offer(row, board_row, samples)
        if self._has_curves and (votes := count_votes((s.vote for s in samples), golds)).right:
            self._votes[votes] += 1
        if board_row < MAX_HEAT_PROBLEMS:
            outcomes, answer = Counter(sample.outcome for sample in samples), select(samples, grading)
            self.tiles[board_row] = HeatTile(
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


def shortened(text: str, most: int = 40) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
