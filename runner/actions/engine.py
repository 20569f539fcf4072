"""Carrying out plans: one for `aimo eval` and the library, many at once for a sweep."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import anyio
import anyio.to_thread

from runner.actions.purse import Purse, is_frugal, stop_at_cap, whole_rounds, worst_case
from runner.actions.quotas import worker_shares
from runner.actions.reply_lengths import earlier_lengths, likely_lengths, may_reorder
from runner.actions.resources import open_resources
from runner.actions.run_files import begin_folder, end_folder
from runner.actions.servers import SharedServer
from runner.core.errors import Halt, InputError, StorageError
from runner.gate.until import next_samples, stopping_together
from runner.pipeline.pipeline import Pipeline, RunResources, Snapshot
from runner.pipeline.workers import WorkerShare
from runner.planning.plan import Plan
from runner.runs.entries import Replied
from runner.runs.folder import claim
from runner.runs.lock import LOCK, write_json
from runner.runs.run import Run
from runner.scoring.lengths import Lengths
from runner.traffic.budget import Budget
from runner.traffic.dispatch import Terms
from runner.traffic.open_files import ensure_open_files


@dataclass
class Ended:
    """A run whose pipeline has stopped, for whatever reason."""

    plan: Plan
    run: Run
    halt: Halt | None = None
    stored: bool = True  # False if the folder could not be written, and so holds less than `run`

    @property
    def complete(self) -> bool:
        return self.stored and self.run.totals.complete


@dataclass
class _Setup:
    """What one run's pipelines are given."""

    resources: RunResources
    share: WorkerShare
    server: SharedServer | None


class Engine:
    """Takes the samples of several plans at once, batch by batch, and stores their results."""

    def __init__(
        self,
        plans: Sequence[Plan],
        notify: Callable[[str], None],
        *,
        on_begin: Callable[[], None] = lambda: None,
        budget: Budget | None = None,
    ) -> None:
        self._on_begin, self._budget = on_begin, budget
        self._plans, self._notify = plans, notify
        self._scopes: list[anyio.CancelScope] = []
        self._pipelines: dict[Path, Pipeline] = {}
        self._setups: dict[Path, _Setup] = {}
        self._earlier_lengths: dict[Path, list[Lengths]] = {}  # of the runs that may be reordered
        self._at_worst: dict[Path, float] = {}  # what each batch under way may cost, if there is a cap
        self._purse = Purse(lambda: self.interrupted)
        self.interrupted = False

    def snapshots(self) -> list[Snapshot]:
        """How each run stands now. Empty until the runs have begun."""
        return [pipeline.snapshot() for pipeline in self._pipelines.values()]

    def interrupt(self) -> None:
        """Drop what is in flight, and finish with the results so far."""
        self.interrupted = True
        for scope in self._scopes:
            scope.cancel()

    @contextmanager
    def _interruptible(self) -> Iterator[None]:
        with anyio.CancelScope() as scope:
            self._scopes.append(scope)
            if self.interrupted:
                scope.cancel()
            yield

    async def run(self) -> list[Ended]:
        """Each run as it ended. Empty if it was interrupted before any run began."""
        ended: list[Ended] = []
        ensure_open_files(64 + 2 * len(self._plans))  # continued runs are claimed before any server starts
        with ExitStack() as claims, plain_errors(), self._interruptible():
            stored = {p.folder: self._open(p, claims) for p in self._plans if p.earlier}
            async with open_resources(self._plans, self._notify, self._budget) as shared:
                self._on_begin()
                shares = worker_shares(self._plans, shared.quotas)
                # A limit on tokens is kept by a forecast, which needs long and short replies mixed.
                unpaced = (p for p in self._plans if not shared.quotas[p.source.quota_name].counts_tokens)
                self._earlier_lengths = earlier_lengths(list(filter(may_reorder, unpaced)))
                for plan in self._plans:
                    run = stored.get(plan.folder) or self._open(plan, claims)
                    begin_folder(plan, run.journal)
                    resources = shared.for_run(plan)
                    charge_earlier_work(plan, run, resources.terms)
                    server = shared.servers.get(plan.source.quota_name)
                    self._setups[plan.folder] = _Setup(resources, shares[plan.folder], server)
                    ended.append(Ended(plan, run))
                    self._note_worst_case(ended[-1])
                at_worst = sum(self._at_worst.values())
                for end in ended:
                    setup, has_deadline = self._setups[end.plan.folder], bool(end.plan.settings.time_limit)
                    frugal = is_frugal(setup.resources.terms.budget, at_worst, has_deadline=has_deadline)
                    setup.resources = replace(setup.resources, is_frugal=frugal)
                    self._new_pipeline(end)
                self._scopes.clear()  # from here on, an interrupt stops pipelines and not their results
                writer = anyio.CapacityLimiter(1)  # many at once would run out of open files
                async with anyio.create_task_group() as tasks:
                    for group in stopping_together(self._plans):
                        tasks.start_soon(self._work, [ended[row] for row in group], writer)
        return ended

    def _note_worst_case(self, end: Ended) -> None:
        terms = self._setups[end.plan.folder].resources.terms
        if terms.budget.cap is not None:
            open_samples = sum(standing.is_open for standing in end.run.ledger.standings)
            self._at_worst[end.plan.folder] = worst_case(end.plan, terms, open_samples)

    def _open(self, plan: Plan, claims: ExitStack) -> Run:
        claims.enter_context(claim(plan.folder))
        if plan.is_stale:
            raise InputError(f"{plan.folder} was changed by another aimo process just now; try again")
        run = plan.stored_run()
        for warning in run.warnings():
            self._notify(warning)
        return run

    async def _work(self, group: list[Ended], writer: anyio.CapacityLimiter) -> None:
        servers = [server for end in group if (server := self._setups[end.plan.folder].server)]
        # Runs that wait for each other hold a server only for a batch, since they may have to take turns.
        with servers[0].held() if servers and len(group) == 1 else nullcontext():
            await self._take_batches(group)
            if group[0].plan.settings.until:
                await self._go_on(group, writer)
        for server in servers:
            server.run_finished()
        for end in group:
            if end.stored:
                with _noting_storage_errors(end):
                    await anyio.to_thread.run_sync(end_folder, end.run, limiter=writer)

    async def _go_on(self, group: list[Ended], writer: anyio.CapacityLimiter) -> None:
        """Take batch after batch. Nothing is looked at until every sample of a batch is in."""
        is_last = False
        while True:
            cut = [end for end in group if end.halt and end.halt.reason == "cost_cap"]
            gone_back = [end for end in cut if await self._go_back(end, writer)]
            wanted = await anyio.to_thread.run_sync(_wanted, group, limiter=writer)
            async with self._purse.turn:
                more = {} if cut or is_last else await self._purse.allow(wanted)
                # After an interrupt too, so that a run that has yet to decide never looks complete.
                more = wanted if self.interrupted else more
                due = [end for end in group if end.plan.folder in more]
                for end in due:
                    with _noting_storage_errors(end):
                        await anyio.to_thread.run_sync(_replan, end, more[end.plan.folder], limiter=writer)
                        self._note_worst_case(end)
                        self._new_pipeline(end)
            if not due:
                short = {*wanted, *(end.plan.folder for end in gone_back)}
                return await self._stop_at_cap([end for end in group if end.plan.folder in short])
            if self.interrupted:
                return None
            is_last = more != wanted  # every look is a chance to err, so only one batch is made smaller
            await self._take_batches([end for end in due if end.stored])

    async def _go_back(self, end: Ended, writer: anyio.CapacityLimiter) -> bool:
        """Go back to the samples that every problem has: the last whole batch, and whole rounds after it."""
        samples = whole_rounds(end.run)
        if not samples or end.run.ledger.batches or self.interrupted:
            return False
        end.halt = None
        with _noting_storage_errors(end):
            await anyio.to_thread.run_sync(_replan, end, samples, limiter=writer)
        return end.stored

    def _new_pipeline(self, end: Ended) -> Pipeline:
        """A pipeline for the run's next batch. It must be put to work, since other runs may wait for it."""
        setup = self._setups[end.plan.folder]
        resources, share = setup.resources, setup.share
        earlier = self._earlier_lengths.get(end.plan.folder)
        # A cap that may cut the batch short must leave whole rounds.
        is_taken_whole = earlier is not None and sum(self._at_worst.values()) <= resources.terms.budget.left
        lengths = likely_lengths(end.run, earlier or ()) if is_taken_whole else ()
        pipeline = self._pipelines[end.plan.folder] = Pipeline(end.run, resources, share, lengths=lengths)
        self._purse.watch(end.plan, end.run, resources.terms, pipeline)
        return pipeline

    async def _stop_at_cap(self, short: list[Ended]) -> None:
        """Write down why these runs stop, by a pipeline that is halted from the start."""
        for end in short:
            self._new_pipeline(end).halt(stop_at_cap(end.run))
        await self._take_batches(short)

    async def _take_batches(self, due: list[Ended]) -> None:
        async with anyio.create_task_group() as tasks:
            for end in due:
                tasks.start_soon(self._take_batch, end)

    async def _take_batch(self, end: Ended) -> None:
        pipeline, server = self._pipelines[end.plan.folder], self._setups[end.plan.folder].server
        with server.held() if server else nullcontext(), _noting_storage_errors(end):
            if server and not server.running and pipeline.has_samples_to_take:
                await self._wait_for(server, pipeline)
            with plain_errors(), self._interruptible():
                await pipeline.work()
            end.halt = pipeline.halted
        self._at_worst.pop(end.plan.folder, None)
        self._purse.look_again()

    async def _wait_for(self, server: SharedServer, pipeline: Pipeline) -> None:
        """Wait before the run's clocks start. No money is kept for it meanwhile, or others could not end."""
        with self._interruptible(), pipeline.waiting():
            self._purse.look_again()
            try:
                await server.ready()
            except Halt as halt:
                pipeline.halt(halt)


@contextmanager
def _noting_storage_errors(end: Ended) -> Iterator[None]:
    try:
        yield
    except StorageError as error:
        end.halt, end.stored = Halt(str(error), bad_input=False), False


def _wanted(group: Sequence[Ended]) -> dict[Path, int]:
    return next_samples([end.run for end in group if end.complete and not end.halt])


def _replan(end: Ended, samples: int) -> None:
    plan = end.plan.at_samples(samples)
    write_json(plan.folder / LOCK, plan.lock)
    end.plan, end.run = plan, plan.stored_run()


def charge_earlier_work(plan: Plan, run: Run, terms: Terms) -> None:
    """Count what the folder holds against the cap, once. Replies that had no price then are priced now."""
    ledger, price, budget = run.ledger, terms.price, terms.budget
    if run.lock.run_id in budget.run_ids:
        return
    budget.run_ids.add(run.lock.run_id)
    budget.charge(ledger.known_cost or 0.0, ledger.unsettled_cost)
    if budget.cap is None or not (price and terms.max_tokens):
        return
    terms.expect(ledger.totals.worst_overrun)
    entries = run.sample_entries(discarded=True) if ledger.totals.unpriced else ()
    unpriced = (e for _, e in entries if isinstance(e, Replied) and e.cost is None)
    budget.charge(
        sum(price.cost(reply.completion.believed()) or 0.0 for reply in unpriced),
        ledger.totals.understated
        + ledger.totals.unmeasured * price.ceiling(plan.longest_request(), terms.max_tokens),
    )


def raise_if_refused(run: Run, halt: Halt | None, *, has_replies: bool) -> None:
    """Raise a provider's refusal in the library, unless that would throw usable, paid samples away."""
    if not (halt and halt.bad_input):
        return
    ledger = run.ledger
    finished = (slot for slot, s in enumerate(ledger.standings) if not s.is_open and s.state != "skipped")
    unusable = run.settings.needs_logprobs and any(ledger.spend(slot).entropy is None for slot in finished)
    if unusable or not has_replies:
        raise InputError(str(halt))


@contextmanager
def plain_errors() -> Iterator[None]:
    """Take our own errors out of the groups that task groups wrap them in."""
    try:
        yield
    except ExceptionGroup as group:
        ours, others = group.split((InputError, StorageError))
        if ours is None or others is not None:
            raise
        error: Exception = ours
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        raise error from None
