"""Order-free estimates of accuracy, and their intervals."""

import math
from collections.abc import Iterable
from fractions import Fraction

Z_95 = 1.959963984540054

Range = tuple[float, float]


def reported_ks(samples: int) -> list[int]:
    """1, 2, 4 and so on, then the sample count itself."""
    return [*(2**power for power in range((samples - 1).bit_length())), samples]


def pass_at_k(samples: int, correct: int, k: int) -> Fraction:
    """The chance that k of the samples, drawn without replacement, hold a correct one."""
    return 1 - Fraction(math.comb(samples - correct, k), math.comb(samples, k))


def wilson(share: float, trials: int) -> Range:
    """The 95% Wilson interval. At 10 to 30 problems, normal and bootstrap intervals cover far less."""
    spread = Z_95 * Z_95 / trials
    centre = (share + spread / 2) / (1 + spread)
    half = math.sqrt(spread * share * (1 - share) + spread * spread / 4) / (1 + spread)
    return max(0.0, round(centre - half, 6)), min(1.0, round(centre + half, 6))


def known_sum(amounts: Iterable[float | None]) -> float | None:
    """The sum of those that are known, or None if none is."""
    known = [amount for amount in amounts if amount is not None]
    return round(math.fsum(known), 12) if known else None
