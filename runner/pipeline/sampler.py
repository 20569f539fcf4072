"""The sampling stage: workers that each take the schedule's next sample and see its attempt through."""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup

from runner.core.errors import Halt, ProviderError, SandboxError
from runner.pipeline.aggregator import Aggregator
from runner.pipeline.attempt.attempt import Attempt, Job
from runner.pipeline.attempt.toolbox import Toolbox
from runner.pipeline.schedule import Schedule
from runner.pipeline.workers import WorkerShare
from runner.runs.entries import Replied
from runner.sandbox.base import Sandbox
from runner.traffic.dispatch import Dispatcher


@dataclass
class _Turn:
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    ended: anyio.Event = field(default_factory=anyio.Event)
    result: Replied | Halt | ProviderError | None = None
    is_awaited: bool = True


class Stragglers:
    """Requests that are left to finish when their time is up.

    A cancelled request gives no sample, and counts against a cost cap at its whole reservation. One that
    finishes gives a sample, and counts at its cost.
    """

    def __init__(
        self, tasks: TaskGroup, dispatcher: Dispatcher, on_late: Callable[[int, Replied], None]
    ) -> None:
        """They live in `tasks`. `on_late` gets each last reply that its attempt no longer waited for."""
        self._tasks, self._dispatcher, self._on_late = tasks, dispatcher, on_late
        self._turns: dict[int, _Turn] = {}

    def __contains__(self, slot: int) -> bool:
        return slot in self._turns

    async def ended(self, slot: int | None = None) -> None:
        """Wait for this slot's, or for all."""
        for turn in [turn for own, turn in self._turns.items() if slot in (own, None)]:
            await turn.ended.wait()

    async def take_turn(self, job: Job, ask: Callable[[], Awaitable[Replied]]) -> Replied:
        """The same as `await ask()`, but cancelling it does not cancel a request that has been sent."""
        turn = self._turns[job.slot] = _Turn()
        self._tasks.start_soon(self._see_through, job, turn, ask)
        try:
            await turn.ended.wait()
        except anyio.get_cancelled_exc_class():
            turn.is_awaited = False
            if turn.ended.is_set():
                self._hand_in(job, turn)
            elif not self._dispatcher.let_finish(job.problem_id, job.sample):
                turn.scope.cancel()
            raise
        if turn.result is None:
            await anyio.lowlevel.checkpoint()  # whatever cancelled it usually cancels its attempt too
            raise Halt("a request was cancelled", bad_input=False, reason="interrupted")
        if not isinstance(turn.result, Replied):
            raise turn.result
        return turn.result

    async def _see_through(self, job: Job, turn: _Turn, ask: Callable[[], Awaitable[Replied]]) -> None:
        try:
            with turn.scope:
                if turn.is_awaited:
                    turn.result = await ask()
        except (Halt, ProviderError) as error:
            turn.result = error
        finally:
            del self._turns[job.slot]
            turn.ended.set()
        if not turn.is_awaited:
            self._hand_in(job, turn)

    def _hand_in(self, job: Job, turn: _Turn) -> None:
        if isinstance(turn.result, Replied) and turn.result.ending:
            self._on_late(job.slot, turn.result)


class Sampler:
    def __init__(
        self,
        aggregator: Aggregator,
        schedule: Schedule,
        dispatcher: Dispatcher,
        sandbox: Sandbox | None,
        on_reply: Callable[[int, Replied], None],
    ) -> None:
        self._aggregator, self._schedule, self._dispatcher = aggregator, schedule, dispatcher
        self._run, self._sandbox, self._on_reply = aggregator.run, sandbox, on_reply
        self._attempts: dict[int, anyio.CancelScope | None] = {}
        self._changed: anyio.Event | None = None
        self.stragglers: Stragglers | None = None  # without them, a request is cancelled with its attempt

    def look_again(self) -> None:
        """Wake the hiring loop: the schedule may have more to take, or nothing more to wait for."""
        if self._changed:
            self._changed.set()

    def cancel(self, slot: int) -> None:
        if scope := self._attempts.get(slot):
            scope.cancel()

    async def run(self, share: WorkerShare) -> None:
        async with anyio.create_task_group() as tasks:
            if self._schedule.deadline is not None:
                tasks.start_soon(self._cancel_overstayers, self._schedule.deadline - anyio.current_time())
            while not self._dispatcher.halted and self._schedule.begin_pass():
                await self._one_pass(share)
            if self.stragglers and self._dispatcher.halted:
                await self.stragglers.ended()
            tasks.cancel_scope.cancel()

    async def _cancel_overstayers(self, seconds_left: float) -> None:
        while True:
            await anyio.sleep(min(max(seconds_left / 200, 0.01), 1.0))
            for slot in self._schedule.take_overstayers():
                self.cancel(slot)

    async def _one_pass(self, share: WorkerShare) -> None:
        async with anyio.create_task_group() as tasks:
            while await self._more_to_take():
                with anyio.CancelScope() as hiring:
                    while True:
                        await share.hire()
                        tasks.start_soon(self._work, share, hiring)

    async def _more_to_take(self) -> bool:
        while self._schedule.all_taken and (self._attempts or self._schedule.awaits_checks):
            self._changed = anyio.Event()
            await self._changed.wait()
        return not self._schedule.all_taken and not self._dispatcher.halted

    async def _work(self, share: WorkerShare, hiring: anyio.CancelScope) -> None:
        try:
            while not self._dispatcher.halted and (slot := self._schedule.take()) is not None:
                if self._schedule.all_taken:
                    hiring.cancel()
                await self._take(self._aggregator.job(slot))
                # No new job until this reply is written, so a kill costs each worker one request at most.
                await self._aggregator.flushed()
                if share.is_excessive:
                    return
            hiring.cancel()
        finally:
            share.release()

    async def _take(self, job: Job) -> None:
        reply = None
        try:
            # A scope costs a fiftieth of a plain sample's time.
            with anyio.CancelScope() if self._schedule.may_cancel else nullcontext() as scope:
                self._attempts[job.slot] = scope
                reply = await self._attempt(job)
        except Halt as halt:
            self._dispatcher.halt(halt)
        except (ProviderError, SandboxError) as error:
            if self._run.ledger.standings[job.slot].is_open:
                self._aggregator.fail(job, error)
        finally:
            del self._attempts[job.slot]
            self._schedule.ended(job.slot, finished=reply is not None)
            self.look_again()
        if reply:
            self._on_reply(job.slot, reply)

    async def _attempt(self, job: Job) -> Replied | None:
        """The sample's last reply. None if a request that was left to finish has ended it."""
        aggregator, run = self._aggregator, self._run
        if self.stragglers and job.slot in self.stragglers:
            self._schedule.started(job.slot)
            await self.stragglers.ended(job.slot)
            if not run.ledger.standings[job.slot].is_open:
                return None
        attempt = Attempt(job, run.lock.prompt, run.settings)
        if offsets := run.ledger.turn_offsets.get(job.slot):
            for entry in await aggregator.writer.read_back(offsets):
                attempt.absorb(entry)
        ask = partial(self._ask, attempt)
        toolbox = None
        try:
            while True:
                if calls := attempt.unanswered_calls:
                    toolbox = toolbox or Toolbox(run.settings, self._sandbox, attempt.cells)
                    ran = attempt.tools_entry(await toolbox.run(calls))
                    aggregator.record(ran)
                    attempt.absorb(ran)
                reply = await (self.stragglers.take_turn(job, ask) if self.stragglers else ask())
                if reply.ending:
                    return reply
                attempt.absorb(reply)
                await aggregator.flushed()
        finally:
            if toolbox:
                await toolbox.aclose()

    async def _ask(self, attempt: Attempt) -> Replied:
        """One turn, with its reply recorded."""
        on_start = partial(self._schedule.started, attempt.job.slot)
        paid = await self._dispatcher.send(attempt.request(), on_start)
        reply = attempt.reply_entry(paid.completion, paid.cost, paid.tried)
        if reply.ending:
            self._aggregator.conclude(attempt.job, reply)
        else:
            self._aggregator.record(reply)
        return reply
