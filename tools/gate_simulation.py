"""The gate's error rates and cost, from seeded nights put through the product's own history and looks.

    python -m tools.gate_simulation SCENARIOS.json [NAME...] [--months N] [--nights N]

The file gives, under `scenarios`, each one's `rates` and `mean_tokens` for every problem, and its
`simulated_cap`. Exits 1 if a target is missed.
"""

import argparse
import json
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from runner.gate.history import POOLED_NIGHTS, History, Night
from runner.gate.looks import Looks, simulated_night
from runner.gate.power import detectable_drop
from runner.gate.verdicts import stored_counts
from runner.runs.series import Identity
from runner.scoring.paired import SIGNIFICANCE_OF_A_BUILD, Counts, FigureGap, Gap, Rule

Rates = NDArray[np.float64]
Figure = tuple[str, str, bool]  # what was measured, its value, and whether that meets its target
MARGIN, CELLS, NIGHTS_A_MONTH, LONGEST_WAIT = 0.05, 12, 30, 40
RULE = Rule(MARGIN, CELLS, nightly=True)
MOST_RED_MONTHS = {0.0: 0.02, 0.005: 0.05, 0.01: 0.55}  # by the host's wobble
FILED_SAMPLES = 32
MONTHS_FOR_DRIFT = 100


@dataclass
class Cell:
    """One cell's nights under `baseline = "history"` and `until = "verdict"`."""

    most: int
    random: np.random.Generator
    history: History
    count: int = 0

    def night(self, rates: Rates, wobble: float = 0.0) -> tuple[str, int]:
        """The verdict, and the samples that each problem took."""
        held_to = self.history.reference(RULE)
        reference = stored_counts(held_to.counts) if held_to else None
        looks = Looks(MARGIN, self.most, CELLS, (held_to and held_to.wobble) or 0.0)
        deep = reference is None or looks.is_thin(reference)
        rates = shifted(rates, self.random.normal(0, wobble))
        tonight, gap = simulated_night(looks, reference, rates, self.random, deep=deep)
        samples, name = int(tonight.taken[0]), f"{self.count:04}"
        verdict = looks.verdict(gap, samples, deep=deep) if gap else "ungated"
        night = Night(
            name, name, name, tuple(tonight.right.tolist()), tuple(tonight.taken.tolist()), deep=deep
        )
        self.history = self.history.with_night(night, self.history.identity, verdict, RULE)
        self.count += 1
        return verdict, samples


def shifted(rates: Rates, change: float) -> Rates:
    """The rates with their mean changed by this: a fall scales the right answers, and a rise the wrong."""
    mean = float(rates.mean())
    return rates * (1 + change / mean) if change < 0 else rates + (1 - rates) * min(1, change / (1 - mean))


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
        self.rates, self.most = np.array(scenario["rates"]), int(str(scenario["simulated_cap"]))
        self.shapes = shapes(self.rates, np.array(scenario["mean_tokens"]))
        self.months, self.nights, self.random = months, nights, np.random.default_rng(14)
        self.cells: list[Cell] = []  # as a steady first month leaves them

    def first_months(self, wobble: float) -> Iterator[Figure]:
        keys = tuple(map(str, range(len(self.rates))))
        empty = History(identity=Identity({}, ("", ""), keys))
        cells = [Cell(self.most, self.random, empty) for _ in range(self.months * CELLS)]
        failed, warned, samples = set(), set(), []
        for index, cell in enumerate(cells):
            for night in range(NIGHTS_A_MONTH):
                verdict, taken = cell.night(self.rates, wobble)
                if verdict in ("regression", "inconclusive"):
                    failed.add(index // CELLS)
                if not wobble and index < MONTHS_FOR_DRIFT * CELLS and cell.history.drift():
                    warned.add(index // CELLS)
                if night >= POOLED_NIGHTS:
                    samples.append(taken)
        red, most = len(failed) / self.months, MOST_RED_MONTHS[wobble]
        yield f"red first months at a wobble of {wobble:g} (<= {most:.0%})", f"{red:.1%}", red <= most
        measured = [cell.history.wobble for cell in cells if cell.history.wobble]
        median = statistics.median(measured) if measured else 0
        yield (
            "  series that show a wobble; its median",
            f"{len(measured) / len(cells):.0%}; {median:.4f}",
            True,
        )
        if not wobble:
            self.cells, months = cells, min(self.months, MONTHS_FOR_DRIFT)
            yield "  months with a false drift warning", f"{len(warned) / months:.1%}", True
            yield "  samples a night, once frozen", f"{statistics.fmean(samples):.1f}", True

    def later_nights(self) -> Iterator[Figure]:
        red = 1 - self._share("pass", MARGIN / 2)
        yield "a drop of half the margin is red (<= 7%)", f"{red:.1%}", red <= 0.07
        for name, shape in self.shapes.items():
            if self.rates.mean() - shape(1 - 1e-12).mean() >= MARGIN:
                false = self._share("pass", MARGIN, name)
                yield f"a drop of the margin passes, {name} (<= 5.5%)", f"{false:.1%}", false <= 0.055
        caught = self._share("regression", 2 * MARGIN)
        yield "a drop of twice the margin is a regression (>= 99.9%)", f"{caught:.2%}", caught >= 0.999
        yield "median nights to flag a step of 0.03", f"{self._nights_to_flag(0.03):g}", True

    def _share(self, verdict: str, drop: float, shape: str = "proportional") -> float:
        rates = lowered(self.rates, drop, self.shapes[shape])
        cells = (replace(self.cells[i % len(self.cells)]) for i in range(self.nights))
        return statistics.fmean(cell.night(rates)[0] == verdict for cell in cells)

    def _nights_to_flag(self, drop: float) -> float:
        """The median, by a regression or a drift warning, with the night of the step as the first."""
        rates = shifted(self.rates, -drop)

        def wait(cell: Cell) -> int:
            flagged = (
                cell.night(rates)[0] == "regression" or cell.history.drift() for _ in range(LONGEST_WAIT)
            )
            return next((night for night, flag in enumerate(flagged, 1) if flag), LONGEST_WAIT + 1)

        return statistics.median(wait(replace(cell)) for cell in self.cells[:300])

    def fixed_samples(self, against: str, samples: int) -> Iterator[Figure]:
        """One build at a time, each against a reference file drawn anew, or against the true score."""
        rule, title = (
            Rule(MARGIN, significance=SIGNIFICANCE_OF_A_BUILD),
            f"{samples} a problem against a {against}",
        )

        def gaps(drop: float, count: int) -> Iterator[Gap]:
            for _ in range(count):
                new = self._drawn(shifted(self.rates, -drop), samples)
                is_file = against == "file"
                yield (
                    Gap(self._drawn(self.rates, FILED_SAMPLES), new)
                    if is_file
                    else FigureGap.of(self.rates.mean(), new)
                )

        def red(drop: float, count: int) -> float:
            return statistics.fmean(rule.verdict(gap) == "regression" for gap in gaps(drop, count))

        false = red(0, self.nights)
        yield f"{title}: healthy, and a regression (<= 2.5%)", f"{false:.1%}", false <= 0.025
        low, high = 0.0, float(self.rates.mean())
        for _ in range(8):
            middle = (low + high) / 2
            low, high = (low, middle) if red(middle, self.nights // 10) >= 0.8 else (middle, high)
        said = np.array([detectable_drop(gap, rule) or 1 for gap in gaps(0, 200)])
        close = float(np.mean(abs(said / high - 1) <= 0.2))
        value = f"{high:.3f}; {np.median(said):.3f}; {close:.0%}"
        yield (
            "  the drop seen 4 in 5; detectable_drop; within a fifth",
            value,
            abs(np.median(said) / high - 1) <= 0.2,
        )

    def _drawn(self, rates: Rates, samples: int) -> Counts:
        return Counts(self.random.binomial(samples, rates), np.full(len(rates), samples))

    def figures(self) -> Iterator[Figure]:
        for wobble in MOST_RED_MONTHS if self.months else ():
            yield from self.first_months(wobble)
        yield from self.later_nights() if self.months else ()
        for against in ("file", "figure"):
            yield from self.fixed_samples(against, 1)
            yield from self.fixed_samples(against, 4)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("names", nargs="*", help="scenarios; all unless given")
    parser.add_argument(
        "--months", type=int, default=200, help=f"each of {CELLS} cells; 0 for fixed samples alone"
    )
    parser.add_argument("--nights", type=int, default=4800, help="for each kind of drop")
    arguments = parser.parse_args()
    scenarios, missed = json.loads(arguments.file.read_text())["scenarios"], 0
    for name in arguments.names or scenarios:
        trial = Trial(scenarios[name], arguments.months, arguments.nights)
        for what, value, met in trial.figures():
            print(f"{name}  {what:<66}{value}{'' if met else '  MISSED'}", flush=True)
            missed += not met
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
