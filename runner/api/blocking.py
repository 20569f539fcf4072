"""Running async work from code that is not async."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from anyio.from_thread import start_blocking_portal

T = TypeVar("T")


def run_in_thread(work: Callable[[], Awaitable[T]]) -> T:
    """The result of `work`, run on a loop in another thread, since a notebook's own loop is busy."""
    # On Ctrl-C the portal cancels the work and waits for it, so the journal takes what was received.
    with start_blocking_portal(name="aimo-run") as portal:
        return portal.call(work)
