"""One try at one request over HTTP, corrected where the server's refusal says how."""

import asyncio

import httpx
import msgspec

from runner.config.settings import Settings
from runner.core.errors import CutShort, InputError, ProviderError
from runner.core.records import AnnouncedLimits, Completion, Request
from runner.providers.base import Meter
from runner.providers.cap_fitter import CapFitter
from runner.providers.endpoint import Endpoint
from runner.providers.exchange import Exchange
from runner.providers.faults import Absent, Crowded, Loading
from runner.providers.overflow import CapTooLarge
from runner.providers.transport import SetupError, pulse_of
from runner.providers.wire.decoding import encoded
from runner.providers.wire.finishes import NoFinish, Unfinished

_MOST_CORRECTIONS = 40


class _Try(msgspec.Struct):
    request: Request
    meter: Meter
    limits: AnnouncedLimits | None = None
    upstream: str | None = None  # as a header names it
    token_was_renewed: bool = False


class HttpProvider:
    def __init__(self, endpoint: Endpoint, transport: httpx.AsyncBaseTransport, settings: Settings) -> None:
        self._endpoint, self._wire = endpoint, endpoint.wire
        self._transport = transport
        self._settings = settings
        self._fitter = CapFitter(endpoint.max_tokens, endpoint.wire.smallest_cap)
        self._pulse = pulse_of(transport, f"{endpoint.quota_id} {endpoint.model_name}")
        self._headers = httpx.Headers(endpoint.headers)
        try:
            self._url = httpx.URL(endpoint.url(endpoint.wire.path(stream=settings.stream)))
        except httpx.InvalidURL as error:
            raise InputError(f"base_url cannot be used: {error}") from None

    async def complete(
        self, request: Request, meter: Meter | None = None
    ) -> tuple[Completion, AnnouncedLimits | None]:
        current, scrubber = _Try(request, meter or Meter()), self._endpoint.scrubber
        try:
            reply = await self._corrected(current)
        except Absent as error:
            failure: ProviderError = error
            current.meter.sign = "absent"
            if self._pulse.has_answered:  # so the address and the name are right
                failure = ProviderError("transient", error.as_outage)
        except (Crowded, Loading) as error:
            failure, current.meter.sign = error, "crowded" if isinstance(error, Crowded) else "loading"
        except ProviderError as error:
            failure = error
        else:
            self._pulse.advanced_at = asyncio.get_running_loop().time()
            if current.upstream:
                reply = msgspec.structs.replace(reply, upstream=current.upstream)
            return scrubber.completion(reply), current.limits
        failure.limits, current.meter.cut = current.limits, isinstance(failure, CutShort)
        if isinstance(failure, Unfinished) and not current.meter.output_bytes:
            current.meter.output_bytes = failure.reply.size
        if current.meter.status == 401 and (variable := self._endpoint.unset_key):
            failure.args = (f"no key was sent, so set {variable} in the environment or in .env: {failure}",)
        if failure.fault == "throttled" and self._cap_exceeds(current.limits):
            failure.args = (f"max_tokens is above the host's tokens a minute, so lower it: {failure}",)
        # Raised out here so that the unscrubbed error is not kept as its context.
        raise scrubber.error(failure)

    def _cap_exceeds(self, limits: AnnouncedLimits | None) -> bool:
        most = limits and limits.tokens and limits.tokens.per_minute
        return bool(most and self._endpoint.tpm_counts == "cap" and (self._endpoint.max_tokens or 0) > most)

    async def _corrected(self, current: _Try) -> Completion:
        """The reply, after acting on each refusal that says what to change. A refusal costs nothing."""
        request, refusal = current.request, None
        refused: httpx.Request | None = None
        for _ in range(_MOST_CORRECTIONS):
            cap = request.cap or self._fitter.cap(request)
            outgoing = await self._outgoing(request, cap)
            if refused and (refused.read(), refused.headers) == (outgoing.read(), outgoing.headers):
                break
            try:
                reply = await self._finished_reply(current, outgoing, cap)
            except ProviderError as error:
                if current.meter.output_bytes:
                    raise
                if isinstance(error, CapTooLarge):
                    if not self._lowered(request, cap, error, is_repeated=str(error) == str(refusal)):
                        return error.as_truncation()
                elif not (self._wire.concede(error) or self._drop_token(current, outgoing)):
                    raise
                refused, refusal = outgoing, error
            else:
                self._fitter.answered(request, reply, cap)
                return self._wire.received(reply, cap)
        assert refusal
        raise refusal

    def _lowered(self, request: Request, cap: int | None, error: CapTooLarge, *, is_repeated: bool) -> bool:
        """False if it is the prompt that does not fit. Raises the error if it is neither."""
        overflow = error.overflow
        if is_repeated and overflow.has_room_for(cap):
            raise error
        if is_repeated and overflow.total and not overflow.prompt:  # so its total leaves the cap out
            return False
        if not (is_lowered := self._fitter.refused(request, cap, overflow)) and overflow.is_of_the_cap:
            raise error
        return is_lowered

    def _drop_token(self, current: _Try, outgoing: httpx.Request) -> bool:
        token = self._endpoint.token
        if token is None or current.meter.status != 401 or current.token_was_renewed:
            return False
        token.refused(outgoing.headers["authorization"])
        current.token_was_renewed = True
        return True

    async def _finished_reply(self, current: _Try, outgoing: httpx.Request, cap: int | None) -> Completion:
        try:
            reply = await self._exchange(current, outgoing)
        except Unfinished as error:
            if cut := error.cut_by(cap):
                return cut
            if not isinstance(error, NoFinish):
                raise
            current.meter.finish = None if error.is_evidently_whole else "missing"
            return error.reply
        current.meter.finish = "given" if current.meter.status == 200 else None
        return reply

    async def _exchange(self, current: _Try, outgoing: httpx.Request) -> Completion:
        stream = self._wire.streams(current.request)
        exchange = Exchange(self._wire, self._settings, current.meter, self._pulse, stream=stream)
        try:
            return await exchange.run(self._transport, outgoing)
        except httpx.RequestError as error:
            raise connection_error(error, self._endpoint) from None
        finally:
            current.limits, current.upstream = exchange.limits, exchange.upstream

    async def _outgoing(self, request: Request, cap: int | None) -> httpx.Request:
        headers = self._headers
        if token := self._endpoint.token:
            headers = httpx.Headers({**headers, **await token.headers()})
        body = encoded(self._wire.body(request, stream=self._wire.streams(request), cap=cap))
        return httpx.Request("POST", self._url, headers=headers, stream=httpx.ByteStream(body))


def connection_error(error: httpx.RequestError, endpoint: Endpoint) -> ProviderError:
    """The failure that a transport's error stands for, not yet free of keys."""
    if not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
        return CutShort(str(error) or type(error).__name__)
    hint = endpoint.wire.preset.unreachable_hint
    message = f"cannot connect to {endpoint.base_url}: {error}" + (f" ({hint})" if hint else "")
    return ProviderError("fatal" if isinstance(error, SetupError) else "unreachable", message)
