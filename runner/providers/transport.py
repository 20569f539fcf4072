"""An httpx transport over aiohttp, whose pool costs the same however many connections it holds."""

import asyncio
import contextlib
import ipaddress
import os
import socket
import ssl
import sys
import urllib.request
from collections.abc import AsyncIterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import aiohttp
import anyio
import certifi
import httpx
from yarl import URL

from runner.providers.pulse import Pulse

# Names an `async pause(seconds)` in a response's extensions, during which its socket is not read.
# With no seconds it waits its turn among the streams that arrive faster than they are read.
PAUSE = "pause"

_CONNECT_TIMEOUT = 10.0
# Shorter than the 5 s after which uvicorn and llama.cpp close an idle connection themselves.
_IDLE_CONNECTION_LIFE = 4.0
_KEEP_ALIVE_OPTIONS = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 20, "TCP_KEEPCNT": 6}
# Every open socket is read before any read is parsed, so a thousand fast streams would hold 250 MB.
_FAST_STREAMS_AT_ONCE = 32
# aiohttp stops reading a socket once twice this much waits, and leaves the rest of that read unparsed.
_READ_BUFFER_BYTES = 2**15
_SOCKET_READ_BYTES = 2**18
_MAX_REMEMBERED_ROUTES = 256
_CA_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


class SetupError(httpx.ConnectError):
    """A connection failed for a reason that waiting will not mend: certificates or proxy settings."""


@contextlib.asynccontextmanager
async def open_transport(env: Mapping[str, str] = os.environ) -> AsyncIterator[httpx.AsyncBaseTransport]:
    """One pool for all models, with the proxy and TLS settings in `env`.

    It has no limit of its own, so admit requests before they reach it.
    """
    connector = aiohttp.TCPConnector(
        limit=0, keepalive_timeout=_IDLE_CONNECTION_LIFE, ttl_dns_cache=60, socket_factory=_keep_alive_socket
    )
    session = aiohttp.ClientSession(
        connector=connector,
        timeout=aiohttp.ClientTimeout(total=None, connect=_CONNECT_TIMEOUT),
        cookie_jar=aiohttp.DummyCookieJar(),
        read_bufsize=_READ_BUFFER_BYTES,
    )
    try:
        yield _Transport(session, env)
    finally:
        with anyio.CancelScope(shield=True):
            await session.close()


def pulse_of(transport: httpx.AsyncBaseTransport, server: str) -> Pulse:
    """One for all the runs that reach this server through this pool."""
    return transport.pulses.setdefault(server, Pulse()) if isinstance(transport, _Transport) else Pulse()


def _keep_alive_socket(address: tuple[Any, ...]) -> socket.socket:
    """Probes stop a NAT from forgetting a connection on which a model thinks in silence."""
    connection = socket.socket(*address[:3])
    with contextlib.suppress(OSError):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEP_ALIVE_OPTIONS.items():
            if hasattr(socket, name):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return connection


class _Route(NamedTuple):
    url: URL
    proxy: URL | None
    tls: ssl.SSLContext | bool


class _Transport(httpx.AsyncBaseTransport):
    def __init__(self, session: aiohttp.ClientSession, env: Mapping[str, str]) -> None:
        self._session = session
        self._env = env
        self._proxies = _proxies_in(env)
        self._routes: dict[str, _Route] = {}
        self._single_use: set[str] = set()
        self.pulses: dict[str, Pulse] = {}
        self._turns = asyncio.Semaphore(_FAST_STREAMS_AT_ONCE)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        address = str(request.url)
        route = self._routes.get(address) or self._new_route(address)
        sent = [(name.decode(), value.decode()) for name, value in request.headers.raw]
        if address in self._single_use:
            sent.append(("connection", "close"))
        content = request.read() if isinstance(request.stream, httpx.ByteStream) else await request.aread()
        try:
            response = await self._session.request(
                request.method,
                route.url,
                headers=sent,
                data=aiohttp.BytesPayload(content) if content else None,
                allow_redirects=False,  # a redirect would carry the key to another host
                proxy=route.proxy,
                ssl=route.tls,
            )
        except (aiohttp.ClientError, OSError) as error:
            raise _translated(error) from None
        if response.headers.get("server") == "llama.cpp":
            self._stop_reusing(address, response)
        headers = response.raw_headers
        if "content-encoding" in response.headers:  # aiohttp has undone it
            stale = (b"content-encoding", b"content-length")
            headers = tuple(header for header in headers if header[0].lower() not in stale)
        body = _Body(response, self._turns)
        return httpx.Response(response.status, headers=headers, stream=body, extensions={PAUSE: body.pause})

    def _stop_reusing(self, address: str, response: aiohttp.ClientResponse) -> None:
        """llama.cpp offers to keep a connection but closes it after a stream, losing the next request."""
        self._single_use.add(address)
        if response.connection and response.connection.protocol is not None:
            response.connection.protocol.force_close()

    def _new_route(self, address: str) -> _Route:
        try:
            url = URL(address, encoded=True)
            proxy = self._proxy_for(url)
        except ValueError:
            raise SetupError("the address, or the proxy named in the environment, is malformed") from None
        secure = url.scheme == "https" or (proxy is not None and proxy.scheme == "https")
        route = _Route(url, proxy, self._tls if secure else True)
        if len(self._routes) < _MAX_REMEMBERED_ROUTES:
            self._routes[address] = route
        return route

    def _proxy_for(self, url: URL) -> URL | None:
        address = self._proxies.get(url.scheme) or self._proxies.get("all")
        if not address or _bypasses_proxy(url, self._proxies.get("no", "")):
            return None
        proxy = URL(address if "://" in address else f"http://{address}")
        if proxy.scheme not in ("http", "https"):
            raise SetupError(f"the environment names a {proxy.scheme} proxy; only http and https ones work")
        return proxy

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        file = next(filter(None, map(self._env.get, _CA_BUNDLE_VARIABLES)), None)
        try:
            if not file and (folder := self._env.get("SSL_CERT_DIR")):
                return ssl.create_default_context(capath=folder)
            return ssl.create_default_context(cafile=file or certifi.where())
        except OSError as error:
            raise SetupError(f"cannot load SSL_CERT_FILE or the CA bundle: {error}") from None


def _proxies_in(env: Mapping[str, str]) -> dict[str, str]:
    """Proxy addresses by scheme. A lower-case variable wins, as it does for curl."""
    names = {scheme: f"{scheme}_proxy" for scheme in ("http", "https", "all", "no")}
    proxies = {scheme: env.get(name, env.get(name.upper(), "")) for scheme, name in names.items()}
    if sys.platform == "darwin" and not any(proxies.values()):
        return urllib.request.getproxies()  # those in System Settings
    return proxies


def _bypasses_proxy(url: URL, no_proxy: str) -> bool:
    host = url.host or ""
    entries = [entry.strip().lower().lstrip("*.") or entry.strip() for entry in no_proxy.split(",")]
    if host == "localhost" or "*" in entries:
        return True
    with contextlib.suppress(ValueError):
        address = ipaddress.ip_address(host)
        # A proxy's loopback is not ours, so a local model could never be reached through one.
        if address.is_loopback or any(_in_network(address, entry) for entry in entries):
            return True
    return any(f".{name}".endswith(f".{entry}") for name in (host, f"{host}:{url.port}") for entry in entries)


def _in_network(address: ipaddress.IPv4Address | ipaddress.IPv6Address, network: str) -> bool:
    try:
        return address in ipaddress.ip_network(network, strict=False)
    except ValueError:
        return False


class _Body(httpx.AsyncByteStream):
    """Its own iterator, because an abandoned async generator is slow to clean up."""

    def __init__(self, response: aiohttp.ClientResponse, turns: asyncio.Semaphore) -> None:
        self._response, self._turns = response, turns

    def __aiter__(self) -> "_Body":
        return self

    async def __anext__(self) -> bytes:
        content = self._response.content
        try:
            chunk = await content.readany()
            # Take the rest of the socket's last read too, or each stream would hold it through a pause.
            while _READ_BUFFER_BYTES <= len(chunk) < _SOCKET_READ_BYTES and not content.exception():
                if not (more := content.read_nowait()):
                    break
                chunk += more
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, RuntimeError) as error:
            raise httpx.ReadError(f"the reply broke off ({type(error).__name__})") from None
        if not chunk:
            raise StopAsyncIteration
        return chunk

    async def pause(self, seconds: float | None = None) -> None:
        connection = self._response.connection
        transport = connection and connection.transport
        if not transport or transport.is_closing() or self._response.content.is_eof():
            return
        transport.pause_reading()
        try:
            if seconds is None:
                async with self._turns:
                    await asyncio.sleep(0)
            else:
                await asyncio.sleep(seconds)
        finally:
            if not transport.is_closing():
                transport.resume_reading()

    async def aclose(self) -> None:
        # A finished response has already gone back to the pool; closing any other tells the server to stop.
        self._response.close()


def _translated(error: Exception) -> httpx.TransportError:
    """aiohttp's own messages can quote headers and proxy passwords, so these are written afresh."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        reason = getattr(error.certificate_error, "verify_message", "not trusted")
        return SetupError(
            f"the TLS certificate failed verification ({reason}); SSL_CERT_FILE names your own CA"
        )
    if isinstance(error, aiohttp.ClientSSLError) and _speaks_no_tls(error.os_error):
        return SetupError("the server does not speak TLS; should base_url start with http://?")
    if isinstance(error, aiohttp.ClientHttpProxyError):
        kind = SetupError if error.status in (401, 403, 407) else httpx.ConnectError
        return kind(f"the proxy answered HTTP {error.status}")
    if isinstance(error, aiohttp.ClientConnectorError):
        cause = error.os_error
        plain = cause.errno and cause.errno > 0 and not isinstance(cause, ssl.SSLError | socket.gaierror)
        reason = os.strerror(cause.errno or 0) if plain else cause.strerror or type(cause).__name__
        via = "the proxy: " if isinstance(error, aiohttp.ClientProxyConnectionError) else ""
        return httpx.ConnectError(via + reason)
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return httpx.ConnectTimeout(f"no answer in {_CONNECT_TIMEOUT:g} s")
    if isinstance(error, aiohttp.InvalidURL):
        return SetupError("the address is malformed")
    if isinstance(error, aiohttp.ClientResponseError):
        return httpx.RemoteProtocolError("the server's answer is not valid HTTP")
    return httpx.ReadError(f"the connection was lost before a reply ({type(error).__name__})")


def _speaks_no_tls(error: OSError) -> bool:
    return any(reason in str(error) for reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"))
