"""Running async work from code that is not async."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


def run_in_thread(work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """A loop of its own in another thread suits notebooks, and needs no signal handler for Ctrl-C."""
    started: Future[Callable[[], object]] = Future()
    outcome: Future[T] = Future()

    async def main() -> T:
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert task
        started.set_result(lambda: loop.call_soon_threadsafe(task.cancel))
        return await work()

    def run() -> None:
        try:
            outcome.set_result(asyncio.run(main()))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="aimo-run", daemon=True).start()
    try:
        outcome.exception()
    except BaseException:  # Ctrl-C: let the journal take what was received, then pass it on
        with suppress(RuntimeError):  # the loop has just closed
            started.result()()
        outcome.exception()
        raise
    return outcome.result()
