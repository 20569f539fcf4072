"""A Dask client that fails quickly and writes nothing to the terminal."""

import asyncio
import logging
import warnings
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import anyio
import distributed
from distributed.versions import VersionMismatchWarning

from runner.core.errors import InputError
from runner.core.textfiles import shortened
from runner.pipeline.cluster.tasks import installed_version

_CONNECT_SECONDS = 5
_CLOSE_SECONDS = 5
_DASK_LOGGERS = ("distributed", "tornado", "tornado.application")


class DaskFailed(Exception):
    """Dask, not the work it carried, raised an error."""


async def sheltered(call: Awaitable[Any]) -> Any:
    """Await a Dask call without ever cancelling it. Calls share one fetch, so all of them would fail."""
    task = asyncio.ensure_future(call)
    task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
    await asyncio.wait([task])
    if task.cancelled():
        raise DaskFailed("the call was cancelled")
    if error := task.exception():
        raise DaskFailed(_one_line(error))
    return task.result()


@asynccontextmanager
async def connect(address: str) -> AsyncIterator[Any]:
    """A Dask client. Raises InputError if no scheduler with aimo-runner answers at the address."""
    _check_address(address)
    with _silence():
        dask: Any = distributed  # its client has few annotations
        client = None
        try:
            with _reaching(address), anyio.fail_after(1.5 * _CONNECT_SECONDS):
                client = dask.Client(
                    address, asynchronous=True, set_as_default=False, timeout=_CONNECT_SECONDS
                )
                await client
            # Otherwise Dask echoes the prints and warnings of every task on the cluster.
            client.unsubscribe_topic("print")
            client.unsubscribe_topic("warn")
            await _check_scheduler(client, address)
            yield client
        finally:
            with anyio.move_on_after(_CLOSE_SECONDS, shield=True), suppress(DaskFailed):
                if client:
                    await sheltered(client.close())


def _check_address(address: str) -> None:
    with suppress(ValueError):
        parts = urlsplit(address if "://" in address else f"tcp://{address}")
        if parts.scheme in ("tcp", "tls") and parts.hostname and parts.port and not parts.path:
            return
    raise InputError(
        f"scheduler takes an address such as tcp://HOST:8786 or tls://HOST:8786, not {address!r}"
    )


@contextmanager
def _reaching(address: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):
            yield
    except Exception as error:  # Dask can raise anything if the server is not a scheduler
        raise InputError(
            f"cannot connect to a Dask scheduler at {address} ({_cause(error)}). Check the address, that "
            "`dask scheduler` is running there, and that both sides have the same TLS settings"
        ) from None


def _cause(error: Exception) -> str:
    if isinstance(error, MemoryError):  # Dask took the first bytes of an HTTP reply for a length
        return "a server of another kind answers there"
    return "no answer" if isinstance(error, TimeoutError) else _one_line(error.__cause__ or error)


async def _check_scheduler(client: Any, address: str) -> None:
    try:
        with anyio.fail_after(6 * _CONNECT_SECONDS):
            await sheltered(client.run_on_scheduler(installed_version))
    except (DaskFailed, TimeoutError) as error:
        raise InputError(
            f"the scheduler at {address} cannot load aimo-runner ({_one_line(error)}). "
            "Install it there as on the workers"
        ) from None


@contextmanager
def _silence() -> Iterator[None]:
    """Mute the standard-error handlers that importing Dask adds to its loggers."""

    def drop(record: logging.LogRecord) -> bool:
        return False

    handlers = [handler for name in _DASK_LOGGERS for handler in logging.getLogger(name).handlers]
    for handler in handlers:
        handler.addFilter(drop)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(drop)


def _one_line(error: BaseException) -> str:
    # Dask starts a connection's errors with the connector's repr.
    text = " ".join(str(error).rpartition(">: ")[2].split())
    return shortened(text, 200) or type(error).__name__
