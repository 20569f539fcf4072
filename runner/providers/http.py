"""One try at one request over HTTP: sending, timing and bounding it."""

import contextlib
from collections.abc import AsyncIterator
from typing import cast

import anyio
import httpx
import msgspec

from runner.config.settings import Settings
from runner.errors import CutShort, InputError, ProviderError
from runner.providers.announced import announced_limits
from runner.providers.base import Meter
from runner.providers.endpoint import Endpoint
from runner.providers.faults import WebPageError, error_response, is_web_page, web_page_error
from runner.providers.transport import PAUSE, SetupError
from runner.providers.wire.base import StreamParser
from runner.records import AnnouncedLimits, Completion, Request

MIB = 2**20
MAX_BODY_BYTES = 32 * MIB  # also for one event of a stream
MAX_STREAM_BYTES = 256 * MIB
LOGPROBS_ALLOWANCE = 4  # log-probabilities multiply both limits
_MAX_ERROR_BYTES = 64 * 1024

# Waking for each event costs far more than parsing it, so a trickling stream is read in gulps.
# A pause is a share of the stream's age, which bounds the delay that it adds to the reply.
_PAUSE_SHARE = 0.5
_LONGEST_PAUSE = 0.75
_SHORTEST_PAUSE = 0.05
_READS_BEFORE_PAUSING = 4
_GULP_BYTES = 60_000  # after a read this large, more is probably waiting
# The stall timer is set this much late, so that it need not be moved after every read.
_SILENCE_SLACK = 1.05
# How long a body may take to end after its terminal event, before the connection is given up.
_ENDING_GRACE = 0.5


class HttpProvider:
    def __init__(self, endpoint: Endpoint, transport: httpx.AsyncBaseTransport, settings: Settings) -> None:
        self._endpoint = endpoint
        self._transport = transport
        self._settings = settings
        self._has_answered = False
        self._headers = httpx.Headers(endpoint.headers)
        try:
            self._url = httpx.URL(endpoint.url(endpoint.wire.path(stream=settings.stream)))
        except httpx.InvalidURL as error:
            raise InputError(f"base_url cannot be used: {error}") from None

    async def complete(
        self, request: Request, meter: Meter | None = None
    ) -> tuple[Completion, AnnouncedLimits | None]:
        endpoint, meter = self._endpoint, meter or Meter()
        exchange = _Exchange(endpoint, self._settings, meter)
        try:
            reply = await exchange.run(self._transport, self._outgoing(request))
        except WebPageError as error:
            failure: ProviderError = error
            if self._has_answered:  # the address is right, so this is a gateway's notice of an outage
                failure.fault = "transient"
        except ProviderError as error:
            failure = error
        except httpx.RequestError as error:
            failure = self._classified(error)
        else:
            self._has_answered = True
            return endpoint.scrubber.completion(reply), exchange.limits
        failure.limits, meter.cut = exchange.limits, isinstance(failure, CutShort)
        # Raised out here so that the unscrubbed error is not kept as its context.
        raise endpoint.scrubber.error(failure)

    def _outgoing(self, request: Request) -> httpx.Request:
        try:
            body = msgspec.json.encode(self._endpoint.wire.body(request, stream=self._settings.stream))
        except UnicodeEncodeError:
            raise ProviderError("rejected", "the prompt holds text that is not valid Unicode") from None
        return httpx.Request("POST", self._url, headers=self._headers, stream=httpx.ByteStream(body))

    def _classified(self, error: httpx.RequestError) -> ProviderError:
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
            message = f"cannot connect to {self._endpoint.base_url}: {error}"
            return ProviderError("fatal" if isinstance(error, SetupError) else "unreachable", message)
        return CutShort(str(error) or type(error).__name__)


class _Exchange:
    """The state of one request in flight."""

    def __init__(self, endpoint: Endpoint, settings: Settings, meter: Meter) -> None:
        self._wire, self._settings, self._meter = endpoint.wire, settings, meter
        self._allowance = LOGPROBS_ALLOWANCE if settings.needs_logprobs else 1
        now = self._began = anyio.current_time()
        self._end = now + settings.timeout
        self._silence = settings.idle_timeout if settings.stream else settings.timeout
        self._scope = anyio.CancelScope(deadline=min(self._end, now + self._silence * _SILENCE_SLACK))
        self._reply: Completion | None = None
        self.limits: AnnouncedLimits | None = None

    async def run(self, transport: httpx.AsyncBaseTransport, request: httpx.Request) -> Completion:
        response = None
        try:
            with self._scope:
                response = await transport.handle_async_request(request)
                await self._receive(response)
        finally:
            if response is not None:
                await response.aclose()
        if self._reply is not None:
            return self._reply
        if self._scope.deadline < self._end:
            message = f"the server sent nothing for {self._silence:g} s (idle_timeout)"
        else:
            message = f"the reply did not finish in {self._settings.timeout:g} s (timeout)"
        raise ProviderError("stalled", message, maybe_billed=True)

    async def _receive(self, response: httpx.Response) -> None:
        headers = {
            name.lower().decode("latin-1"): value.decode("latin-1") for name, value in response.headers.raw
        }
        self.limits = announced_limits(headers, daily_requests=self._wire.preset.daily_request_headers)
        self._meter.status = response.status_code
        chunks = aiter(cast(httpx.AsyncByteStream, response.stream))
        if not 200 <= response.status_code < 300:
            self._reply = error_response(response.status_code, headers, await self._error_body(chunks))
        elif headers.get("content-type", "").startswith("text/event-stream"):
            parser = self._wire.stream_parser()
            try:
                await self._read_stream(parser, response, chunks)
            finally:
                self._note_output(parser)
        else:
            self._reply = self._parse_whole(await self._whole_body(chunks))

    async def _error_body(self, chunks: AsyncIterator[bytes]) -> bytes:
        """As much as arrives promptly: the status is news enough without it."""
        body = b""
        patience = min(5.0, (self._scope.deadline - anyio.current_time()) / 2)
        with anyio.move_on_after(patience), contextlib.suppress(httpx.RequestError):
            async for chunk in chunks:
                body += chunk
                if len(body) > _MAX_ERROR_BYTES:
                    break
        return body[:_MAX_ERROR_BYTES]

    async def _whole_body(self, chunks: AsyncIterator[bytes]) -> bytes:
        parts, size = [], 0
        self._allow_silence()
        async for chunk in chunks:
            parts.append(chunk)
            size += len(chunk)
            self._require_within(MAX_BODY_BYTES, size, "reply")
            self._allow_silence()
        return b"".join(parts)

    def _parse_whole(self, body: bytes) -> Completion:
        if body[:1] != b"{":
            if is_web_page(body):
                raise web_page_error(200, body)
            if body[:100].lstrip().startswith((b"data:", b"event:", b":")):  # a mislabelled stream
                parser = self._wire.stream_parser()
                parser.feed(body)
                return parser.finish()
        return self._wire.parse(body)

    def _note_output(self, parser: StreamParser) -> None:
        meter = self._meter
        meter.output_bytes = parser.output_bytes
        if meter.output_bytes and meter.first_token is None:
            meter.first_token = anyio.current_time() - self._began

    async def _read_stream(
        self, parser: StreamParser, response: httpx.Response, chunks: AsyncIterator[bytes]
    ) -> None:
        meter, pause = self._meter, response.extensions.get(PAUSE)
        reads, size, started = 0, 0, 0.0
        self._allow_silence()
        async for chunk in chunks:
            parser.feed(chunk)
            if meter.first_token is None:
                self._note_output(parser)
                reads = 0  # a pause before the first token would make it seem late
            if parser.result is not None:
                meter.seconds = anyio.current_time() - self._began
                return await self._read_ending(parser, chunks)
            reads, size, started = reads + 1, size + len(chunk), started or anyio.current_time()
            self._require_within(MAX_STREAM_BYTES, size, "stream")
            self._require_within(MAX_BODY_BYTES, parser.events.pending_bytes, "event")
            if pause and reads >= _READS_BEFORE_PAUSING and len(chunk) < _GULP_BYTES:
                rest = meter.read_lag = self._pause_length(started)
                self._allow_silence(after=rest)
                await pause(rest)
            else:
                self._allow_silence()
        self._reply = parser.finish()

    def _pause_length(self, started: float) -> float:
        now = anyio.current_time()
        wanted = max(_SHORTEST_PAUSE, (now - started) * _PAUSE_SHARE)
        return max(0.0, min(wanted, _LONGEST_PAUSE, self._silence / 4, (self._end - now) / 4))

    async def _read_ending(self, parser: StreamParser, chunks: AsyncIterator[bytes]) -> None:
        """Reach the end of the body, so that late usage is counted and the connection can be used again."""
        self._reply, size = parser.result, 0
        self._scope.deadline = anyio.current_time() + _ENDING_GRACE
        with contextlib.suppress(httpx.RequestError):
            while size < _GULP_BYTES and (chunk := await anext(chunks, None)) is not None:
                parser.feed(chunk)
                self._reply, size = parser.result, size + len(chunk)

    def _allow_silence(self, after: float = 0.0) -> None:
        quiet_from = anyio.current_time() + after
        if self._scope.deadline < min(self._end, quiet_from + self._silence):
            self._scope.deadline = min(self._end, quiet_from + self._silence * _SILENCE_SLACK)

    def _require_within(self, limit: int, size: int, what: str) -> None:
        if size > limit * self._allowance:
            message = f"the {what} is larger than the limit of {limit * self._allowance // MIB} MiB"
            raise ProviderError("rejected", message, maybe_billed=True)
