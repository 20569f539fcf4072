"""HttpProvider and its transport against a loopback server that writes raw bytes."""

import asyncio
import datetime
import gzip
import ipaddress
import json
import os
import socket
import ssl
from contextlib import asynccontextmanager, suppress

import anyio
import httpx
import pytest
from yarl import URL

from runner.config.settings import Settings
from runner.core.errors import ProviderError
from runner.core.records import Request, UserText
from runner.providers import exchange, http
from runner.providers.endpoint import resolve_endpoint
from runner.providers.transport import _bypasses_proxy, open_transport

pytestmark = pytest.mark.anyio

KEY = "sk-raw-0123456789abcdef"
REQUEST = Request("p", 0, (UserText("?"),))
STREAM = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
LAST_CHUNK = b"0\r\n\r\n"
WHOLE = b'{"choices": [{"message": {"content": "42"}, "finish_reason": "stop"}]}'


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def event(text, finish=None):
    choice = {"delta": {"content": text}, "finish_reason": finish}
    return f"data: {json.dumps({'choices': [choice]})}\n\n".encode()


def response(body=WHOLE, status=200, headers=""):
    return f"HTTP/1.1 {status} X\r\ncontent-length: {len(body)}\r\n{headers}\r\n".encode() + body


DONE = chunk(event("", "stop") + b"data: [DONE]\n\n")


class RawServer:
    """Each script is a list of steps: bytes to write, seconds or a function to wait for, or "close"."""

    def __init__(self, scripts):
        self.scripts = iter(scripts)
        self.heads = []
        self.tasks = []
        self.hung_up = anyio.Event()

    async def handle(self, reader, writer):
        self.tasks.append(asyncio.current_task())
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            while not writer.is_closing():
                head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
                self.heads.append(head)
                await reader.readexactly(int(head.partition("content-length:")[2].split("\r")[0] or 0))
                await self.play(next(self.scripts), writer)
        self.hung_up.set()
        writer.close()

    async def play(self, steps, writer):
        for step in steps:
            if isinstance(step, bytes):
                writer.write(step)
                await writer.drain()
            elif isinstance(step, str):
                writer.close()
            else:
                await (step() if callable(step) else asyncio.sleep(step))


@asynccontextmanager
async def serving(*scripts, tls=None):
    raw = RawServer(scripts)
    server = await asyncio.start_server(raw.handle, "127.0.0.1", 0, ssl=tls)
    raw.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    try:
        yield raw
    finally:
        server.close()
        for task in raw.tasks:
            task.cancel()
        await asyncio.gather(*raw.tasks)


def provider(transport, base_url, **given):
    settings = Settings(model="compatible/m", base_url=base_url, **given)
    return http.HttpProvider(resolve_endpoint(settings, {"AIMO_API_KEY": KEY}), transport, settings)


async def outcome(asked):
    try:
        return (await asked.complete(REQUEST))[0]
    except ProviderError as error:
        return error


async def ask_at(base_url, **given):
    async with open_transport() as transport:
        return await outcome(provider(transport, base_url, **given))


async def ask(*steps, **given):
    async with serving(steps) as server:
        return await ask_at(f"http://{server.address}", **given)


def trickle(pieces, interval=0.01):
    return [step for piece in pieces for step in (chunk(piece), interval)]


@pytest.fixture(autouse=True)
def no_proxy_or_ca_settings(monkeypatch):
    for name in list(os.environ):
        if name.upper().endswith(("_PROXY", "_CA_BUNDLE")) or name.startswith("SSL_CERT_"):
            monkeypatch.delenv(name)


@pytest.mark.parametrize(
    "ending", [[LAST_CHUNK], [LAST_CHUNK, "close"], ["close"], [60], [b"junk\r\n"]], ids=str
)
async def test_a_trickled_reply_is_kept_however_its_body_ends(ending):
    words = [f"{number} " for number in range(15)]
    reply = await ask(STREAM, *trickle(map(event, words)), DONE, *ending)
    assert reply.text == "".join(words)


async def test_fast_streams_take_turns_and_all_arrive_whole():
    script = [STREAM, *[chunk(event("a" * 1000) * 100)] * 3, DONE, LAST_CHUNK]
    async with serving(*[script] * 40) as server, open_transport() as transport:
        asked = provider(transport, f"http://{server.address}")
        replies = await asyncio.gather(*(outcome(asked) for _ in range(40)))
    assert {len(reply.text) for reply in replies} == {300_000}


async def test_a_401_names_the_variable_where_no_key_was_sent():
    refusal = [response(b'{"error": {"message": "Incorrect API key"}}', 401)]
    async with serving(refusal, refusal) as raw, open_transport() as transport:
        settings = Settings(model="compatible/m", base_url=f"http://{raw.address}")
        keyless = http.HttpProvider(resolve_endpoint(settings, {}), transport, settings)
        with pytest.raises(ProviderError, match="no key was sent, so set AIMO_API_KEY"):
            await keyless.complete(REQUEST)
        with pytest.raises(ProviderError, match=r"^HTTP 401"):
            await provider(transport, settings.base_url).complete(REQUEST)


async def test_a_key_split_across_events_is_hidden():
    assert (await ask(STREAM, *trickle(map(event, KEY), 0), DONE, LAST_CHUNK)).text == "[hidden]"


async def test_a_stall_is_noticed_between_pauses():
    error = await ask(STREAM, *trickle([event("a")] * 10), 60, idle_timeout=0.2)
    assert (error.fault, error.maybe_billed, "idle_timeout" in str(error)) == ("stalled", True, True)


async def test_an_unstreamed_reply_may_be_silent_for_longer_than_the_idle_timeout():
    assert (await ask(0.15, response(), stream=False, idle_timeout=0.01)).text == "42"


async def test_cancelling_hangs_up():
    async with serving([STREAM, *trickle([event("a")] * 6000)]) as server, open_transport() as transport:
        async with anyio.create_task_group() as group:
            group.start_soon(provider(transport, f"http://{server.address}").complete, REQUEST)
            while not server.heads:
                await anyio.sleep(0.01)
            await anyio.sleep(0.15)
            group.cancel_scope.cancel()
        with anyio.fail_after(30):
            await server.hung_up.wait()


async def test_one_connection_serves_streams_errors_and_whole_replies():
    stream = [STREAM, *trickle([event("a")] * 10), DONE + LAST_CHUNK]
    async with serving(stream, [response(b"{}", 500)], [response()]) as server, open_transport() as transport:
        asked = provider(transport, f"http://{server.address}")
        first, second, third = [await outcome(asked) for _ in range(3)]
    assert (first.text, second.fault, third.text, len(server.tasks)) == ("a" * 10, "transient", "42", 1)


async def test_a_web_page_is_fatal_only_until_the_address_has_answered():
    page = [response(b"<!doctype html><title>Sign in</title>")]
    async with serving(page, [response()], page) as server, open_transport() as transport:
        asked = provider(transport, f"http://{server.address}")
        before, _, after = [await outcome(asked) for _ in range(3)]
    assert (before.fault, after.fault) == ("fatal", "transient")
    assert "Sign in" in str(before)


async def test_a_redirect_is_not_followed():
    async with serving([response()]) as target:
        error = await ask(response(b"", 307, f"location: http://{target.address}/\r\n"))
    assert (error.fault, target.heads) == ("fatal", [])


async def test_a_stream_with_the_wrong_content_type_is_read():
    assert (await ask(response(event("42", "stop") + b"data: [DONE]"))).text == "42"


async def test_limits_come_with_errors_too():
    error = await ask(response(b"{}", 429, "X-RateLimit-Limit-Requests: 60\r\nRetry-After: 2\r\n"))
    assert (error.fault, error.retry_after, error.limits.requests.per_minute) == ("throttled", 2, 60)


async def test_an_error_whose_body_never_comes_keeps_its_status():
    assert (await ask(response(b"{}", 401)[:-2], 60, idle_timeout=1.0)).fault == "fatal"


@pytest.mark.parametrize(
    "steps",
    [
        [f"{KEY}\r\n\r\n".encode()],
        [response(b"not gzip", headers="content-encoding: gzip\r\n")],
        [response()[:-5], "close"],
    ],
    ids=["not HTTP", "bad gzip", "a short body"],
)
async def test_broken_http_is_transient(steps):
    error = await ask(*steps, idle_timeout=20.0)
    assert (error.fault, error.__context__) == ("transient", None)
    assert KEY[:10] not in str(error)


async def test_a_corrupt_chunk_is_retried_at_the_latest_as_a_stall():
    error = await ask(STREAM, 0.01, b"junk\r\n", idle_timeout=0.2)
    assert error.fault in ("transient", "stalled")


async def test_connections_to_llama_cpp_are_not_reused():
    head = STREAM.replace(b"OK\r\n", b"OK\r\nServer: llama.cpp\r\n")
    last_words = anyio.Event()
    scripts = [head, last_words.wait, LAST_CHUNK], [response()]
    async with serving(*scripts) as server, open_transport() as transport:
        for _ in scripts:
            reply = await transport.handle_async_request(httpx.Request("POST", f"http://{server.address}"))
            last_words.set()
            await reply.aread()
    assert ["connection: close" in head for head in server.heads] == [False, True]
    assert len(server.tasks) == 2


async def test_a_compressed_reply_is_read_and_a_bomb_refused():
    compressed = "content-encoding: gzip\r\n"
    assert (await ask(response(gzip.compress(WHOLE), headers=compressed))).text == "42"
    error = await ask(response(gzip.compress(b" " * (40 * exchange.MIB), 1), headers=compressed))
    assert (error.fault, str(error)) == ("rejected", "the reply is larger than the limit of 32 MiB")


@pytest.mark.parametrize(
    ("piece", "what"), [(event("a" * 60_000), "stream"), (b"a" * 60_000, "event")], ids=["events", "one line"]
)
async def test_an_endless_stream_is_refused(monkeypatch, piece, what):
    monkeypatch.setattr(exchange, "MAX_BODY_BYTES", exchange.MIB)
    monkeypatch.setattr(exchange, "MAX_STREAM_BYTES", 4 * exchange.MIB)
    error = await ask(STREAM, *[chunk(piece)] * 1000)
    assert (error.fault, error.maybe_billed) == ("rejected", True)
    assert f"the {what} is larger" in str(error)


async def test_a_closed_port_is_unreachable():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        error = await ask_at(f"http://127.0.0.1:{reserved.getsockname()[1]}")
    assert (error.fault, error.maybe_billed) == ("unreachable", False)


async def test_the_transport_serves_an_ordinary_client():
    script = [response(gzip.compress(b"hello"), headers="content-encoding: gzip\r\n")]
    async with serving(script) as server, open_transport() as transport:
        reply = await httpx.AsyncClient(transport=transport).post(f"http://{server.address}/a%2Fb", json=[1])
    assert (reply.text, server.heads[0].split()[:2]) == ("hello", ["post", "/a%2fb"])


async def test_the_environments_proxy_is_used_except_for_loopback(monkeypatch):
    async with serving([response()]) as proxy:
        monkeypatch.setenv("HTTP_PROXY", f"http://me:secret@{proxy.address}")
        assert (await ask_at("http://model.invalid/v1")).text == "42"
        assert (await ask(response())).text == "42"
    (head,) = proxy.heads
    assert head.startswith("post http://model.invalid/v1/chat/completions")
    assert "proxy-authorization: basic" in head


async def test_a_proxy_that_refuses_us_is_fatal_and_sees_no_key(monkeypatch):
    async with serving([response(b"", 407)]) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"me:secret@{proxy.address}")
        error = await ask_at("https://model.invalid/v1")
    assert (error.fault, "secret" in str(error), KEY in proxy.heads[0]) == ("fatal", False, False)


@pytest.mark.parametrize(
    ("no_proxy", "bypassed"),
    [
        ("", []),
        ("*", ["a.test", "ba.test:81", "192.0.2.1"]),
        ("a.test", ["a.test"]),
        (" .test, other", ["a.test", "ba.test:81"]),
        ("ba.test:81,192.0.2.0/24", ["ba.test:81", "192.0.2.1"]),
    ],
)
def test_no_proxy(no_proxy, bypassed):
    hosts = ["a.test", "ba.test:81", "192.0.2.1"]
    assert [host for host in hosts if _bypasses_proxy(URL(f"http://{host}"), no_proxy)] == bypassed


@pytest.fixture
def certificate(tmp_path):
    """A self-signed certificate for 127.0.0.1, with its key."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem, path = serialization.Encoding.PEM, tmp_path / "server.pem"
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(signed.public_bytes(pem) + private)
    return path


async def test_tls_trusts_only_what_the_environment_names(monkeypatch, certificate):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    async with serving([STREAM, *trickle([event("a")] * 15), DONE, LAST_CHUNK, "close"], tls=tls) as server:
        untrusted = await ask_at(f"https://{server.address}")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        trusted = await ask_at(f"https://{server.address}")
        monkeypatch.setenv("SSL_CERT_FILE", f"{certificate}.missing")
        misconfigured = await ask_at(f"https://{server.address}")
    assert (untrusted.fault, trusted.text, misconfigured.fault) == ("fatal", "a" * 15, "fatal")
    assert "failed verification" in str(untrusted)
