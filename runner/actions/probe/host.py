"""One model on one host, asked small questions under changed settings."""

import asyncio
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import anyio
from msgspec import structs

from runner.actions.resources import SharedResources, endpoint_terms
from runner.core.errors import Halt, InputError, ProviderError
from runner.core.records import Completion, Message, Request, Try
from runner.planning.plan import Plan
from runner.planning.sources import resolve_source
from runner.traffic.budget import Budget
from runner.traffic.dispatch import Dispatcher

T = TypeVar("T")

PATIENCE = 90.0  # seconds for one request, with its retries
_TRIES = 4
_NOT_THE_HOSTS_FAULT = ("throttled", "stalled")


class Refused(Exception):
    """The host turned a request down, or failed at every try."""


class Unanswered(Exception):
    """No reply came, for a reason that says nothing of what was being checked."""


class _NoAccounts:
    """Accounts that record nothing, since a probe keeps no journal."""

    def reserve(self, request: Request, amount: float) -> None: ...
    def release(self, request: Request, lost: float | None, tried: Try | None) -> None: ...
    async def flushed(self) -> None: ...


@dataclass
class Host:
    plan: Plan
    shared: SharedResources
    budget: Budget
    failed: set[str] = field(default_factory=set)  # the names of checks, so far
    replies: list[Completion] = field(default_factory=list)

    async def ask(self, messages: Sequence[Message], *, sample: int = 0, **changes: Any) -> Completion:
        """One reply under the plan's settings with `changes`. Raises Refused or Unanswered."""
        plan, shared = self.plan, self.shared
        settings = structs.replace(plan.settings, **changes)
        try:
            source = resolve_source(settings, plan.env, None)
        except InputError as error:
            raise Unanswered(str(error)) from None
        tries = min(_TRIES, settings.max_attempts)
        terms = endpoint_terms(source, structs.replace(settings, max_attempts=tries), self.budget)
        quota = shared.quotas[plan.source.quota_name]
        # Its own dispatcher, so that the refusal of one feature does not halt the checks of the others.
        dispatcher = Dispatcher(await source.connect(shared), quota, terms, _NoAccounts())
        seed = None if settings.seed is None else (settings.seed + sample) % 2**31
        tools = plan.lock.prompt.tools if settings.tools else ()
        request = Request("probe", sample, tuple(messages), plan.lock.prompt.system, tools, seed)
        self.replies.append(reply := await _send(dispatcher, request))
        return reply


async def _send(dispatcher: Dispatcher, request: Request) -> Completion:
    try:
        with anyio.fail_after(PATIENCE):
            return (await dispatcher.send(request)).completion
    except TimeoutError:
        raise Unanswered(dispatcher.last_error or f"no reply came in {PATIENCE:g} s") from None
    except (ProviderError, Halt) as error:
        last = next(iter(dispatcher.setbacks.values()), None)
        if last is None and isinstance(error, Halt) and error.reason != "cost_cap":  # its server has failed
            raise Refused(str(error)) from error
        if last is None:
            raise Unanswered("the cost ceiling left no room for this request") from error
        raise (Unanswered if last.fault in _NOT_THE_HOSTS_FAULT else Refused)(str(last)) from error


async def together(*calls: Awaitable[T]) -> list[T]:
    """Every result, in order. The first failure is raised once all have ended."""
    results = await asyncio.gather(*calls, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return cast(list[T], results)
