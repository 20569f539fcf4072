"""The sampling stage: a lazy producer, a bounded queue, and workers that each see one attempt through."""

from collections.abc import Callable
from functools import partial

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream

from runner.errors import Halt, ProviderError, SandboxError
from runner.pipeline.aggregator import Aggregator
from runner.pipeline.time_share import TimeShare
from runner.sandbox.base import Sandbox
from runner.solving.attempt import Attempt, Job
from runner.solving.toolbox import Toolbox
from runner.store.entries import Replied
from runner.store.journal import read_entries_at
from runner.traffic.dispatch import Dispatcher

QUEUE_SIZE = 1024
# Workers that start together get their replies together, and then each waits while all are read.
# Starting them about as fast as replies can be read keeps them out of step.
WORKERS_AT_ONCE = 4
START_GAP_SECONDS = 0.002


class Sampler:
    def __init__(
        self,
        aggregator: Aggregator,
        dispatcher: Dispatcher,
        sandbox: Sandbox | None,
        on_reply: Callable[[int, Replied], None],
    ) -> None:
        self._aggregator, self._dispatcher, self._sandbox, self._on_reply = (
            aggregator,
            dispatcher,
            sandbox,
            on_reply,
        )
        self._run, self._settings = aggregator.run, aggregator.run.settings
        self._attempts: dict[int, anyio.CancelScope] = {}
        self._share: TimeShare | None = None
        self.halt: Halt | None = None

    def cancel(self, slot: int) -> None:
        if scope := self._attempts.get(slot):
            scope.cancel()

    async def run(self, workers: int, deadline: float | None) -> None:
        if deadline is None:
            return await self._one_pass(workers)
        while not self.halt:
            self._share = TimeShare(deadline, self._aggregator.open_slots(), self._settings.samples)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._keep_shares, self._share, (deadline - anyio.current_time()) / 200)
                await self._one_pass(workers)
                tasks.cancel_scope.cancel()
            if not self._share.put_off:
                return None

    async def _keep_shares(self, share: TimeShare, interval: float) -> None:
        while True:
            await anyio.sleep(min(max(interval, 0.01), 1.0))
            for slot in share.take_overstayers(anyio.current_time()):
                self.cancel(slot)

    async def _one_pass(self, workers: int) -> None:
        wanted = sum(standing.is_open for standing in self._run.ledger.standings)
        send, receive = anyio.create_memory_object_stream[Job](QUEUE_SIZE)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._produce, send)
            with receive:
                for started in range(1, min(workers, wanted) + 1):
                    tasks.start_soon(self._work, receive.clone())
                    if started % WORKERS_AT_ONCE == 0:
                        await anyio.sleep(START_GAP_SECONDS)

    async def _produce(self, jobs: MemoryObjectSendStream[Job]) -> None:
        with jobs:
            for slot in self._aggregator.open_slots():
                job = self._aggregator.job(slot)
                try:
                    try:
                        jobs.send_nowait(job)  # saves a trip through the event loop
                    except anyio.WouldBlock:
                        await jobs.send(job)
                except anyio.BrokenResourceError:  # every worker has halted
                    return

    async def _work(self, jobs: MemoryObjectReceiveStream[Job]) -> None:
        with jobs:
            while not self.halt:
                try:
                    try:
                        job = jobs.receive_nowait()
                    except anyio.WouldBlock:
                        job = await jobs.receive()
                except anyio.EndOfStream:
                    return
                await self._take(job)
                # No new job until this reply is written, so a kill costs each worker one request at most.
                await self._aggregator.flushed()

    async def _take(self, job: Job) -> None:
        share, reply = self._share, None
        put_off = share is not None and job.slot // self._settings.samples in share.put_off
        try:
            if self._run.ledger.standings[job.slot].is_open and not put_off:
                with anyio.CancelScope() as self._attempts[job.slot]:
                    reply = await self._attempt(job)
        except Halt as halt:
            self.halt = self.halt or halt
        except (ProviderError, SandboxError) as error:
            if self._run.ledger.standings[job.slot].is_open:
                self._aggregator.fail(job, error)
        finally:
            self._attempts.pop(job.slot, None)
            if share:
                share.end(job.slot, anyio.current_time(), finished=reply is not None)
        if reply:
            self._on_reply(job.slot, reply)

    async def _attempt(self, job: Job) -> Replied:
        aggregator, run = self._aggregator, self._run
        attempt = Attempt(job, run.lock.prompt, self._settings)
        if offsets := run.ledger.turn_offsets.get(job.slot):
            await aggregator.flushed()
            for entry in read_entries_at(run.folder, offsets):
                attempt.absorb(entry)
        on_start = partial(_note_start, self._share, job.slot) if self._share else None
        toolbox = None
        try:
            while True:
                if calls := attempt.unanswered_calls:
                    toolbox = toolbox or Toolbox(self._settings, self._sandbox, attempt.cells)
                    ran = attempt.tools_entry(await toolbox.run(calls))
                    aggregator.record(ran)
                    attempt.absorb(ran)
                paid = await self._dispatcher.send(attempt.request(), on_start)
                reply = attempt.reply_entry(paid.completion, paid.cost, paid.seconds)
                if reply.ending:
                    aggregator.conclude(job, reply)
                    return reply
                aggregator.record(reply)
                attempt.absorb(reply)
                await aggregator.flushed()
        finally:
            if toolbox:
                await toolbox.aclose()


def _note_start(share: TimeShare, slot: int) -> None:
    share.start(slot, anyio.current_time())
