"""A run's caveats with those that show only beside its peers: runs that should behave alike."""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from msgspec import structs

from runner.core.model_names import model_family, snapshot
from runner.core.results import Caveat
from runner.runs.caveats.finders import hidden_token_cap, listed_names
from runner.runs.identity import content_keys, digest
from runner.runs.run import Run

FAR_FEWER = 0.5
MUCH_THE_SAME = 1.2
_EFFORTS = ("minimal", "low", "medium", "high", "xhigh", "max")
# Past this many peers, a cell is set against a cross-section of them, which keeps a large sweep linear.
_PANEL = 32


@dataclass
class _Habits:
    """How long a run's samples think: by problem, the mean tokens of those that were not truncated."""

    run: Run
    reasoning: dict[str, float] = field(default_factory=dict)
    output: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for row, key in enumerate(content_keys(self.run.problems)):
            spends = [sample.spend for sample in self.run.graded(row) if sample.standing.state == "stop"]
            if counts := [spend.reasoning_tokens for spend in spends if spend.reasoning_tokens is not None]:
                self.reasoning[key] = fmean(counts)
            if counts := [spend.output_tokens for spend in spends if spend.output_tokens is not None]:
                self.output[key] = fmean(counts)


def caveats_among(runs: Sequence[Run]) -> list[list[Caveat]]:
    """Each run's caveats, beside the others that ask one model the same way."""
    if len(runs) == 1:
        return [runs[0].totals.caveats]
    habits = list(map(_Habits, runs))
    return list(map(_caveats, habits, _peers(habits, _recipe), _peers(habits, _but_effort)))


def caveats_of_pair(base: Run, new: Run) -> tuple[list[Caveat], list[Caveat]]:
    """Each run's caveats beside the other. A changed name is news about the later run alone."""
    before, after = _Habits(base), _Habits(new)
    return _caveats(before, [after], is_later=False), _caveats(after, [before])


def _caveats(
    own: _Habits, peers: Sequence[_Habits], same_host: Sequence[_Habits] = (), *, is_later: bool = True
) -> list[Caveat]:
    """One of each kind. What peers show of a hidden cap replaces what the run shows alone."""
    longest = max((peer.run.evidence.longest_output for peer in peers), default=0)
    found = {caveat.kind: caveat for caveat in own.run.totals.caveats}
    capped = hidden_token_cap(own.run, longest)
    # Where peers show nothing more, the run's own caveat stays, since it says what became of the samples.
    if capped and capped != hidden_token_cap(own.run):
        found[capped.kind] = capped
    for caveat in (*_ignored_effort(own, peers, same_host), *(_other_name(own, peers) if is_later else ())):
        found.setdefault(caveat.kind, caveat)
    return list(found.values())


def _thinking_tokens(own: _Habits, other: _Habits) -> tuple[float, float, str] | None:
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


def _ignored_effort(own: _Habits, peers: Sequence[_Habits], same_host: Sequence[_Habits]) -> Iterator[Caveat]:
    """`same_host` are runs that differ from this one in `thinking` alone."""
    effort, replies = own.run.settings.thinking, own.run.ledger.totals.replies

    def caveat(tokens: tuple[float, float, str], against: str) -> Caveat:
        seen = f"{tokens[0]:,.0f} {tokens[2]} tokens a sample {against}"
        return Caveat("effort_ignored", replies, f"reasoning effort may be ignored: {seen}")

    for peer in peers:
        is_alike = peer.run.settings.thinking == effort and not _are_two_snapshots(
            [own.run.settings.model or ""], [peer.run.settings.model or ""]
        )
        tokens = _thinking_tokens(own, peer) if is_alike else None
        if tokens and tokens[0] < FAR_FEWER * tokens[1]:
            yield caveat(tokens, f"against {tokens[1]:,.0f} in {peer.run.lock.name}, at the same effort")
    for other in same_host:
        lower = other.run.settings.thinking
        ordered = effort in _EFFORTS and lower in _EFFORTS and _EFFORTS.index(lower) < _EFFORTS.index(effort)
        if ordered and (tokens := _thinking_tokens(own, other)) and tokens[0] < MUCH_THE_SAME * tokens[1]:
            yield caveat(tokens, f"at {effort}, and {tokens[1]:,.0f} at {lower}")


def _other_name(own: _Habits, peers: Sequence[_Habits]) -> Iterator[Caveat]:
    names = own.run.ledger.reported_models
    alike = (peer.run for peer in peers if peer.run.settings.model == own.run.settings.model)
    others = [sorted(run.ledger.reported_models) for run in alike if run.ledger.reported_models]
    differing = [other for other in others if _are_two_models(names, other)]
    if names and 2 * len(differing) > len(others):
        here, there = listed_names(sorted(names)), listed_names(differing[0])
        message = f"changed model name: the server answered as {here}, against {there}"
        yield Caveat("model_name_changed", names.total(), message)


def _are_two_models(names: Collection[str], others: Collection[str]) -> bool:
    return set(map(model_family, names)) != set(map(model_family, others)) or _are_two_snapshots(
        names, others
    )


def _are_two_snapshots(names: Collection[str], others: Collection[str]) -> bool:
    """Whether both give dates or steps, and those differ. A name without one may stand for any."""
    ours, theirs = (set(map(snapshot, side)) - {""} for side in (names, others))
    return bool(ours and theirs) and ours != theirs


def _peers(habits: Sequence[_Habits], likeness: Callable[[Run], Hashable]) -> list[list[_Habits]]:
    keys = [likeness(own.run) for own in habits]
    groups: dict[Hashable, list[_Habits]] = {}
    for key, own in zip(keys, habits, strict=True):
        groups.setdefault(key, []).append(own)
    panels = {key: _panel(group) for key, group in groups.items()}
    return [[peer for peer in panels[key] if peer is not own] for key, own in zip(keys, habits, strict=True)]


def _panel(group: list[_Habits]) -> list[_Habits]:
    """A cross-section, evenly spread from the one that writes least to the one that writes most."""
    if len(group) <= _PANEL:
        return group
    ordered = sorted(group, key=lambda own: fmean(own.output.values() or [0]))
    return [ordered[place * (len(group) - 1) // (_PANEL - 1)] for place in range(_PANEL)]


def _recipe(run: Run) -> Hashable:
    """A key that is equal for one model asked the same way, whichever host serves it."""
    return digest([model_family(run.settings.model or ""), run.lock.prompt, run.settings.thinking])


def _but_effort(run: Run) -> Hashable:
    return digest(structs.replace(run.settings, thinking=None, label=None))
