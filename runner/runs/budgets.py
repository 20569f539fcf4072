"""A run's accuracy under lower token caps, from the lengths that it stored."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from itertools import accumulate

from runner.runs.caveats.fates import NOT_THE_MODELS
from runner.runs.caveats.symptoms import SHORT_OF_CAP
from runner.runs.entries import Reopened, Replied
from runner.runs.identity import problem_groups
from runner.runs.run import Run

# Powers of two and the steps halfway, so that runs can be read against each other.
_BUDGETS = sorted(times * 2**power for power in range(3, 24) for times in (2, 3))


def budget_curve(run: Run) -> list[tuple[int, float]] | None:
    """`avg` by cap, as `aimo rescore --max-tokens` gives it, up to the run's own cap or its longest sample.

    None if the run has no `avg`, or if a right sample's tokens were not counted.
    """
    tokens = run.measures.sample_tokens
    if run.totals.metrics["avg"] is None or not tokens:
        return None
    needs, groups = _needs(run), problem_groups(run.problems)
    top = run.settings.max_tokens or next((size for size in _BUDGETS if size >= tokens.at(1)), _BUDGETS[-1])
    budgets = [*(size for size in _BUDGETS if size < top), top]
    gains = [0.0] * (len(budgets) + 1)
    for rows in groups:
        for row in rows:
            for slot, sample in zip(run.ledger.slots(row), run.graded(row), strict=True):
                if sample.outcome != "correct":
                    continue
                if not (need := needs(slot)):
                    return None
                gains[bisect_left(budgets, need)] += 1 / len(rows)
    shares = [right / (len(groups) * run.settings.samples) for right in accumulate(gains[:-1])]
    start = max(0, min(shares.count(0), bisect_left(budgets, tokens.at(0.5))) - 1)
    return list(zip(budgets, shares, strict=True))[start:]


def _needs(run: Run) -> Callable[[int], float | None]:
    """By slot, the lowest cap that leaves a sample as it is. A cap holds for each reply, not their sum."""
    ledger = run.ledger
    if ledger.totals.replies == run.measures.replied and not run.measures.has_false_counts:
        return lambda slot: ledger.spend(slot).output_tokens
    needs: defaultdict[int, float] = defaultdict(float)
    at_hosts_limit: dict[int, float] = {}
    ended: set[int] = set()
    for row, entry in run.sample_entries(discarded=True):
        slot = row * ledger.samples + entry.sample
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
    return lambda slot: needs[slot] if needs[slot] < math.inf else None
