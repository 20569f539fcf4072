"""Numbers and names as words."""

from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal

_NAMED = 5


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.1f}%"


def percent_range(bounds: Sequence[float]) -> str:
    return f"{percent(bounds[0])} to {percent(bounds[1])}"


def points(difference: float) -> str:
    return f"{100 * difference:+.1f} points"


def points_apart(size: float) -> str:
    return f"{100 * size:.1f} points"


def dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    return (
        f"${amount:,.2f}" if amount >= 1 or not amount else f"${amount:.4f}" if amount >= 1e-4 else "<$0.0001"
    )


def digits(value: float) -> str:
    """The value to three significant figures."""
    return f"{Decimal(f'{value:.3g}'):,f}"


def listed(labels: Sequence[str]) -> str:
    """Such as "a, b and c". A long list ends in a count of the rest."""
    shown = [*labels[:_NAMED], f"{len(labels) - _NAMED:,} more"] if len(labels) > _NAMED + 1 else labels
    return " and ".join(filter(None, (", ".join(shown[:-1]), shown[-1])))


def numbered(names: Iterable[str]) -> list[str]:
    """The names, with a number after each that repeats an earlier one."""
    uses: Counter[str] = Counter()
    unique: dict[str, None] = {}
    for name in names:
        candidate = name
        while candidate in unique:
            uses[name] += 1
            candidate = f"{name} ({uses[name] + 1})"
        unique[candidate] = None
    return list(unique)
