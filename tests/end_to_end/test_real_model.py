"""Our providers against a real llama.cpp server and a real model. Run with `scripts/test -m model`."""

import json
from types import SimpleNamespace

import anyio.from_thread
import pytest

from runner import Agent, AIMOBenchmark, Harness
from runner.config.settings import Settings
from runner.core.records import Completion, Request, ToolCall, ToolResult, ToolResults, ToolSpec, UserText
from runner.providers.endpoint import resolve_endpoint
from runner.providers.http import HttpProvider
from runner.providers.local import prepare_local, serve_local
from runner.providers.transport import open_transport

pytestmark = [pytest.mark.model, pytest.mark.anyio]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CAPITAL = UserText("What is the capital of France? Answer in one sentence.")
PYTHON = ToolSpec(
    "python",
    "Run Python.",
    {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]},
)

every_format = pytest.mark.parametrize("prefix", ["compatible", "openai", "anthropic"])
streamed_and_not = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])


@pytest.fixture(scope="module")
def local():
    path = anyio.run(prepare_local, MODEL, [].append)
    server = serve_local(path, concurrency=1, max_tokens=64, notify=[].append, needs_tools=True)
    with (
        anyio.from_thread.start_blocking_portal() as portal,
        portal.wrap_async_context_manager(server) as running,
    ):
        yield SimpleNamespace(base_url=f"http://127.0.0.1:{running.port}/v1", key=running.key)


@pytest.fixture
def ask(local):
    async def complete(prefix, messages, tools=(), **options):
        options = {"temperature": 0, "max_tokens": 64} | options
        settings = Settings(model=f"{prefix}/smol", base_url=local.base_url, api_key_env="KEY", **options)
        endpoint = resolve_endpoint(settings, {"KEY": local.key})
        async with open_transport() as transport:
            request = Request("p", 0, tuple(messages), tools=tools)
            completion, _ = await HttpProvider(endpoint, transport, settings).complete(request)
        return completion

    return complete


@every_format
@streamed_and_not
async def test_a_finished_reply(ask, prefix, stream):
    reply = await ask(prefix, [CAPITAL], stream=stream)
    assert reply.finish == "stop"
    assert "Paris" in reply.text
    assert reply.usage.input > 10
    assert 0 < reply.usage.output < 64


@every_format
@streamed_and_not
async def test_a_reply_cut_off_by_the_cap_is_truncated(ask, prefix, stream):
    reply = await ask(prefix, [UserText("Tell a long story about a fox.")], stream=stream, max_tokens=16)
    assert (reply.finish, reply.usage.output) == ("length", 16)


@every_format
@streamed_and_not
async def test_a_prompt_past_the_context_is_truncated(ask, prefix, stream):
    assert (await ask(prefix, [UserText("7" * 9000)], stream=stream)).finish == "length"


@streamed_and_not
async def test_log_probabilities_tell_knowing_from_inventing(ask, stream):
    options = {"stream": stream, "select": "confidence", "max_tokens": 8}
    known = await ask("compatible", [CAPITAL], **options)
    invented = await ask("compatible", [UserText("Invent something odd.")], **options)
    assert 0 < known.entropy < invented.entropy


def worked_tool_turns():
    for index, (a, b) in enumerate([(12, 31), (45, 17), (88, 23)]):
        call = ToolCall(f"call_{index}", "python", json.dumps({"code": f"{a} * {b}"}))
        yield UserText(f"Compute {a} * {b}.")
        yield Completion("", "tool_calls", tool_calls=(call,))
        yield ToolResults((ToolResult(call, str(a * b)),))
        yield Completion(f"The result is {a * b}.", "stop")


@every_format
@streamed_and_not
async def test_a_tool_turn(ask, prefix, stream):
    messages = [*worked_tool_turns(), UserText("Compute 379 * 53.")]
    turn = await ask(prefix, messages, (PYTHON,), stream=stream)
    assert turn.finish == "tool_calls"
    (call,) = turn.tool_calls
    assert (call.name, json.loads(call.arguments)) == ("python", {"code": "379 * 53"})
    messages += [turn, ToolResults((ToolResult(call, "20087"),))]
    reply = await ask(prefix, messages, (PYTHON,), stream=stream)
    assert reply.finish == "stop"
    assert "20087" in reply.text


def test_the_library_scores_a_local_model(tmp_path, capfd):
    dataset = tmp_path / "aimo.jsonl"
    problems = [
        {
            "id": "known",
            "problem": "In which year did World War II end? Answer in one sentence.",
            "answer": 1945,
        },
        {"id": "unknown", "problem": "What is 7^222 modulo 99991?", "answer": pow(7, 222, 99991)},
    ]
    dataset.write_text("".join(json.dumps(problem) + "\n" for problem in problems))
    agent = Agent(f"local/{MODEL}", temperature=0, max_tokens=48, prompt="{problem}")
    results = Harness(agent=agent, benchmark=AIMOBenchmark(dataset_path=str(dataset))).run()
    assert (results.complete, results.total, results.pass_rate) == (True, 2, 0.5)
    assert [result.passed for result in results.results] == [True, False]
    assert capfd.readouterr() == ("", "")
