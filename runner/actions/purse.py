"""What a cost cap is likely to pay for: all the work, or under `until`, how much of the next batch."""

from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import anyio

from runner.core.errors import Halt
from runner.core.records import Request
from runner.core.words import counted
from runner.pipeline.pipeline import Pipeline
from runner.planning.plan import Plan
from runner.runs.run import Run
from runner.traffic.budget import Budget
from runner.traffic.dispatch import Terms

_LEEWAY = 1.1  # a batch may cost more than those before it
_AIMS = {"verdict": "a verdict", "ranked": "a rank", "precise": "the precision that was asked for"}


@dataclass(frozen=True)
class _Spender:
    run: Run
    terms: Terms
    pipeline: Pipeline
    longest: Request
    finished_before: int

    @property
    def reservation(self) -> float:
        return self.terms.ceiling(self.longest) or 0.0

    @property
    def _used(self) -> float:
        """The cost of the samples in its slots. What is unsettled counts, as it does against the cap."""
        ledger = self.run.ledger
        under_way = sum(ledger.reserved.values())
        return (ledger.known_cost or 0.0) - ledger.cost_ahead + ledger.unsettled_cost - under_way

    def rest_of_batch(self) -> float:
        """The likely cost of the samples that its batch still lacks."""
        now = self.pipeline.snapshot()
        if now.state != "working":
            return 0.0
        done = max(now.done, self.finished_before)  # a pipeline counts none until it has begun
        return (now.planned - done) * (self._used / done if done else self.reservation)

    def next_batch(self, samples: int) -> float:
        """The likely cost of going on to so many samples, less what a cut batch has already paid for."""
        ledger = self.run.ledger
        each_round = self._used / ledger.samples
        return sum(max(0.0, each_round - ledger.ahead.get(i, 0.0)) for i in range(ledger.samples, samples))


class Purse:
    """Shares what is left of one cap among the batches of several runs, by what their samples have cost."""

    def __init__(self, is_interrupted: Callable[[], bool]) -> None:
        self.turn = anyio.Lock()  # held from asking until the batch is watched, or money is promised twice
        self._is_interrupted = is_interrupted
        self._budget = Budget(None)
        self._spenders: dict[Path, _Spender] = {}
        self._batch_ended: anyio.Event | None = None

    def watch(self, plan: Plan, run: Run, terms: Terms, pipeline: Pipeline) -> None:
        if plan.settings.until and terms.budget.cap is not None:
            self._budget = terms.budget
            finished = sum(not standing.is_open for standing in run.ledger.standings)
            self._spenders[plan.folder] = _Spender(run, terms, pipeline, plan.longest_request(), finished)

    def look_again(self) -> None:
        if self._batch_ended:
            self._batch_ended.set()

    async def allow(self, wanted: Mapping[Path, int]) -> Mapping[Path, int]:
        """The samples that these runs want, or as many more for each as the cap pays for. Empty if none.

        A batch is made smaller only once no other is under way, since those may cost less than feared.
        """
        paying = {folder: samples for folder, samples in wanted.items() if folder in self._spenders}
        while paying and not self._is_interrupted():
            promised = sum(spender.rest_of_batch() for spender in self._spenders.values())
            # The last request of a batch needs room for its whole reservation.
            head_room = max(self._spenders[folder].reservation for folder in paying)
            allowed = self._within(paying, self._budget.left - _LEEWAY * promised - head_room)
            if allowed == paying or not promised:
                return {**wanted, **allowed} if allowed else {}
            self._batch_ended = anyio.Event()
            await self._batch_ended.wait()
        return wanted

    def _within(self, wanted: Mapping[Path, int], room: float) -> dict[Path, int]:
        have = {folder: self._spenders[folder].run.settings.samples for folder in wanted}

        def limited(more: int) -> dict[Path, int]:
            return {folder: min(samples, have[folder] + more) for folder, samples in wanted.items()}

        def is_too_dear(more: int) -> bool:
            cost = sum(self._spenders[folder].next_batch(n) for folder, n in limited(more).items())
            return _LEEWAY * cost > max(room, 1e-9)

        most = max(samples - have[folder] for folder, samples in wanted.items())
        more = bisect_left(range(1, most + 1), True, key=is_too_dear)
        return limited(more) if more else {}


def worst_case(plan: Plan, terms: Terms, samples: int) -> float:
    """The most that so many samples reserve."""
    turns = plan.settings.max_turns if plan.settings.tools else 1
    return samples * turns * (terms.ceiling(plan.longest_request()) or 0.0)


def is_frugal(budget: Budget, at_worst: float, *, has_deadline: bool) -> bool:
    """Whether requests are left to finish, and not cancelled, so that the cap pays for none twice.

    That costs time and a server's slots, so against a deadline only a tight cap is worth it.
    """
    # Each sample may be cancelled once and taken again.
    return budget.cap is not None and (not has_deadline or budget.left < 2 * at_worst)


def whole_rounds(run: Run) -> int:
    """The most samples that every problem has finished, counting from its first."""
    ledger = run.ledger
    unfinished = (slot for slot, s in enumerate(ledger.standings) if s.is_open or s.check_due)
    return min((slot % ledger.samples for slot in unfinished), default=ledger.samples)


def stop_at_cap(run: Run) -> Halt:
    assert run.lock.gating
    aim, samples = _AIMS[str(run.lock.gating.until)], counted(run.settings.samples, "sample")
    message = (
        f"the cost cap of ${run.settings.max_cost:g} ended it at {samples} a problem, short of {aim}. "
        "Continue the run with a higher --max-cost"
    )
    return Halt(message, bad_input=False, reason="cost_cap")
