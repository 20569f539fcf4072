"""From hosts' figures to advice: what stands out in each, and which to choose. All pure."""

from collections.abc import Callable, Sequence
from statistics import median

from msgspec import Struct

from runner.comparison.ranking import AgainstBest
from runner.core.words import digits, listed
from runner.runs.service import Measures, Service, Spread
from runner.scoring.metrics import Range

# Prices and speeds this close are no reason to choose, however many samples show it.
_MUCH_THE_SAME = 1.05
_STANDS_OUT = 1.5
_NOTICEABLE_SECONDS = 0.1
_FLAKY = 0.05


class Candidate(Struct, frozen=True):
    """A complete, graded cell."""

    label: str
    measures: Measures
    against_best: AgainstBest | None  # None for the best
    caveats: list[str]


class Choice(Struct, frozen=True):
    """The leader on price, speed or reliability."""

    label: str | None  # None if the figure is unknown, or cannot separate the leaders
    among: list[str]  # the leader, then those that cannot be told from it
    message: str
    reason: str  # the message without the name of a lone leader
    caveats: dict[str, list[str]]  # by label, for those in `among` that have any


class Recommendation(Struct, frozen=True):
    best: str
    candidates: list[str]  # the best, and those not shown to be worse
    message: str
    cheapest: Choice
    fastest: Choice
    most_reliable: Choice

    @property
    def choices(self) -> dict[str, Choice]:
        return {"Cheapest": self.cheapest, "Fastest": self.fastest, "Most reliable": self.most_reliable}


class _Figure(Struct, frozen=True):
    """A candidate's cost, time or fault rate. Lower is better."""

    host: Candidate
    value: float
    ends: Range


def recommend(
    hosts: Sequence[Candidate],
    rivals: Sequence[str] = (),
    doubts: Sequence[str] = (),
    odd: Sequence[str] = (),
) -> Recommendation:
    """The advice on some hosts, the best first.

    `rivals` are sentences on incomplete runs that may be as good, and `doubts` on gaps that may mislead.
    `odd` are the labels of those that were left out for their behaviour.
    """
    kept = [host for host in hosts if not (host.against_best and host.against_best.is_worse)]
    best, labels = hosts[0].label, [host.label for host in kept]
    if len(kept) > 1:
        message = f"These samples cannot separate {listed(labels)} on accuracy."
    elif rivals or odd:
        message = f"{best} is the most accurate of the {'complete runs' if rivals else 'rest'}."
    else:
        message = f"{best} is the most accurate: every other is shown to be worse."
    if odd:
        message = (
            f"{listed(odd)} {'are' if odd[1:] else 'is'} left out, for not behaving like the model. {message}"
        )
    costs, speeds, faults = [], [], []
    for host in kept:
        measures, service = host.measures, host.measures.service
        if service.cost_per_correct is not None and measures.cost_range:
            costs.append(_Figure(host, service.cost_per_correct, measures.cost_range))
        if service.sample_seconds and (ends := measures.sample_seconds.median_range()):
            speeds.append(_Figure(host, service.sample_seconds.p50, ends))
        if service.fault_rate is not None and measures.fault_range:
            faults.append(_Figure(host, service.fault_rate, measures.fault_range))
    return Recommendation(
        best,
        labels,
        " ".join([message, *rivals, *doubts]),
        cheapest=_choice(costs, labels, _cost_words),
        fastest=_choice(speeds, labels, lambda speed: f"{digits(speed.value)} s a sample"),
        most_reliable=_choice(faults, labels, lambda fault: f"{fault.value:.1%} of tries failed"),
    )


def _choice(figures: Sequence[_Figure], labels: Sequence[str], words: Callable[[_Figure], str]) -> Choice:
    if not figures:
        return Choice(None, [], "unknown", "unknown", {})
    ordered = sorted(figures, key=lambda figure: figure.value)
    leader = ordered[0]
    close = [f for f in ordered if f.ends[0] <= leader.ends[1] or f.value <= _MUCH_THE_SAME * leader.value]
    among = [figure.host.label for figure in close]
    known = {figure.host.label for figure in figures}
    unknown = [label for label in labels if label not in known]
    rest = f"; unknown for {listed(unknown)}" if unknown else ""
    caveats = {figure.host.label: figure.host.caveats for figure in close if figure.host.caveats}
    if len(close) > 1:
        message = f"cannot separate {listed(among)} ({among[0]}: {words(leader)}){rest}"
        return Choice(None, among, message, message, caveats)
    gap = leader.host.against_best
    why = words(leader) + (
        f"; scored {-100 * gap.difference:.1f} points lower" if gap and gap.difference < 0 else ""
    )
    return Choice(among[0], among, f"{among[0]} ({why}){rest}", why + rest, caveats)


def _cost_words(cost: _Figure) -> str:
    least, most = map(digits, cost.ends)
    return f"${least} a correct sample" + (f", or up to ${most} with unsettled cost" if most != least else "")


def traits(services: Sequence[Service]) -> list[list[str]]:
    """For each service, the ways in which it stands out from the middle one."""
    starts = [_median(service.first_token_seconds) for service in services]
    rates = [_median(service.tokens_per_second) for service in services]
    columns = (
        _outliers(starts, "quick to start", "slow to start", least_gap=_NOTICEABLE_SECONDS),
        _outliers(rates, "slow to decode", "fast to decode"),
        ["flaky" if (service.fault_rate or 0) >= _FLAKY else None for service in services],
        _outliers([service.cost_per_correct for service in services], "cheap", "expensive"),
    )
    return [list(filter(None, row)) for row in zip(*columns, strict=True)]


def _median(spread: Spread | None) -> float | None:
    return spread.p50 if spread else None


def _outliers(values: Sequence[float | None], low: str, high: str, least_gap: float = 0) -> list[str | None]:
    known = [value for value in values if value is not None]
    middle = median(known) if known else 0.0

    def word(value: float | None) -> str | None:
        if value is None or abs(value - middle) <= least_gap:
            return None
        return low if _STANDS_OUT * value <= middle else high if value >= _STANDS_OUT * middle else None

    return [word(value) for value in values]
