"""Anthropic's message batches, which carry no metadata."""

import json
import re
from collections import Counter

from testkit.loopback.batch.desk import jsonl_response, timestamp
from testkit.loopback.common import only_fields, require
from testkit.loopback.delivery import json_response
from testkit.loopback.script import Call

COUNTS = ("processing", "succeeded", "errored", "canceled", "expired")


async def create(desk, request, data):
    body = json.loads(data)
    only_fields(body, "requests")
    calls = [
        Call("messages", item["params"]["model"], item["params"], request.headers, item_id=item["custom_id"])
        for item in body["requests"]
    ]
    ids = [call.item_id for call in calls]
    require(0 < len(ids) <= 100_000, "requests: between 1 and 100,000 are allowed")
    require(len(set(ids)) == len(ids), "custom_id: must be unique within a batch")
    require(all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", item_id) for item_id in ids), "custom_id: bad pattern")
    batch = desk.new_batch("messages", None, ids, body)
    await desk.accept(batch, "msgbatch_{}", calls)
    return json_response(_describe(desk, batch, ended=False))


async def retrieve(desk, request, data, batch_id):
    batch = desk.get("messages", batch_id)
    return json_response(_describe(desk, batch, batch.poll()))


async def list_batches(desk, request, data):
    batches, more = desk.page("messages", request.query.get("after_id"), request.query.get("limit"))
    listed = [_describe(desk, batch, batch.poll()) for batch in batches]
    ends = {"first_id": batches[0].id, "last_id": batches[-1].id} if batches else {}
    return json_response({"data": listed, "has_more": more, "first_id": None, "last_id": None} | ends)


async def download(desk, request, data, batch_id):
    batch = desk.get("messages", batch_id)
    require(batch.polls_left <= 0, "This batch has not ended, so it has no results.")
    return jsonl_response(
        {"custom_id": item_id, "result": _result(*rest)} for item_id, *rest in batch.results
    )


def _result(status, body):
    if status is None:
        return {"type": "expired"}
    return {"type": "succeeded", "message": body} if status == 200 else {"type": "errored", "error": body}


def _describe(desk, batch, ended):
    counts = Counter(_result(*rest)["type"] for _, *rest in batch.results)
    url = f"{desk.server.base_url('anthropic')}/v1/messages/batches/{batch.id}/results"
    return {
        "id": batch.id,
        "type": "message_batch",
        "created_at": timestamp(batch.created),
        "expires_at": timestamp(batch.created + 86400),
        "processing_status": "ended" if ended else "in_progress",
        "request_counts": dict.fromkeys(COUNTS, 0)
        | (counts if ended else {"processing": len(batch.item_ids)}),
        "results_url": url if ended else None,
    }


ROUTES = (
    (r"POST /anthropic/v1/messages/batches", create),
    (r"GET /anthropic/v1/messages/batches", list_batches),
    (r"GET /anthropic/v1/messages/batches/(\w+)", retrieve),
    (r"GET /anthropic/v1/messages/batches/(\w+)/results", download),
)
