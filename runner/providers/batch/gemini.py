"""Gemini's batch API. Requests go in a file, because inline results could not be streamed."""

import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any
from urllib.parse import quote, urlsplit

from msgspec import Struct, field

from runner.core.errors import InputError
from runner.providers.batch.base import BatchApi, ItemResult, still_running
from runner.providers.endpoint import Endpoint
from runner.providers.wire.decoding import count, dig, encoded

_ENDED = ("SUCCEEDED", "FAILED", "CANCELLED", "EXPIRED")
_UNSTREAMED_CAP = 32_768
# Inside a batch, errors have gRPC's codes.
_HTTP_STATUS = {3: 400, 5: 404, 7: 403, 8: 429, 9: 400, 11: 400, 16: 401}


class _Named(Struct):
    name: str


class _Uploaded(Struct):
    file: _Named


class _Output(Struct, rename="camel"):
    responses_file: str | None = None


class _Metadata(Struct, rename="camel"):
    display_name: str | None = None
    state: str = ""
    output: _Output = field(default_factory=_Output)


class _Operation(Struct):
    name: str
    metadata: _Metadata = field(default_factory=_Metadata)
    response: _Output = field(default_factory=_Output)
    error: Any = None

    @property
    def state(self) -> str:
        return self.metadata.state.rpartition("_")[2]


class _Page(Struct, rename="camel"):
    operations: tuple[_Operation, ...] = ()
    next_page_token: str = ""


class _Line(Struct):
    key: str
    response: Any = None
    error: Any = None
    status: Any = None  # another name for the error


def check_cap(endpoint: Endpoint) -> None:
    if "argon" in endpoint.model_name and (endpoint.max_tokens or 0) > _UNSTREAMED_CAP:
        raise InputError(
            f"in a batch, {endpoint.model_name} stops at {_UNSTREAMED_CAP} output tokens and cannot be "
            f"continued. Set max_tokens to {_UNSTREAMED_CAP} or less, or run without batch"
        )


class GeminiBatches(BatchApi):
    # The API takes 2 GB and any number of items, but a batch is built in memory and expires as a whole.
    max_items = 50_000
    max_bytes = 200_000_000

    def _entry(self, item_id: str, body: dict[str, Any]) -> bytes:
        return encoded({"key": item_id, "request": body}) + b"\n"

    async def submit(self, token: str, entries: Sequence[bytes]) -> str:
        file_name = await self._upload(token, b"".join(entries))
        body = {"batch": {"displayName": token, "inputConfig": {"fileName": file_name}}}
        path = self._wire.path().replace(":generateContent", ":batchGenerateContent")
        return (await self._channel.create(path, encoded(body), _Named)).name

    async def find(self, token: str, since: float, item_ids: Sequence[str]) -> str | None:
        """The listing has no promised order, so `since` cannot end the search early."""
        after = ""
        while True:
            page = await self._channel.get(f"/batches?pageSize=100{after}", _Page)
            for operation in page.operations:
                if operation.metadata.display_name == token:
                    return operation.name
            if not page.next_page_token:
                return None
            after = f"&pageToken={quote(page.next_page_token, safe='')}"

    async def finished(self, batch_id: str) -> bool:
        return (await self._operation(batch_id)).state in _ENDED

    async def results(self, batch_id: str) -> AsyncGenerator[ItemResult, None]:
        operation = await self._operation(batch_id)
        file_name = operation.metadata.output.responses_file or operation.response.responses_file
        if operation.state not in _ENDED or (operation.state == "SUCCEEDED" and not file_name):
            raise still_running(batch_id)
        if file_name:
            path = f"/{quote(file_name)}:download?alt=media"
            async with aclosing(self._channel.download(path, _Line)) as lines:
                async for line in lines:
                    yield self._result(line)
        elif operation.state == "FAILED" and not _may_pass_next_time(operation.error):
            raise self._failure(batch_id, dig(operation.error, "message"))

    async def _operation(self, batch_id: str) -> _Operation:
        return await self._channel.get(f"/{quote(batch_id)}", _Operation)

    async def _upload(self, token: str, content: bytes) -> str:
        files = urlsplit(self._endpoint.url("/files"))
        start_url = files._replace(path=re.sub(r"(/v\d\w*)?/files$", r"/upload\g<0>", files.path)).geturl()
        announcement = {
            "x-goog-upload-protocol": "resumable",
            "x-goog-upload-command": "start",
            "x-goog-upload-header-content-length": str(len(content)),
            "x-goog-upload-header-content-type": "application/jsonl",
        }
        start = self._channel.request("POST", start_url, announcement, json={"file": {"displayName": token}})
        session = urlsplit(await self._channel.reply_header(start, "x-goog-upload-url"))
        # As in Google's SDK, the upload stays on base_url's host, which may be a proxy.
        url = session._replace(scheme=files.scheme, netloc=files.netloc).geturl()
        whole = {"x-goog-upload-command": "upload, finalize", "x-goog-upload-offset": "0"}
        upload = self._channel.request("POST", url, whole, content=content)
        return (await self._channel.call(upload, _Uploaded)).file.name

    def _result(self, line: _Line) -> ItemResult:
        if line.response is not None:
            return self._answered(line.key, 200, line.response)
        error = line.error or line.status
        return self._answered(line.key, _http_status(error), {"error": error})


def _http_status(error: Any) -> int:
    code = count(error, "code") or 0
    return code if 400 <= code < 600 else _HTTP_STATUS.get(code, 500)


def _may_pass_next_time(error: Any) -> bool:
    return error is not None and _http_status(error) >= 500
