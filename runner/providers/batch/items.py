"""One item of a batch, going out and coming back, through the same wire as a live request."""

from typing import Any

import msgspec

from runner.core.errors import ProviderError
from runner.core.records import Completion, Request
from runner.providers.batch.base import BatchFailed
from runner.providers.cap_fitter import CapFitter
from runner.providers.endpoint import Endpoint
from runner.providers.faults import error_response
from runner.providers.overflow import CapTooLarge
from runner.providers.wire.finishes import Unfinished

_CUT_SHORT = "the provider paused the reply, and a batch cannot ask for the rest"


class Items:
    """Remembers the cap that each item was sent with, and lowers it next time if it did not fit."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._wire = endpoint, endpoint.wire
        self._fitter = CapFitter(endpoint.max_tokens, endpoint.wire.smallest_cap)
        self._sent: dict[str, tuple[Request, int | None]] = {}

    def body(self, item_id: str, request: Request) -> dict[str, Any]:
        cap = self._fitter.cap(request)
        self._sent[item_id] = request, cap
        return self._wire.body(request, cap=cap)

    def result(self, item_id: str, status: int, body: Any) -> Completion | ProviderError:
        """What a live request would have made of this status and body."""
        # An item that an earlier process submitted is taken to have had the cap that was asked for.
        request, cap = self._sent.pop(item_id, (None, self._endpoint.max_tokens))
        data, scrubber = msgspec.json.encode(body), self._endpoint.scrubber
        try:
            reply = self._wire.parse(data) if status == 200 else error_response(status, {}, data)
        except CapTooLarge as error:
            if request and not self._fitter.refused(request, cap, error.overflow):
                if error.overflow.is_of_the_cap:
                    return scrubber.error(ProviderError("rejected", str(error)))
                return scrubber.completion(error.as_truncation())
            return scrubber.error(ProviderError("transient", str(error)))
        except Unfinished as error:
            if not (cut := error.cut_by(cap)):
                return scrubber.error(error)
            reply = cut
        except ProviderError as error:
            # One item's failure says only whether that item is worth submitting again.
            may_pass = self._wire.concede(error) or error.fault not in ("rejected", "fatal")
            error.fault = "transient" if may_pass else "rejected"
            return scrubber.error(error)
        if reply.finish == "continue":
            reply = msgspec.structs.replace(reply, finish="length", detail=_CUT_SHORT, native=None)
        return scrubber.completion(self._wire.received(reply, cap))


def not_run(endpoint: Endpoint, reason: str) -> ProviderError:
    return endpoint.scrubber.error(ProviderError("transient", f"the batch did not run this item: {reason}"))


def failed_batch(endpoint: Endpoint, batch_id: str, reason: object) -> BatchFailed:
    message = f"batch {batch_id} failed as a whole: {reason or 'no reason was given'}"
    return BatchFailed("fatal", str(endpoint.scrubber.error(ProviderError("fatal", message))))


def unfinished(batch_id: str) -> ProviderError:
    """Reporting no results instead would have every item paid for again."""
    return ProviderError("transient", f"batch {batch_id} has not ended, so it has no results yet")
