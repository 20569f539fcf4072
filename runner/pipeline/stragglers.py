"""Requests that are left to finish when their time is up.

A cancelled request gives no sample, and counts against a cost cap at its whole reservation. One that
finishes gives a sample, and counts at its cost.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup

from runner.core.errors import Halt, ProviderError
from runner.pipeline.attempt.attempt import Job
from runner.runs.entries import Replied
from runner.traffic.dispatch import Dispatcher


@dataclass
class _Turn:
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    ended: anyio.Event = field(default_factory=anyio.Event)
    outcome: Replied | Halt | ProviderError | None = None
    is_awaited: bool = True


class Stragglers:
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
        if turn.outcome is None:
            await anyio.lowlevel.checkpoint()  # whatever cancelled it usually cancels its attempt too
            raise Halt("a request was cancelled", bad_input=False, reason="interrupted")
        if not isinstance(turn.outcome, Replied):
            raise turn.outcome
        return turn.outcome

    async def _see_through(self, job: Job, turn: _Turn, ask: Callable[[], Awaitable[Replied]]) -> None:
        try:
            with turn.scope:
                if turn.is_awaited:
                    turn.outcome = await ask()
        except (Halt, ProviderError) as error:
            turn.outcome = error
        finally:
            del self._turns[job.slot]
            turn.ended.set()
        if not turn.is_awaited:
            self._hand_in(job, turn)

    def _hand_in(self, job: Job, turn: _Turn) -> None:
        if isinstance(turn.outcome, Replied) and turn.outcome.ending:
            self._on_late(job.slot, turn.outcome)
