"""Carrying out plans: one for `aimo eval` and the library, many at once for a sweep."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import anyio
import anyio.to_thread

from runner.errors import Halt, InputError, StorageError
from runner.evaluation.planning import Plan
from runner.evaluation.quotas import worker_shares
from runner.evaluation.run_files import begin_folder, end_folder
from runner.evaluation.services import open_services
from runner.evaluation.until import next_samples, stopping_together
from runner.pipeline.pipeline import Means, Pipeline, Snapshot
from runner.pipeline.workers import Share
from runner.runs import Run
from runner.store.entries import Replied
from runner.store.folder import claim
from runner.store.journal import JournalReader
from runner.store.lock import LOCK, read_lock, write_json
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


class Engine:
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
        self._stages: dict[Path, tuple[Means, Share]] = {}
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
        """Empty if it was interrupted before any run began."""
        ended: list[Ended] = []
        ensure_open_files(64 + 2 * len(self._plans))  # continued runs are claimed before services start
        with ExitStack() as claims, plain_errors(), self._interruptible():
            stored = {p.folder: self._open(p, claims) for p in self._plans if p.earlier}
            async with open_services(self._plans, self._notify, self._budget) as services:
                self._on_begin()
                shares = worker_shares(self._plans, services.quotas)
                for plan in self._plans:
                    run, journal = stored.get(plan.folder) or self._open(plan, claims)
                    begin_folder(plan, journal)
                    means = services.means(plan)
                    charge_earlier_work(plan, run, means.terms)
                    self._stages[plan.folder] = means, shares[plan.folder]
                    self._pipelines[plan.folder] = Pipeline(run, *self._stages[plan.folder])
                    ended.append(Ended(plan, run))
                self._scopes.clear()  # from here on, an interrupt stops pipelines and not their results
                writer = anyio.CapacityLimiter(1)  # many at once would run out of open files
                async with anyio.create_task_group() as tasks:
                    for group in stopping_together(self._plans):
                        tasks.start_soon(self._work, [ended[row] for row in group], writer)
        return ended

    def _open(self, plan: Plan, claims: ExitStack) -> tuple[Run, JournalReader]:
        claims.enter_context(claim(plan.folder))
        lock = plan.folder / LOCK
        if (read_lock(lock) if lock.exists() else None) != plan.earlier:
            raise InputError(f"{plan.folder} was changed by another aimo process just now; try again")
        journal = JournalReader(plan.folder)
        run = plan.stored_run(journal)
        for warning in run.warnings():
            self._notify(warning)
        return run, journal

    async def _work(self, group: list[Ended], writer: anyio.CapacityLimiter) -> None:
        """Batch after batch. Nothing is looked at until every sample of a batch is in."""
        due = group
        while due:
            async with anyio.create_task_group() as tasks:
                for end in due:
                    tasks.start_soon(self._take_batch, end)
            if not group[0].plan.settings.until:
                break
            more = await anyio.to_thread.run_sync(_wanted, group, limiter=writer)
            due = [end for end in group if end.plan.folder in more]
            # Even after an interrupt, so that a run that has yet to decide never looks complete.
            for end in due:
                with _noting_storage_errors(end):
                    await anyio.to_thread.run_sync(_raise_samples, end, more[end.plan.folder], limiter=writer)
                    self._pipelines[end.plan.folder] = Pipeline(end.run, *self._stages[end.plan.folder])
            due = [end for end in due if end.stored and not self.interrupted]
        for end in group:
            if end.stored:
                with _noting_storage_errors(end):
                    await anyio.to_thread.run_sync(end_folder, end.run, limiter=writer)

    async def _take_batch(self, end: Ended) -> None:
        pipeline = self._pipelines[end.plan.folder]
        with _noting_storage_errors(end):
            with plain_errors(), self._interruptible():
                await pipeline.work()
            end.halt = pipeline.halted


@contextmanager
def _noting_storage_errors(end: Ended) -> Iterator[None]:
    try:
        yield
    except StorageError as error:
        end.halt, end.stored = Halt(str(error), bad_input=False), False


def _wanted(group: Sequence[Ended]) -> dict[Path, int]:
    return next_samples([end.run for end in group if end.complete and not end.halt])


def _raise_samples(end: Ended, samples: int) -> None:
    plan = end.plan.at_samples(samples)
    write_json(plan.folder / LOCK, plan.lock)
    end.plan, end.run = plan, plan.stored_run(JournalReader(plan.folder))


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
    entries = run.sample_entries() if ledger.totals.unpriced else ()
    unpriced = (e for _, e in entries if isinstance(e, Replied) and e.cost is None)
    longest = plan.first_request(max(run.problems, key=lambda problem: len(problem.text)))
    budget.charge(
        sum(price.cost(reply.completion.believed()) or 0.0 for reply in unpriced),
        ledger.totals.understated + ledger.totals.unmeasured * price.ceiling(longest, terms.max_tokens),
    )


def raise_if_refused(run: Run, halt: Halt | None, *, has_replies: bool) -> None:
    """For the library. With usable replies in hand, raising would throw paid samples away."""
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
