"""A run's caveats with those that show only beside its peers: runs that should behave alike."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import structs

from runner.comparison.hosts import Likeness, are_peers, brief_signature, peer_groups
from runner.core.results import Behaviour, Caveat
from runner.runs.caveats.finders import hidden_token_cap
from runner.runs.identity import digest
from runner.runs.run import Run
from runner.scoring.behaviour import change_words, has_change, judge_behaviour

_FAR_SHORTER = 0.6
_MUCH_THE_SAME = 1.2
_EFFORTS = ("minimal", "low", "medium", "high", "xhigh", "max")
_HIGH_EFFORTS = _EFFORTS[3:]  # a host that ignores one of these can only think less


def caveats_among(runs: Sequence[Run], likeness: Likeness) -> dict[Run, list[Caveat]]:
    """Each run's caveats, beside the others that ask one model the same way."""
    if len(runs) == 1:
        return {runs[0]: runs[0].totals.caveats}
    unmoved, caveats = dict(_unmoved_by_effort(runs)), {}
    for group in peer_groups(runs):
        longest = max(run.evidence.longest_output for run in group)
        for run in group:
            more = [unmoved[run]] if run in unmoved else []
            if behaviour := likeness.behaviours.get(run):
                more += _thinks_less(run, behaviour)
                more += [_odd_one_out(run, behaviour)] if run in likeness.odd else []
            caveats[run] = _caveats(run, longest, more)
    return caveats


def caveats_of_pair(base: Run, new: Run, behaviour: Behaviour) -> tuple[list[Caveat], list[Caveat]]:
    """Each run's caveats beside the other. A change of behaviour is news about the later run alone."""
    more = list(_thinks_less(new, behaviour)) if are_peers(base, new) else []
    if has_change(behaviour, "model_name") and base.settings.model == new.settings.model:
        more.append(_about_all(new, "model_name_changed", "changed model name: it is not the base run's"))
    return _caveats(base, new.evidence.longest_output, ()), _caveats(new, base.evidence.longest_output, more)


def _caveats(run: Run, longest_elsewhere: int, more: Iterable[Caveat]) -> list[Caveat]:
    """One of each kind. What peers show of a hidden cap replaces what the run shows alone."""
    found = {caveat.kind: caveat for caveat in run.totals.caveats}
    capped = hidden_token_cap(
        run, longest_elsewhere if longest_elsewhere > run.evidence.longest_output else 0
    )
    # Where peers show nothing more, the run's own caveat stays, since it says what became of the samples.
    if capped and capped != hidden_token_cap(run):
        found[capped.kind] = capped
    for caveat in more:
        found.setdefault(caveat.kind, caveat)
    return list(found.values())


def _about_all(run: Run, kind: str, message: str) -> Caveat:
    return Caveat(kind, run.ledger.totals.replies, message)


def _odd_one_out(run: Run, behaviour: Behaviour) -> Caveat:
    message = (
        f"odd one out: it does not behave like {behaviour.against}: {change_words(behaviour)}. It may "
        "serve another model or build, or this one set up otherwise, so it is not recommended"
    )
    return _about_all(run, "odd_one_out", message)


def _thinks_less(run: Run, behaviour: Behaviour) -> Iterator[Caveat]:
    effort, ratio = run.settings.thinking, behaviour.length_ratio or 1
    if effort in _HIGH_EFFORTS and has_change(behaviour, "length") and ratio < _FAR_SHORTER:
        seen = f"at {effort}, its replies are {ratio:.0%} as long as those of {behaviour.against}"
        yield _about_all(run, "effort_ignored", f"reasoning effort may be ignored: {seen}")


def _unmoved_by_effort(runs: Sequence[Run]) -> Iterator[tuple[Run, Caveat]]:
    """Each run whose replies are no longer than the same host's at a lower effort."""
    ladders: dict[str, dict[int, Run]] = {}
    for run in runs:
        if (effort := run.settings.thinking) in _EFFORTS:
            rest = digest(structs.replace(run.settings, thinking=None, label=None))
            ladders.setdefault(rest, {})[_EFFORTS.index(effort)] = run
    for ladder in ladders.values():
        for lower, higher in ((low, high) for low in ladder for high in ladder if low < high):
            run = ladder[higher]
            # The level may be a word in the prompt, so its tokens say nothing.
            signatures = brief_signature(ladder[lower]), brief_signature(run)
            behaviour = judge_behaviour(*signatures, "", across_hosts=True)
            if behaviour.verdict != "unknown" and (ratio := behaviour.length_ratio or 2) < _MUCH_THE_SAME:
                seen = f"its replies at {_EFFORTS[higher]} are {ratio:.0%} as long as at {_EFFORTS[lower]}"
                yield run, _about_all(run, "effort_ignored", f"reasoning effort may be ignored: {seen}")
