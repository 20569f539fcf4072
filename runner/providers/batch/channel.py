"""HTTP for the batch clients: one bounded try at a call. No failure that leaves here holds a key."""

import contextlib
import time
from collections.abc import AsyncGenerator, Awaitable, Mapping
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar, cast

import httpx
import msgspec

from runner.core.errors import ProviderError
from runner.providers.endpoint import Endpoint
from runner.providers.exchange import LOGPROBS_ALLOWANCE, MAX_BODY_BYTES, MIB
from runner.providers.faults import error_response
from runner.providers.http import connection_error
from runner.providers.watchdog import Watchdog
from runner.providers.wire.decoding import decode

T = TypeVar("T")

_MAX_BYTES = MAX_BODY_BYTES * LOGPROBS_ALLOWANCE  # for a reply, or one line of results
_SLOWEST_UPLOAD = 50_000  # bytes a second
_MAX_REDIRECTS = 3


class Channel:
    def __init__(self, endpoint: Endpoint, transport: httpx.AsyncBaseTransport) -> None:
        self.endpoint = endpoint
        self.clock_lead = 0.0  # how far the provider's clock was ahead of ours at its last reply
        self._transport = transport
        self._settings = endpoint.wire.settings

    def request(
        self, method: str, url: str, headers: Mapping[str, str] | None = None, **body: Any
    ) -> httpx.Request:
        """A request with the endpoint's headers. `body` is as httpx takes it."""
        merged = {**self.endpoint.headers, **(headers or {})}
        if "files" in body:  # a form brings its own content type
            del merged["content-type"]
        return httpx.Request(method, url, headers=merged, **body)

    async def get(self, path: str, shape: type[T]) -> T:
        return await self.call(self.request("GET", self.endpoint.url(path)), shape)

    async def create(self, path: str, body: bytes, shape: type[T]) -> T:
        """The reply to the call that starts a batch. Any failure but a refusal may have started one."""
        try:
            return await self.call(self.request("POST", self.endpoint.url(path), content=body), shape)
        except ProviderError as error:
            error.maybe_billed = error.fault in ("transient", "stalled")
            raise

    async def call(self, request: httpx.Request, shape: type[T]) -> T:
        async with contextlib.aclosing(await self._open(request)) as response:
            body = await self._body(response)
        if (value := _decoded(body, shape)) is None:
            raise self._failure(request, ProviderError("transient", "the reply is not what this API sends"))
        return value

    async def reply_header(self, request: httpx.Request, name: str) -> str:
        async with contextlib.aclosing(await self._open(request)) as response:
            if name not in response.headers:
                raise self._failure(request, ProviderError("transient", f"the reply has no {name} header"))
            return response.headers[name]

    async def download(self, path: str, shape: type[T]) -> AsyncGenerator[T, None]:
        """The lines of a results file. A bad line fails the download, but only at its end."""
        request = self.request("GET", self.endpoint.url(path))
        unreadable = 0
        async with contextlib.aclosing(await self._open(request)) as response:
            pending, more = bytearray(), True
            chunks = aiter(cast(httpx.AsyncByteStream, response.stream))
            while more:
                chunk = await self._more(request, anext(chunks, b""), len(pending))
                more = bool(chunk)
                for line in _whole_lines(pending, chunk or b"\n"):
                    if (value := _decoded(line, shape)) is None:
                        unreadable += 1
                    else:
                        yield value
        if unreadable:
            raise self._failure(request, ProviderError("transient", f"unreadable lines: {unreadable}"))

    async def _open(self, request: httpx.Request) -> httpx.Response:
        """A successful response, still to be read and closed."""
        response = await self._send(request)
        for _ in range(_MAX_REDIRECTS):
            if request.method != "GET" or not response.has_redirect_location:
                break
            await response.aclose()
            response = await self._send(self._redirected(response))
        if response.is_success:
            return response
        async with contextlib.aclosing(response):
            body = await self._body(response)
        try:
            refusal = error_response(response.status_code, response.headers, body)
            failure = ProviderError("rejected", f"HTTP {response.status_code}: {refusal.detail}")
        except ProviderError as error:
            failure = error
        raise self._failure(request, failure)

    def _redirected(self, response: httpx.Response) -> httpx.Request:
        here = response.request.url
        with contextlib.suppress(httpx.InvalidURL):
            there = here.join(response.headers["location"])
            # The key goes to no other host.
            at_home = (there.scheme, there.netloc) == (here.scheme, here.netloc)
            return httpx.Request("GET", there, headers=response.request.headers if at_home else None)
        raise self._failure(response.request, ProviderError("transient", "a redirect to a malformed address"))

    async def _send(self, request: httpx.Request) -> httpx.Response:
        upload_time = len(await request.aread()) / _SLOWEST_UPLOAD
        response = await self._wait(request, self._transport.handle_async_request(request), upload_time)
        response.request = request
        with contextlib.suppress(KeyError, ValueError):
            self.clock_lead = parsedate_to_datetime(response.headers["date"]).timestamp() - time.time()
        return response

    async def _body(self, response: httpx.Response) -> bytes:
        body, chunks = bytearray(), aiter(cast(httpx.AsyncByteStream, response.stream))
        while chunk := await self._more(response.request, anext(chunks, b""), len(body)):
            body += chunk
        return bytes(body)

    async def _more(self, request: httpx.Request, read: Awaitable[bytes], held: int) -> bytes:
        chunk = await self._wait(request, read)
        if held + len(chunk) > _MAX_BYTES:
            message = f"the reply is larger than the limit of {_MAX_BYTES // MIB} MiB"
            raise self._failure(request, ProviderError("rejected", message))
        return chunk

    async def _wait(self, request: httpx.Request, step: Awaitable[T], longer: float = 0.0) -> T:
        seconds = min(self._settings.timeout, self._settings.idle_timeout + longer)
        try:
            with Watchdog(seconds, seconds):
                return await step
            failure = ProviderError("stalled", f"the server sent nothing for {seconds:.3g} s")
        except httpx.RequestError as error:
            failure = connection_error(error, self.endpoint)
        raise self._failure(request, failure)

    def _failure(self, request: httpx.Request, error: ProviderError) -> ProviderError:
        """The scrubbed error. Raise it outside any `except`, or the original is kept as its context."""
        message = f"batch API, {request.method} {request.url.path}: {error}"
        return self.endpoint.scrubber.error(
            ProviderError(error.fault, message, retry_after=error.retry_after)
        )


def _decoded(data: bytes, shape: type[T]) -> T | None:
    try:
        return decode(msgspec.json.Decoder(shape), data)
    except ProviderError:
        return None


def _whole_lines(pending: bytearray, chunk: bytes) -> list[bytes]:
    """Adds `chunk` to `pending`, and takes out the lines that it completes."""
    pending += chunk
    if b"\n" not in chunk:
        return []
    *lines, rest = bytes(pending).split(b"\n")
    pending[:] = rest
    return [line for line in lines if line.strip()]
