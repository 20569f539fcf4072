"""One pass over a run's graded samples, which keeps only aggregates."""

import math
import re
from array import array
from collections import Counter
from collections.abc import Container, Sequence
from functools import lru_cache
from statistics import fmean

from msgspec import Struct

from runner.core.textfiles import shortened
from runner.reports.html.entrants import Entrant
from runner.reports.html.shortlist import Shortlist, is_doubtful
from runner.runs.budgets import BudgetCurve
from runner.scoring.rules import Sample
from runner.scoring.selection import answer_of, select
from runner.scoring.values import accepted_keys

MAX_HEAT_PROBLEMS = 5000
ANSWER_CHARS = 40
MAX_CAUSES = 12
_SHADES = 5
_OTHER_CAUSES = "other errors"
# Request ids, counts and waits vary within one cause. Three digits may be an HTTP status.
_VARYING = re.compile(r"\b(?=[\w-]{8})[a-zA-Z_-]*\d[\w-]*|\b\d+\.\d+|\b(?:\d{1,2}|\d{4,})(?!\d)")


class HeatTile(Struct, array_like=True, gc=False):
    """One run on one problem, in the heat map."""

    correct: int
    open: int
    taken: int  # not skipped
    answer: str | None  # as text, since a browser would round a long integer
    passed: bool
    shade: int  # from 0 for none right to 5


class Survey:
    """A run's heat map, budget curve and failures by cause, and the samples whose transcripts are kept."""

    def __init__(self, entrant: Entrant, transcripts: int) -> None:
        self.run = run = entrant.run
        # None where the run lacks a problem that another has.
        self.tiles: list[HeatTile | None] = [None] * min(len(entrant.dataset.problems), MAX_HEAT_PROBLEMS)
        # NaN where samples are open, which must not make a problem look hard.
        self.shares = array("d", [math.nan]) * len(self.tiles)
        self.budgets = BudgetCurve(run)
        self.doubtful = 0
        self.causes: Counter[str] = Counter()
        self.shortlist = Shortlist(transcripts, run.grading)
        for row, shared_row in enumerate(entrant.rows):
            self._add(row, shared_row, run.graded(row))

    def _add(self, row: int, shared_row: int, samples: Sequence[Sample]) -> None:
        golds, grading = self.run.problems[row].answers, self.run.grading
        for sample in samples:
            self.doubtful += is_doubtful(sample, grading)
            if sample.outcome == "failed":
                cause = _cause(sample.standing.note or "")
                has_room = cause in self.causes or len(self.causes) < MAX_CAUSES
                self.causes[cause if has_room else _OTHER_CAUSES] += 1
        self.budgets.add(row, samples)
        self.shortlist.offer(row, shared_row, samples)
        if shared_row < MAX_HEAT_PROBLEMS:
            outcomes, vote = Counter(sample.outcome for sample in samples), select(samples, grading)
            answer = answer_of(vote, samples)
            taken = len(samples) - outcomes["skipped"]
            self.tiles[shared_row] = tile = HeatTile(
                correct=outcomes["correct"],
                open=outcomes["failed"] + outcomes["pending"],
                taken=taken,
                answer=None if answer is None else shortened(str(answer), ANSWER_CHARS),
                passed=vote in accepted_keys(golds),
                shade=math.ceil(_SHADES * outcomes["correct"] / max(1, taken)),
            )
            if golds and taken and not tile.open:
                self.shares[shared_row] = tile.correct / taken


def heat_orders(shares: Sequence[Sequence[float]]) -> dict[str, list[float]]:
    """What the heat map sorts by: each row's mean share, and its widest gap. Rows with neither come last."""
    known = [[share for share in row if not math.isnan(share)] for row in zip(*shares, strict=True)]
    return {
        "means": [round(fmean(row), 4) if row else 2 for row in known],
        "gaps": [round(max(row) - min(row), 4) if row else -1 for row in known],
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
