"""What the batch APIs share: the knobs, the stored files and the life of a batch."""

import asyncio
import json
import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from aiohttp import web

from testkit.loopback.common import Invalid, Refused, encode, resolved
from testkit.loopback.delivery import FORMATS
from testkit.loopback.script import Call, Fault, Reply, settle


@dataclass
class Batch:
    id: str
    format: str
    token: str | None  # OpenAI's metadata or Gemini's display name; Anthropic has neither
    item_ids: list[str]
    created: float = field(default_factory=time.time)
    polls_left: int = 0
    answered: bool = False
    failure: str | None = None
    expired: list[str] = field(default_factory=list)
    results: list[tuple[str, int | None, Any]] = field(default_factory=list)  # id, status, body
    request: dict[str, Any] = field(default_factory=dict)  # the body that created it

    def poll(self):
        """Whether it has ended."""
        self.polls_left -= 1
        return self.answered and self.polls_left < 0


@dataclass
class Batching:
    """Items are answered by the server's script on acceptance; a Fault from it is an errored item.

    A hook may be async. One that returns a Fault has that sent in place of the usual response, so a
    test that kills its client in `before_accept` returns Fault("reset") to leave the batch unaccepted.
    """

    shuffle: bool = True
    polls: int = 0  # looks at a batch, listings included, that find it still running
    expire: int = 0  # the next N items expire; Gemini loses the whole batch with them
    errored: int = 0  # the N after those get a 500
    failure: str | None = None  # batches fail as a whole with this code; not Anthropic's
    queue_items: int | None = None  # OpenAI fails a batch that takes the open ones past this
    page_size: int = 100
    before_accept: Callable[[Batch], Any] | None = None
    after_accept: Callable[[Batch], Any] | None = None
    intercept: Callable[[str], Any] | None = None  # sees "METHOD path" of every batch request


class Desk:
    def __init__(self, server):
        self.server = server
        self.files = {}

    def store(self, data):
        name = f"f{len(self.files)}"
        self.files[name] = data
        return name

    def lines(self, name):
        if name not in self.files:
            raise Invalid(f"No such file: {name}")
        return [json.loads(line) for line in self.files[name].splitlines()]

    def new_batch(self, format_name, token, item_ids, request):
        knobs = self.server.batching
        failure = knobs.failure if format_name != "messages" else None
        return Batch(
            "", format_name, token, item_ids, polls_left=knobs.polls, failure=failure, request=request
        )

    def get(self, format_name, batch_id):
        for batch in self.newest_first(format_name):
            if batch.id == batch_id:
                return batch
        raise Refused(Fault(404, message=f"No such batch: {batch_id}"))

    def newest_first(self, format_name):
        return [batch for batch in reversed(self.server.batches) if batch.format == format_name]

    def page(self, format_name, after, limit):
        """Some batches, and whether more follow."""
        batches = self.newest_first(format_name)
        start = batches.index(self.get(format_name, after)) + 1 if after else 0
        end = start + min(int(limit or 20), self.server.batching.page_size)
        return batches[start:end], end < len(batches)

    async def accept(self, batch, id_pattern, calls):
        await _run_hook(self.server.batching.before_accept, batch)
        batch.id = id_pattern.format(len(self.server.batches))
        self.server.batches.append(batch)
        # A provider goes on working, and billing, after its client has gone.
        await asyncio.shield(self._work(batch, calls))
        await _run_hook(self.server.batching.after_accept, batch)

    async def _work(self, batch, calls):
        if not batch.failure:
            await self._answer_all(batch, calls)
        batch.answered = True

    async def _answer_all(self, batch, calls):
        knobs = self.server.batching
        batch.expired = batch.item_ids[: knobs.expire]
        knobs.expire -= len(batch.expired)
        if batch.expired and batch.format == "gemini":
            batch.expired = batch.item_ids
        batch.results = [(item_id, None, None) for item_id in batch.expired]
        for call in calls[len(batch.expired) :]:
            batch.results.append((call.item_id, *await self._answer(call)))
        if knobs.shuffle:
            random.Random(batch.id).shuffle(batch.results)

    async def _answer(self, call: Call):
        wire, knobs = FORMATS[call.format], self.server.batching
        if knobs.errored:
            knobs.errored -= 1
            return wire.error(Fault(500))
        try:
            if call.body.get("stream"):
                raise Invalid("Streaming is not supported in a batch.")
            answer = await self.server.answer(call)
        except Invalid as error:
            self.server.invalid.append(str(error))
            answer = Fault(400, message=str(error))
        if isinstance(answer, Fault) and answer.kind != "empty":
            return wire.error(answer)
        return 200, wire.whole(call, settle(answer if isinstance(answer, Reply) else Reply(), call))


async def _run_hook(hook, batch):
    outcome = await resolved(hook(batch)) if hook else None
    if isinstance(outcome, Fault):
        raise Refused(outcome)


def timestamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def jsonl_response(lines):
    return web.Response(body=b"".join(encode(line) + b"\n" for line in lines))
