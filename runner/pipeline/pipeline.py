"""One run's stages, joined: sampling feeds verification, and both feed the aggregator."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import anyio
from anyio.abc import TaskGroup

from runner.core.errors import Halt
from runner.core.records import StopReason
from runner.core.textfiles import shortened
from runner.core.version import VERSION
from runner.pipeline.aggregator import MAX_ERROR_CHARS, Aggregator
from runner.pipeline.early_stop import EarlyStop
from runner.pipeline.redraws import Redraws
from runner.pipeline.sampler import Sampler, Stragglers
from runner.pipeline.schedule import LongestFirst, Schedule
from runner.pipeline.silence import Silence
from runner.pipeline.verification import Verifier
from runner.pipeline.workers import WorkerShare
from runner.providers.base import Provider
from runner.runs.entries import EARLY_STOP, Checked, Replied, Started, Stopped
from runner.runs.identity import scoring_hash
from runner.runs.run import Run
from runner.runs.writer import JournalWriter
from runner.sandbox.base import Sandbox
from runner.traffic.dispatch import Dispatcher, Terms
from runner.traffic.quota import Quota

if TYPE_CHECKING:
    from runner.providers.batch.base import BatchApi

_NO_LOG_PROBABILITIES = (
    "select = confidence needs token log-probabilities, and this server sent none; "
    "continue the run with --select verified or majority"
)


@dataclass(frozen=True)
class RunResources:
    """What a run works with. A sweep's runs share some of these."""

    provider: Provider
    quota: Quota
    terms: Terms
    sandbox: Sandbox | None
    batch_api: "BatchApi | None" = None
    is_frugal: bool = False  # whether to avoid cancelling requests, which a cost cap would have to write off


@dataclass(frozen=True)
class Keeper:
    """What outlasts a pipeline, so that its requests can finish after its deadline and be recorded."""

    tasks: TaskGroup
    writer: JournalWriter  # running


@dataclass(frozen=True)
class Snapshot:
    """How a run stands at one moment, for showing progress."""

    name: str
    folder: str
    state: Literal["waiting", "working", "ended", "stopped"]
    planned: int
    outcomes: Counter[str]
    share_right: float | None  # so far, with every problem weighing the same
    done_before: int  # by earlier processes
    seconds: float  # since this process began on it
    in_flight: int
    checks_due: int
    retries: int
    tokens: int
    cost: float | None
    trouble: str | None  # the last error, while requests keep failing

    @property
    def done(self) -> int:
        return self.outcomes.total()


def has_open_samples(run: Run) -> bool:
    """Whether continuing it would take any. Skipped ones are opened again once it is scored otherwise."""
    reopens = scoring_hash(run.settings) != run.ledger.scoring
    return any(s.is_open or (reopens and s.state == "skipped") for s in run.standings)


class Pipeline:
    def __init__(
        self,
        run: Run,
        resources: RunResources,
        share: WorkerShare,
        keeper: Keeper | None = None,
        lengths: Sequence[float] = (),
    ) -> None:
        """`lengths` ranks the rows, for the longest to go first. Only for a batch that is taken whole."""
        self._run, self._resources, self._share, self._keeper = run, resources, share, keeper
        self._aggregator = aggregator = Aggregator(run, keeper.writer if keeper else None)
        self._dispatcher = Dispatcher(resources.provider, resources.quota, resources.terms, aggregator)
        early_stop = EarlyStop(run, frugal=resources.is_frugal)
        self._redraws = Redraws(run)
        self._schedule = Schedule(
            run.ledger,
            early_stop if run.grading.stops_early else None,
            anyio.current_time,
            LongestFirst(lengths, share.most) if lengths else None,
        )
        self._sampler = Sampler(
            aggregator, self._schedule, self._dispatcher, resources.sandbox, self._on_reply
        )
        self._since, self._ended = time.monotonic(), False
        self._is_sampling, self._is_past_deadline, self._is_waiting = True, False, False

    @property
    def halted(self) -> Halt | None:
        return self._dispatcher.halted

    def halt(self, reason: Halt) -> None:
        self._dispatcher.halt(reason)

    @property
    def has_samples_to_take(self) -> bool:
        return not self.halted and has_open_samples(self._run)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Show the run as waiting, and leave that time out of its pace."""
        self._is_waiting = True
        try:
            yield
        finally:
            self._is_waiting, self._since = False, time.monotonic()

    def snapshot(self) -> Snapshot:
        ledger, dispatcher = self._run.ledger, self._dispatcher
        going: Literal["waiting", "working"] = "waiting" if self._is_waiting else "working"
        return Snapshot(
            name=self._run.lock.name,
            folder=self._run.folder.name,
            state=going if not self._ended else "stopped" if self.halted else "ended",
            planned=len(ledger.standings),
            outcomes=self._aggregator.outcomes.copy(),
            share_right=self._aggregator.share_right,
            done_before=self._aggregator.finished_before,
            seconds=time.monotonic() - self._since,
            in_flight=dispatcher.in_flight + sum(len(batch.plan.items) for batch in ledger.batches.values()),
            checks_due=len(ledger.due_checks),
            retries=dispatcher.retries,
            tokens=ledger.totals.input_tokens + ledger.totals.output_tokens,
            cost=ledger.known_cost,
            trouble=dispatcher.last_error if dispatcher.failing and not self._ended else None,
        )

    async def work(self, seconds: float | None = None) -> None:
        """Take every open sample, within `seconds` or the run's time limit.

        However this ends, what was received is written first.
        """
        self._record_start()
        reason: StopReason = "crashed"
        async with anyio.create_task_group() as tasks:
            if not self._keeper:
                tasks.start_soon(self._aggregator.writer.run)
            try:
                reason = await self._stages(self._run.settings.time_limit if seconds is None else seconds)
            except anyio.get_cancelled_exc_class():
                reason = "interrupted"
                raise
            finally:
                self._record_stop(reason)

    def reopen(self, faults: Mapping[int, str]) -> None:
        """Have these slots drawn again, each for its fault."""
        for slot, fault in faults.items():
            self._aggregator.reopen(slot, fault)
        self._schedule.start_over()

    async def late_replies(self) -> None:
        """Wait for the requests that were left to finish."""
        if stragglers := self._sampler.stragglers:
            await stragglers.ended()

    def _record_start(self) -> None:
        settings, ledger = self._run.settings, self._run.ledger
        scoring = scoring_hash(settings)
        same_limit = settings.time_limit is not None and scoring == ledger.scoring
        self._aggregator.record(
            Started(
                time=time.time(),
                version=VERSION,
                concurrency=settings.concurrency,
                scoring=scoring,
                damaged_lines=tuple(self._run.journal.damaged),
                reopens_checks=bool(ledger.dropped_checks) and not same_limit,
            )
        )
        self._aggregator.count_outcomes()

    def _record_stop(self, reason: StopReason) -> None:
        halt = self.halted
        reason, detail = (halt.reason, shortened(str(halt), MAX_ERROR_CHARS)) if halt else (reason, "")
        self._aggregator.record(Stopped(time=time.time(), reason=reason, detail=detail))
        if not self._keeper:
            self._aggregator.writer.close()
        self._ended = True

    async def _stages(self, limit: float | None) -> StopReason:
        if limit is not None:
            self._aggregator.silence = Silence() if self._resources.terms.remote else None
            self._schedule.deadline = anyio.current_time() + limit
        with anyio.CancelScope(deadline=self._schedule.deadline or math.inf) as clock:
            await self._take_open_samples()
            while not self.halted and (doubts := self._redraws.next_round()):
                self.reopen(doubts)
                await self._take_open_samples()
        if clock.cancelled_caught and not self.halted:
            self._close_at_deadline()
        return "time_limit" if clock.cancelled_caught else "finished"

    async def _take_open_samples(self) -> None:
        ledger, self._is_sampling = self._run.ledger, True
        # The queue holds slot numbers and has room for them all, so a slow check never holds up a worker.
        self._checks_in, checks_out = anyio.create_memory_object_stream[int](len(ledger.standings))
        with self._checks_in, checks_out:
            for slot in ledger.due_checks:
                self._checks_in.send_nowait(slot)
            for slot in range(0, len(ledger.standings), ledger.samples):
                self._on_settled(slot)
            async with anyio.create_task_group() as tasks:
                if sandbox := self._resources.sandbox:
                    verifier = Verifier(self._aggregator, sandbox, self._on_settled, self._on_broken_check)
                    tasks.start_soon(verifier.run, checks_out, self._dispatcher.halt)
                if self._resources.is_frugal and self._schedule.deadline is not None:
                    home = self._keeper.tasks if self._keeper else tasks
                    self._sampler.stragglers = Stragglers(home, self._dispatcher, self._on_late_reply)
                try:
                    await self._sample()
                finally:
                    self._is_sampling = False
                    self._checks_in.close()

    async def _sample(self) -> None:
        if api := self._resources.batch_api:
            from runner.pipeline.batches import BatchSampler

            await BatchSampler(self._aggregator, self._schedule, api, self._dispatcher, self._on_reply).run()
        else:
            await self._sampler.run(self._share)

    def _on_reply(self, slot: int, reply: Replied) -> None:
        completion = reply.completion
        if self._run.settings.needs_logprobs and completion.text and completion.entropy is None:
            self._dispatcher.halt(Halt(_NO_LOG_PROBABILITIES, bad_input=True))
        if halt := None if self.halted else self._redraws.saw(slot):
            self._dispatcher.halt(halt)
        if slot in self._run.ledger.due_checks:
            self._checks_in.send_nowait(slot)
        self._on_settled(slot)

    def _on_late_reply(self, slot: int, reply: Replied) -> None:
        if self._is_sampling:
            self._on_reply(slot, reply)
        elif self._is_past_deadline:
            self._drop_check(slot)

    def _on_broken_check(self) -> None:
        self._schedule.checks_run = False
        self._sampler.look_again()

    def _on_settled(self, slot: int) -> None:
        for unneeded in self._schedule.unneeded_after(slot):
            self._aggregator.skip(unneeded, EARLY_STOP)
            self._sampler.cancel(unneeded)
        self._sampler.look_again()

    def _close_at_deadline(self) -> None:
        """Skip what there was no time for. A sample that the provider failed to give is never skipped."""
        aggregator, dispatcher, ledger = self._aggregator, self._dispatcher, self._run.ledger
        if dispatcher.failing or (dispatcher.last_error and not ledger.totals.replies):
            message = f"the time limit came while requests were failing: {dispatcher.last_error}"
            return dispatcher.halt(Halt(message, bad_input=False))
        if silence := aggregator.silence:
            for problem, tried in dispatcher.under_way():
                silence.observe(problem, tried)
            if silence.is_the_hosts:
                message = "the time limit came while the host was sending nothing"
                return dispatcher.halt(Halt(message, bad_input=False))
        self._is_past_deadline = True
        for slot, standing in enumerate(ledger.standings):
            if standing.state == "pending":
                job = aggregator.job(slot)
                if error := dispatcher.setbacks.get((job.problem_id, job.sample)):
                    aggregator.fail(job, error)
                else:
                    aggregator.skip(slot, "time limit")
            else:
                self._drop_check(slot)

    def _drop_check(self, slot: int) -> None:
        standing = self._run.ledger.standings[slot]
        if standing.check_due and standing.checked_answer is not None:
            address = self._aggregator.job(slot).address
            self._aggregator.record(Checked(**address, answer=standing.checked_answer, status=None))
