"""OpenAI's batches: a file goes up, and two come back."""

import json
from email import policy
from email.parser import BytesParser

from testkit.loopback.batch.desk import jsonl_response
from testkit.loopback.common import CREATED, only_fields, require
from testkit.loopback.delivery import json_response
from testkit.loopback.script import Call

ENDPOINTS = {"/v1/responses": "responses", "/v1/chat/completions": "chat"}
EXPIRED = {"code": "batch_expired", "message": "The completion window ended before this request ran."}


async def upload(desk, request, data):
    head = f"Content-Type: {request.headers['content-type']}\r\n\r\n".encode()
    parts = BytesParser(policy=policy.HTTP).parsebytes(head + data).iter_parts()
    form = {part.get_param("name", header="content-disposition"): part for part in parts}
    filename, content = form["file"].get_filename(), form["file"].get_payload(decode=True)
    require(form["purpose"].get_payload() == "batch", "Invalid purpose.")
    require(filename.endswith(".jsonl"), "Invalid file format for Batch API. Must be .jsonl")
    about = {"bytes": len(content), "created_at": CREATED, "filename": filename, "status": "processed"}
    return json_response({"id": f"file-{desk.store(content)}", "object": "file", "purpose": "batch", **about})


async def create(desk, request, data):
    body = json.loads(data)
    only_fields(body, "input_file_id endpoint completion_window metadata output_expires_after")
    require(body["completion_window"] == "24h", "Invalid completion_window.")
    lines = desk.lines(body["input_file_id"].removeprefix("file-"))
    format_name = ENDPOINTS[body["endpoint"]]
    calls = [
        Call(format_name, line["body"]["model"], line["body"], request.headers, item_id=line["custom_id"])
        for line in lines
    ]
    token = next(iter(body.get("metadata", {}).values()), None)
    batch = desk.new_batch("responses", token, [call.item_id for call in calls], body)
    batch.failure = batch.failure or _validate(lines, body["endpoint"]) or _overfills(desk, batch)
    await desk.accept(batch, "batch_{}", calls)
    return json_response(_describe(batch, ended=False) | {"status": "validating"})


def _overfills(desk, batch):
    most = desk.server.batching.queue_items
    ahead = [other for other in desk.server.batches if not other.failure and other.polls_left >= 0]
    queued = sum(len(each.item_ids) for each in (batch, *ahead))
    return "token_limit_exceeded" if most is not None and queued > most else None


def _validate(lines, endpoint):
    failures = {
        "empty_file": not lines,
        "too_many_tasks": len(lines) > 50_000,
        "duplicate_custom_id": len({line["custom_id"] for line in lines}) < len(lines),
        "mismatched_model": len({line["body"]["model"] for line in lines}) > 1,
        "url_mismatch": any((line["method"], line["url"]) != ("POST", endpoint) for line in lines),
    }
    return next((code for code, found in failures.items() if found), None)


async def retrieve(desk, request, data, batch_id):
    batch = desk.get("responses", batch_id)
    return json_response(_describe(batch, batch.poll()))


async def list_batches(desk, request, data):
    require(int(request.query.get("limit", 20)) <= 100, "'limit' is at most 100.")
    batches, more = desk.page("responses", request.query.get("after"), request.query.get("limit"))
    listed = [_describe(batch, batch.poll()) for batch in batches]
    return json_response({"object": "list", "data": listed, "has_more": more})


async def download(desk, request, data, kind, batch_id):
    results = desk.get("responses", batch_id).results
    return jsonl_response(_line(*result) for result in results if (result[1] == 200) == (kind == "output"))


def _line(item_id, status, body):
    response = {"status_code": status, "request_id": "req_loopback", "body": body} if status else None
    return {
        "id": "batch_req",
        "custom_id": item_id,
        "response": response,
        "error": None if status else EXPIRED,
    }


def _describe(batch, ended):
    echoed = ("input_file_id", "endpoint", "completion_window", "metadata")
    body = {name: batch.request.get(name) for name in echoed}
    body |= {"id": batch.id, "object": "batch", "created_at": int(batch.created), "status": "in_progress"}
    if not ended:
        return body
    if batch.failure:
        error = {"code": batch.failure, "message": f"The batch failed: {batch.failure}.", "line": None}
        return body | {"status": "failed", "errors": {"object": "list", "data": [error]}}
    total, completed = len(batch.results), sum(status == 200 for _, status, _ in batch.results)
    return body | {
        "status": "expired" if batch.expired else "completed",
        "output_file_id": f"file-output-{batch.id}" if completed else None,
        "error_file_id": f"file-error-{batch.id}" if completed < total else None,
        "request_counts": {"total": total, "completed": completed, "failed": total - completed},
    }


ROUTES = (
    (r"POST /openai/v1/files", upload),
    (r"POST /openai/v1/batches", create),
    (r"GET /openai/v1/batches", list_batches),
    (r"GET /openai/v1/batches/(\w+)", retrieve),
    (r"GET /openai/v1/files/file-(output|error)-(\w+)/content", download),
)
