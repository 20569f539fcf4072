"""A user's own agent, a function or an object with `run`, in place of a model."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Mapping
from typing import Any

import anyio
import anyio.to_thread

from runner.config.settings import Settings
from runner.core.errors import InputError, ProviderError
from runner.core.records import Completion, Request, ToolResults
from runner.providers.base import Meter
from runner.providers.credentials import Scrubber, secrets_in

ASYNC_CONCURRENCY = 16


class CustomProvider:
    def __init__(self, agent: object, settings: Settings, env: Mapping[str, str]) -> None:
        call = getattr(agent, "run", agent)
        if not callable(call):
            raise InputError(
                "agent must be an Agent, a function or an object with run(prompt), not "
                f"{type(agent).__name__}"
            )
        self._call: Callable[..., Any] = call
        self._more_arguments = (None,) if _needs_env(call) else ()
        self._is_async = inspect.iscoroutinefunction(call) or inspect.iscoroutinefunction(type(call).__call__)
        self.name: str = getattr(agent, "__name__", type(agent).__name__)
        self.concurrency = settings.concurrency or (ASYNC_CONCURRENCY if self._is_async else 1)
        self._timeout = settings.timeout
        # Held by the thread itself, since a cancelled call runs on until the function returns.
        self._turns = threading.Semaphore(self.concurrency)
        self._threads = anyio.CapacityLimiter(self.concurrency)
        # Which keys the agent uses is not known, so whatever is named like one is hidden.
        self._scrubber = Scrubber(secrets_in(env).values())

    async def complete(self, request: Request, meter: Meter | None = None) -> tuple[Completion, None]:
        texts = [message.text for message in request.messages if not isinstance(message, ToolResults)]
        prompt = "\n\n".join(filter(None, [request.system, *texts]))
        try:
            with anyio.move_on_after(self._timeout):
                return self._completion(await self._ask(prompt)), None
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            # An agent can raise CancelledError by awaiting a task of its own that was cancelled.
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                raise
            raise self._scrubber.error(
                ProviderError("rejected", f"{type(error).__name__}: {error}")
            ) from None
        self._turns = threading.Semaphore(self.concurrency)  # the call may never give its turn back
        raise ProviderError("rejected", f"the agent did not answer in {self._timeout:g} s (timeout)")

    def _completion(self, reply: object) -> Completion:
        text = getattr(reply, "output", reply)
        if isinstance(text, bool) or not isinstance(text, str | int):
            raise TypeError(f"the agent returned {type(text).__name__}, not text")
        return self._scrubber.completion(Completion(str(text).encode(errors="replace").decode(), "stop"))

    async def _ask(self, prompt: str) -> object:
        if self._is_async:
            return await self._call(prompt, *self._more_arguments)
        abandoned = threading.Event()

        def call_in_turn() -> object:
            with self._turns:
                return None if abandoned.is_set() else self._call(prompt, *self._more_arguments)

        try:
            reply = await anyio.to_thread.run_sync(
                call_in_turn, abandon_on_cancel=True, limiter=self._threads
            )
        finally:
            abandoned.set()
        return await reply if inspect.isawaitable(reply) else reply


def _needs_env(call: Callable[..., Any]) -> bool:
    try:
        inspect.signature(call).bind("prompt")
    except TypeError:
        return True
    except ValueError:  # a built-in with no signature
        pass
    return False
