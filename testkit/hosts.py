"""Five hosts of one model on loopback, each with a planted character.

Unlike the loopback provider's, their streams keep to a timetable, so a late write delays no later one.
"""

import asyncio
import json
import math
import re
import socket
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from testkit.commands import write_problems

PROBLEMS = 30
ROUND = 16  # the planted accuracies are exact at a multiple of this many samples
WRITE_SECONDS = 0.1
STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
UNAVAILABLE = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 4\r\n\r\nbusy"


@dataclass
class Host:
    first_token: float = 0.5
    tokens_per_second: float = 100
    price: float = 6.0  # for a million output tokens
    lost: int = 0  # right answers in a round, of 30 × 16
    cap: int = 10**6
    flaky: bool = False
    port: int = 0
    tries: int = 0
    errors: Counter = field(default_factory=Counter)
    _replies: Counter = field(default_factory=Counter)
    _asked: Counter = field(default_factory=Counter)

    async def serve(self, reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
                await self._answer(writer, int(re.search(rb"Question (\d+)", body)[1]))
        writer.close()

    async def _answer(self, writer, problem):
        self.tries += 1
        self._asked[problem] += 1
        turn = (self._asked[problem] + problem) % 10 if self.flaky else None
        if turn == 0:
            self.errors["server"] += 1
            return writer.write(UNAVAILABLE)
        wanted = 200 + problem * 37 % 200
        tokens = min(wanted, self.cap) // (2 if turn == 5 else 1)
        writer.write(STREAM_HEAD)
        await self._write_tokens(writer, tokens)
        if turn == 5:
            self.errors["cut"] += 1
            return writer.write(b"0\r\n\r\n")
        usage = {"prompt_tokens": 50, "completion_tokens": tokens}
        last = (
            _event("", "length", usage) if tokens < wanted else _event(self._ending(problem), "stop", usage)
        )
        return writer.write(last + _chunk(b"data: [DONE]\n\n") + b"0\r\n\r\n")

    async def _write_tokens(self, writer, tokens):
        clock = asyncio.get_running_loop().time
        first, seconds = clock() + self.first_token, tokens / self.tokens_per_second
        writes, written = math.ceil(seconds / WRITE_SECONDS), 0
        for write in range(writes + 1):
            await asyncio.sleep(first + seconds * write / writes - clock())
            due = max(1, tokens * write // writes)
            writer.write(_event("step " * (due - written)))
            written = due

    def _ending(self, problem):
        self._replies[problem] += 1
        if problem < 20:
            right = ROUND - len(range(problem, self.lost, 20))
        else:
            right = (14, 12, 8, 6, 2, 0)[min(problem - 20, 5)]
        is_right = self._replies[problem] % ROUND < right
        return f"({self._replies[problem]}) \\boxed{{{problem + 1 if is_right else 900 + self.tries % 50}}}"


def _event(text, finish=None, usage=None):
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": finish}
    return _chunk(b"data: %b\n\n" % json.dumps({"model": "m", "choices": [choice], "usage": usage}).encode())


def _chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


@contextmanager
def five_hosts(folder, speed=1):
    """Serves them, and writes hosts.toml into the folder. `speed` makes them all that much quicker."""
    hosts = {
        "sound": Host(price=5.0),
        "slow-start": Host(first_token=1.5, tokens_per_second=400, lost=2),
        "flaky": Host(flaky=True, lost=1),
        "cheap": Host(price=1.5, lost=29),
        "capped": Host(cap=340),
    }
    listeners = [socket.create_server(("127.0.0.1", 0), backlog=4096) for _ in hosts]
    for host, listener in zip(hosts.values(), listeners, strict=True):
        host.port = listener.getsockname()[1]
        host.first_token /= speed
        host.tokens_per_second *= speed
    _write_config(folder, hosts)
    done = threading.Event()

    async def serve():
        pairs = zip(hosts.values(), listeners, strict=True)
        servers = [await asyncio.start_server(host.serve, sock=sock, backlog=4096) for host, sock in pairs]
        await asyncio.to_thread(done.wait)
        for server in servers:
            server.close()

    thread = threading.Thread(target=lambda: asyncio.run(serve()), daemon=True)
    thread.start()
    try:
        yield hosts
    finally:
        done.set()
        thread.join()


def _write_config(folder, hosts):
    write_problems(folder / "problems.jsonl", range(1, PROBLEMS + 1))
    top = f"dataset = 'problems.jsonl'\nmodel = 'compatible/m'\nsamples = {ROUND}\n"
    top += "max_tokens = 1000\nverify = false\ninput_price = 0\n"
    tables = (
        f"[[models]]\nlabel = '{label}'\nbase_url = 'http://127.0.0.1:{host.port}/v1'\n"
        f"output_price = {host.price}\n"
        for label, host in hosts.items()
    )
    (folder / "hosts.toml").write_text("\n".join([top, *tables]))
