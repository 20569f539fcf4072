"""Vertex's tokens, from a token service on loopback and a credentials file written here."""

import json
import socket
from contextlib import asynccontextmanager

import anyio
import httpx
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from runner.config.settings import Settings
from runner.core.errors import InputError, ProviderError
from runner.providers.endpoint import resolve_endpoint
from runner.providers.http import HttpProvider
from testkit.loopback.ours import question

pytestmark = pytest.mark.anyio
SETTINGS = Settings(model="vertex/gemini-3.6-flash", stream=False)
PROJECT = {"GOOGLE_CLOUD_PROJECT": "p", "GOOGLE_CLOUD_LOCATION": "europe-west4"}


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    resolve = socket.getaddrinfo

    def guarded(host, *arguments, **options):
        if host != "127.0.0.1":
            pytest.fail(f"a connection to {host} was about to be made")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(scope="module")
def private_key():
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import rsa

    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return rsa.generate_private_key(65537, 2048).private_bytes(*form).decode()


class Google:
    def __init__(self, lifetime):
        self.lifetime, self.issued, self.good = lifetime, 0, None

    async def issue(self, request):
        if self.lifetime is None:
            return web.json_response({"error": "invalid_grant"}, status=400)
        self.issued += 1
        self.good = f"ya29.token-{self.issued}"
        return web.json_response({"access_token": self.good, "expires_in": self.lifetime})

    def generate(self, request):
        given = request.headers["authorization"]
        if given != f"Bearer {self.good}":
            return httpx.Response(401, json={"error": {"message": f"{given} has expired"}})
        return httpx.Response(
            200, json={"candidates": [{"content": {"parts": [{"text": given}]}, "finishReason": "STOP"}]}
        )


@asynccontextmanager
async def signed_in(google, folder, private_key):
    async with RawTestServer(google.issue, host="127.0.0.1") as service:
        account = {"type": "service_account", "project_id": "p", "client_email": "a@example.invalid"}
        path = folder / "account.json"
        token_uri = f"http://127.0.0.1:{service.port}/token"
        path.write_text(json.dumps(account | {"private_key": private_key, "token_uri": token_uri}))
        endpoint = resolve_endpoint(SETTINGS, PROJECT | {"GOOGLE_APPLICATION_CREDENTIALS": str(path)})
        provider = HttpProvider(endpoint, httpx.MockTransport(google.generate), SETTINGS)
        yield lambda: provider.complete(question())


async def test_one_token_serves_all_requests_and_is_replaced_when_refused(tmp_path, private_key):
    google = Google(3600)
    async with signed_in(google, tmp_path, private_key) as complete:
        for expected in (1, 2):
            async with anyio.create_task_group() as tasks:
                for _ in range(5):
                    tasks.start_soon(complete)
            assert google.issued == expected
            google.good = None


async def test_a_token_is_replaced_before_it_expires_and_is_never_stored(tmp_path, private_key):
    google = Google(1)
    async with signed_in(google, tmp_path, private_key) as complete:
        assert [(await complete())[0].text for _ in range(2)] == ["Bearer [hidden]"] * 2
    assert google.issued == 2


async def test_credentials_that_google_refuses_stop_the_run(tmp_path, private_key):
    async with signed_in(Google(None), tmp_path, private_key) as complete:
        with pytest.raises(ProviderError, match="invalid_grant") as caught:
            await complete()
    assert caught.value.fault == "fatal"


def test_missing_or_broken_credentials_are_refused_without_looking_further(tmp_path):
    with pytest.raises(InputError, match="needs credentials"):
        resolve_endpoint(SETTINGS, PROJECT | {"HOME": str(tmp_path)})
    for text in ("", "[]", '{"type": "service_account"}'):
        (path := tmp_path / "account.json").write_text(text)
        with pytest.raises(InputError, match=r"account\.json cannot be used"):
            resolve_endpoint(SETTINGS, PROJECT | {"GOOGLE_APPLICATION_CREDENTIALS": str(path)})


def test_a_key_goes_to_the_express_address_and_a_project_to_its_own():
    express = resolve_endpoint(SETTINGS, {"GOOGLE_API_KEY": "key-123456"})
    assert express.headers["x-goog-api-key"] == "key-123456"
    assert express.base_url == "https://aiplatform.googleapis.com/v1/publishers/google"
    assert resolve_endpoint(SETTINGS, PROJECT, need_key=False).base_url == (
        "https://europe-west4-aiplatform.googleapis.com/v1/projects/p/locations/europe-west4/publishers/google"
    )
