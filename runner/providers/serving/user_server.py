"""Running the user's `serve` command until it answers."""

import fcntl
import os
import socket
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import anyio
import httpx

from runner.config.settings import Settings
from runner.core.errors import Halt
from runner.core.files import storage_errors
from runner.providers.credentials import Scrubber, variables_in
from runner.providers.endpoint import Endpoint
from runner.providers.presets import PRESETS
from runner.providers.serving.command import ServeCommand, fixed_port, keys_near
from runner.providers.serving.keeper import GRACE_SECONDS
from runner.providers.serving.process import Child, Server, open_child

_HUB_TOKEN = "HF_TOKEN"
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0
_ANSWER_SECONDS = 10.0
_NOTE_SECONDS = 60.0
_VACATING_SECONDS = GRACE_SECONDS + 1  # the server of a run that was just killed may still be stopping


def _key_variables(runs: Iterable[Settings]) -> set[str]:
    """The variables that may hold a key: hosted providers', and any that one of these runs names."""
    names = {"AIMO_API_KEY", *(name for p in PRESETS.values() if not p.self_hosted for name in p.key_envs)}
    for run in runs:
        names.update(variables_in(run.base_url or "", run.notify or "", *run.headers.values()))
        names.update(filter(None, [run.api_key_env]))
    return names


def server_environment(
    own: Settings, all_runs: Iterable[Settings], env: Mapping[str, str]
) -> tuple[dict[str, str], Scrubber]:
    """The server's variables, and what hides keys in its log.

    It gets this process's variables but for the keys to other hosts, and from .env only those that it needs.
    """
    withheld, preset = _key_variables(all_runs), PRESETS[str(own.model).partition("/")[0]]
    needed = {_HUB_TOKEN, own.api_key_env, *(set(preset.key_envs) - withheld)}
    variables = {name: value for name, value in os.environ.items() if name not in withheld}
    variables |= {name: value for name, value in env.items() if name in needed}
    keys = [env[name].strip() for name in withheld & env.keys()]
    return variables, Scrubber([*keys, *keys_near(str(own.serve), env)])


@asynccontextmanager
async def serve_command(
    name: str,
    settings: Settings,
    endpoint_at: Callable[[int], Endpoint],
    *,
    environment: tuple[Mapping[str, str], Scrubber],
    transport: httpx.AsyncBaseTransport,
    notify: Callable[[str], None],
) -> AsyncIterator[Server]:
    """The running server. Raises Halt if it does not come to answer."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    argv, endpoint, (env, scrubber) = ServeCommand.of(settings).argv(port), endpoint_at(port), environment
    with _claimed(fixed_port(settings)):
        await _require_vacant(endpoint, transport)
        notify(f"Starting {name}")
        async with open_child(name, argv, env, notify, scrubber=scrubber) as child:
            await child.wait_for(_first_answer(child, endpoint, transport), settings.serve_timeout)
            yield Server(port, child)


@contextmanager
def _claimed(port: int | None) -> Iterator[None]:
    """Keep other runs off a fixed port. One whose server is still loading does not answer there yet."""
    if port is None:
        yield
        return
    path = Path(tempfile.gettempdir(), f"aimo-{os.getuid()}-port-{port}")
    with storage_errors(path):
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    with open(descriptor, "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Halt(
                f"another aimo process serves on port {port}. Wait for it, or use {{port}} in serve",
                bad_input=True,
            ) from None
        yield


async def _require_vacant(endpoint: Endpoint, transport: httpx.AsyncBaseTransport) -> None:
    """Raises Halt if another server answers at the address, since it would be scored in place of ours."""
    deadline = anyio.current_time() + _VACATING_SECONDS
    while await _status(endpoint, transport) is not None:
        if anyio.current_time() >= deadline:
            raise Halt(
                f"another server already answers at {endpoint.shown_url}. Stop it, or use {{port}} in serve",
                bad_input=True,
            )
        await anyio.sleep(10 * _FIRST_PAUSE)


async def _first_answer(child: Child, endpoint: Endpoint, transport: httpx.AsyncBaseTransport) -> int | None:
    """Wait until the server answers 200, and return that. None if it ended first."""
    began = noted = anyio.current_time()
    while child.process.returncode is None:
        if (status := await _status(endpoint, transport)) == 200:
            return status
        if status in (401, 403):
            raise Halt(
                f"{child.name} answers HTTP {status}. Name the variable that has its key in api_key_env",
                bad_input=True,
            )
        if (now := anyio.current_time()) - noted >= _NOTE_SECONDS:
            answer, noted = f"HTTP {status}" if status else "no answer", now
            waiting = f"Waiting for {child.name}: {answer} at {endpoint.shown_url} after {now - began:.0f} s"
            child.notify("\n  ".join([waiting, *child.last_lines()[-1:]]))
        await anyio.sleep(min(max(_FIRST_PAUSE, (now - began) / 10), _LONGEST_PAUSE))
    return None


async def _status(endpoint: Endpoint, transport: httpx.AsyncBaseTransport) -> int | None:
    """The status of `GET models`, or None if nothing answers."""
    request = httpx.Request("GET", endpoint.url("/models"), headers=endpoint.headers)
    with anyio.move_on_after(_ANSWER_SECONDS):
        try:
            response = await transport.handle_async_request(request)
        except httpx.TransportError:
            return None
        await response.aclose()
        return response.status_code
    return None
