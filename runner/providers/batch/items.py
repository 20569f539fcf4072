"""One item of a batch, going out and coming back, through the same wire as a live request."""

from collections.abc import Mapping
from typing import Any

import msgspec

from runner.errors import ProviderError
from runner.providers.batch.base import BatchFailed
from runner.providers.endpoint import Endpoint
from runner.providers.faults import error_response
from runner.records import Completion

_CUT_SHORT = "the provider paused the reply, and a batch cannot ask for the rest"


def encoded(entry: Mapping[str, Any]) -> bytes:
    try:
        return msgspec.json.encode(entry)
    except UnicodeEncodeError:
        raise ProviderError("rejected", "the prompt holds text that is not valid Unicode") from None


def outcome(endpoint: Endpoint, status: int, body: Any) -> Completion | ProviderError:
    """What a live request would have made of this status and body."""
    data = msgspec.json.encode(body)
    try:
        reply = endpoint.wire.parse(data) if status == 200 else error_response(status, {}, data)
    except ProviderError as error:
        # One item's failure says only whether that item is worth submitting again.
        error.fault = "rejected" if error.fault in ("rejected", "fatal") else "transient"
        return endpoint.scrubber.error(error)
    if reply.finish == "continue":
        reply = msgspec.structs.replace(reply, finish="length", detail=_CUT_SHORT, native=None)
    return endpoint.scrubber.completion(reply)


def not_run(endpoint: Endpoint, reason: str) -> ProviderError:
    return endpoint.scrubber.error(ProviderError("transient", f"the batch did not run this item: {reason}"))


def failed_batch(endpoint: Endpoint, batch_id: str, reason: object) -> BatchFailed:
    message = f"batch {batch_id} failed as a whole: {reason or 'no reason was given'}"
    return BatchFailed("fatal", str(endpoint.scrubber.error(ProviderError("fatal", message))))


def unfinished(batch_id: str) -> ProviderError:
    """Reporting no results instead would have every item paid for again."""
    return ProviderError("transient", f"batch {batch_id} has not ended, so it has no results yet")
