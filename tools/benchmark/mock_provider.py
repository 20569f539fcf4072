"""A cheap loopback Chat Completions server. It prints its port, and GET /stats gives its counts.

Replies are rendered once, so a request costs a header scan, a regex and a write. The answer is N if
the prompt holds "[[N]]", else 42. A stream is `--chunks` events, in one burst or, with
`--chunk-interval`, one write each, as a real provider sends them. With `--tokens`, replies differ in
their counts of tokens, and take time in proportion.
"""

import argparse
import asyncio
import functools
import json
import re
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass

import uvloop

LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
STREAM = re.compile(rb'"stream": ?true')
ANSWER = re.compile(rb"\[\[(\d{1,6})\]\]")
FILLER = "We expand the sum, reduce it modulo the base and check the small cases by hand.\n"


def head(status: str, content_type: str, framing: str) -> bytes:
    lines = f"HTTP/1.1 {status}", f"content-type: {content_type}", framing, "connection: keep-alive"
    return "\r\n".join(lines).encode() + b"\r\n\r\n"


def compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def json_reply(value: object, status: str = "200 OK") -> bytes:
    body = compact(value)
    return head(status, "application/json", f"content-length: {len(body)}") + body


def envelope(kind: str, choice: dict[str, object], **extra: object) -> dict[str, object]:
    identity = {"id": "chatcmpl-mock", "object": kind, "created": 1700000000, "model": "mock"}
    return {**identity, "choices": [{"index": 0, **choice}], **extra}


def frame(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data)


def event(delta: dict[str, str], finish: str | None = None, **extra: object) -> bytes:
    chunk = envelope("chat.completion.chunk", {"delta": delta, "finish_reason": finish}, **extra)
    return frame(b"data: " + compact(chunk) + b"\n\n")


def filler(size: int) -> str:
    return (FILLER * (size // len(FILLER) + 1))[:size]


def plain_check(answer: int) -> str:
    """A few lines of arithmetic, with no import, that pass for this answer below 1,000 and for no other."""
    return (
        "total = 0\n"
        "for n in range(100):\n"
        "    total += n * n\n"
        f"print((total + {1650 + answer}) % 1000 == answer)\n"
    )


def conclusion(answer: int, with_check: bool) -> str:
    check = f"\n```python\n{plain_check(answer)}```" if with_check else ""
    return f"{check}\nThe answer is \\boxed{{{answer}}}\nANSWER: {answer}"


def usage(tokens: int) -> dict[str, int]:
    return {"prompt_tokens": 50, "completion_tokens": tokens, "total_tokens": 50 + tokens}


class Replies:
    def __init__(self, size: int, chunks: int, with_check: bool = False) -> None:
        self._size = size
        self._with_check = with_check
        step = max(1, size // max(1, chunks - 1))
        text = filler(step * (chunks - 1))
        self.stream_head = head("200 OK", "text/event-stream", "transfer-encoding: chunked")
        deltas = [{"content": text[at : at + step]} for at in range(0, len(text), step)]
        deltas[0]["role"] = "assistant"
        self.events = list(map(event, deltas))
        self.burst = b"".join(self.events)
        self.whole = functools.lru_cache(4096)(self._whole)
        self.stream_end = functools.lru_cache(4096)(self._stream_end)

    def _whole(self, answer: int, tokens: int = 0) -> bytes:
        ending = conclusion(answer, self._with_check)
        text = filler(max(0, self._size - len(ending))) + ending
        message = {"role": "assistant", "content": text}
        choice = {"message": message, "finish_reason": "stop", "logprobs": None}
        return json_reply(envelope("chat.completion", choice, usage=usage(tokens or self._size // 4)))

    def _stream_end(self, answer: int) -> bytes:
        last = event({"content": conclusion(answer, self._with_check)}, "stop", usage=usage(self._size // 4))
        return last + frame(b"data: [DONE]\n\n") + frame(b"")


@dataclass
class Stats:
    """Steady state runs from arrival number `warm_up` to the last arrival, after which a client drains."""

    warm_up: int
    requests: int = 0
    streamed: int = 0
    completed: int = 0
    in_flight: int = 0
    peak_in_flight: int = 0
    slot_seconds: float = 0.0  # the number in flight, summed over time
    busy_seconds: float = 0.0  # from the first request to the last reply
    began_at: float = 0.0
    changed_at: float = 0.0
    steady_from: tuple[float, float] = (0.0, 0.0)  # a time, and slot_seconds at that time
    steady_until: tuple[float, float] = (0.0, 0.0)

    def arrive(self, now: float) -> None:
        self._move(1, now)
        self.requests += 1
        self.began_at = self.began_at or now
        self.peak_in_flight = max(self.peak_in_flight, self.in_flight)
        self.steady_until = now, self.slot_seconds
        if self.requests <= self.warm_up:
            self.steady_from = self.steady_until

    def leave(self, now: float) -> None:
        self._move(-1, now)
        self.completed += 1
        self.busy_seconds = now - self.began_at

    def steady_in_flight(self) -> float:
        (start, before), (end, after) = self.steady_from, self.steady_until
        return (after - before) / (end - start) if end > start else 0.0

    def _move(self, change: int, now: float) -> None:
        self.slot_seconds += self.in_flight * (now - self.changed_at)
        self.in_flight += change
        self.changed_at = now


class Connection(asyncio.Protocol):
    def __init__(self, options: argparse.Namespace, replies: Replies, stats: Stats) -> None:
        self._options, self._replies, self._stats = options, replies, stats
        self._later = asyncio.get_running_loop().call_later
        self._buffer = b""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        while (end := self._buffer.find(b"\r\n\r\n")) >= 0:
            length = LENGTH.search(self._buffer, 0, end)
            total = end + 4 + (int(length[1]) if length else 0)
            if len(self._buffer) < total:
                return
            line = self._buffer[: self._buffer.find(b"\r\n")]
            body, self._buffer = self._buffer[end + 4 : total], self._buffer[total:]
            if line.startswith(b"POST /v1/chat/completions "):
                self._begin(body)
            elif line.startswith(b"GET /stats "):
                self._send(json_reply(asdict(self._stats)))
            else:
                self._send(json_reply({"error": {"message": "not found"}}, "404 Not Found"))

    def _begin(self, body: bytes) -> None:
        self._stats.arrive(time.monotonic())
        named = ANSWER.search(body)
        answer = int(named[1]) if named else 42
        reply = self._stream if STREAM.search(body) else self._plain
        if self._options.tokens:
            tokens = self._options.tokens[answer - 1].pop(0)
            self._later(
                tokens * self._options.token_seconds, self._finish, self._replies.whole(answer, tokens)
            )
        elif self._options.latency:
            self._later(self._options.latency, reply, answer)
        else:
            reply(answer)

    def _plain(self, answer: int) -> None:
        self._finish(self._replies.whole(answer))

    def _stream(self, answer: int) -> None:
        self._stats.streamed += 1
        replies = self._replies
        if self._options.chunk_interval:
            self._drip(replies.stream_head, iter(replies.events), answer)
        else:
            self._finish(replies.stream_head, replies.burst, replies.stream_end(answer))

    def _drip(self, prefix: bytes, events: Iterator[bytes], answer: int) -> None:
        part = next(events, None)
        if part is None or self._transport.is_closing():
            self._finish(prefix + self._replies.stream_end(answer))
            return
        self._transport.write(prefix + part)
        self._later(self._options.chunk_interval, self._drip, b"", events, answer)

    def _finish(self, *parts: bytes) -> None:
        self._stats.leave(time.monotonic())
        self._send(*parts)

    def _send(self, *parts: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.writelines(parts)


async def serve(options: argparse.Namespace) -> None:
    replies, stats = Replies(options.reply_bytes, options.chunks, options.check), Stats(options.warm_up)
    server = await asyncio.get_running_loop().create_server(
        lambda: Connection(options, replies, stats), "127.0.0.1", options.port, backlog=8192
    )
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.sleep(options.lifetime)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=0, help="0 picks a free one")
    parser.add_argument("--lifetime", type=float, default=3600, help="seconds before it exits")
    parser.add_argument("--latency", type=float, default=0.0, help="seconds before each reply")
    parser.add_argument("--reply-bytes", type=int, default=4096)
    parser.add_argument("--chunks", type=int, default=2000, help="events in a stream")
    parser.add_argument("--chunk-interval", type=float, default=0.0, help="seconds between events")
    parser.add_argument("--check", action="store_true", help="put a plain check in each reply")
    parser.add_argument("--tokens", type=json.loads, help="a JSON list, for each answer from 1, of lengths")
    parser.add_argument("--token-seconds", type=float, default=0.0)
    parser.add_argument("--warm-up", type=int, default=1, help="requests before steady state")
    uvloop.run(serve(parser.parse_args()))
