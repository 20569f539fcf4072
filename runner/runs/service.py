"""How a host served a run: its errors, speed and price, from the tries in the journal."""

import math
from bisect import bisect_right
from collections import Counter
from itertools import accumulate

from msgspec import Struct

from runner.core.records import Completion, Try
from runner.runs.entries import Released, Replied
from runner.runs.run import Run
from runner.scoring.metrics import Z_95, wilson

# A reply that arrives faster than this came in one piece, and shows nothing of the rate it was written at.
_SHORTEST_STREAM_SECONDS = 0.02

Range = tuple[float, float]


class Spread(Struct, frozen=True):
    p50: float
    p95: float


class Service(Struct, frozen=True):
    """None is unknown."""

    tries: int | None = None
    errors: dict[str, int] | None = None  # by kind; a try that we cancelled is no error
    fault_rate: float | None = None  # leaves out rate limits, which our own pace provokes
    first_token_seconds: Spread | None = None
    tokens_per_second: Spread | None = None
    seconds: Spread | None = None
    concurrency: Spread | None = None
    cost_per_correct: float | None = None


class Ranges(Struct, frozen=True):
    """Where the figures that a recommendation rests on may truly lie."""

    cost_per_correct: Range | None = None  # up to all of the unsettled cost
    seconds: Range | None = None  # 95%, for the median
    fault_rate: Range | None = None  # 95%


def service_figures(run: Run) -> Service:
    return measure_service(run)[0]


def measure_service(run: Run) -> tuple[Service, Ranges]:
    """Reads the journal once."""
    tries = _Tries()
    for _, entry in run.sample_entries():
        if isinstance(entry, Replied | Released) and entry.tried:
            tries.add(entry.tried, entry.completion if isinstance(entry, Replied) else None)
    cost = _cost_per_correct(run)
    errors = {kind: count for kind, count in sorted(tries.ends.items()) if kind not in ("ok", "cancelled")}
    faults = sum(errors.values()) - tries.ends["rate_limit"]
    judged = faults + tries.ends["ok"]
    service = Service(
        tries=tries.ends.total() or None,
        errors=errors if tries.ends else None,
        fault_rate=faults / judged if judged else None,
        first_token_seconds=tries.first_tokens.spread(),
        # Where most replies come in one piece, the few that do not are no measure of the host.
        tokens_per_second=tries.rates.spread() if 2 * len(tries.rates) >= len(tries.first_tokens) else None,
        seconds=tries.seconds.spread(),
        concurrency=tries.in_flight.spread(),
        cost_per_correct=cost[0] if cost else None,
    )
    return service, Ranges(
        cost, tries.seconds.median_range(), wilson(faults / judged, judged) if judged else None
    )


class _Tally:
    """Values to four significant figures, in memory that does not grow with the run."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def __len__(self) -> int:
        return self._counts.total()

    def append(self, value: float) -> None:
        self._counts[f"{value:.4g}"] += 1

    def spread(self) -> Spread | None:
        return Spread(self._quantile(0.5), self._quantile(0.95)) if self else None

    def median_range(self) -> Range | None:
        """From the order of the values alone, since durations follow no common distribution."""
        if not (size := len(self)):
            return None
        outside = math.floor((size - Z_95 * math.sqrt(size)) / 2)
        return self._ranked(outside - 1, size - outside) if outside >= 1 else (0.0, math.inf)

    def _quantile(self, share: float) -> float:
        rank = share * (len(self) - 1)
        below, above = self._ranked(math.floor(rank), math.ceil(rank))
        return round(below + (above - below) * (rank % 1), 4)

    def _ranked(self, low: int, high: int) -> Range:
        values = sorted(self._counts, key=float)
        ends = list(accumulate(self._counts[value] for value in values))
        return float(values[bisect_right(ends, low)]), float(values[bisect_right(ends, high)])


class _Tries:
    def __init__(self) -> None:
        self.ends: Counter[str] = Counter()
        self.in_flight, self.seconds, self.first_tokens, self.rates = (_Tally() for _ in range(4))

    def add(self, tried: Try, reply: Completion | None) -> None:
        self.ends[tried.error or "ok"] += 1
        self.in_flight.append(tried.in_flight)
        if reply is None or tried.error:
            return
        seconds = _reply_seconds(tried)
        self.seconds.append(seconds)
        if tried.first_token is not None:
            self.first_tokens.append(tried.first_token)
            streaming = seconds - tried.first_token
            if streaming >= _SHORTEST_STREAM_SECONDS and (tokens := _streamed_tokens(reply)) > 0:
                self.rates.append(tokens / streaming)


def _reply_seconds(tried: Try) -> float:
    """The reply ended during our last pause in reading it. The pace of its bytes until then says when."""
    if not tried.read_lag or not tried.bytes_before_lag or tried.first_token is None:
        return tried.seconds
    until_pause = max(0.0, tried.seconds - tried.read_lag - tried.first_token)
    return min(tried.seconds, tried.first_token + until_pause * tried.output_bytes / tried.bytes_before_lag)


def _streamed_tokens(reply: Completion) -> int:
    """Reasoning that a host counts but does not send was written before the first token that we saw."""
    if reply.usage is None:
        return 0
    unsent = 0 if reply.reasoning or "think>" in reply.text else reply.usage.reasoning or 0
    return (reply.usage.output or 0) - unsent


def _cost_per_correct(run: Run) -> Range | None:
    totals = run.totals
    correct = totals.outcomes.get("correct")
    if totals.total_cost is None or totals.unpriced_requests or not correct:
        return None
    cost = totals.total_cost - run.ledger.cost_ahead
    return cost / correct, (cost + (totals.unsettled_cost or 0)) / correct
