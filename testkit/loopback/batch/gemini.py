"""Gemini's batches from a file, which are long-running operations."""

import json

from aiohttp import web

from testkit.loopback.batch.desk import jsonl_response, timestamp
from testkit.loopback.common import only_fields, require
from testkit.loopback.delivery import json_response
from testkit.loopback.gemini import camel
from testkit.loopback.script import Call

# An item's failure is a google.rpc.Status, whose code is gRPC's rather than HTTP's.
RPC_CODES = {400: 3, 401: 16, 403: 7, 404: 5, 429: 8, 500: 13, 503: 14, 504: 4}


async def start_upload(desk, request, data):
    headers = request.headers
    require(headers["x-goog-upload-protocol"] == "resumable", "Unknown upload protocol.")
    require(headers["x-goog-upload-command"] == "start", "An upload begins with 'start'.")
    size = int(headers["x-goog-upload-header-content-length"])
    url = f"{desk.server.base_url('gemini')}/upload/session/{desk.store(b'')}?size={size}"
    return web.Response(headers={"X-Goog-Upload-URL": url, "X-Goog-Upload-Status": "active"})


async def continue_upload(desk, request, data, name):
    require(int(request.headers["x-goog-upload-offset"]) == len(desk.files[name]), "Wrong upload offset.")
    desk.files[name] += data
    if "finalize" not in request.headers["x-goog-upload-command"]:
        return web.Response(headers={"X-Goog-Upload-Status": "active"})
    require(len(desk.files[name]) == int(request.query["size"]), "The upload is not of the announced size.")
    file = {"name": f"files/{name}", "sizeBytes": request.query["size"], "state": "ACTIVE"}
    return json_response({"file": file}, headers={"X-Goog-Upload-Status": "final"})


async def create(desk, request, data, model):
    body = camel(json.loads(data)["batch"])
    only_fields(body, "displayName inputConfig model priority")
    lines = desk.lines(camel(body["inputConfig"])["fileName"].removeprefix("files/"))
    require(lines, "The input file is empty.")
    calls = [Call("gemini", model, line["request"], request.headers, item_id=line["key"]) for line in lines]
    ids = [call.item_id for call in calls]
    batch = desk.new_batch("gemini", body.get("displayName"), ids, body | {"model": f"models/{model}"})
    await desk.accept(batch, "batches/b{}", calls)
    return json_response(_describe(batch, ended=False))


async def retrieve(desk, request, data, batch_id):
    batch = desk.get("gemini", batch_id)
    return json_response(_describe(batch, batch.poll()))


async def list_batches(desk, request, data):
    batches, more = desk.page("gemini", request.query.get("pageToken"), request.query.get("pageSize"))
    listed = {"operations": [_describe(batch, batch.poll()) for batch in batches]} if batches else {}
    return json_response(listed | ({"nextPageToken": batches[-1].id} if more else {}))


async def redirect(desk, request, data):
    """The SDK follows redirects, so the real service is free to use one."""
    location = request.path_qs.replace("/gemini/", "/gemini/download/", 1)
    return web.Response(status=302, headers={"Location": location})


async def download(desk, request, data, name):
    require(request.query.get("alt") == "media", "A download needs alt=media.")
    return jsonl_response(_line(*result) for result in desk.get("gemini", f"batches/{name}").results)


def _line(item_id, status, body):
    if status == 200:
        return {"key": item_id, "response": body}
    return {"key": item_id, "error": {"code": RPC_CODES.get(status, 2), "message": body["error"]["message"]}}


def _describe(batch, ended):
    about = {"name": batch.id, "model": batch.request["model"], "displayName": batch.token}
    about |= {"createTime": timestamp(batch.created), "state": "BATCH_STATE_RUNNING"}
    if not ended:
        return {"name": batch.id, "metadata": about}
    if batch.failure:
        state, outcome = "FAILED", {"error": {"code": 3, "message": f"The batch failed: {batch.failure}."}}
    elif batch.expired:
        state, outcome = "EXPIRED", {"error": {"code": 4, "message": "The batch expired."}}
    else:
        about["output"] = {"responsesFile": batch.id.replace("batches/", "files/batch-")}
        state, outcome = "SUCCEEDED", {"response": about["output"]}
    return {"name": batch.id, "metadata": about | {"state": f"BATCH_STATE_{state}"}, "done": True, **outcome}


ROUTES = (
    (r"POST /gemini/upload/v1(?:beta)?/files", start_upload),
    (r"POST /gemini/upload/session/(\w+)", continue_upload),
    (r"POST /gemini/v1(?:beta)?/models/([^:/]+):batchGenerateContent", create),
    (r"GET /gemini/v1(?:beta)?/batches", list_batches),
    (r"GET /gemini/v1(?:beta)?/(batches/\w+)", retrieve),
    (r"GET /gemini/v1(?:beta)?/files/batch-\w+:download", redirect),
    (r"GET /gemini/download/v1(?:beta)?/files/batch-(\w+):download", download),
)
