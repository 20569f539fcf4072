"""Each official SDK runs a batch of our entries on the loopback provider, and reads it as we do."""

import io
import json
import time

import pytest

from runner.core.errors import ProviderError
from runner.providers.batch import batch_api
from runner.providers.transport import open_transport
from testkit.loopback import Batching, Loopback, Reply
from testkit.loopback.ours import KEY, endpoint_for, question, settings_for

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("error:.*is not a valid")]
IDS = [f"token-{index}" for index in range(5)]


def script(call):
    return Reply(f"For {call.prompt}", "Hmm.", input_tokens=50, cache_read=10)


def run_openai(client, entries):
    from openai.types.responses import Response

    file = client.files.create(file=("in.jsonl", b"".join(entries)), purpose="batch")
    fields = {"endpoint": "/v1/responses", "completion_window": "24h"}
    batch = client.batches.create(input_file_id=file.id, metadata={"aimo_runner_token": "token"}, **fields)
    assert client.batches.retrieve(batch.id).status == "in_progress"
    batch = client.batches.retrieve(batch.id)
    assert (batch.status, batch.request_counts.failed) == ("expired", 2)
    files = (client.files.content(name).content for name in (batch.output_file_id, batch.error_file_id))
    results = dict.fromkeys(IDS)
    for line in map(json.loads, b"".join(files).splitlines()):
        if line["response"] and line["response"]["status_code"] == 200:
            results[line["custom_id"]] = Response.model_validate(line["response"]["body"])
    return batch.id, results, [listed.id for listed in client.batches.list()]


def run_anthropic(client, entries):
    batches = client.messages.batches
    batch = batches.create(requests=[json.loads(entry) for entry in entries])
    assert batches.retrieve(batch.id).request_counts.processing == len(entries)
    counts = batches.retrieve(batch.id).request_counts
    assert (counts.expired, counts.errored, counts.succeeded) == (1, 1, 3)
    lines = [type(line).model_validate(line.to_dict(), extra="forbid") for line in batches.results(batch.id)]
    results = {line.custom_id: getattr(line.result, "message", None) for line in lines}
    return batch.id, results, [listed.id for listed in batches.list()]


def run_gemini(client, entries):
    from google.genai.types import GenerateContentResponse

    file = client.files.upload(file=io.BytesIO(b"".join(entries)), config={"mime_type": "application/jsonl"})
    batch = client.batches.create(model="gemini-3.6-flash", src=file.name, config={"display_name": "token"})
    assert not client.batches.get(name=batch.name).done
    batch = client.batches.get(name=batch.name)
    assert (batch.state.name, batch.display_name) == ("JOB_STATE_SUCCEEDED", "token")
    results = dict.fromkeys(IDS)
    for line in map(json.loads, client.files.download(file=batch.dest.file_name).splitlines()):
        if "response" in line:
            results[line["key"]] = GenerateContentResponse.model_validate(line["response"])
    return batch.name, results, [listed.name for listed in client.batches.list()]


@pytest.mark.parametrize(
    ("wire", "run", "body_field", "knobs"),
    [
        ("responses", run_openai, "body", {"expire": 1, "errored": 1}),
        ("messages", run_anthropic, "params", {"expire": 1, "errored": 1}),
        ("gemini", run_gemini, "request", {"errored": 2}),
    ],
    ids=["openai", "anthropic", "gemini"],
)
async def test_the_sdk_agrees_with_us(sdks, wire, run, body_field, knobs):
    batching = Batching(polls=1, page_size=1, **knobs)
    with Loopback(script, key=KEY, batching=batching) as server, sdks.client(server, wire) as client:
        async with open_transport() as transport:
            api = batch_api(endpoint_for(settings_for(server, wire, batch=True, thinking="low")), transport)
            entries = [api.entry(item_id, question(text=item_id, system="Be exact.")) for item_id in IDS]
            batch_id, theirs, _ = run(client, entries)
            ours = {item_id: result async for item_id, result in api.results(batch_id)}
            assert await api.find("token", time.time(), IDS) == batch_id

            submitted = await api.submit("token", entries)
            vars(batching).update(knobs)
            again, _, listed = run(client, entries)
    for entry in entries:
        sdks.check_request(wire, json.loads(entry)[body_field])
    assert listed == [again, submitted, batch_id]
    by_sdk, by_us = (json.dumps(batch.request, sort_keys=True) for batch in server.batches[:2])
    assert by_us.replace("f1", "f0") == by_sdk  # but for the uploaded file's name
    assert [theirs[item_id] for item_id in IDS[:2]] == [None, None]
    assert all(isinstance(ours[item_id], ProviderError) for item_id in IDS[:2])
    for item_id in IDS[2:]:
        assert sdks.meaning(wire, theirs[item_id]) == sdks.meaning_of(ours[item_id])
        assert ours[item_id].text == f"For {item_id}"
