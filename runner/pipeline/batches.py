"""The sampling stage through a provider's batch API.

The intent is journalled before a batch is submitted and its id after, so whenever a kill comes,
a restart finds the batch and does not pay for it again.
"""

import math
import secrets
import time
from collections.abc import Callable, Iterator
from functools import partial

import anyio

from runner.core.errors import Halt, ProviderError
from runner.core.records import Completion
from runner.pipeline.aggregator import Aggregator
from runner.pipeline.attempt.attempt import Attempt
from runner.pipeline.schedule import Schedule
from runner.providers.batch.base import BatchApi, BatchFailed, QueueFull
from runner.providers.prices import reply_cost
from runner.runs.entries import BatchClosed, BatchPlanned, BatchSubmitted, Released, Replied, Reserved
from runner.runs.ledger import OpenBatch
from runner.traffic.dispatch import Dispatcher

FIRST_POLL_SECONDS = 0.25
LONGEST_POLL_SECONDS = 60.0
# A batch's entries are in memory until it is submitted.
MAX_BATCH_BYTES = 64 * 2**20
# A provider's listing may lag behind a submission, and a batch that is not found is sent again.
LISTING_LAG_SECONDS = 3.0
# No provider keeps a batch's results for longer.
RETENTION_DAYS = 45
_RESULTS_PER_FLUSH = 256
_LONE_REFUSALS = 3  # another's batch may end between a refusal and our look at the queue


class BatchSampler:
    def __init__(
        self,
        aggregator: Aggregator,
        schedule: Schedule,
        api: BatchApi,
        dispatcher: Dispatcher,
        on_reply: Callable[[int, Replied], None],
    ) -> None:
        self._aggregator, self._api, self._dispatcher, self._on_reply = aggregator, api, dispatcher, on_reply
        self._ledger, self._schedule, self._terms = aggregator.ledger, schedule, dispatcher.terms
        self._tries = bytearray(len(self._ledger.standings))
        self._most_tries = min(self._terms.max_attempts, 255)  # as many as a byte counts
        self._held: dict[int, float] = {}  # reservations that this process made
        self._most_queued = math.inf  # items in all open batches, once the provider's queue has been full
        self._refused: dict[str, QueueFull] = {}  # by token, in this round
        self._lone_refusals = 0

    async def run(self) -> None:
        try:
            await self._submit_and_follow()
        finally:
            # Nothing here will settle these now, and others that share the cap would wait for ever.
            for amount in self._held.values():
                self._terms.settle(amount, None)

    async def _submit_and_follow(self) -> None:
        while not self._dispatcher.halted and (
            self._ledger.batches or next(self._wanted(), None) is not None
        ):
            try:
                await self._submit_what_fits()
            except Halt as halt:
                self._dispatcher.halt(halt)
            # Also after a halt: what was submitted is paid for.
            sizes = self._open_sizes()
            async with anyio.create_task_group() as tasks:
                for batch in list(self._ledger.batches.values()):
                    tasks.start_soon(self._follow, batch)
            try:
                await self._fit_to_queue(sizes)
            except (ProviderError, Halt) as error:
                self._dispatcher.halt(_as_halt(error, "the provider's queue has no room"))

    def _open_sizes(self) -> dict[str, int]:
        return {token: len(batch.plan.items) for token, batch in self._ledger.batches.items()}

    async def _fit_to_queue(self, sizes: dict[str, int]) -> None:
        """Size the next round by how the batches of the last one fared."""
        refused, self._refused = self._refused, {}
        if not refused:
            self._most_queued *= 2  # others may have left the queue, and a refusal costs nothing
            self._lone_refusals = 0
            return
        taken = sum(size for token, size in sizes.items() if token not in refused)
        self._most_queued = max(taken, max(sizes[token] for token in refused) // 2)
        if not self._most_queued:
            await self._wait_for_room(next(iter(refused.values())))

    async def _wait_for_room(self, refusal: QueueFull) -> None:
        """Not even one item fits, so the queue is held by other runs, or else can never take it."""
        ahead = await self._dispatcher.retrying(refusal.open_batches)
        self._lone_refusals = 0 if ahead else self._lone_refusals + 1
        if self._lone_refusals >= _LONE_REFUSALS:
            raise Halt(f"it refuses a single item while no batch is open: {refusal}", bad_input=True)
        self._most_queued = math.inf if ahead else 1
        for pause in _poll_pauses():
            await anyio.sleep(pause)
            if not ahead or self._dispatcher.halted:
                return
            if ahead - await self._dispatcher.retrying(refusal.open_batches):
                return

    def _slots(self, plan: BatchPlanned) -> dict[str, int]:
        slots = ((position, self._ledger.slot(*item)) for position, item in enumerate(plan.items))
        return {f"{plan.token}-{position}": slot for position, slot in slots if slot is not None}

    def _wanted(self) -> Iterator[int]:
        submitted = {
            slot for batch in self._ledger.batches.values() for slot in self._slots(batch.plan).values()
        }
        slots = self._schedule.open_slots()
        return (s for s in slots if s not in submitted and self._tries[s] < self._most_tries)

    def _attempt(self, slot: int) -> Attempt:
        run = self._aggregator.run
        return Attempt(self._aggregator.job(slot), run.lock.prompt, run.settings)

    async def _submit_what_fits(self) -> None:
        while not self._dispatcher.halted:
            token = f"aimo{secrets.token_hex(8)}"
            entries = await self._fill(token)
            if not entries:
                return
            items = tuple((job.key, job.sample) for job in map(self._aggregator.job, entries))
            self._aggregator.record(BatchPlanned(token=token, time=time.time(), items=items))
            await self._aggregator.flushed()
            await self._submit(self._ledger.batches[token], list(entries.values()))

    async def _fill(self, token: str) -> dict[int, bytes]:
        """As many entries as one batch, the provider's queue and the cost cap allow, by slot."""
        entries: dict[int, bytes] = {}
        room = min(self._api.max_bytes, MAX_BATCH_BYTES)
        budget = self._terms.budget
        most = min(self._api.max_items, self._most_queued - sum(self._open_sizes().values()))
        for slot in self._wanted():
            if len(entries) >= most:
                break
            attempt = self._attempt(slot)
            request = attempt.request()
            try:
                entry = self._api.entry(f"{token}-{len(entries)}", request)
            except ProviderError as error:
                self._take(slot, error)
                continue
            room -= len(entry)
            if entries and room < 0:
                break
            if budget.cap is not None and (amount := self._terms.ceiling(request)) is not None:
                if not budget.try_reserve(amount):
                    if entries or self._ledger.batches:
                        break  # room may come free as these settle
                    await budget.reserve(amount)
                self._held[slot] = amount
                self._aggregator.record(Reserved(**attempt.job.address, amount=amount))
            entries[slot] = entry
        return entries

    async def _submit(self, batch: OpenBatch, entries: list[bytes]) -> None:
        unsure = False

        async def submit_once() -> str:
            nonlocal unsure
            if unsure and (found := await self._find(batch)):
                return found
            unsure = False
            try:
                return await self._api.submit(batch.plan.token, entries)
            except ProviderError as error:
                unsure = error.maybe_billed or error.fault == "transient"
                raise

        try:
            batch_id = await self._dispatcher.retrying(submit_once)
        except (ProviderError, Halt) as error:
            if not unsure:
                self._close(batch, lost=False)
            raise _as_halt(error, "a batch could not be submitted") from None
        self._aggregator.record(BatchSubmitted(token=batch.plan.token, batch_id=batch_id))
        await self._aggregator.flushed()

    async def _find(self, batch: OpenBatch) -> str | None:
        plan = batch.plan
        item_ids = [f"{plan.token}-{position}" for position in range(len(plan.items))]
        await anyio.sleep(LISTING_LAG_SECONDS)
        for pause in _poll_pauses():
            try:
                return await self._api.find(plan.token, plan.time, item_ids)
            except ProviderError as error:
                if error.fault != "transient" or error.retry_after is None:
                    raise
            await anyio.sleep(pause)  # it cannot be told until a candidate batch has ended
        raise AssertionError("the pauses never end")

    async def _follow(self, batch: OpenBatch) -> None:
        retrying = self._dispatcher.retrying
        try:
            batch_id = batch.batch_id or await retrying(partial(self._find, batch))
            if batch_id is None:
                return self._close(batch, lost=False)
            if batch.batch_id is None:
                self._aggregator.record(BatchSubmitted(token=batch.plan.token, batch_id=batch_id))
            for pause in _poll_pauses():
                if await retrying(partial(self._api.finished, batch_id)):
                    break
                await anyio.sleep(pause)
            waiting = {
                item: s for item, s in self._slots(batch.plan).items() if self._ledger.standings[s].is_open
            }
            await retrying(partial(self._collect, batch, batch_id, waiting))
            if batch.plan.token in self._refused:
                return None
            for slot in waiting.values():
                self._take(slot, ProviderError("transient", "the batch ended with no result for this sample"))
            self._close(batch, lost=True)
        except (ProviderError, Halt) as error:
            what = f"batch {batch.batch_id or batch.plan.token} could not be collected"
            if (
                batch.plan.token in self._ledger.batches
                and time.time() - batch.plan.time > RETENTION_DAYS * 86_400
            ):
                self._close(batch, lost=True)
                what += " and is too old to be kept, so continuing the run sends it again"
            self._dispatcher.halt(_as_halt(error, what))

    async def _collect(self, batch: OpenBatch, batch_id: str, waiting: dict[str, int]) -> None:
        try:
            async for item_id, result in self._api.results(batch_id):
                if (slot := waiting.pop(item_id, None)) is not None:
                    self._take(slot, result)
                    if len(waiting) % _RESULTS_PER_FLUSH == 0:
                        await self._aggregator.flushed()
        except BatchFailed as error:
            self._close(batch, lost=False)
            if not isinstance(error, QueueFull):
                raise
            self._refused[batch.plan.token] = error

    def _take(self, slot: int, result: Completion | ProviderError) -> None:
        attempt = self._attempt(slot)
        if isinstance(result, ProviderError):
            self._release(slot, lost=result.maybe_billed)
            self._tries[slot] = self._most_tries if result.fault == "rejected" else self._tries[slot] + 1
            if self._tries[slot] >= self._most_tries:
                self._aggregator.fail(attempt.job, result)
            return
        cost = reply_cost(result, self._terms.price)
        self._settle(slot, cost)
        reply = attempt.reply_entry(result, cost, None)
        self._aggregator.conclude(attempt.job, reply)
        self._on_reply(slot, reply)

    def _settle(self, slot: int, cost: float | None) -> None:
        if slot in self._held:
            self._terms.settle(self._held.pop(slot), cost)
        elif cost is not None:  # a reservation of an earlier process was counted as unsettled at the start
            self._terms.budget.charge(cost, -self._ledger.reserved.get(slot, 0.0))

    def _release(self, slot: int, *, lost: bool) -> None:
        if (reserved := self._ledger.reserved.get(slot)) is not None:
            self._settle(slot, None if lost else 0.0)
            self._aggregator.record(
                Released(**self._aggregator.job(slot).address, lost=reserved if lost else 0.0)
            )

    def _close(self, batch: OpenBatch, *, lost: bool) -> None:
        for slot in self._slots(batch.plan).values():
            self._release(slot, lost=lost)
        self._aggregator.record(BatchClosed(token=batch.plan.token))


def _poll_pauses() -> Iterator[float]:
    pause = FIRST_POLL_SECONDS
    while True:
        yield pause
        pause = min(pause * 1.5, LONGEST_POLL_SECONDS)


def _as_halt(error: ProviderError | Halt, what: str) -> Halt:
    bad_input = error.bad_input if isinstance(error, Halt) else error.fault == "rejected"
    return Halt(f"{what}: {error}", bad_input=bad_input)
