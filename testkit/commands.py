"""Running the real `aimo` command, and small inputs for it."""

import base64
import io
import json
import os
import re
import subprocess
import sys
import time
import zlib
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

from testkit import warm_start

ROOT = Path(__file__).resolve().parents[1]
PATIENCE = 120


def _options(cwd, env):
    inherited = {
        k: v for k, v in os.environ.items() if not k.endswith(("_API_KEY", "_BASE_URL", "AIMO_MODEL"))
    }
    return {"cwd": cwd, "env": inherited | (env or {}), "text": True, "stdin": subprocess.DEVNULL}


def command_line(arguments):
    return [sys.executable, "-m", "runner", *map(str, arguments)]


def aimo(*arguments, cwd, env=None, expect=0, **options):
    """The command in a process of its own, which starts cold if `env` or `options` are given."""
    if env or options or "PYTEST_VERSION" not in os.environ:  # the soak would take the server for a stray
        done = subprocess.run(
            command_line(arguments), capture_output=True, timeout=PATIENCE, **_options(cwd, env), **options
        )
    else:
        done = warm_start.run(arguments, cwd, _options(cwd, env)["env"], PATIENCE)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == expect, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def aimo_here(*arguments, cwd, env=None, expect=0):
    """As `aimo`, but in this process, for where no process or signal is what is tested."""
    from testkit.stored import run_command

    with (
        mock.patch.dict(os.environ, _options(cwd, env)["env"], clear=True),
        mock.patch("gc.freeze"),  # it would leak each test's garbage into the rest of the suite
        chdir(cwd),
        redirect_stdout(io.TextIOWrapper(io.BytesIO(), write_through=True)) as stdout,
        redirect_stderr(io.StringIO()) as stderr,
    ):
        status = run_command(*arguments)
    done = subprocess.CompletedProcess(
        arguments, status, stdout.buffer.getvalue().decode(), stderr.getvalue()
    )
    assert status == expect, f"exit {status}\n{done.stdout}\n{done.stderr}"
    return done


def start_aimo(*arguments, cwd, env=None):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command_line(arguments), **pipes, **_options(cwd, env))


def kill(process):
    process.kill()
    process.communicate(timeout=PATIENCE)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)


def write_problems(path, answers):
    """Problem `p{i}` plants its answer, which the loopback provider's default script repeats."""
    rows = ({"id": f"p{i}", "problem": f"Question {i}: [[{a}]]", "answer": a} for i, a in enumerate(answers))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def question(call):
    """The number of the problem that a call asks about."""
    return int(call.user_texts[0].split("Question ")[1].split(":")[0])


def model_flags(server, prefix="compatible", name="m"):
    return ["--model", f"{prefix}/{name}", "--base-url", server.base_url(prefix)]


def read_json(path):
    return json.loads(path.read_text())


def journal(folder, kind):
    """The whole records of one type, read without the product's own reader."""
    path = folder / "journal.jsonl"
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    return [record for record in map(json.loads, lines) if record["type"] == kind]


def packed_text(page):
    """The transcripts in a report, which holds them compressed."""
    packs = re.findall(r'id="pack-[^"]*">([^<]*)<', page.read_text())
    return "".join(zlib.decompress(base64.b64decode(pack)).decode() for pack in packs)
