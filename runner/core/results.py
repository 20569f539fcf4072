"""The shape of results.json, and of the object that the library returns."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct

from runner.core.records import Answer, CheckStatus, Outcome

BENCHMARK = "aimo3"


class SampleResult(Struct, frozen=True, gc=False, omit_defaults=True):
    answer: Answer | None
    outcome: Outcome
    check: CheckStatus | None
    rule: str | None  # the extraction rule that read the reply
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None
    error: str | None = None  # why it failed


class ProblemResult(Struct, frozen=True):
    task_id: str
    expected: Answer | list[Answer] | None
    answer: Answer | None
    passed: bool
    samples: list[SampleResult]


class Caveat(Struct, frozen=True):
    """A reason to doubt a score. docs/grading.md lists the kinds."""

    kind: str
    count: int  # the replies, tries, calls, rows or checks that showed it, whether or not they were repaired
    message: str  # what was seen, the likely cause and the remedy; plain text that stands by itself


class Served(Struct, frozen=True):
    """Replies, by what the host said of itself."""

    models: dict[str, int] = {}
    upstreams: dict[str, int] = {}
    fingerprints: dict[str, int] = {}


class Change(Struct, frozen=True):
    """One way in which a model's replies differ from those that it is held to."""

    kind: Literal["length", "prompt_tokens", "loops", "model_name", "upstream", "fingerprint"]
    message: str  # such as "replies are 38% shorter"


class Behaviour(Struct, frozen=True):
    """Whether replies look like the same model's. It says nothing of which side is better."""

    verdict: Literal["same", "changed", "unknown"]
    against: str
    length_ratio: float | None = None
    changes: tuple[Change, ...] = ()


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
    avg_bounds: list[float] | None = None  # None where the run will have no `avg`
    caveats: list[Caveat] = []  # empty for a sound run
    metrics: dict[str, float | None]
    withheld: str | None  # why the metrics are null
    intervals: dict[str, list[float]]  # "similar_problems" and "rerun"
    outcomes: dict[str, int]
    mean_output_tokens: float | None = None  # these two are over the samples that ended
    truncated_share: float | None = None
    served: Served = msgspec.field(default_factory=Served)
    right_after_reduction: int
    checks: dict[str, dict[str, int]]  # for each status, its "samples" and how many were "correct"
    total_cost: float | None
    unpriced_requests: int
    unsettled_cost: float | None  # the most that cut or cancelled requests may have added
    results: list[ProblemResult]

    def to_dict(self) -> dict[str, Any]:
        """What results.json holds."""
        fields: dict[str, Any] = msgspec.to_builtins(self)
        return fields

    def __repr__(self) -> str:
        """One line, since a notebook prints it and the samples may be thousands."""
        parts = [f"{self.passed}/{self.total} passed" if self.bounds else f"{self.total} ungraded"]
        if (avg := self.metrics.get("avg")) is not None:
            parts.append(f"avg {avg:.1%}")
        if not self.complete:
            parts.append("incomplete")
        if self.total_cost is not None:
            parts.append(f"${self.total_cost:,.4f}")
        if self.caveats:
            parts.append("caveats: " + " and ".join(caveat.kind for caveat in self.caveats))
        return f"<Results of {self.model or 'an agent'}: {', '.join(parts)}>"


def expected_answer(golds: tuple[Answer, ...]) -> Answer | list[Answer] | None:
    return list(golds) if len(golds) > 1 else next(iter(golds), None)


def results_json(totals: Results, problems: Iterable[ProblemResult]) -> Iterator[bytes]:
    """results.json in pieces, a problem to a line, so that a large run is never all in memory."""
    head = msgspec.json.format(msgspec.json.encode(totals))
    yield head[: head.rindex(b"]")]
    for row, problem in enumerate(problems):
        yield (b",\n    " if row else b"\n    ") + msgspec.json.encode(problem)
    yield b"\n  ]\n}\n"
