"""What every batch API provides. An item goes out and comes back through the wire of a live request."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from typing import Any

import msgspec

from runner.core.errors import ProviderError
from runner.core.records import Completion, Request
from runner.providers.batch.channel import Channel
from runner.providers.cap_fitter import CapFitter
from runner.providers.faults import error_response
from runner.providers.overflow import CapTooLarge
from runner.providers.wire.finishes import Unfinished

_CUT_SHORT = "the provider paused the reply, and a batch cannot ask for the rest"

ItemResult = tuple[str, Completion | ProviderError]


class BatchFailed(ProviderError):
    """A batch was refused as a whole. It cost nothing and will never have results."""


class QueueFull(BatchFailed):
    """A batch was refused since, with those that are open, it holds more tokens than may be queued."""

    def __init__(self, message: str, open_batches: Callable[[], Awaitable[set[str]]]) -> None:
        super().__init__("fatal", message)
        self.open_batches = open_batches  # gives the ids of the account's, whoever sent them


class BatchApi(ABC):
    """One provider's batch API. Each call is one try, with no retry, and raises ProviderError."""

    max_items: int
    max_bytes: int  # the most that one batch's entries may add up to; their wrapping is allowed for

    def __init__(self, channel: Channel) -> None:
        self._channel, self._endpoint = channel, channel.endpoint
        self._wire, self._scrubber = self._endpoint.wire, self._endpoint.scrubber
        self._fitter = CapFitter(self._endpoint.max_tokens, self._wire.smallest_cap)
        self._sent: dict[str, tuple[Request, int | None]] = {}  # with its cap, to lower if it does not fit

    def entry(self, item_id: str, request: Request) -> bytes:
        """The item as submitted. Its id matches [a-zA-Z0-9_-]{1,64} and starts with its batch's token."""
        cap = self._fitter.cap(request)
        self._sent[item_id] = request, cap
        return self._entry(item_id, self._wire.body(request, cap=cap))

    @abstractmethod
    async def submit(self, token: str, entries: Sequence[bytes]) -> str:
        """The new batch's id. After a failure that is `maybe_billed`, ask `find` before trying again."""

    @abstractmethod
    async def find(self, token: str, since: float, item_ids: Sequence[str]) -> str | None:
        """The batch submitted under this token at about this Unix time, or None if there is none.

        Where that cannot be told yet, the failure is "transient" and has a `retry_after`.
        """

    @abstractmethod
    async def finished(self, batch_id: str) -> bool: ...

    @abstractmethod
    def results(self, batch_id: str) -> AsyncGenerator[ItemResult, None]:
        """A finished batch's items, in any order. Some may be absent.

        An expired or server-errored item is "transient" and an invalid one "rejected".
        A batch that failed validation as a whole raises BatchFailed, which is "fatal".
        """

    @abstractmethod
    def _entry(self, item_id: str, body: dict[str, Any]) -> bytes: ...

    def _answered(self, item_id: str, status: int, body: Any) -> ItemResult:
        outcome = self._outcome(item_id, status, msgspec.json.encode(body))
        if isinstance(outcome, Completion):
            return item_id, self._scrubber.completion(outcome)
        return item_id, self._scrubber.error(outcome)

    def _outcome(self, item_id: str, status: int, body: bytes) -> Completion | ProviderError:
        """What a live request would have made of this status and body."""
        # An item that an earlier process submitted is taken to have had the cap that was asked for.
        request, cap = self._sent.pop(item_id, (None, self._endpoint.max_tokens))
        try:
            reply = self._wire.parse(body) if status == 200 else error_response(status, {}, body)
        except CapTooLarge as error:
            if not request or self._fitter.refused(request, cap, error.overflow):
                return ProviderError("transient", str(error))
            if error.overflow.is_of_the_cap:
                return ProviderError("rejected", str(error))
            return error.as_truncation()
        except Unfinished as error:
            if not (cut := error.cut_by(cap)):
                return error
            reply = cut
        except ProviderError as error:
            # One item's failure says only whether that item is worth submitting again.
            may_pass = self._wire.concede(error) or error.fault not in ("rejected", "fatal")
            error.fault = "transient" if may_pass else "rejected"
            return error
        if reply.finish == "continue":
            reply = msgspec.structs.replace(reply, finish="length", detail=_CUT_SHORT, native=None)
        return self._wire.received(reply, cap)

    def _not_run(self, item_id: str, reason: object) -> ItemResult:
        error = ProviderError("transient", f"the batch did not run this item: {reason}")
        return item_id, self._scrubber.error(error)

    def _failure(self, batch_id: str, reason: object) -> BatchFailed:
        message = f"batch {batch_id} failed as a whole: {reason or 'no reason was given'}"
        return BatchFailed("fatal", self._scrubber.brief(message))


def still_running(batch_id: str) -> ProviderError:
    """The error for results that are asked for too soon. Giving none would have every item paid for again."""
    return ProviderError("transient", f"batch {batch_id} has not ended, so it has no results yet")
