"""The behaviour test's power and false alarms, on the token counts of recorded runs.

    python -m tools.behaviour_trials SAMPLES.jsonl [--runs design|aside|all] [--trials N]

Each line is a run: its `model`, `dataset` and `problems`, each with `gold`, `answers` and `tokens` in the
order of sampling. A seeded third of the runs is set aside. The reference is each problem's first 32 samples,
and every new side comes from the later ones. Exits 1 if a target is missed.
"""

import argparse
import json
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, permutations
from pathlib import Path
from statistics import fmean, median

from runner.scoring.behaviour import Replies, Signature, judge_behaviour
from runner.scoring.lengths import Lengths

SEED, REFERENCE, CLOSE = 1, 32, 0.05
Table = list[list[float]]  # for each problem, the tokens of its samples


def signature(table: Table, cap: int) -> Signature:
    """A count of 0 is a host's way of giving none, so the product leaves it out too."""
    rows = (Lengths.of([min(tokens, cap) for tokens in row if tokens]) for row in table)
    return Signature(cap=cap, problems={str(place): Replies.of(row) for place, row in enumerate(rows)})


@dataclass(eq=False)
class Recorded:
    dataset: str
    accuracy: float
    tokens: Table
    is_aside: bool

    @cached_property
    def cap(self) -> int:
        return int(max(map(max, self.tokens)))

    @cached_property
    def reference(self) -> Signature:
        return signature([row[:REFERENCE] for row in self.tokens], self.cap)

    def draw(self, samples: int, rng: random.Random) -> Table:
        return [rng.sample(row[REFERENCE:], samples) for row in self.tokens]

    def blocks(self, samples: int) -> Iterator[Table]:
        """The later samples in the order of sampling, so that any drift of the run shows in full."""
        for start in range(REFERENCE, min(map(len, self.tokens)) - samples + 1, samples):
            yield [row[start : start + samples] for row in self.tokens]

    def is_changed(self, table: Table, cap: int) -> bool:
        return judge_behaviour(self.reference, signature(table, cap), "").verdict == "changed"


def read_runs(path: Path) -> list[Recorded]:
    lines = path.read_text().splitlines()
    aside = random.Random(SEED).sample(range(len(lines)), round(len(lines) / 3))
    runs = []
    for place, run in enumerate(map(json.loads, lines)):
        accuracy = fmean(fmean(answer == p["gold"] for answer in p["answers"]) for p in run["problems"])
        runs.append(
            Recorded(run["dataset"], accuracy, [p["tokens"] for p in run["problems"]], place in aside)
        )
    return runs


def figures(
    runs: Sequence[Recorded], pairs: Sequence[tuple[Recorded, Recorded]], trials: int
) -> Iterator[tuple[str, float, float | None]]:
    """Each figure's name, value and target. A target under a half is a most, and any other a least."""
    rng = random.Random(SEED)

    def rate(base: Recorded, cap: int, make: Callable[..., Table], *given: object) -> float:
        return fmean(base.is_changed(make(*given), cap) for _ in range(trials))

    def scaled(run: Recorded, factor: float) -> Table:
        return [[factor * tokens for tokens in row] for row in run.draw(4, rng)]

    def mixed(base: Recorded, other: Recorded) -> Table:
        rows = zip(base.draw(16, rng), other.draw(16, rng), strict=True)
        return [[both[rng.random() < 1 / 3] for both in zip(*row, strict=True)] for row in rows]

    close = [(base, other) for base, other in pairs if abs(base.accuracy - other.accuracy) <= CLOSE]
    for name, chosen, target in ((" within 5 points", close, 0.92), ("", pairs, None)):
        found = fmean(rate(base, other.cap, other.draw, 2, rng) for base, other in chosen)
        yield f"Another model{name}, 30 × 2 ({len(chosen) // 2} pairs, both ways)", found, target
    for name, factor in (("25% longer", 1.25), ("20% shorter", 0.8)):
        found = median(rate(run, run.cap, scaled, run, factor) for run in runs)
        yield f"All replies {name}, 30 × 4, median of {len(runs)} runs", found, 0.9
    for name, chosen in (("within 5 points", close), ("of all", pairs)):
        found = median(rate(base, min(base.cap, other.cap), mixed, base, other) for base, other in chosen)
        yield f"A third from another model, 30 × 16, median pair {name}", found, 0.9
    for name, cap_of in (("", lambda run: run.cap), (" under a cap of 8,192", lambda _: 8192)):
        alarms = {
            samples: [run.is_changed(block, cap_of(run)) for run in runs for block in run.blocks(samples)]
            for samples in (1, 2, 4, 8, 16)
        }
        each = ", ".join(f"{sum(own)}/{len(own)} at {samples}" for samples, own in alarms.items())
        yield f"False alarms{name}: {each}", fmean(chain(*alarms.values())), None if name else 0.005


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("samples", type=Path)
    parser.add_argument("--runs", choices=("design", "aside", "all"), default="all")
    parser.add_argument("--trials", type=int, default=50)
    args = parser.parse_args()

    def is_chosen(*runs: Recorded) -> bool:
        """A pair is set aside if either of its runs is."""
        return args.runs == "all" or any(run.is_aside for run in runs) == (args.runs == "aside")

    runs, missed = read_runs(args.samples), False
    pairs = [(a, b) for a, b in permutations(runs, 2) if a.dataset == b.dataset and is_chosen(a, b)]
    for name, value, target in figures(list(filter(is_chosen, runs)), pairs, args.trials):
        is_missed = target is not None and (value > target if target < 0.5 else value < target)
        missed |= is_missed
        print(f"{value:7.2%}  {name}{f'  MISSED: the target is {target:.1%}' if is_missed else ''}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
