"""Holding a cell's results, whole or not, to what the provider scripted."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from tools.soak.nights import Cell
from tools.soak.workload import WEIGHTS, Draw, Turn, draw

_UNGRADED = ("pending", "failed", "skipped")
_TOLERANCE = 0.01  # of the samples, or under early stop of the problems, that may stay in doubt
_OWN_SLIPS = 2  # so many unclosed boxes are taken for the model's own, and get no caveat
_ROUNDING = 1e-6


class _Problem(NamedTuple):
    draws: list[Draw]
    passes: bool


@cache
def _scripted(seed: int, evening: int, cell: str, problem: int, samples: int) -> _Problem:
    draws = [draw(seed, evening, Turn(cell, problem, sample, 0)) for sample in range(samples)]
    votes: Counter[int] = Counter()
    for drawn in draws:
        if drawn.answer is not None:
            votes[drawn.answer] += WEIGHTS.get(drawn.status, 1)
    return _Problem(draws, max(votes, key=votes.get, default=None) == 0)  # a tie goes to the earliest


def _problems(seed: int, evening: int, cell: Cell, scores: dict) -> list[_Problem]:
    rows = scores["results"]
    return [_scripted(seed, evening, cell.name, int(row["task_id"]), len(row["samples"])) for row in rows]


def _true_avg(problems: list[_Problem]) -> float:
    rights = [drawn.answer == 0 for problem in problems for drawn in problem.draws]
    return sum(rights) / len(rights)


def _true_pass_rate(problems: list[_Problem]) -> float:
    return sum(problem.passes for problem in problems) / len(problems)


def _pass_rate(scores: dict) -> float | None:
    """An incomplete run's is only the count so far, and its bounds are what it claims."""
    return scores["pass_rate"] if scores["complete"] else None


def error_of(seed: int, evening: int, cell: Cell, scores: dict) -> float | None:
    """The score less the true one, by `avg` or under early stop by the vote. None if it is withheld."""
    given = _pass_rate(scores) if cell.stops_early else scores["metrics"].get("avg")
    truth = _true_pass_rate if cell.stops_early else _true_avg
    return None if given is None else given - truth(_problems(seed, evening, cell, scores))


def untruths(seed: int, evening: int, cell: Cell, scores: dict) -> Iterator[str]:
    problems, rows = _problems(seed, evening, cell, scores), scores["results"]
    samples = sum(len(problem.draws) for problem in problems)
    misread = [
        list(_misread(cell, row, problem, scores)) for row, problem in zip(rows, problems, strict=True)
    ]
    wrong_samples = [words for row in misread for words in row]
    if cell.fault and cell.stops_early:  # where a doubtful sample stands, if it could not change its vote
        loose_votes = int(_TOLERANCE * len(rows)) if scores["caveats"] else 0
    else:
        loose_votes = sum(map(bool, misread))
        if len(wrong_samples) > _tolerated(cell, scores, samples):
            yield f"script: {len(wrong_samples)} of {samples} samples are untrue. {wrong_samples[0]}"
    if not cell.stops_early:
        given = scores["avg_bounds"], scores["metrics"].get("avg")
        yield from _missed(f"avg of {cell.name}", *given, _true_avg(problems), len(wrong_samples) / samples)
    if cell.stops_when_sure:  # which may rightly settle on another answer than all the samples would
        return
    given = scores["bounds"], _pass_rate(scores)
    yield from _missed(f"vote of {cell.name}", *given, _true_pass_rate(problems), loose_votes / len(rows))
    turned = [
        row["task_id"] for row, true in zip(rows, problems, strict=True) if row["passed"] != true.passes
    ]
    if scores["complete"] and len(turned) > loose_votes:
        yield f"script: {len(turned)} votes of {cell.name} went the other way, as on problem {turned[0]}"


def _misread(cell: Cell, row: dict, problem: _Problem, scores: dict) -> Iterator[str]:
    may_lack_checks = cell.stops_early or not scores["complete"]
    for index, (sample, drawn) in enumerate(zip(row["samples"], problem.draws, strict=True)):
        if sample["outcome"] in _UNGRADED:
            if not scores["complete"] or (cell.stops_early and sample["outcome"] == "skipped"):
                continue
        elif _is_as_drawn(cell, row, sample, drawn) and (
            sample["check"] == drawn.status or (may_lack_checks and sample["check"] is None)
        ):
            continue
        yield (
            f"Sample {index} of problem {row['task_id']} in {cell.name} is {sample['outcome']} with "
            f"{sample['answer']} and check {sample['check']}, not {drawn}"
        )


def _is_as_drawn(cell: Cell, row: dict, sample: dict, drawn: Draw) -> bool:
    """One wrong answer in place of another leaves `avg` as it is, but may turn a vote."""
    if sample["outcome"] == "wrong" == drawn.outcome and not cell.has_values:
        return sample["answer"] == row["expected"] + drawn.answer
    return sample["outcome"] == drawn.outcome


def _tolerated(cell: Cell, scores: dict, samples: int) -> int:
    """How many samples may stand as their host spoiled them, by the product's documented rules."""
    if not cell.fault:
        return 0
    in_doubt = int(_TOLERANCE * samples)
    if cell.fault == "unclosed":
        return max(in_doubt, _OWN_SLIPS)
    # Until the reply that a cache repeats is in, one copy of it is as good a draw as any.
    unmatched = sum(row["samples"][0]["outcome"] in _UNGRADED for row in scores["results"])
    return (in_doubt if scores["caveats"] else 0) + (unmatched if cell.fault == "cache" else 0)


def _missed(what: str, bounds: list[float], score: float | None, truth: float, slack: float) -> Iterator[str]:
    low, high = bounds
    if not low - slack - _ROUNDING <= truth <= high + slack + _ROUNDING:
        yield f"script: the {what} is put between {low:.4f} and {high:.4f}, and is truly {truth:.4f}"
    elif score is not None and abs(score - truth) > slack + _ROUNDING:
        yield f"script: the {what} is given as {score:.4f}, and is truly {truth:.4f}"
