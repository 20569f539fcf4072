"""Signs that a host serves a model badly. They are reasons to look, and never change a score."""

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean, median

from msgspec import Struct

from runner.runs import Run
from runner.store.entries import Replied, ToolsRan
from runner.store.identity import content_keys

SHORT_OF_CAP = 0.9
FAR_FEWER = 0.5
MUCH_THE_SAME = 1.2
IDENTICAL_SHARE = 0.5
MALFORMED_SHARE = 0.02
_SHORTEST_TELLING_REPLY = 20  # a bare boxed answer repeats for honest reasons
_EFFORTS = ("minimal", "low", "medium", "high", "xhigh", "max")


class Sign(Struct, frozen=True):
    kind: str
    message: str


@dataclass
class Habits:
    """What one pass over a run's journal shows of its host."""

    run: Run
    cut_at: Counter[int] = field(default_factory=Counter)  # output tokens of truncated replies
    longest: int = 0  # finished reply
    repeatable: int = 0
    repeated: int = 0
    calls: int = 0
    malformed: int = 0
    # By problem, the mean tokens of samples that were not truncated.
    reasoning: dict[str, float] = field(default_factory=dict)
    output: dict[str, float] = field(default_factory=dict)


def read_habits(run: Run) -> Habits:
    habits = Habits(run)
    seen: set[int] = set()
    rows: set[int] = set()
    for row, entry in run.sample_entries():
        if isinstance(entry, ToolsRan):
            habits.calls += len(entry.results)
            habits.malformed += entry.malformed
        if not isinstance(entry, Replied) or not entry.ending:
            continue
        completion = entry.completion
        written = completion.usage.output if completion.usage else None
        if completion.finish == "length" and written and not entry.lead:
            habits.cut_at[written] += 1
        elif completion.finish == "stop":
            habits.longest = max(habits.longest, written or 0)
        if entry.turn == 0 and len(text := completion.reasoning + completion.text) >= _SHORTEST_TELLING_REPLY:
            mark = row << 32 | zlib.crc32(text.encode())
            habits.repeatable += row in rows
            habits.repeated += mark in seen
            rows.add(row)
            seen.add(mark)
    for row, key in enumerate(content_keys(run.problems)):
        spends = [sample.spend for sample in run.samples(row) if sample.standing.state == "stop"]
        if counts := [spend.reasoning_tokens for spend in spends if spend.reasoning_tokens is not None]:
            habits.reasoning[key] = fmean(counts)
        if counts := [spend.output_tokens for spend in spends if spend.output_tokens is not None]:
            habits.output[key] = fmean(counts)
    return habits


def signs(own: Habits, peers: Sequence[Habits]) -> list[Sign]:
    """`peers` are runs that should behave alike: the same model elsewhere, or on another night."""
    return [
        *_early_truncation(own, peers),
        *_little_reasoning(own, peers),
        *_own_signs(own),
        *_names(own, peers),
    ]


def _early_truncation(own: Habits, peers: Sequence[Habits]) -> Iterator[Sign]:
    cap = own.run.settings.max_tokens
    reach = cap or max(habits.longest for habits in (own, *peers))
    if early := [tokens for tokens in own.cut_at.elements() if tokens < SHORT_OF_CAP * reach]:
        against = f"the requested cap of {cap:,}" if cap else f"replies of up to {reach:,} that finished"
        message = (
            f"{len(early):,} replies were truncated at about {median(early):,.0f} tokens, below {against}"
        )
        yield Sign("hidden_token_cap", f"hidden token cap: {message}")


def _thinking_tokens(own: Habits, other: Habits) -> tuple[float, float, str] | None:
    """Both runs' mean tokens on the problems they share. Not every host counts reasoning apart."""
    for mine, theirs, what in (
        (own.reasoning, other.reasoning, "reasoning"),
        (own.output, other.output, "output"),
    ):
        if shared := sorted(mine.keys() & theirs.keys()):
            means = fmean(mine[key] for key in shared), fmean(theirs[key] for key in shared)
            if any(means):
                return *means, what
    return None


def _little_reasoning(own: Habits, peers: Sequence[Habits]) -> Iterator[Sign]:
    effort = own.run.settings.thinking
    for peer in peers:
        tokens = _thinking_tokens(own, peer) if peer.run.settings.thinking == effort else None
        if tokens and tokens[0] < FAR_FEWER * tokens[1]:
            mine, theirs, what = tokens
            message = f"{mine:,.0f} {what} tokens a sample against {theirs:,.0f} in {peer.run.lock.name}"
            yield Sign("effort_ignored", f"reasoning effort may be ignored: {message}, at the same effort")
            return


def effort_without_effect(own: Habits, same_host: Sequence[Habits]) -> list[Sign]:
    """Against runs that differ from this one in `thinking` alone."""
    effort = own.run.settings.thinking
    for other in same_host:
        lower = other.run.settings.thinking
        ordered = effort in _EFFORTS and lower in _EFFORTS and _EFFORTS.index(lower) < _EFFORTS.index(effort)
        if ordered and (tokens := _thinking_tokens(own, other)) and tokens[0] < MUCH_THE_SAME * tokens[1]:
            message = (
                f"{tokens[0]:,.0f} {tokens[2]} tokens a sample at {effort}, and {tokens[1]:,.0f} at {lower}"
            )
            return [Sign("effort_ignored", f"reasoning effort may be ignored: {message}")]
    return []


def _own_signs(own: Habits) -> Iterator[Sign]:
    if own.repeated > IDENTICAL_SHARE * own.repeatable and own.run.settings.temperature != 0:
        message = (
            f"{own.repeated:,} of {own.repeatable:,} further samples repeat an earlier one word for word"
        )
        yield Sign(
            "identical_replies", f"identical replies: {message}; a cache or a fixed seed may be at work"
        )
    if own.malformed > MALFORMED_SHARE * own.calls:
        yield Sign("malformed_tool_calls", f"malformed tool calls: {own.malformed:,} of {own.calls:,}")


def _names(own: Habits, peers: Sequence[Habits]) -> Iterator[Sign]:
    names = sorted(own.run.ledger.reported_models)
    alike = (peer.run for peer in peers if peer.run.settings.model == own.run.settings.model)
    others = [sorted(run.ledger.reported_models) for run in alike if run.ledger.reported_models]
    differing = [other for other in others if other != names]
    if len(names) > 1:
        yield Sign("model_name_changed", f"changed model name: the server answered as {_listed(names)}")
    elif names and 2 * len(differing) > len(others):
        message = f"the server answered as {_listed(names)}, against {_listed(differing[0])}"
        yield Sign("model_name_changed", f"changed model name: {message}")


def _listed(names: Sequence[str]) -> str:
    return " and ".join(f"{name!r:.80}" for name in names[:3])
