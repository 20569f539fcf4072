"""What truncated a run's replies, and whether that could explain a gap between two runs."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from runner.core.words import percent
from runner.runs.caveats.symptoms import SHORT_OF_CAP
from runner.runs.run import Run

Limit = Literal["server", "loop", "cap", "turns"]

_LOPSIDED = 0.05  # truncating this much more is worth a word even where the gap may be chance
_ROUNDING = 1e-9


def main_limit(run: Run) -> Limit:
    """What ended most truncated replies. A higher cap helps only those that reached ours."""
    evidence = run.evidence
    truncated = sum(standing.state == "length" for standing in run.standings)
    if 2 * loops(run) >= truncated > 0:
        return "loop"
    by_server = evidence.truncated_at_lowered_cap + evidence.overflowed + _ended_by_server(run).total()
    by_cap = truncated - by_server - evidence.out_of_turns
    counts: dict[Limit, int] = {
        "server": by_server + (0 if run.settings.max_tokens else by_cap),
        "cap": by_cap if run.settings.max_tokens else 0,
        "turns": evidence.out_of_turns,
    }
    return max(counts, key=counts.__getitem__)


def loops(run: Run) -> int:
    """The truncated samples that were repeating themselves."""
    standings = run.standings
    return sum(standings[slot].state == "length" for slot in run.evidence.manners.loops)


def _ended_by_server(run: Run) -> Counter[int]:
    """By their output tokens, the truncated replies that fell short of the run's cap.

    vLLM silently clamps a cap to the room that the prompt leaves, so one that fell only just short counts
    if it filled a context: a round size, or one that replies to prompts of other lengths came to as well.
    """
    cap, truncated = run.settings.max_tokens, run.evidence.truncated_at
    sizes = Counter(read + written for read, written in truncated)
    found: Counter[int] = Counter()
    for (read, written), count in truncated.items():
        size = read + written
        is_full = sizes[size] > 1 or any((size + 1) % unit <= 2 for unit in (1000, 1024))
        if not cap or written < SHORT_OF_CAP * cap or (read and written < cap and is_full):
            found[written] += count
    return found


def token_limit(run: Run) -> int | None:
    """The output tokens that every reply had room for: the run's cap, or less if its host ended some."""
    evidence = run.evidence
    lowered = evidence.lowered_caps if evidence.truncated_at_lowered_cap else ()
    return min((*_ended_by_server(run), *lowered), default=run.settings.max_tokens)


def explanation(lower: Run, higher: Run, gap: float, *, is_real: bool) -> str | None:
    """A clause that says so, if the lower run's truncated samples could make up half of the gap or more."""
    own, other = (run.totals.truncated_share or 0.0 for run in (lower, higher))
    if gap <= 0 or 2 * own < gap or not (is_real or own - other >= _LOPSIDED):
        return None
    part = "the gap" if own + _ROUNDING >= gap else "most of the gap"
    return f"truncation could explain {part} ({percent(own)} of its samples, against {percent(other)})"


def is_held_to_a_limit(run: Run) -> bool:
    """Whether it lacks a score because its host ended replies early."""
    limits = {"hidden_token_cap", "cap_lowered"}
    return not run.totals.complete and not limits.isdisjoint(run.fates.doubts.values())


def lowest_limit(runs: Sequence[Run]) -> int | None:
    return min(filter(None, map(token_limit, runs)), default=None)
