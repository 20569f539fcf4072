"""OpenAI's batch API: a file of Responses requests goes up; a file of replies and one of errors come back."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any
from urllib.parse import quote

from msgspec import Struct

from runner.providers.batch.base import BatchApi, ItemResult, QueueFull, still_running
from runner.providers.wire.decoding import encoded

_ITEM_URL = "/v1/responses"
_TOKEN_KEY = "aimo_runner_token"
_ENDED = ("completed", "failed", "expired", "cancelled")
_QUEUE_FULL = "token_limit_exceeded"
_SEARCH_MARGIN = 86_400.0  # the token is proof, so looking too far back costs only a page or two


class _Created(Struct):
    id: str


class _Error(Struct):
    code: str | None = None
    message: str | None = None

    def __str__(self) -> str:
        return f"{self.message} [{self.code}]"


class _Errors(Struct):
    data: list[_Error] | None = None


class _Batch(Struct):
    id: str
    status: str
    created_at: float
    metadata: dict[str, Any] | None = None
    errors: _Errors | None = None
    output_file_id: str | None = None
    error_file_id: str | None = None


class _Page(Struct):
    data: list[_Batch]
    has_more: bool = False


class _Response(Struct):
    status_code: int
    body: Any = None


class _Line(Struct):
    custom_id: str
    response: _Response | None = None
    error: _Error | None = None


class OpenAiBatches(BatchApi):
    max_items = 50_000
    max_bytes = 199_000_000

    def _entry(self, item_id: str, body: dict[str, Any]) -> bytes:
        return encoded({"custom_id": item_id, "method": "POST", "url": _ITEM_URL, "body": body}) + b"\n"

    async def submit(self, token: str, entries: Sequence[bytes]) -> str:
        file = (f"{token}.jsonl", b"".join(entries), "application/jsonl")
        url = self._endpoint.url("/files")
        upload = self._channel.request("POST", url, data={"purpose": "batch"}, files={"file": file})
        body = {
            "input_file_id": (await self._channel.call(upload, _Created)).id,
            "endpoint": _ITEM_URL,
            "completion_window": "24h",
            "metadata": {_TOKEN_KEY: token},
        }
        return (await self._channel.create("/batches", encoded(body), _Created)).id

    async def find(self, token: str, since: float, item_ids: Sequence[str]) -> str | None:
        after = ""
        while True:
            page = await self._channel.get(f"/batches?limit=100{after}", _Page)
            for batch in page.data:
                if (batch.metadata or {}).get(_TOKEN_KEY) == token:
                    return batch.id
            earliest = since + self._channel.clock_lead - _SEARCH_MARGIN
            if not (page.has_more and page.data) or page.data[-1].created_at < earliest:
                return None
            after = f"&after={quote(page.data[-1].id)}"

    async def finished(self, batch_id: str) -> bool:
        return (await self._batch(batch_id)).status in _ENDED

    async def results(self, batch_id: str) -> AsyncGenerator[ItemResult, None]:
        batch = await self._batch(batch_id)
        if batch.status not in _ENDED:
            raise still_running(batch_id)
        for file_id in filter(None, (batch.output_file_id, batch.error_file_id)):
            async with aclosing(self._channel.download(f"/files/{quote(file_id)}/content", _Line)) as lines:
                async for line in lines:
                    yield self._result(line)
        if batch.status == "failed":
            errors = batch.errors.data if batch.errors else None
            failure = self._failure(batch_id, errors[0] if errors else None)
            if errors and errors[0].code == _QUEUE_FULL:
                raise QueueFull(str(failure), self._open_batches)
            raise failure

    async def _open_batches(self) -> set[str]:
        page = await self._channel.get("/batches?limit=100", _Page)
        return {batch.id for batch in page.data if batch.status not in _ENDED}

    async def _batch(self, batch_id: str) -> _Batch:
        return await self._channel.get(f"/batches/{quote(batch_id)}", _Batch)

    def _result(self, line: _Line) -> ItemResult:
        if line.response is None:
            return self._not_run(line.custom_id, line.error)
        return self._answered(line.custom_id, line.response.status_code, line.response.body)
