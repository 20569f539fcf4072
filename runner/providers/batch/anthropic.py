"""Anthropic's message batches. They carry no metadata, so a lost one is known only by its results."""

import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from datetime import datetime
from typing import Any
from urllib.parse import quote

from msgspec import Struct

from runner.core.errors import ProviderError
from runner.providers.batch.base import BatchApi, ItemResult, still_running
from runner.providers.faults import implied_status
from runner.providers.wire.decoding import dig, encoded

_PATH = "/messages/batches"
# Seconds around the intent in which a batch may be ours. Retries can make it much later, never earlier.
_EARLIER, _LATER = 120.0, 86_400.0


class _Batch(Struct):
    id: str
    processing_status: str
    created_at: datetime
    request_counts: dict[str, int]

    @property
    def ended(self) -> bool:
        return self.processing_status == "ended"


class _Page(Struct):
    data: list[_Batch]
    has_more: bool = False


class _Result(Struct):
    type: str
    message: Any = None
    error: Any = None


class _Line(Struct):
    custom_id: str
    result: _Result


class AnthropicBatches(BatchApi):
    max_items = 100_000
    max_bytes = 255_000_000

    def _entry(self, item_id: str, body: dict[str, Any]) -> bytes:
        return encoded({"custom_id": item_id, "params": body})

    async def submit(self, token: str, entries: Sequence[bytes]) -> str:
        return (await self._channel.create(_PATH, b'{"requests":[%b]}' % b",".join(entries), _Batch)).id

    async def find(self, token: str, since: float, item_ids: Sequence[str]) -> str | None:
        candidates = [b for b in await self._around(since) if sum(b.request_counts.values()) == len(item_ids)]
        for batch in candidates:
            if batch.ended and await self._first_item(batch.id) in item_ids:
                return batch.id
        if running := [batch.id for batch in candidates if not batch.ended]:
            message = f"waiting for batch {running[0]} to end, since only its results can show whose it is"
            raise ProviderError("transient", message, retry_after=min(60, max(1, (time.time() - since) / 10)))
        return None

    async def finished(self, batch_id: str) -> bool:
        return (await self._channel.get(f"{_PATH}/{quote(batch_id)}", _Batch)).ended

    async def results(self, batch_id: str) -> AsyncGenerator[ItemResult, None]:
        if not await self.finished(batch_id):
            raise still_running(batch_id)
        async with self._lines(batch_id) as lines:
            async for line in lines:
                yield self._result(line)

    async def _around(self, since: float) -> list[_Batch]:
        found: list[_Batch] = []
        after = ""
        while True:
            page = await self._channel.get(f"{_PATH}?limit=100{after}", _Page)
            for batch in page.data:  # newest first
                delay = batch.created_at.timestamp() - self._channel.clock_lead - since
                if delay < -_EARLIER:
                    return found
                if delay <= _LATER:
                    found.append(batch)
            if not (page.has_more and page.data):
                return found
            after = f"&after_id={quote(page.data[-1].id)}"

    async def _first_item(self, batch_id: str) -> str:
        async with self._lines(batch_id) as lines:
            async for line in lines:
                return line.custom_id
        raise ProviderError("transient", f"the results of batch {batch_id} came back empty")

    def _lines(self, batch_id: str) -> aclosing[AsyncGenerator[_Line, None]]:
        # Not `results_url`, which would bypass a proxy in base_url.
        return aclosing(self._channel.download(f"{_PATH}/{quote(batch_id)}/results", _Line))

    def _result(self, line: _Line) -> ItemResult:
        result = line.result
        if result.type == "succeeded":
            return self._answered(line.custom_id, 200, result.message)
        if result.type == "errored":
            return self._answered(line.custom_id, implied_status(dig(result.error, "error")), result.error)
        return self._not_run(line.custom_id, result.type)
