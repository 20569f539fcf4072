"""The seam between the pipeline and a provider's batch API."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from typing import Protocol

from runner.core.errors import ProviderError
from runner.core.records import Completion, Request

ItemResult = tuple[str, Completion | ProviderError]


class BatchFailed(ProviderError):
    """A batch was refused as a whole. It cost nothing and will never have results."""


class QueueFull(BatchFailed):
    """A batch was refused since, with those that are open, it holds more tokens than may be queued."""

    def __init__(self, message: str, open_batches: Callable[[], Awaitable[set[str]]]) -> None:
        super().__init__("fatal", message)
        self.open_batches = open_batches  # gives the ids of the account's, whoever sent them


class BatchApi(Protocol):
    """Each call is one try, with no retry, and raises ProviderError."""

    @property
    def max_items(self) -> int: ...

    @property
    def max_bytes(self) -> int:
        """The most that one batch's entries may add up to. Their wrapping is already allowed for."""

    def entry(self, item_id: str, request: Request) -> bytes:
        """An id matches [a-zA-Z0-9_-]{1,64} and starts with the token of the batch that will hold it."""

    async def submit(self, token: str, entries: Sequence[bytes]) -> str:
        """Returns the batch's id. After a failure that is `maybe_billed`, ask `find` before trying again."""

    async def find(self, token: str, since: float, item_ids: Sequence[str]) -> str | None:
        """The batch submitted under this token at about this Unix time, or None if there is none.

        Where that cannot be told yet, the failure is "transient" and has a `retry_after`.
        """

    async def finished(self, batch_id: str) -> bool: ...

    def results(self, batch_id: str) -> AsyncGenerator[ItemResult, None]:
        """A finished batch's items, in any order. Some may be absent.

        An expired or server-errored item is "transient" and an invalid one "rejected".
        A batch that failed validation as a whole raises BatchFailed, which is "fatal".
        """
