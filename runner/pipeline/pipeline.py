"""One run's stages, joined: sampling feeds verification, and both feed the aggregator."""

import math
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

import anyio

from runner.errors import Halt
from runner.pipeline.aggregator import Aggregator
from runner.pipeline.early_stop import EarlyStop
from runner.pipeline.sampling import Sampler
from runner.pipeline.verification import Verifier
from runner.providers.base import Provider
from runner.runs import Run
from runner.sandbox.base import Sandbox
from runner.store.entries import Checked, Replied, Started
from runner.store.identity import scoring_hash
from runner.traffic.dispatch import Dispatcher, Terms
from runner.traffic.quota import Quota
from runner.version import VERSION

if TYPE_CHECKING:
    from runner.providers.batch.base import BatchApi

# An attempt keeps a Python process while it waits for the model, so their number has a bound of its own.
MAX_TOOL_ATTEMPTS = 256
# With very many slots, the wait for the journal would leave some idle, so spare workers take those.
_SLOTS_WITHOUT_SPARES = 256
_SLOTS_PER_SPARE = 8
_NO_LOG_PROBABILITIES = (
    "select = confidence needs token log-probabilities, and this server sent none; "
    "continue the run with --select verified or majority"
)


@dataclass(frozen=True)
class Means:
    """What a run works with. A sweep's runs share some of these."""

    provider: Provider
    quota: Quota
    terms: Terms
    sandbox: Sandbox | None
    batch_api: "BatchApi | None" = None


class Pipeline:
    def __init__(self, run: Run, means: Means) -> None:
        self.run, self._means = run, means
        self.aggregator = Aggregator(run)
        self.dispatcher = Dispatcher(means.provider, means.quota, means.terms, self.aggregator)
        self._sampler = Sampler(self.aggregator, self.dispatcher, means.sandbox, self._on_reply)
        self._verifier = means.sandbox and Verifier(self.aggregator, means.sandbox, self._on_settled)
        self._early_stop = EarlyStop(run.ledger, run.settings) if run.settings.stops_early else None
        # The queue holds slot numbers and has room for them all, so a slow check never holds up a worker.
        self._checks_in, self._checks_out = anyio.create_memory_object_stream[int](len(run.ledger.standings))
        self.halt: Halt | None = None
        self.ended = False

    @property
    def in_flight(self) -> int:
        return self.dispatcher.in_flight + sum(
            len(batch.plan.items) for batch in self.run.ledger.batches.values()
        )

    async def work(self) -> None:
        """Take every open sample. However this ends, what was received is written first."""
        aggregator, concurrency = self.aggregator, self.run.settings.concurrency
        damaged = tuple(self.run.damaged_lines)
        aggregator.record(
            Started(
                time=time.time(),
                version=VERSION,
                concurrency=concurrency,
                scoring=scoring_hash(self.run.settings),
                damaged_lines=damaged,
            )
        )
        aggregator.count_outcomes()
        with self._checks_in, self._checks_out:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(aggregator.writer.run)
                try:
                    await self._stages()
                finally:
                    aggregator.writer.close()
                    self.ended = True

    async def _stages(self) -> None:
        limit = self.run.settings.time_limit
        deadline = None if limit is None else anyio.current_time() + limit
        for slot in self.run.ledger.due_checks:
            self._checks_in.send_nowait(slot)
        for row in range(len(self.run.problems)):
            self._stop_if_decided(row)
        with anyio.CancelScope(deadline=deadline or math.inf) as clock:
            async with anyio.create_task_group() as tasks:
                if self._verifier:
                    tasks.start_soon(self._verifier.run, self._checks_out)
                with self._checks_in:
                    await self._sample(deadline)
        self.halt = self.halt or self._sampler.halt
        if clock.cancelled_caught and not self.halt:
            self._close_at_deadline()
        if self._verifier and self._verifier.error and not self.halt:
            self.halt = Halt(self._verifier.error, bad_input=False)

    async def _sample(self, deadline: float | None) -> None:
        means, settings = self._means, self.run.settings
        if means.batch_api:
            from runner.pipeline.batches import BatchSampler

            batches = BatchSampler(
                self.aggregator, means.batch_api, self.dispatcher, means.terms, self._on_reply
            )
            await batches.run()
            self.halt = self.halt or batches.halt
            return
        slots = means.quota.ceiling
        workers = slots + max(0, slots - _SLOTS_WITHOUT_SPARES) // _SLOTS_PER_SPARE
        if settings.tools:
            # While some attempts run code, others keep the provider's slots full.
            workers = max(settings.concurrency or 0, min(2 * slots, MAX_TOOL_ATTEMPTS))
        await self._sampler.run(workers, deadline)

    def _on_reply(self, slot: int, reply: Replied) -> None:
        completion = reply.completion
        if self.run.settings.needs_logprobs and completion.text and completion.entropy is None:
            self.halt = Halt(_NO_LOG_PROBABILITIES, bad_input=True)
            self.dispatcher.halt(self.halt)
        if slot in self.run.ledger.due_checks:
            self._checks_in.send_nowait(slot)
        else:
            self._on_settled(slot)

    def _on_settled(self, slot: int) -> None:
        self._stop_if_decided(slot // self.run.ledger.samples)

    def _stop_if_decided(self, row: int) -> None:
        for slot in self._early_stop.unneeded(row) if self._early_stop else ():
            self.aggregator.skip(slot, "early stop")
            self._sampler.cancel(slot)

    def _close_at_deadline(self) -> None:
        """A sample that is missing for want of a provider, not of time, must not pass for skipped."""
        aggregator, ledger = self.aggregator, self.run.ledger
        if self.dispatcher.failing or (self.dispatcher.last_error and not ledger.totals.replies):
            message = f"the time limit came while requests were failing: {self.dispatcher.last_error}"
            self.halt = Halt(message, bad_input=False)
            return
        for slot, standing in enumerate(ledger.standings):
            if standing.state == "pending":
                job = aggregator.job(slot)
                if error := self.dispatcher.setbacks.get((job.problem_id, job.sample)):
                    aggregator.fail(job, error)
                else:
                    aggregator.skip(slot, "time limit")
            elif standing.check_due and standing.checked_answer is not None:
                aggregator.record(
                    Checked(**aggregator.job(slot).address, answer=standing.checked_answer, status=None)
                )
