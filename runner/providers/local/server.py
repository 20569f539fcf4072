"""The parent's side: start the children, relay their progress, and end them.

Downloading, converting and serving all happen in child processes, so each can be cancelled at once
and none prints. They are separate children because only the download may see the hub's token.
"""

import os
import secrets
import signal
import sys
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from importlib.util import find_spec
from typing import IO

import anyio
import msgspec
from anyio.abc import Process
from anyio.streams.buffered import BufferedByteReceiveStream

from runner.core.errors import InputError
from runner.core.textfiles import printable
from runner.providers.local.protocol import KEY_VARIABLE, Command, Event, LocalServer, Prepare, Serve

# Allowlists, by prefix, because a key can be in a variable of any name.
_SYSTEM = ("PATH", "HOME", "TMPDIR", "LANG", "LC_", "XDG_CACHE_HOME", "PYTHON", "LD_", "DYLD_")
_HARDWARE = ("GGML_", "OMP_", "GOMP_", "CUDA_", "NVIDIA_", "HIP_", "HSA_", "ROCR_", "ROCM_", "VK_")
_NETWORK = ("HF_", "HUGGING", "SSL_CERT_", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_SECRET_WORDS = ("KEY", "TOKEN", "SECRET", "PASSWORD")
_EXIT_SECONDS = 5.0
_MAX_EVENT_BYTES = 1 << 20
_LOG_TAIL_BYTES = 4096


def require_local_extra() -> None:
    missing = [package for package in ("xllamacpp", "gguf") if find_spec(package) is None]
    if missing:
        raise InputError(
            f"local/ models need the 'local' extra ({', '.join(missing)} not found). "
            "In the aimo-runner folder, run: pip install '.[local]'"
        )


@asynccontextmanager
async def serve_local(
    name: str,
    *,
    concurrency: int,
    max_tokens: int | None,
    notify: Callable[[str], None],
    needs_tools: bool = False,
    env: Mapping[str, str] = os.environ,
) -> AsyncIterator[LocalServer]:
    """Serve `name`, the part after `local/`, to `concurrency` requests at once."""
    require_local_extra()
    async with _child(Prepare(name), notify, env) as path:
        pass
    key = secrets.token_urlsafe(32)
    async with _child(
        Serve(path, concurrency, max_tokens, needs_tools), notify, {KEY_VARIABLE: key}
    ) as address:
        yield LocalServer(f"{address}/v1", key)


@asynccontextmanager
async def _child(
    command: Command, notify: Callable[[str], None], env: Mapping[str, str]
) -> AsyncIterator[str]:
    """Run a command in a child that stays until the block ends. Yields the command's result."""
    argv = [sys.executable, "-P", "-m", "runner.providers.local.child", msgspec.json.encode(command).decode()]
    with tempfile.TemporaryFile() as log:
        # Its own session keeps the terminal's Ctrl-C away while requests in flight finish.
        process = await anyio.open_process(
            argv, stderr=log, env=_environment(command, env), start_new_session=True
        )
        result = None
        try:
            result = await _relay_until_result(process, notify)
            if result is None:
                raise InputError(f"{_failure(command)} {_exit_report(await process.wait(), log)}")
            yield result
        finally:
            status = await _end(process, patience=0 if result is None else _EXIT_SECONDS)
            if status and result is not None:
                notify(f"The local server stopped early {_exit_report(status, log)}")


async def _end(process: Process, patience: float) -> int | None:
    """Returns the child's own exit status, or None if it had to be killed."""
    assert process.stdin is not None
    with anyio.CancelScope(shield=True):
        try:
            with anyio.move_on_after(patience):
                await process.stdin.aclose()
                await process.wait()
            status = process.returncode
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.aclose()
    return status


async def _relay_until_result(process: Process, notify: Callable[[str], None]) -> str | None:
    """None if the child ended without a result."""
    assert process.stdout is not None
    lines = BufferedByteReceiveStream(process.stdout)
    while True:
        try:
            event = msgspec.json.decode(await lines.receive_until(b"\n", _MAX_EVENT_BYTES), type=Event)
        except anyio.IncompleteRead:
            return None
        if event.kind == "result":
            return event.text
        if event.kind == "refusal":
            raise InputError(printable(event.text))
        notify(printable(event.text))


def _environment(command: Command, env: Mapping[str, str]) -> dict[str, str]:
    kept = {
        name: value
        for name, value in os.environ.items()
        if name.upper().startswith(_SYSTEM + _HARDWARE)
        and not any(word in name.upper() for word in _SECRET_WORDS)
    }
    if isinstance(command, Prepare):
        kept |= {name: value for name, value in env.items() if name.upper().startswith(_NETWORK)}
    else:
        kept[KEY_VARIABLE] = env[KEY_VARIABLE]
    # Threads that spin while they wait slow generation severely once anything else wants a core.
    defaults = {"GOMP_SPINCOUNT": "3000"}
    # A notebook may have found this package through a path that it added itself.
    return defaults | kept | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}


def _failure(command: Command) -> str:
    if isinstance(command, Prepare):
        return f"local/{command.name} could not be prepared"
    return f"llama.cpp could not load {command.path}"


def _exit_report(status: int, log: IO[bytes]) -> str:
    cause = f"exit status {status}" if status >= 0 else signal.strsignal(-status)
    if status == -signal.SIGKILL:
        cause = "killed, perhaps for want of memory: lower concurrency or max_tokens"
    log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
    lines = log.read().decode(errors="replace").strip().splitlines()[-8:]
    return "\n  ".join([f"({cause})", *map(printable, lines)])
