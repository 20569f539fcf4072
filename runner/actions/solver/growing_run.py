"""A run that gains its problems one at a time. Its folder is an ordinary run's.

It wants an answer and not a score, so no vote is given up for being in doubt.
"""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

import anyio
from msgspec import structs

from runner.actions.engine import charge_earlier_work, plain_errors, raise_if_refused
from runner.actions.purse import is_frugal, worst_case
from runner.actions.quotas import worker_shares
from runner.actions.resources import SharedResources, open_resources
from runner.actions.run_files import begin_folder, end_folder, store_plan
from runner.actions.solver.background import Background, open_background
from runner.actions.solver.solution import Solution, solution
from runner.config.settings import Settings
from runner.core.errors import Halt, InputError
from runner.core.records import Problem
from runner.datasets.load import Dataset
from runner.pipeline.pipeline import Pipeline
from runner.planning.draft import Inputs
from runner.planning.outputs import write_outputs
from runner.planning.plan import Plan, make_plan, stored_lock
from runner.runs.caveats.symptoms import NOTICE
from runner.runs.folder import claim, has_problems, is_claimed, read_problems
from runner.runs.identity import dataset_hash, problem_keys
from runner.runs.ledger import PENDING, Ledger
from runner.runs.run import Run
from runner.traffic.budget import Budget

_SOURCE = "solver"
# Settings are checked against a dataset, before any problem is known.
_STAND_IN = Problem("1", "The first problem is still to come.")


class GrowingRun:
    def __init__(
        self, plan: Plan, problems: list[Problem], shared: SharedResources, background: Background
    ) -> None:
        self._plan, self._problems, self._background = plan, problems, background
        self._pipelines: dict[str, Pipeline] = {}  # by problem, where requests may have been left to finish
        self._resources = shared.for_run(plan)
        self._share = worker_shares([plan], shared.quotas)[plan.folder]
        stored = plan.stored_run()
        self._journal = stored.journal
        charge_earlier_work(plan, stored, self._resources.terms)
        self._known = {problem.text: (stored, row) for row, problem in enumerate(problems)}
        self.turn = anyio.Lock()  # an interrupted problem may still be writing its replies
        self.has_begun = False
        self._has_replies = bool(stored.ledger.totals.replies)

    async def solve(self, text: str, seconds: float | None, to_come: int) -> Solution:
        """One problem's solution. The cap has still to pay for `to_come` problems, this one included."""
        began = time.monotonic()
        async with self.turn:
            with self._background.writing():
                return await self._solve(text, began, seconds, to_come)

    async def _solve(self, text: str, began: float, seconds: float | None, to_come: int) -> Solution:
        known = self._known.get(text)
        if known and (earlier := self._pipelines.get(text)):
            # Its late replies are being paid for, so they are waited for and not asked for again.
            with anyio.move_on_after(0 if _is_settled(*known) else seconds) as waiting:
                await earlier.late_replies()
            if waiting.cancelled_caught:
                return solution(*known, None, time.monotonic() - began)
        await self._background.flushed()
        if known and _is_settled(*known):
            return solution(*known, None, time.monotonic() - began)
        run = self._reopened(known[0].problems[known[1]]) if known else self._added(text)
        self._known[text] = run, 0
        terms = self._resources.terms
        at_worst = worst_case(self._plan, terms, to_come * run.settings.samples) if terms.budget.cap else 0.0
        resources = replace(
            self._resources, is_frugal=is_frugal(terms.budget, at_worst, has_deadline=seconds is not None)
        )
        pipeline = Pipeline(run, resources, self._share, self._background.keeper())
        if resources.is_frugal and seconds is not None:
            self._pipelines[text] = pipeline
        pipeline.reopen({s.index: "host_notices" for s in run.graded(0) if s.standing.reading.rule == NOTICE})
        with plain_errors():
            await pipeline.work(None if seconds is None else max(0.0, began + seconds - time.monotonic()))
        await self._background.flushed()
        halt = pipeline.halted
        self._has_replies |= bool(run.ledger.totals.replies)
        raise_if_refused(run, halt, has_replies=self._has_replies)
        return solution(run, 0, halt, time.monotonic() - began)

    def _added(self, text: str) -> Run:
        problem = Problem(str(len(self._problems) + 1), text)
        self._problems.append(problem)
        self._store()
        lock = self._plan.lock
        run = Run(self._plan.folder, (lock, [problem]), judges_host=False)
        # It has no record yet, so the journal is not read.
        run.ledger = Ledger(problem_keys([problem], lock.fingerprint), lock.settings.samples)
        return run

    def _reopened(self, problem: Problem) -> Run:
        self._store()
        run = Run(self._plan.folder, (self._plan.lock, [problem]), judges_host=False)
        run.ledger.standings = [PENDING if s.state == "skipped" else s for s in run.ledger.standings]
        return run

    def _store(self) -> None:
        plan, problems = self._plan, self._problems
        locked = structs.replace(plan.lock.dataset, sha256=dataset_hash(problems), problems=len(problems))
        plan = self._plan = replace(plan, lock=structs.replace(plan.lock, dataset=locked), problems=problems)
        if self.has_begun:
            store_plan(plan)
        else:
            begin_folder(plan, self._journal)
            self.has_begun = True


def _is_settled(run: Run, row: int) -> bool:
    """Whether a problem is done with. One that the clock or the host left with no answer is asked again."""
    samples = run.graded(row)
    if any(sample.standing.is_open or sample.standing.check_due for sample in samples):
        return False
    return any(s.vote is not None for s in samples) or not any(
        s.outcome == "skipped" or s.standing.reading.rule == NOTICE for s in samples
    )


@asynccontextmanager
async def open_growing_run(
    settings: Settings, inputs: Inputs, notify: Callable[[str], None], budget: Budget | None, *, keep: bool
) -> AsyncIterator[GrowingRun]:
    folder = Path(settings.run_dir or "")
    if (lock := stored_lock(folder)) and lock.dataset.source != _SOURCE:
        raise InputError(f"run_dir: {folder} holds a run that no solver made; name a new folder")
    if is_claimed(folder):
        raise InputError(f"run_dir: {folder} is in use; close() the solver that has it, or end its process")
    with claim(folder):
        problems = list(read_problems(folder)) if has_problems(folder) else []
        dataset = Dataset(tuple(problems or [_STAND_IN]), _SOURCE)
        plan = make_plan(settings, replace(inputs, dataset=dataset))
        for warning in plan.warnings:
            notify(warning)
        with plain_errors():
            async with (
                open_resources([plan], notify, budget) as shared,
                open_background(folder) as background,
            ):
                for server in shared.servers.values():  # now, so that no problem's time goes on it
                    try:
                        await server.ready()
                    except Halt as halt:
                        raise InputError(str(halt)) from None
                run = GrowingRun(plan, problems, shared, background)
                yield run
                await run.turn.acquire()
        if keep and run.has_begun:
            end_folder(whole := Run(folder))
            write_outputs(whole, settings)
