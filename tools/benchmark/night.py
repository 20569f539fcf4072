"""The rows about a batch's wall time, where replies take time in proportion to their tokens."""

import json
import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from tools.benchmark.process import BenchmarkError
from tools.benchmark.table import Row, ratio_at_most
from tools.benchmark.trials import RUN, aimo, scratch, trial, trial_in
from tools.benchmark.work import Work

Recorded = Sequence[Sequence[int]]  # one model's reply lengths in tokens, by problem

FILE_FORM = 'a line for each recorded run, as {"problems": [{"tokens": [5350, ...]}, ...]}'

_BATCH = Work(30, 16, in_flight=64)
_BOUND_SECONDS = 10.0
# Made-up lengths are log-normal, with about the spreads that reasoning models show on AIME.
_TYPICAL_TOKENS, _BETWEEN_PROBLEMS, _WITHIN_PROBLEM = 13_000, 0.65, 0.3
_CAPS = (30_000, 100_000) * 3


def batches(repeats: int, file: Path | None) -> Iterator[Row]:
    """Each figure is a mean over `repeats` draws from every recorded run."""
    recorded = _read(file) if file else [_made_up(seed, cap) for seed, cap in enumerate(_CAPS)]
    by_run = [
        [_over_bound(run, random.Random(f"{place} {draw}")) for draw in range(repeats)]
        for place, run in enumerate(recorded)
    ]
    in_rounds, learnt = ([fmean(draw[side] for draw in draws) for draws in by_run] for side in (0, 1))
    runs = f"{len(recorded)} {'recorded' if file else 'made-up'} runs"
    yield Row(f"{_BATCH.problems} x {_BATCH.samples} in {_BATCH.in_flight} slots, over the bound", runs)
    yield Row("  in rounds, with no earlier night", _range(in_rounds), fmean(in_rounds))
    yield ratio_at_most(
        "  longest first, after a night of other samples", _range(learnt), fmean(learnt), 1.15
    )


def _over_bound(recorded: Recorded, chance: random.Random) -> tuple[float, float]:
    """One batch's time from its first request to its last reply: alone, and after an earlier night."""
    drawn = [chance.sample(lengths, 2 * _BATCH.samples) for lengths in recorded]
    earlier, tonight = ([lengths[night::2] for lengths in drawn] for night in (0, 1))
    bound = max(max(map(max, tonight)), sum(map(sum, tonight)) / _BATCH.in_flight)
    work = replace(_BATCH, tokens=tonight, token_seconds=_BOUND_SECONDS / bound)
    with scratch() as folder:
        trial_in(folder, aimo, replace(_BATCH, tokens=earlier))
        (folder / RUN).rename(folder / "earlier")
        learnt = trial_in(folder, aimo, work)
    return trial(aimo, work).server.busy_seconds / _BOUND_SECONDS, learnt.server.busy_seconds / _BOUND_SECONDS


def _read(file: Path) -> list[Recorded]:
    try:
        runs = [json.loads(line)["problems"][: _BATCH.problems] for line in file.read_text().splitlines()]
        recorded = [[[max(1, int(count)) for count in own["tokens"]] for own in run] for run in runs]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise BenchmarkError(f"Cannot read lengths from {file}: {error!r}") from None
    if not recorded or any(
        len(r) < _BATCH.problems or min(map(len, r)) < 2 * _BATCH.samples for r in recorded
    ):
        raise BenchmarkError(
            f"Each line of {file} needs {_BATCH.problems} problems of {2 * _BATCH.samples} lengths."
        )
    return [*recorded]


def _made_up(seed: int, cap: int) -> Recorded:
    chance = random.Random(seed)
    typical = [_TYPICAL_TOKENS * chance.lognormvariate(0, _BETWEEN_PROBLEMS) for _ in range(_BATCH.problems)]
    return [
        [min(cap, round(own * chance.lognormvariate(0, _WITHIN_PROBLEM))) for _ in range(80)]
        for own in typical
    ]


def _range(ratios: Sequence[float]) -> str:
    return f"{min(ratios):.2f} to {max(ratios):.2f}"
