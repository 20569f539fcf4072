"""A reply with no finish reason is whole only if its server never gives one. Test requests find that out."""

import math

import anyio
from msgspec import Struct
from msgspec.structs import replace

from runner.core.errors import ProviderError
from runner.core.records import Completion, Request, UserText
from runner.providers.base import Meter, Provider
from runner.providers.prices import Price, reply_cost

_TESTS = 2
_TEST_CAP = 16
_TEST_PROMPT = (UserText("Say hello."),)


class Testing(Struct, gc=False):
    """The test requests that one try sends. They are paid for out of its reservation."""

    room: float = math.inf  # dollars
    sent: int = 0
    cost: float = 0.0


class FinishDoubts:
    def __init__(self, provider: Provider, price: Price | None, smallest_cap: int) -> None:
        self._provider, self._price, self._cap = provider, price, max(_TEST_CAP, smallest_cap)
        # By the model name in the reply, since a gateway may put several servers behind one address.
        self._gives_finishes: dict[str | None, bool] = {}
        self._lock = anyio.Lock()

    def saw_finish(self, reply: Completion) -> None:
        self._gives_finishes[reply.model] = True

    async def is_whole(self, request: Request, reply: Completion, testing: Testing) -> bool:
        """Whether its server never gives a finish reason. A few tokens show that, for less than a retake."""
        # A gateway may route by the prompt, so the same one is sent unless a cost cap leaves no room for it.
        test = replace(request, cap=self._cap)
        if self._price and _TESTS * self._price.ceiling(test, self._cap) > testing.room:
            test = Request(request.problem_id, request.sample, _TEST_PROMPT, cap=self._cap)
        async with self._lock:
            while reply.model not in self._gives_finishes and testing.sent < _TESTS:
                if not await self._comes_without_finish(test, testing):
                    return False
            return not self._gives_finishes.setdefault(reply.model, False)

    async def _comes_without_finish(self, test: Request, testing: Testing) -> bool:
        meter, ceiling = Meter(), self._price.ceiling(test, self._cap) if self._price else 0.0
        if testing.cost + ceiling > testing.room:
            return False
        testing.sent += 1
        testing.cost += ceiling  # until its cost is known, which it never is if it is cut or cancelled
        try:
            answer, _ = await self._provider.complete(test, meter)
        except ProviderError as error:
            testing.cost -= 0.0 if error.maybe_billed else ceiling
            return False
        if (cost := reply_cost(answer, self._price)) is not None:
            testing.cost += cost - ceiling
        if meter.finish == "given":
            self.saw_finish(answer)
        return meter.finish != "given"
