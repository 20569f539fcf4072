"""Plain-text pieces for a terminal or a log."""

from collections.abc import Sequence

from runner.textfiles import printable


def percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.1f}%"


def percent_range(bounds: Sequence[float]) -> str:
    return f"{percent(bounds[0])} to {percent(bounds[1])}"


def dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    return (
        f"${amount:,.2f}" if amount >= 1 or not amount else f"${amount:.4f}" if amount >= 1e-4 else "<$0.0001"
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def table(rows: Sequence[Sequence[str]], *, right: Sequence[int] = ()) -> str:
    """Aligned columns; those in `right` are aligned to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            c.rjust(widths[i]) if i in right else c.ljust(widths[i]) for i, c in enumerate(row)
        ).rstrip()
        for row in cells
    )
