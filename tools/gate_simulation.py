"""The gate's error rates and cost, from seeded nights put through the product's own history and looks.

    python -m tools.gate_simulation SCENARIOS.json [NAME...] [--months N] [--nights N]

The file gives, under `scenarios`, each one's `rates` and `mean_tokens` for every problem, `simulated_cap`,
and `fixed_gate_samples_for_99_percent_pass`. Exits 1 if a target is missed.
"""

import argparse
import json
import statistics
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from runner.gate.history import POOLED_NIGHTS, History, Night
from runner.gate.looks import Looks, simulated_night
from runner.runs.series import Identity

Rates = NDArray[np.float64]
MARGIN, CELLS, NIGHTS_A_MONTH, LONGEST_WAIT = 0.05, 12, 30, 40
TOKEN_TARGETS = ("A53", "A79")


@dataclass
class Cell:
    """One cell's nights under `baseline = "history"` and `until = "verdict"`."""

    looks: Looks
    random: np.random.Generator
    history: History

    def night(self, rates: Rates) -> tuple[str, int]:
        """The verdict, and the samples that each problem took."""
        reference = self.history.reference
        deep = reference is None or self.looks.is_thin(reference)
        tonight, look = simulated_night(self.looks, reference, rates, self.random, deep=deep)
        verdict = self.looks.verdict(look, deep=deep) if look else "ungated"
        name = f"{len(self.history.nights):04}"
        counts = tuple(tonight.right.tolist()), tuple(tonight.taken.tolist())
        self.history = self.history.with_night(
            Night(name, name, name, *counts, verdict == "regression", deep)
        )
        return verdict, int(tonight.taken[0])

    def copy(self) -> "Cell":
        return Cell(self.looks, self.random, self.history)


def lowered(rates: Rates, drop: float, shape: Callable[[float], Rates]) -> Rates:
    """The shape at the strength, from 0 to 1, that lowers the mean by `drop`."""
    low, high = 0.0, 1.0
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if rates.mean() - shape(middle).mean() < drop else (low, middle)
    assert abs(rates.mean() - shape(high).mean() - drop) < 1e-6
    return shape(high)


def shapes(rates: Rates, tokens: Rates) -> dict[str, Callable[[float], Rates]]:
    def one_by_one(order: NDArray[np.intp]) -> Callable[[float], Rates]:
        return lambda x: rates * (1 - np.clip(x * len(rates) - np.argsort(order), 0, 1))

    return {
        "proportional": lambda x: rates * (1 - x),
        "odds": lambda x: rates * (1 - x) / (1 - rates * x),
        "certain": lambda x: rates * (1 - x * (rates >= 0.95)),
        "broken": one_by_one(np.argsort(-rates, kind="stable")),
        "cap": one_by_one(np.argsort(-tokens, kind="stable")),
    }


class Trial:
    def __init__(self, scenario: dict[str, object], months: int, nights: int) -> None:
        self.rates, self.tokens = np.array(scenario["rates"]), np.array(scenario["mean_tokens"])
        self.shapes, self.nights = shapes(self.rates, self.tokens), nights
        looks, random = Looks(MARGIN, int(str(scenario["simulated_cap"])), CELLS), np.random.default_rng(14)
        empty = History(identity=Identity({}, ()), problems=())
        self.cells = [Cell(looks, random, empty) for _ in range(months * CELLS)]

    def first_months(self) -> tuple[float, float, float, float, float]:
        """The shares of nights that pass and of months that fail or warn; samples a night, frozen and all."""
        verdicts: Counter[str] = Counter()
        failed, warned, samples = set(), set(), []
        for index, cell in enumerate(self.cells):
            nights = []
            for _ in range(NIGHTS_A_MONTH):
                nights.append(cell.night(self.rates))
                if cell.history.drift():
                    warned.add(index // CELLS)
            verdicts.update(verdict for verdict, _ in nights[1:])
            if any(verdict in ("regression", "inconclusive") for verdict, _ in nights):
                failed.add(index // CELLS)
            samples.append([taken for _, taken in nights])
        months, taken = len(self.cells) / CELLS, np.array(samples)
        shares = verdicts["pass"] / verdicts.total(), len(failed) / months, len(warned) / months
        return *shares, float(taken[:, POOLED_NIGHTS:].mean()), float(taken.mean())

    def share(self, verdict: str, drop: float, shape: str = "proportional") -> float:
        """Of single nights after the first month."""
        rates = lowered(self.rates, drop, self.shapes[shape])
        cells = (self.cells[i % len(self.cells)].copy() for i in range(self.nights))
        return statistics.fmean(cell.night(rates)[0] == verdict for cell in cells)

    def nights_to_flag(self, drop: float) -> float:
        """The median, by a regression or a drift warning, with the night of the step as the first."""
        rates = lowered(self.rates, drop, self.shapes["proportional"])

        def wait(cell: Cell) -> int:
            flagged = (
                cell.night(rates)[0] == "regression" or cell.history.drift() for _ in range(LONGEST_WAIT)
            )
            return next((night for night, flag in enumerate(flagged, 1) if flag), LONGEST_WAIT + 1)

        return statistics.median(wait(cell.copy()) for cell in self.cells[:300])


def figures(name: str, scenario: dict[str, object], trial: Trial) -> Iterator[tuple[str, str, bool]]:
    """What was measured, its value, and whether that meets its target."""
    passing, failing, warning, settled, overall = trial.first_months()
    yield "unchanged nights that pass (>= 99.9%)", f"{passing:.3%}", passing >= 0.999
    yield "months with a non-zero exit (<= 8%)", f"{failing:.1%}", failing <= 0.08
    yield "months with a false drift warning", f"{warning:.1%}", True
    for shape in trial.shapes:
        if trial.rates.mean() - trial.shapes[shape](1 - 1e-12).mean() >= MARGIN:
            false = trial.share("pass", MARGIN, shape)
            yield f"false pass at the margin, {shape} (<= 5.5%)", f"{false:.1%}", false <= 0.055
    for drop, target in ((0.05, 0.94), (0.10, 0.999)):
        caught = trial.share("regression", drop)
        yield f"a drop of {drop:.2f} is a regression (>= {target:.1%})", f"{caught:.2%}", caught >= target
    fixed = int(str(scenario["fixed_gate_samples_for_99_percent_pass"]))
    yield "samples a night, once frozen and in the first month", f"{settled:.1f}, {overall:.1f}", True
    cheap = settled / fixed <= 0.4 or name not in TOKEN_TARGETS
    aim = " (<= 0.4)" * (name in TOKEN_TARGETS)
    yield (
        f"tokens against a fixed gate{aim}, likewise",
        f"{settled / fixed:.3f}, {overall / fixed:.3f}",
        cheap,
    )
    wait = trial.nights_to_flag(0.03)
    yield "median nights to flag a step of 0.03 (<= 3)", f"{wait:g}", wait <= 3


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("names", nargs="*", help="scenarios; all unless given")
    parser.add_argument("--months", type=int, default=100, help=f"each of {CELLS} cells")
    parser.add_argument("--nights", type=int, default=2400, help="for each kind of drop")
    arguments = parser.parse_args()
    scenarios, missed = json.loads(arguments.file.read_text())["scenarios"], 0
    for name in arguments.names or scenarios:
        trial = Trial(scenarios[name], arguments.months, arguments.nights)
        for what, value, met in figures(name, scenarios[name], trial):
            print(f"{name}  {what:<56}{value}{'' if met else '  MISSED'}", flush=True)
            missed += not met
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
