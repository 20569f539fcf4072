"""A run's accuracy under lower token caps, from the lengths that it stored."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate

from runner.runs.caveats.fates import NOT_THE_MODELS
from runner.runs.caveats.symptoms import SHORT_OF_CAP
from runner.runs.entries import Reopened, Replied
from runner.runs.identity import problem_groups
from runner.runs.run import Run
from runner.scoring.rules import Sample

# Powers of two and the steps halfway, so that runs can be read against each other.
_BUDGETS = sorted(times * 2**power for power in range(3, 24) for times in (2, 3))


class BudgetCurve:
    """`avg` by cap, as `aimo rescore --max-tokens` gives it. Rows are added as a caller grades them."""

    def __init__(self, run: Run) -> None:
        measures, groups = run.measures, problem_groups(run.problems)
        self._run, self._planned = run, len(groups) * run.settings.samples
        self._copies = {row: len(rows) for rows in groups if rows[1:] for row in rows}
        self._is_known = run.totals.metrics["avg"] is not None and bool(measures.sample_tokens)
        # With one reply to a sample, the ledger has its length, and the journal is not read again.
        is_plain = run.ledger.totals.replies == measures.replied and not measures.has_false_counts
        self._needs = _needs(run) if self._is_known and not is_plain else None
        self._gains = [0.0] * len(_BUDGETS)  # the right samples that each budget is the first to hold
        self._within_cap = 0.0

    def add(self, row: int, samples: Sequence[Sample]) -> None:
        first, weight = row * len(samples), 1 / self._copies.get(row, 1)
        for sample in samples:
            if self._is_known and sample.outcome == "correct":
                need = self._needs[first + sample.index] if self._needs else sample.spend.output_tokens
                if not need or need > _BUDGETS[-1]:
                    self._is_known = False
                    return
                self._gains[bisect_left(_BUDGETS, need)] += weight
                self._within_cap += weight * (need <= (self._run.settings.max_tokens or 0))

    def points(self) -> list[tuple[int, float]] | None:
        """Up to the run's own cap or its longest sample. None without `avg`, or a right sample's length."""
        if not self._is_known:
            return None
        cap, tokens = self._run.settings.max_tokens, self._run.measures.sample_tokens
        right = list(zip(_BUDGETS, accumulate(self._gains), strict=True))
        if cap:
            right = [*right[: bisect_left(_BUDGETS, cap)], (cap, self._within_cap)]
        else:
            longest = max(at for at, gain in enumerate(self._gains) if gain or not at)
            right = right[: max(longest, bisect_left(_BUDGETS, tokens.at(1))) + 1]
        empty = min(sum(not count for _, count in right), bisect_left(_BUDGETS, tokens.at(0.5)))
        return [(budget, count / self._planned) for budget, count in right[max(0, empty - 1) :]]


def _needs(run: Run) -> Mapping[int, float]:
    """By slot, the lowest cap that leaves a sample as it is. A cap holds for each reply, not their sum."""
    needs: defaultdict[int, float] = defaultdict(float)
    at_hosts_limit: dict[int, float] = {}
    ended: set[int] = set()
    for row, entry in run.sample_entries(discarded=True):
        slot = row * run.settings.samples + entry.sample
        if isinstance(entry, Reopened):
            ended.discard(slot)
            # A cap near the host's own limit would have taken the first attempt for truncated.
            needs[slot] = max(needs[slot], at_hosts_limit.pop(slot, 0) / SHORT_OF_CAP)
            if entry.fault in NOT_THE_MODELS:
                del needs[slot]
        elif isinstance(entry, Replied) and slot not in ended:
            usage = entry.completion.believed().usage
            written = math.inf if usage is None or usage.output is None else usage.output
            needs[slot] = max(needs[slot], written)
            if entry.completion.finish == "length":
                at_hosts_limit[slot] = written + 0.5
            if entry.ending:
                ended.add(slot)
    return needs
