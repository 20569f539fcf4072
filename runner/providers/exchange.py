"""One HTTP request and its response: reading, timing and bounding it."""

import contextlib
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import cast

import anyio
import httpx

from runner.config.settings import Settings
from runner.core.errors import ProviderError
from runner.core.records import AnnouncedLimits, Completion
from runner.providers.base import Meter
from runner.providers.faults import Crowded, error_response, is_web_page, web_page_error
from runner.providers.pulse import Pulse
from runner.providers.rate_limits import announced_limits
from runner.providers.transport import PAUSE
from runner.providers.watchdog import Watchdog
from runner.providers.wire.base import StreamParser, Wire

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
_READS_BEFORE_PAUSING = 3
# Pauses begin once one would save this many reads. Sooner, they would only blur when the reply ended.
_READS_SAVED = 4
_GULP_BYTES = 60_000  # after a read this large, more is probably waiting
# How long a body may take to end after its terminal event, before the connection is given up.
_ENDING_GRACE = 0.5


class Exchange:
    """The state of one request in flight."""

    def __init__(self, wire: Wire, settings: Settings, meter: Meter, pulse: Pulse, *, stream: bool) -> None:
        self._wire, self._settings, self._meter, self._pulse = wire, settings, meter, pulse
        self._allowance = LOGPROBS_ALLOWANCE if settings.needs_logprobs else 1
        self._silence = settings.idle_timeout if stream else settings.timeout
        # Behind a vendor's address are many servers, so one reply says nothing of another's.
        queue = pulse if stream and wire.preset.self_hosted else None
        self._watchdog = Watchdog(self._silence, settings.timeout, queue)
        self._now = self._watchdog.now
        self._began = self._now()
        self._parser: StreamParser | None = None
        self._reply: Completion | None = None
        self._is_withdrawn = False
        self.limits: AnnouncedLimits | None = None
        self.upstream: str | None = None

    async def run(self, transport: httpx.AsyncBaseTransport, request: httpx.Request) -> Completion:
        response = None
        try:
            with self._watchdog:
                response = await transport.handle_async_request(request)
                await self._receive(response)
        except Crowded:
            if self._parser and not self._is_withdrawn:
                self._pulse.crowded_at = self._now()
            raise
        except httpx.RequestError:
            if not (self._parser and self._parser.seems_whole):
                raise
        finally:
            if self._watchdog.paused:
                self._meter.read_lag = (self._meter.read_lag or 0.0) + self._watchdog.paused
            if response is not None:
                await cast(httpx.AsyncByteStream, response.stream).aclose()
        if self._reply is not None:
            return self._reply
        if self._parser and self._parser.seems_whole:
            return self._parser.finish()
        if self._watchdog.met_silence and self._silence < self._settings.timeout:
            message = f"the server sent nothing for {self._silence:g} s (idle_timeout)"
        else:
            message = f"the reply did not finish in {self._settings.timeout:g} s (timeout)"
        raise ProviderError("stalled", message, maybe_billed=True)

    async def _receive(self, response: httpx.Response) -> None:
        headers = {
            name.lower().decode("latin-1"): value.decode("latin-1") for name, value in response.headers.raw
        }
        self.limits = announced_limits(headers, daily_requests=self._wire.preset.daily_request_headers)
        self._meter.status, self.upstream = response.status_code, headers.get("x-inference-provider")
        chunks = aiter(cast(httpx.AsyncByteStream, response.stream))
        if not 200 <= response.status_code < 300:
            self._reply = error_response(response.status_code, headers, await self._error_body(chunks))
        elif headers.get("content-type", "").startswith("text/event-stream"):
            parser = self._parser = self._wire.stream_parser()
            try:
                await self._read_stream(parser, response, chunks)
            finally:
                if not self._is_withdrawn:
                    self._note_output(parser)
        else:
            self._reply = self._parse_whole(await self._whole_body(chunks))

    async def _error_body(self, chunks: AsyncIterator[bytes]) -> bytes:
        """As much as arrives promptly: the status is news enough without it."""
        body = b""
        patience = min(5.0, self._watchdog.time_left / 2)
        with anyio.move_on_after(patience), contextlib.suppress(httpx.RequestError):
            async for chunk in chunks:
                body += chunk
                if len(body) > _MAX_ERROR_BYTES:
                    break
        return body[:_MAX_ERROR_BYTES]

    async def _whole_body(self, chunks: AsyncIterator[bytes]) -> bytes:
        parts, size = [], 0
        self._watchdog.heard()
        async for chunk in chunks:
            parts.append(chunk)
            size += len(chunk)
            self._require_within(MAX_BODY_BYTES, size, "reply")
            self._watchdog.heard()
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
            meter.first_token = self._now() - self._began

    async def _read_stream(
        self, parser: StreamParser, response: httpx.Response, chunks: AsyncIterator[bytes]
    ) -> None:
        meter, pause = self._meter, response.extensions.get(PAUSE)
        reads, size, started, is_trickling = 0, 0, 0.0, False
        self._watchdog.heard()
        async for chunk in chunks:
            written = parser.output_bytes
            parser.feed(chunk)
            if parser.output_bytes > written:
                self._advance(is_first=not written and parser.result is None)
            length = len(chunk)
            del chunk  # or each reply in flight would hold its last read while it waits for the next
            self._watchdog.heard()
            if meter.first_token is None:
                self._note_output(parser)
                reads, started = 0, 0.0  # a pause before the first token would make it seem late
            if parser.result is not None:
                meter.seconds = self._now() - self._began
                self._reply = parser.result
                return await self._read_ending(chunks)
            reads, size, started = reads + 1, size + length, started or self._now()
            self._require_within(MAX_STREAM_BYTES, size, "stream")
            self._require_within(MAX_BODY_BYTES, parser.events.pending_bytes, "event")
            if pause and length >= _GULP_BYTES:
                self._watchdog.heard(resting=math.inf)
                await pause()
                self._watchdog.heard()
            elif pause and (is_trickling := is_trickling or self._is_worth_pausing(reads, started)):
                meter.bytes_before_lag = parser.output_bytes
                await self._rest(pause, self._pause_length(started))
        self._reply = parser.finish()

    def _advance(self, *, is_first: bool) -> None:
        self._pulse.advanced_at = self._now()
        if is_first and self._pulse.crowded_at > self._began:
            # It was queued at a concurrency that has proved too high, and would be cut in its turn.
            self._is_withdrawn = True
            raise Crowded("withdrawn as it began, since others had filled the context")

    async def _rest(self, pause: Callable[[float], Awaitable[None]], seconds: float) -> None:
        began, stopped, self._meter.read_lag = self._now(), self._watchdog.paused, seconds
        self._watchdog.heard(resting=seconds)
        await pause(seconds)
        # A busy loop wakes us late, which is no slowness of the host's. `run` adds the watchdog's part.
        self._meter.read_lag = max(seconds, self._now() - began - (self._watchdog.paused - stopped))

    def _is_worth_pausing(self, reads: int, started: float) -> bool:
        if reads < _READS_BEFORE_PAUSING:
            return False
        return self._pause_length(started) >= _READS_SAVED * (self._now() - started) / (reads - 1)

    def _pause_length(self, started: float) -> float:
        now = self._now()
        wanted = max(_SHORTEST_PAUSE, (now - started) * _PAUSE_SHARE)
        return max(0.0, min(wanted, _LONGEST_PAUSE, self._watchdog.time_left / 4))

    async def _read_ending(self, chunks: AsyncIterator[bytes]) -> None:
        """Reach the end of the body, so that the connection can be used again."""
        size = 0
        self._watchdog.end_in(_ENDING_GRACE)
        with contextlib.suppress(httpx.RequestError):
            while size < _GULP_BYTES and (chunk := await anext(chunks, None)) is not None:
                size += len(chunk)

    def _require_within(self, limit: int, size: int, what: str) -> None:
        if size > limit * self._allowance:
            message = f"the {what} is larger than the limit of {limit * self._allowance // MIB} MiB"
            raise ProviderError("rejected", message, maybe_billed=True)
