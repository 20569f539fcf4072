"""From hosts' figures to advice: what stands out in each, and which to choose. All pure."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from statistics import median

from msgspec import Struct

from runner.comparison.ranking import AgainstBest
from runner.runs.service import Range, Ranges, Service, Spread

# Prices and speeds this close are no reason to choose, however many samples show it.
_MUCH_THE_SAME = 1.05
_STANDS_OUT = 1.5
_NOTICEABLE_SECONDS = 0.1
_FLAKY = 0.05
_NAMED = 5


class Host(Struct, frozen=True):
    """A complete, graded cell."""

    label: str
    service: Service
    ranges: Ranges
    against_best: AgainstBest | None  # None for the best
    caveats: list[str]


class Choice(Struct, frozen=True):
    label: str | None  # None if the figure is unknown, or cannot separate the leaders
    among: list[str]  # the leader, then those that cannot be told from it
    message: str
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
    """Lower is better."""

    host: Host
    value: float
    ends: Range


def recommend(hosts: Sequence[Host]) -> Recommendation:
    """`hosts` has the best first."""
    kept = [host for host in hosts if not (host.against_best and host.against_best.is_worse)]
    best, labels = hosts[0].label, [host.label for host in kept]
    if len(kept) > 1:
        message = f"These samples cannot separate {listed(labels)} on accuracy."
    elif len(hosts) > 1:
        message = f"{best} is the most accurate: every other is shown to be worse."
    else:
        message = f"{best} has no other to be compared with."
    costs, speeds, faults = [], [], []
    for host in kept:
        service, ranges = host.service, host.ranges
        if service.cost_per_correct is not None and ranges.cost_per_correct:
            costs.append(_Figure(host, service.cost_per_correct, ranges.cost_per_correct))
        if service.seconds and ranges.seconds:
            speeds.append(_Figure(host, service.seconds.p50, ranges.seconds))
        if service.fault_rate is not None and ranges.fault_rate:
            faults.append(_Figure(host, service.fault_rate, ranges.fault_rate))
    return Recommendation(
        best,
        labels,
        message,
        cheapest=_choice(costs, labels, _cost_words),
        fastest=_choice(speeds, labels, lambda speed: f"{_digits(speed.value)} s a reply"),
        most_reliable=_choice(faults, labels, lambda fault: f"{fault.value:.1%} of tries failed"),
    )


def _choice(figures: Sequence[_Figure], labels: Sequence[str], words: Callable[[_Figure], str]) -> Choice:
    if not figures:
        return Choice(None, [], "unknown", {})
    ordered = sorted(figures, key=lambda figure: figure.value)
    leader = ordered[0]
    close = [f for f in ordered if f.ends[0] <= leader.ends[1] or f.value <= _MUCH_THE_SAME * leader.value]
    among = [figure.host.label for figure in close]
    if len(close) == 1:
        gap = leader.host.against_best
        behind = f"; scored {-100 * gap.difference:.1f} points lower" if gap and gap.difference < 0 else ""
        message = f"{among[0]} ({words(leader)}{behind})"
    else:
        message = f"cannot separate {listed(among)} ({among[0]}: {words(leader)})"
    known = {figure.host.label for figure in figures}
    if unknown := [label for label in labels if label not in known]:
        message += f"; unknown for {listed(unknown)}"
    caveats = {figure.host.label: figure.host.caveats for figure in close if figure.host.caveats}
    return Choice(among[0] if len(close) == 1 else None, among, message, caveats)


def _cost_words(cost: _Figure) -> str:
    least, most = map(_digits, cost.ends)
    return f"${least} a correct sample" + (f", or up to ${most} with unsettled cost" if most != least else "")


def _digits(value: float) -> str:
    return f"{Decimal(f'{value:.3g}'):,f}"


def listed(labels: Sequence[str]) -> str:
    shown = [*labels[:_NAMED], f"{len(labels) - _NAMED:,} more"] if len(labels) > _NAMED + 1 else labels
    return " and ".join(filter(None, (", ".join(shown[:-1]), shown[-1])))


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
