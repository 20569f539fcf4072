"""What a journal adds up to. Live runs, continued runs and rescores all build it the same way."""

import math
from array import array
from collections import Counter
from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from runner.core.errors import InputError
from runner.core.records import Reading, Spend, Standing, Usage
from runner.runs.entries import (
    BatchClosed,
    BatchEntry,
    BatchPlanned,
    Checked,
    Entry,
    Failed,
    Released,
    Reopened,
    Replied,
    Reserved,
    SampleEntry,
    Skipped,
    Started,
    Stopped,
    ToolsRan,
)

MAX_SLOTS = 10_000_000
PENDING = Standing("pending")
_NO_USAGE = Usage()
_NO_SPEND = Spend()
_INPUT, _OUTPUT, _REASONING, _COST, _SECONDS, _COLUMNS = range(6)
# Money is summed in whole units, so that a total does not depend on the order of the replies.
_UNITS_PER_DOLLAR = 10**12


def check_size(problems: int, samples: int) -> None:
    if problems * samples > MAX_SLOTS:
        raise InputError(f"samples: {problems:,} × {samples:,} is past the limit of {MAX_SLOTS:,} a run")


class OpenBatch(Struct):
    plan: BatchPlanned
    batch_id: str | None = None


class Totals(Struct):
    """The sums over every paid reply."""

    replies: int = 0
    unpriced: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_units: int = 0
    lost_units: int = 0  # the most that requests with no known cost may have cost
    # The rest is for the cost cap, and no part of the results.
    unmeasured: int = 0  # replies with no cost to be believed, no token counts and no reservation either
    understated: float = 0.0  # what was reserved for replies that an earlier release priced by a false count
    worst_overrun: float = 0.0  # the dearest reply that cost more than its reservation


class Witness(Protocol):
    """Sees the records that the ledger takes in, so that the journal need not be read a second time."""

    def see(self, slot: int, entry: SampleEntry) -> None: ...


class Ledger:
    """One slot for each planned sample, at `row * samples + index`. Replies stay on disk.

    Numbers sit in one flat array and equal standings are shared, so a slot takes about 50 bytes.
    """

    def __init__(self, keys: Sequence[str], samples: int, witness: Witness | None = None) -> None:
        check_size(len(keys), samples)
        self.keys, self.samples, self.witness = keys, samples, witness
        self._rows = {key: row for row, key in enumerate(keys)}
        self.standings = [PENDING] * (len(keys) * samples)
        self._shared: dict[Standing, Standing] = {}
        self._numbers = array("d", [0.0]) * (len(self.standings) * _COLUMNS)
        self._has_reply = bytearray(len(self.standings))
        self._entropies = array("d")  # empty until a reply has one
        self.scoring = ""
        self.records = 0
        self.totals = Totals()
        self.reserved: dict[int, float] = {}
        self.turn_offsets: dict[int, list[int]] = {}  # the records of unfinished attempts
        self.due_checks: dict[int, int] = {}  # where each reply that awaits its check is
        self.dropped_checks: dict[int, int] = {}  # the same for checks that a time limit dropped
        self.stopped: Stopped | None = None  # None while a process works on the run, or after a kill
        self.batches: dict[str, OpenBatch] = {}
        self.reopened_at: dict[int, int] = {}  # where the attempt begins, for a sample that was drawn again
        # Replies, by what the host said of itself.
        self.reported_models: Counter[str] = Counter()
        self.upstreams: Counter[str] = Counter()
        self.fingerprints: Counter[str] = Counter()
        self.strangers: set[str] = set()  # ids of problems with replies but no slot
        # Under `until`, a run goes back to its last whole batch when the cost cap cuts the next one short.
        # That one's samples have no slots until it is begun again, but their money counts.
        self.ahead: dict[int, float] = {}  # what their replies cost, by sample index
        self._reserved_ahead: dict[tuple[str, int], float] = {}
        self._lost_ahead = 0.0
        self._has_met_cap = False

    def slot(self, key: str, sample: int) -> int | None:
        row = self._rows.get(key)
        return None if row is None or not 0 <= sample < self.samples else row * self.samples + sample

    def slots(self, row: int) -> range:
        return range(row * self.samples, (row + 1) * self.samples)

    def apply(self, entry: Entry, offset: int) -> None:
        self.records += 1
        if isinstance(entry, Started):
            self._start(entry)
        elif isinstance(entry, Stopped):
            self.stopped = entry
            self._has_met_cap |= entry.reason == "cost_cap"
        elif not isinstance(entry, SampleEntry):
            self._apply_batch(entry)
        elif (slot := self.slot(entry.key, entry.sample)) is not None:
            self._apply_to_slot(slot, entry, offset)
        elif entry.key in self._rows and entry.sample >= self.samples:
            self._apply_ahead(entry)
        elif isinstance(entry, Replied):
            self.strangers.add(entry.problem)

    def _start(self, entry: Started) -> None:
        self.stopped = None
        if entry.scoring != self.scoring:
            self.scoring = entry.scoring
            self.standings = [PENDING if s.state == "skipped" else s for s in self.standings]
        if entry.reopens_checks:
            for slot in self.dropped_checks:
                self._set(slot, replace(self.standings[slot], check_due=True))
            self.due_checks |= self.dropped_checks
            self.dropped_checks = {}

    def _apply_to_slot(self, slot: int, entry: SampleEntry, offset: int) -> None:
        standing = self.standings[slot]
        is_wanted = standing.is_open or standing.state == "skipped"  # a solver may take a skipped one again
        if self.witness and (is_wanted or isinstance(entry, Reopened)):
            self.witness.see(slot, entry)
        match entry:
            case Replied():
                self._pay(slot, entry)
                if is_wanted:
                    self._advance(slot, entry, offset)
            case ToolsRan() if is_wanted:
                self.turn_offsets.setdefault(slot, []).append(offset)
            case Checked() if (reply_at := self.due_checks.pop(slot, None)) is not None:
                if entry.status is None:
                    self.dropped_checks[slot] = reply_at
                self._set(
                    slot, replace(standing, check=entry.status, checked_answer=entry.answer, check_due=False)
                )
            case Failed() if is_wanted:
                self._set(slot, Standing("failed", note=entry.error))
            case Skipped() if standing.is_open:
                self._set(slot, Standing("skipped", note=entry.reason))
            case Reopened():
                self._reopen(slot, offset)
                self._set(slot, Standing("failed", note=entry.error))
            case Reserved():
                self._lose(self.reserved.get(slot))  # left by a kill
                self.reserved[slot] = entry.amount
            case Released():
                self.reserved.pop(slot, None)
                self._lose(entry.lost)

    def _reopen(self, slot: int, offset: int) -> None:
        """Forget a sample's attempt, but for what it cost."""
        self.reopened_at[slot] = offset
        for pending in (self.turn_offsets, self.due_checks, self.dropped_checks):
            pending.pop(slot, None)
        for column in (_INPUT, _OUTPUT, _REASONING, _SECONDS):
            self._numbers[slot * _COLUMNS + column] = 0.0
        if self._entropies:
            self._entropies[slot] = math.nan

    def _apply_ahead(self, entry: SampleEntry) -> None:
        name = entry.key, entry.sample
        match entry:
            case Replied():
                self._add_to_totals(entry, self._reserved_ahead.pop(name, None))
                self.ahead[entry.sample] = self.ahead.get(entry.sample, 0.0) + (entry.cost or 0.0)
            case Reserved():
                self._lost_ahead += self._reserved_ahead.get(name, 0.0)
                self._reserved_ahead[name] = entry.amount
            case Released():
                self._reserved_ahead.pop(name, None)
                self._lost_ahead += entry.lost or 0.0

    def _advance(self, slot: int, reply: Replied, offset: int) -> None:
        if reply.ending is None:
            self.turn_offsets.setdefault(slot, []).append(offset)
            return
        self.turn_offsets.pop(slot, None)
        reading = reply.reading or Reading()
        self._set(slot, Standing(reply.ending, reading, reply.check, reply.claimed, reply.check_due))
        if (entropy := reply.completion.entropy) is not None:
            self._entropies = self._entropies or array("d", [math.nan]) * len(self.standings)
            self._entropies[slot] = entropy
        if reply.check_due:
            self.due_checks[slot] = offset

    def _add_to_totals(self, reply: Replied, reservation: float | None) -> None:
        usage, totals = reply.completion.usage or _NO_USAGE, self.totals
        self._note_for_cap(reply, reservation)
        totals.replies += 1
        totals.input_tokens += usage.input or 0
        totals.output_tokens += usage.output or 0
        if reply.cost is None:
            totals.unpriced += 1
            self._lose(reservation)
        else:
            totals.cost_units += round(reply.cost * _UNITS_PER_DOLLAR)

    def _pay(self, slot: int, reply: Replied) -> None:
        usage = reply.completion.usage or _NO_USAGE
        self._add_to_totals(reply, self.reserved.pop(slot, None))
        if reply.completion.model:
            self.reported_models[reply.completion.model] += 1
        if reply.completion.upstream:
            self.upstreams[reply.completion.upstream] += 1
        if reply.completion.fingerprint:
            self.fingerprints[reply.completion.fingerprint] += 1
        # NaN stands for unknown, and makes unknown any sum that it enters.
        numbers, at = self._numbers, slot * _COLUMNS
        numbers[at + _INPUT] += _or_nan(usage.input)
        numbers[at + _OUTPUT] += _or_nan(usage.output)
        numbers[at + _REASONING] += _or_nan(usage.reasoning)
        numbers[at + _COST] += _or_nan(reply.cost)
        numbers[at + _SECONDS] += reply.seconds
        self._has_reply[slot] = True

    def _note_for_cap(self, reply: Replied, reservation: float | None) -> None:
        totals, believed = self.totals, reply.completion.believed()
        usage = believed.usage or _NO_USAGE
        if believed.reported_cost is None and None in (usage.input, usage.output):
            if reservation is None:
                totals.unmeasured += 1
            elif reply.cost is not None:
                totals.understated += max(0.0, reservation - reply.cost)
        if reservation and reply.cost and reply.cost > reservation:
            totals.worst_overrun = max(totals.worst_overrun, reply.cost)

    def _lose(self, amount: float | None) -> None:
        self.totals.lost_units += round((amount or 0.0) * _UNITS_PER_DOLLAR)

    def _set(self, slot: int, standing: Standing) -> None:
        self.standings[slot] = self._shared.setdefault(standing, standing)

    def _apply_batch(self, entry: BatchEntry) -> None:
        if isinstance(entry, BatchPlanned):
            self.batches[entry.token] = OpenBatch(entry)
        elif isinstance(entry, BatchClosed):
            self.batches.pop(entry.token, None)
        elif entry.token in self.batches:
            self.batches[entry.token].batch_id = entry.batch_id

    def has_reply(self, slot: int) -> bool:
        return bool(self._has_reply[slot])

    def spend(self, slot: int) -> Spend:
        if not self._has_reply[slot]:
            return _NO_SPEND
        read, written, reasoned, cost, seconds = self._numbers[slot * _COLUMNS : (slot + 1) * _COLUMNS]
        entropy = self._entropies[slot] if self._entropies else math.nan
        return Spend(
            _count(read),
            _count(written),
            _count(reasoned),
            None if math.isnan(cost) else round(cost, 12),
            seconds or None,  # replies that were imported or batched may not be timed
            None if math.isnan(entropy) else entropy,
        )

    @property
    def known_cost(self) -> float | None:
        priced = self.totals.replies > self.totals.unpriced
        return self.totals.cost_units / _UNITS_PER_DOLLAR if priced else None

    @property
    def cost_ahead(self) -> float:
        """The part of the known cost that went on samples which are not scored yet."""
        return math.fsum(self.ahead.values())

    @property
    def unsettled_cost(self) -> float:
        """The most that cut, cancelled and unanswered requests may have cost."""
        # With no stop at a cap, tries beyond the slots are those of an earlier run that had no reply.
        ahead = [self._lost_ahead, *self._reserved_ahead.values()] if self._has_met_cap else []
        held = math.fsum([*self.reserved.values(), *ahead])
        return round(self.totals.lost_units / _UNITS_PER_DOLLAR + held, 12)


def _or_nan(value: float | None) -> float:
    return math.nan if value is None else value


def _count(value: float) -> int | None:
    return int(value) if math.isfinite(value) else None
