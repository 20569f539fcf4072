"""Signs that a host serves a model badly: a run's own caveats, and what only its peers can show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from msgspec import Struct

from runner.core.results import Caveat
from runner.runs.caveats import finders as finding
from runner.runs.caveats.symptoms import SHORTEST_TELLING_REPLY
from runner.runs.identity import content_keys
from runner.runs.run import Run

FAR_FEWER = 0.5
MUCH_THE_SAME = 1.2
_EFFORTS = ("minimal", "low", "medium", "high", "xhigh", "max")


class Sign(Struct, frozen=True):
    kind: str
    message: str


@dataclass
class Habits:
    """How long a run's samples think."""

    run: Run
    # By problem, the mean tokens of samples that were not truncated.
    reasoning: dict[str, float] = field(default_factory=dict)
    output: dict[str, float] = field(default_factory=dict)


def read_habits(run: Run) -> Habits:
    habits = Habits(run)
    for row, key in enumerate(content_keys(run.problems)):
        spends = [sample.spend for sample in run.samples(row) if sample.standing.state == "stop"]
        if counts := [spend.reasoning_tokens for spend in spends if spend.reasoning_tokens is not None]:
            habits.reasoning[key] = fmean(counts)
        if counts := [spend.output_tokens for spend in spends if spend.output_tokens is not None]:
            habits.output[key] = fmean(counts)
    return habits


def signs(own: Habits, peers: Sequence[Habits]) -> list[Sign]:
    """`peers` are runs that should behave alike: the same model elsewhere, or on another night."""
    run, longest = own.run, max((peer.run.evidence.longest_output for peer in peers), default=0)
    return [
        *_as_signs(finding.hidden_token_cap(run, longest)),
        *_little_reasoning(own, peers),
        *_as_signs(finding.identical_replies(run, SHORTEST_TELLING_REPLY), finding.malformed_tool_calls(run)),
        *(_as_signs(finding.model_name_changed(run)) or _other_name(own, peers)),
    ]


def _as_signs(*caveats: Caveat | None) -> list[Sign]:
    return [Sign(caveat.kind, caveat.message) for caveat in caveats if caveat]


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


def _other_name(own: Habits, peers: Sequence[Habits]) -> Iterator[Sign]:
    names = sorted(own.run.ledger.reported_models)
    alike = (peer.run for peer in peers if peer.run.settings.model == own.run.settings.model)
    others = [sorted(run.ledger.reported_models) for run in alike if run.ledger.reported_models]
    differing = [other for other in others if other != names]
    if names and 2 * len(differing) > len(others):
        here, there = finding.listed_names(names), finding.listed_names(differing[0])
        yield Sign(
            "model_name_changed", f"changed model name: the server answered as {here}, against {there}"
        )
