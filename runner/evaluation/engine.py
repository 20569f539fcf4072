"""Carrying out plans: one for `aimo eval` and the library, many at once for a sweep."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import anyio
import anyio.to_thread

from runner.datasets.export import problem_line
from runner.errors import Halt, InputError, StorageError
from runner.evaluation.outputs import write_outputs
from runner.evaluation.planning import Plan
from runner.evaluation.quotas import worker_shares
from runner.evaluation.services import open_services
from runner.files import storage_errors, write_file
from runner.pipeline.pipeline import Pipeline, Snapshot
from runner.runs import Run
from runner.store.entries import Replied
from runner.store.folder import PROBLEMS, REPORT, RESULTS, claim
from runner.store.journal import JournalReader
from runner.store.lock import LOCK, read_lock, write_json
from runner.traffic.dispatch import Terms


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
        report: bool = True,
    ) -> None:
        self._on_begin = on_begin
        self._plans, self._notify, self._report = plans, notify, report
        self._scopes: list[anyio.CancelScope] = []
        self._pipelines: list[Pipeline] = []
        self.interrupted = False

    def snapshots(self) -> list[Snapshot]:
        """How each run stands now. Empty until the runs have begun."""
        return [pipeline.snapshot() for pipeline in self._pipelines]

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
        with ExitStack() as claims, plain_errors(), self._interruptible():
            stored = {p.folder: self._open(p, claims) for p in self._plans if p.earlier}
            async with open_services(self._plans, self._notify) as services:
                self._on_begin()
                shares = worker_shares(self._plans, services.quotas)
                for plan in self._plans:
                    run, journal = stored.get(plan.folder) or self._open(plan, claims)
                    _begin(plan, journal)
                    means = services.means(plan)
                    _charge_earlier_work(plan, run, means.terms)
                    self._pipelines.append(Pipeline(run, means, shares[plan.folder]))
                    ended.append(Ended(plan, run))
                self._scopes.clear()  # from here on, an interrupt stops pipelines and not their results
                async with anyio.create_task_group() as tasks:
                    for pipeline, end in zip(self._pipelines, ended, strict=True):
                        tasks.start_soon(self._work, pipeline, end)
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

    async def _work(self, pipeline: Pipeline, end: Ended) -> None:
        try:
            with plain_errors(), self._interruptible():
                await pipeline.work()
            end.halt = pipeline.halted
            await anyio.to_thread.run_sync(self._write_results, end)
        except StorageError as error:
            end.halt, end.stored = Halt(str(error), bad_input=False), False

    def _write_results(self, end: Ended) -> None:
        run = end.run
        write_file(run.folder / RESULTS, run.results_json())
        write_outputs(run, end.plan.settings)
        if self._report:
            from runner.reports.html import write_report

            write_report([run], run.folder / REPORT)


def _charge_earlier_work(plan: Plan, run: Run, terms: Terms) -> None:
    """Count what the folder holds against the cap. Replies that had no price then are priced now."""
    ledger, price, budget = run.ledger, terms.price, terms.budget
    budget.charge(ledger.known_cost or 0.0, ledger.unsettled_cost)
    if budget.cap is None or not (ledger.totals.unpriced and price and terms.max_tokens):
        return
    unpriced = (e for _, e in run.sample_entries() if isinstance(e, Replied) and e.cost is None)
    longest = plan.first_request(max(run.problems, key=lambda problem: len(problem.text)))
    budget.charge(
        sum(price.cost(reply.completion) or 0.0 for reply in unpriced),
        ledger.totals.unmeasured * price.ceiling(longest, terms.max_tokens),
    )


def _begin(plan: Plan, journal: JournalReader) -> None:
    with storage_errors(plan.folder):
        for derived in (RESULTS, REPORT):
            (plan.folder / derived).unlink(missing_ok=True)
        # The lock goes first: it marks the folder as a run, which a restart may then complete.
        write_json(plan.folder / LOCK, plan.lock)
        write_file(plan.folder / PROBLEMS, map(problem_line, plan.problems))
        journal.prepare_for_appending()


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
