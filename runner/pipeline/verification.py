"""The verification stage: runs each reply's check, apart from the workers that call the provider."""

from collections.abc import Callable

import anyio
from anyio.abc import ObjectReceiveStream

from runner.core.errors import Halt, SandboxError
from runner.pipeline.aggregator import Aggregator
from runner.runs.entries import Checked, Replied
from runner.sandbox.base import Sandbox
from runner.scoring.extraction import last_python_block


class Verifier:
    def __init__(
        self,
        aggregator: Aggregator,
        sandbox: Sandbox,
        on_settled: Callable[[int], None],
        on_broken: Callable[[], None],
    ) -> None:
        self._aggregator, self._sandbox, self._on_settled = aggregator, sandbox, on_settled
        self._on_broken = on_broken
        self._limiter = anyio.CapacityLimiter(1)
        self._error: str | None = None

    async def run(self, slots: ObjectReceiveStream[int], halt: Callable[[Halt], None]) -> None:
        """Check each slot's reply. A broken sandbox halts the run only once its samples are taken."""
        try:
            async with slots, anyio.create_task_group() as tasks:
                async for slot in slots:
                    # Twice the sandbox's size keeps it busy. A cluster's size can change.
                    self._limiter.total_tokens = 2 * max(1, self._sandbox.cores)
                    await self._limiter.acquire_on_behalf_of(slot)
                    tasks.start_soon(self._verify, slot)
        finally:
            if self._error:
                halt(Halt(f"a check could not be run: {self._error}", bad_input=False, reason="sandbox"))

    async def _verify(self, slot: int) -> None:
        try:
            await self._check(slot)
        except SandboxError as error:
            # The check stays due, so the run is incomplete and continuing it runs the check again.
            self._error = str(error)
            self._on_broken()
        finally:
            self._limiter.release_on_behalf_of(slot)

    async def _check(self, slot: int) -> None:
        aggregator, run = self._aggregator, self._aggregator.run
        # Read back from the journal, so the queue holds no text and nothing unrecorded is checked.
        entries = await aggregator.writer.read_back([run.ledger.due_checks[slot]])
        if not entries or not isinstance(reply := entries[0], Replied) or reply.claimed is None:
            raise SandboxError("its reply could not be read back from the journal")
        code = last_python_block(reply.graded_text) or ""
        result = await self._sandbox.check(code, reply.claimed, run.settings.check_timeout)
        address = aggregator.job(slot).address
        aggregator.record(
            Checked(**address, answer=reply.claimed, status=result.status, output=result.output)
        )
        self._on_settled(slot)
