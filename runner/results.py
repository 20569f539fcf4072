"""The shape of results.json, and of the object that the library returns."""

from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Struct

from runner.formats import RESULTS_FIELDS_1
from runner.records import CheckStatus, Outcome


class SampleResult(Struct, frozen=True, gc=False, omit_defaults=True):
    answer: int | None
    outcome: Outcome
    check: CheckStatus | None
    rule: str | None  # the extraction rule that read the reply
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None
    error: str | None = None  # why it failed


class ProblemResult(Struct, frozen=True):
    task_id: str
    expected: int | list[int] | None
    answer: int | None
    passed: bool
    samples: list[SampleResult]


class Results(Struct, frozen=True, kw_only=True):
    format: int
    benchmark: str
    model: str
    rules: str
    rules_reason: str
    extract: str
    select: str
    complete: bool
    total: int
    passed: int
    pass_rate: float | None
    bounds: list[float] | None
    metrics: dict[str, float | None]
    withheld: str | None  # why the metrics are null
    intervals: dict[str, list[float]]  # "similar_problems" and "rerun"
    outcomes: dict[str, int]
    right_after_reduction: int
    checks: dict[str, dict[str, int]]  # for each status, its "samples" and how many were "correct"
    total_cost: float | None
    unpriced_requests: int
    unsettled_cost: float | None  # the most that cut or cancelled requests may have added
    results: list[ProblemResult]


def expected_answer(golds: tuple[int, ...]) -> int | list[int] | None:
    return list(golds) if len(golds) > 1 else next(iter(golds), None)


def results_json(totals: Results, problems: Iterable[ProblemResult]) -> Iterator[bytes]:
    """results.json in pieces, a problem to a line, so that a large run is never all in memory."""
    names = RESULTS_FIELDS_1 if totals.format == 1 else totals.__struct_fields__
    fields: dict[str, object] = {name: getattr(totals, name) for name in names} | {"results": []}
    head = msgspec.json.format(msgspec.json.encode(fields))
    yield head[: head.rindex(b"]")]
    for row, problem in enumerate(problems):
        yield (b",\n    " if row else b"\n    ") + msgspec.json.encode(problem)
    yield b"\n  ]\n}\n"
