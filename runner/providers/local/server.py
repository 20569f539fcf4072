"""The parent's side: ask the children to prepare and to serve a model, and relay their progress.

Downloading, converting and serving all happen in child processes, so each can be cancelled at once
and none prints. They are separate children because only the download may see the hub's token.
"""

import os
import secrets
import sys
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from importlib.util import find_spec
from urllib.parse import urlsplit

import anyio
import msgspec
from anyio.streams.buffered import BufferedByteReceiveStream

from runner.core.errors import Halt, InputError, missing_extra
from runner.core.textfiles import printable
from runner.providers.credentials import Scrubber, hub_variables, secrets_in
from runner.providers.local.protocol import KEY_VARIABLE, Command, Event, Prepare, Serve
from runner.providers.serving.process import Child, Server, open_child

# Allowlists, by prefix, because a key can be in a variable of any name.
_SYSTEM = ("PATH", "HOME", "TMPDIR", "LANG", "LC_", "XDG_CACHE_HOME", "PYTHON", "LD_", "DYLD_")
_HARDWARE = ("GGML_", "OMP_", "GOMP_", "CUDA_", "NVIDIA_", "HIP_", "HSA_", "ROCR_", "ROCM_", "VK_")
_SECRET_WORDS = ("KEY", "TOKEN", "SECRET", "PASSWORD")
_MAX_EVENT_BYTES = 1 << 20


def require_local_extra() -> None:
    missing = [package for package in ("xllamacpp", "gguf") if find_spec(package) is None]
    if missing:
        raise missing_extra("a local/ model", "local", ", ".join(missing))


async def prepare_local(name: str, notify: Callable[[str], None], env: Mapping[str, str] = os.environ) -> str:
    """The path of the GGUF file for `name`, the part after `local/`."""
    async with _child(f"the preparation of local/{name}", Prepare(name), notify, env) as (_, path):
        return path


@asynccontextmanager
async def serve_local(
    path: str,
    *,
    concurrency: int,
    max_tokens: int | None,
    notify: Callable[[str], None],
    needs_tools: bool = False,
    timeout: float | None = None,
) -> AsyncIterator[Server]:
    """Serve a GGUF file to `concurrency` requests at once."""
    command, key = Serve(path, concurrency, max_tokens, needs_tools), secrets.token_urlsafe(32)
    name = f"the server for {os.path.basename(path)}"
    async with _child(name, command, notify, {KEY_VARIABLE: key}, timeout) as (child, address):
        yield Server(urlsplit(address).port or 0, child, key)


@asynccontextmanager
async def _child(
    name: str,
    command: Command,
    notify: Callable[[str], None],
    env: Mapping[str, str],
    timeout: float | None = None,
) -> AsyncIterator[tuple[Child, str]]:
    """Run a command in a child that stays until the block ends. Yields it with the command's result."""
    argv = [sys.executable, "-P", "-m", "runner.providers.local.child", msgspec.json.encode(command).decode()]
    variables, scrubber = _environment(command, env), Scrubber(secrets_in(env).values())
    async with open_child(name, argv, variables, notify, scrubber=scrubber, reports=True) as child:
        try:
            result = await child.wait_for(_relay_until_result(child), timeout)
        except Halt as halt:  # the command is ours, so the cause is the model or its settings
            raise InputError(str(halt)) from None
        yield child, result


async def _relay_until_result(child: Child) -> str | None:
    """The child's result, or None if it ended without one."""
    assert child.process.stdout is not None
    lines = BufferedByteReceiveStream(child.process.stdout)
    while True:
        try:
            event = msgspec.json.decode(await lines.receive_until(b"\n", _MAX_EVENT_BYTES), type=Event)
        except anyio.IncompleteRead:
            return None
        if event.kind == "result":
            return event.text
        if event.kind == "refusal":
            raise InputError(printable(event.text))
        child.notify(printable(event.text))


def _environment(command: Command, env: Mapping[str, str]) -> dict[str, str]:
    kept = {
        name: value
        for name, value in os.environ.items()
        if name.upper().startswith(_SYSTEM + _HARDWARE)
        and not any(word in name.upper() for word in _SECRET_WORDS)
    }
    if isinstance(command, Prepare):
        kept |= hub_variables(env)
    else:
        kept[KEY_VARIABLE] = env[KEY_VARIABLE]
    # Threads that spin while they wait slow generation severely once anything else wants a core.
    defaults = {"GOMP_SPINCOUNT": "3000"}
    # A notebook may have found this package through a path that it added itself.
    return defaults | kept | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
