"""Servers that we did not write, on loopback, with the tiny model. Each is skipped unless it is on PATH.

Install Ollama apart from llama.cpp: in one conda environment it loads the other's libggml, and crashes.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import httpx
import pytest

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PATIENCE = 240


def _program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH")


def _gguf():
    from runner.providers.local.model_file import locate_gguf

    return locate_gguf(MODEL, [].append)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _answers(url):
    with suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False).is_success
    return False


@contextmanager
def _serving(command, ready_url, folder, env=None):
    log = folder / "server.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env=os.environ | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,  # so that its own children end with it
        )
    try:
        deadline = time.monotonic() + PATIENCE
        while not _answers(ready_url):
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()[-2000:]
            time.sleep(0.2)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def quantised(path, quantisation):
    subprocess.run([_program("llama-quantize"), _gguf(), path, quantisation], check=True, capture_output=True)
    return path


@contextmanager
def llama_server(folder, *flags):
    program, weights = _program("llama-server"), folder / "smol.gguf"
    if not weights.exists():
        quantised(weights, "Q8_0")  # without F16C instructions, F16 is many times slower
    port = _free_port()  # only now, so that nothing takes it meanwhile
    address = f"http://127.0.0.1:{port}"
    command = [program, "--model", weights, "--host", "127.0.0.1", "--port", port, "--threads", 1, *flags]
    with _serving(command, f"{address}/health", folder):
        yield f"{address}/v1"


@contextmanager
def ollama(folder, context):
    """Serves the model as `smol`."""
    program, host = _program("ollama"), f"127.0.0.1:{_free_port()}"
    env = {
        "HOME": str(folder),
        "OLLAMA_HOST": host,
        "OLLAMA_MODELS": str(folder / "models"),
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_CONTEXT_LENGTH": str(context),
    }
    turns = "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}"
    (folder / "Modelfile").write_text(
        f'FROM {_gguf()}\nTEMPLATE """{turns}<|im_start|>assistant\n"""\nPARAMETER num_thread 1\n'
    )
    with _serving([program, "serve"], f"http://{host}/api/version", folder, env):
        create = [program, "create", "smol"]
        subprocess.run(create, cwd=folder, env=os.environ | env, check=True, capture_output=True)
        yield f"http://{host}/v1"


@contextmanager
def litellm(folder, upstream, key):
    """Serves the model at `upstream` as `smol`."""
    program, port = _program("litellm"), _free_port()
    route = {"model": "openai/smol", "api_base": upstream, "api_key": "unused"}
    config = {"model_list": [{"model_name": "smol", "litellm_params": route}]}
    (folder / "config.yaml").write_text(json.dumps(config))
    command = [program, "--config", "config.yaml", "--host", "127.0.0.1", "--port", port]
    address = f"http://127.0.0.1:{port}"
    env = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MASTER_KEY": key, "PYTHONPATH": ""}
    with _serving(command, f"{address}/health/liveliness", folder, env):
        yield f"{address}/v1"
