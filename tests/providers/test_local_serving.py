import os
import re
import signal
import subprocess
import sys
import time
from contextlib import asynccontextmanager, contextmanager, suppress

import anyio
import httpx
import psutil
import pytest

from runner.core.errors import InputError
from runner.providers.local import require_local_extra, serve_local
from runner.providers.local.checkpoint import read_checkpoint
from runner.providers.local.conversion import write_gguf
from runner.providers.local.cores import choose_threads, lasting_idleness, measure_threads
from runner.providers.local.llama import request_context, start_server
from runner.providers.local.model_file import locate_gguf
from runner.providers.local.protocol import Serve
from testkit.tiny_model import write_checkpoint

pytestmark = pytest.mark.usefixtures("one_thread")

PARENT = """
import signal, sys, anyio
from runner.providers.local import serve_local

async def main():
    signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
    async with serve_local(sys.argv[1], concurrency=1, max_tokens=4, notify=lambda _: None) as local:
        print(f"http://127.0.0.1:{local.port}/v1", local.key, flush=True)
        await anyio.sleep(120)

anyio.run(main)
"""


@pytest.fixture
def model(tmp_path):
    write_checkpoint(tmp_path)
    write_gguf(read_checkpoint(tmp_path, "m"), [tmp_path / "model.safetensors"], tmp_path / "m.gguf")
    return tmp_path / "m.gguf"


@asynccontextmanager
async def serve(model, notify=lambda _: None, **options):
    async with serve_local(str(model), concurrency=2, max_tokens=4, notify=notify, **options) as server:
        yield f"http://127.0.0.1:{server.port}/v1", server.key


def bearing(key):
    return {"headers": {"authorization": f"Bearer {key}"}, "trust_env": False, "timeout": 60}


def chat(url, key):
    ask = {"messages": [{"role": "user", "content": "Hello"}], "grammar": 'root ::= "hi"', "max_tokens": 8}
    return httpx.post(f"{url}/chat/completions", json=ask, **bearing(key)).json()


def our_children():
    found = []
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if "runner.providers.local.child" in child.cmdline()[:4]:
                found.append(child)
    return found


def wait_until_gone(process):
    deadline = time.monotonic() + 60
    with suppress(psutil.NoSuchProcess):
        while process.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline, "the server is still running"
            time.sleep(0.02)


@contextmanager
def parent_in_its_own_terminal_group(model):
    command = [sys.executable, "-c", PARENT, str(model)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as parent:
        try:
            yield parent, parent.stdout.readline().split()
        finally:
            parent.kill()


@pytest.mark.anyio
async def test_the_server_is_silent_on_loopback_behind_its_own_key_and_gone_afterwards(
    model, monkeypatch, capfd
):
    for name in ("OPENAI_API_KEY", "HF_TOKEN", "ANY_NAME", "NVIDIA_API_KEY"):
        monkeypatch.setenv(name, "planted-key")
    notes = []
    async with serve(model, notes.append) as (url, key):
        reply = chat(url, key)
        assert chat(url, "planted-key")["error"]["code"] == 401
        assert httpx.post(f"{url}/completions", json={"prompt": "a"}, trust_env=False).status_code == 401
        (server,) = our_children()
        assert key not in str(server.cmdline())
        assert "planted-key" not in server.environ().values()
        assert {connection.laddr.ip for connection in server.net_connections()} == {"127.0.0.1"}
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/v1", url)
    assert (reply["model"], reply["choices"][0]["message"]["content"]) == ("m", "hi")
    assert notes == ["Loading m.gguf: 2 at a time, each with 512 tokens of context"]
    assert not server.is_running()
    assert capfd.readouterr() == ("", "")


def test_the_server_survives_ctrl_c_but_not_its_parent(model):
    with parent_in_its_own_terminal_group(model) as (parent, local):
        _, server = psutil.Process(parent.pid).children(recursive=True)
        os.killpg(parent.pid, signal.SIGINT)
        assert parent.stdout.readline() == "interrupted\n"
        assert chat(*local)["choices"]
        parent.kill()
        wait_until_gone(server)


@pytest.mark.anyio
async def test_cancelling_the_start_ends_the_child(model):
    with anyio.CancelScope() as scope:
        async with serve(model, lambda _: scope.cancel()):
            await anyio.sleep_forever()
    assert our_children() == []


@pytest.mark.anyio
async def test_a_server_that_died_is_reported(model):
    async with serve_local(str(model), concurrency=1, max_tokens=4, notify=[].append) as running:
        (server,) = our_children()
        server.kill()
        assert "ended early (killed, perhaps for want of memory" in str(await running.child.ending("early"))


def refusal(model):
    """Why it is not served. That is known before the server starts, so it takes no child."""
    with pytest.raises(InputError) as caught:
        start_server(Serve(str(model), 1, 4, needs_tools=False), "key", [].append)
    return str(caught.value)


@pytest.mark.anyio
async def test_a_bad_file_is_explained(model):
    model.write_bytes(model.read_bytes()[:-999])
    with pytest.raises(InputError, match=r"m\.gguf ended before it was ready"):
        async with serve(model):
            pass
    model.write_bytes(b"<html>")
    assert "is not a GGUF file" in refusal(model)


@pytest.mark.anyio
async def test_tools_are_added_to_a_chatml_template_and_refused_with_another(model):
    async with serve(model, needs_tools=True) as (url, key):
        tools = [{"type": "function", "function": {"name": "abacus", "parameters": {"type": "object"}}}]
        body = {"messages": [{"role": "user", "content": "Hi"}]}
        address = url.removesuffix("/v1") + "/apply-template"
        prompts = [
            httpx.post(address, json=body | more, **bearing(key)).json()["prompt"]
            for more in ({}, {"tools": tools})
        ]
    assert prompts[0] == "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    assert "abacus" in prompts[1]
    (model.parent / "chat_template.jinja").write_text("{% for m in messages %}{{ m.content }}{% endfor %}")
    write_gguf(read_checkpoint(model.parent, "m"), [model.parent / "model.safetensors"], model)
    with pytest.raises(InputError, match="--tool-mode fenced"):
        async with serve(model, needs_tools=True):
            pass


@pytest.mark.parametrize(
    ("max_tokens", "trained", "context"),
    [(1000, 131072, 9192), (None, 131072, 24576), (64000, 32768, 32768), (1000, None, 9192)],
)
def test_context_holds_the_reply_and_a_prompt(max_tokens, trained, context):
    assert request_context(max_tokens, trained) == context


@pytest.mark.parametrize(
    ("machine", "granted", "idle", "threads"),
    [(16, 16, 15.2, None), (64, 4, 50, 4), (2, 2, 0.9, 1), (2, 2, 0, 1), (16, 16, 5.5, 5), (16, 16, 11, 8)],
)
def test_every_thread_has_a_core(machine, granted, idle, threads):
    assert choose_threads(machine, granted, idle) == threads


def test_a_busy_moment_costs_no_thread_and_a_busy_machine_does():
    looks = iter([0.0, 0.3, 0.9, 1.9, 0.0])
    assert choose_threads(2, 2, lasting_idleness(looks, 2)) is None
    assert list(looks) == [0.0]  # no time is spent on looking further
    assert choose_threads(2, 2, lasting_idleness([0.9, 1.0, 0.2], 2)) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="idleness is read from /proc")
def test_this_machine_is_measured(monkeypatch):
    monkeypatch.setattr("runner.providers.local.cores._MOST_LOOKS", 1)
    monkeypatch.setattr("os.getloadavg", lambda: (0, 0, 0))
    monkeypatch.setattr("os.cpu_count", lambda: 10_000)  # so that the choice is never left to llama.cpp
    assert 1 <= measure_threads() <= len(os.sched_getaffinity(0))


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(InputError, match=r"xllamacpp not found.*pip install '\.\[local\]'"):
        require_local_extra()


@pytest.mark.anyio
async def test_a_model_with_no_chat_template_is_refused_unless_one_is_given(tmp_path):
    write_checkpoint(tmp_path / "base")
    (tmp_path / "base" / "tokenizer_config.json").write_text('{"eos_token": "<|im_end|>"}')
    with pytest.raises(InputError, match=r"no chat template.*chat_template\.jinja in its folder"):
        locate_gguf(str(tmp_path / "base"), [].append)
    model = tmp_path / "m.gguf"
    write_gguf(read_checkpoint(tmp_path / "base", "m"), [tmp_path / "base" / "model.safetensors"], model)
    assert re.search(r"no chat template.*chat_template\.jinja beside", refusal(model))
    (tmp_path / "chat_template.jinja").write_text("{% for m in messages %}Q: {{ m.content }}{% endfor %} A:")
    async with serve(model) as (url, key):
        ask = {"messages": [{"role": "user", "content": "Hello"}]}
        worded = httpx.post(url.replace("/v1", "/apply-template"), json=ask, **bearing(key)).json()
    assert worded["prompt"] == "Q: Hello A:"
