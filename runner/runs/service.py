"""How a host served a run: its errors, speed and price, from the tries in the journal."""

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec import Struct

from runner.core.records import Completion, Try
from runner.runs.entries import Released, Replied
from runner.scoring.metrics import Range, wilson
from runner.scoring.quantiles import Quantiles

if TYPE_CHECKING:
    from runner.runs.run import Run

# A reply that arrives faster than this came in one piece, and shows nothing of the rate it was written at.
_SHORTEST_STREAM_SECONDS = 0.02


class Spread(Struct, frozen=True):
    p50: float
    p95: float

    @classmethod
    def of(cls, values: Quantiles) -> "Spread | None":
        return cls(values.at(0.5), values.at(0.95)) if values else None


class Service(Struct, frozen=True):
    """A host's service figures. None is unknown."""

    tries: int | None = None
    errors: dict[str, int] | None = None  # by kind; a try that we cancelled is no error
    fault_rate: float | None = None  # leaves out rate limits, which our own pace provokes
    limited_rate: float | None = None  # the share of tries that met a rate limit
    first_token_seconds: Spread | None = None
    tokens_per_second: Spread | None = None
    seconds: Spread | None = None  # of a reply
    sample_seconds: Spread | None = None  # of all the replies of a sample
    concurrency: Spread | None = None
    cost_per_correct: float | None = None


@dataclass(frozen=True)
class Measures:
    """The service figures, with what a recommendation or a plot needs besides."""

    service: Service
    cost_range: Range | None  # of a correct sample, up to all of the unsettled cost
    fault_range: Range | None  # 95%
    sample_seconds: Quantiles
    sample_tokens: Quantiles
    replied: int  # samples with a reply
    cost_per_sample: float | None
    has_false_counts: bool  # whether some reply's count of tokens cannot be true


def measure(run: "Run") -> Measures:
    tries, ledger, tokens = _Tries(), run.ledger, Quantiles()
    has_false_counts, is_timed = False, not run.lock.is_replay
    for _, entry in run.sample_entries(discarded=True):
        if isinstance(entry, Replied):
            has_false_counts |= entry.completion.believed() is not entry.completion
        if isinstance(entry, Replied | Released) and entry.tried:
            tries.add(entry.tried, entry.completion if isinstance(entry, Replied) else None)
        if isinstance(entry, Replied) and is_timed:
            tries.add_turn(entry)
    replied = sum(map(ledger.has_reply, range(len(ledger.standings))))
    for spend in map(ledger.spend, range(len(ledger.standings))):
        if spend.output_tokens is not None:
            tokens.add(spend.output_tokens)
    errors = {kind: count for kind, count in sorted(tries.ends.items()) if kind not in ("ok", "cancelled")}
    faults = sum(errors.values()) - tries.ends["rate_limit"]
    judged = faults + tries.ends["ok"]
    totals, correct = run.totals, run.totals.outcomes.get("correct")
    cost = (
        None
        if totals.total_cost is None or totals.unpriced_requests
        else totals.total_cost - ledger.cost_ahead
    )
    each = (
        (cost / correct, (cost + (totals.unsettled_cost or 0)) / correct)
        if cost is not None and correct
        else None
    )
    service = Service(
        tries=tries.ends.total() or None,
        errors=errors if tries.ends else None,
        fault_rate=faults / judged if judged else None,
        limited_rate=tries.ends["rate_limit"] / tries.ends.total() if tries.ends else None,
        first_token_seconds=Spread.of(tries.first_tokens),
        # Where most replies come in one piece, the few that do not are no measure of the host.
        tokens_per_second=Spread.of(tries.rates) if 2 * len(tries.rates) >= len(tries.first_tokens) else None,
        seconds=Spread.of(tries.seconds),
        sample_seconds=Spread.of(tries.samples),
        concurrency=Spread.of(tries.in_flight),
        cost_per_correct=each[0] if each else None,
    )
    fault_range = wilson(faults / judged, judged) if judged else None
    per_sample = cost / replied if cost is not None and replied else None
    return Measures(service, each, fault_range, tries.samples, tokens, replied, per_sample, has_false_counts)


class _Tries:
    def __init__(self) -> None:
        self.ends: Counter[str] = Counter()
        self.in_flight, self.seconds, self.samples, self.first_tokens, self.rates = (
            Quantiles() for _ in range(5)
        )
        self._unfinished: dict[tuple[str, int], float] = {}

    def add(self, tried: Try, reply: Completion | None) -> None:
        self.ends[tried.error or "ok"] += 1
        self.in_flight.add(tried.in_flight)
        if reply is None or tried.error:
            return
        seconds = _reply_seconds(tried)
        self.seconds.add(seconds)
        if tried.first_token is not None:
            self.first_tokens.add(tried.first_token)
            streaming = seconds - tried.first_token
            if streaming >= _SHORTEST_STREAM_SECONDS and (tokens := _streamed_tokens(reply)) > 0:
                self.rates.add(tokens / streaming)

    def add_turn(self, reply: Replied) -> None:
        sample = reply.key, reply.sample
        seconds = self._unfinished.pop(sample, 0.0) + (
            _reply_seconds(reply.tried) if reply.tried else reply.seconds
        )
        if not reply.ending:
            self._unfinished[sample] = seconds
        elif seconds:  # a batch's replies are not timed
            self.samples.add(seconds)


def _reply_seconds(tried: Try) -> float:
    """A reply's duration, less our last pause in reading it. The pace of its bytes says when it ended."""
    if not tried.read_lag or not tried.bytes_before_lag or tried.first_token is None:
        return tried.seconds
    until_pause = max(0.0, tried.seconds - tried.read_lag - tried.first_token)
    return min(tried.seconds, tried.first_token + until_pause * tried.output_bytes / tried.bytes_before_lag)


def _streamed_tokens(reply: Completion) -> int:
    """The tokens after the first that we saw. Reasoning that is counted but not sent came before it."""
    if reply.usage is None:
        return 0
    unsent = 0 if reply.reasoning or "think>" in reply.text else reply.usage.reasoning or 0
    return (reply.usage.output or 0) - unsent
