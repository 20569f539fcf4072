"""The printed table."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    text: str
    met: bool


@dataclass(frozen=True)
class Row:
    label: str
    figure: str
    ratio: float | None = None
    target: Target | None = None

    def __str__(self) -> str:
        ratio = "" if self.ratio is None else f"{self.ratio:.2f}"
        if self.target is None:
            return line(self.label, self.figure, ratio)
        return line(self.label, self.figure, ratio, self.target.text, "met" if self.target.met else "MISSED")


def line(label: str, figure: str, ratio: str, target: str = "", verdict: str = "") -> str:
    return f"{label:58} {figure:>20} {ratio:>7}  {target:18} {verdict}".rstrip()


def ratio_at_most(label: str, figure: str, ratio: float, limit: float) -> Row:
    return Row(label, figure, ratio, Target(f"ratio <= {limit:.3g}", ratio <= limit))


def ratio_at_least(label: str, figure: str, ratio: float, limit: float) -> Row:
    return Row(label, figure, ratio, Target(f"ratio >= {limit:.3g}", ratio >= limit))


def memory_under(label: str, peak: float, limit: float) -> Row:
    return Row(label, mb(peak), target=Target(f"< {mb(limit)}", peak < limit))


def ms(seconds: float) -> str:
    return f"{seconds * 1e3:.3f} ms"


def us(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} µs"


def mb(size: float) -> str:
    return f"{size / 1e6:.0f} MB"
