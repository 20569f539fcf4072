"""`serve` with the real llama-server and three quantisations. Run with `scripts/test -m model`."""

import random
import signal
import time
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from testkit.commands import aimo, journal, read_json, start_aimo, wait_until, write_problems
from testkit.real_servers import quantised

pytestmark = pytest.mark.model

PROBLEMS, KILLS = 24, 20
QUANTISATIONS = ("Q8_0", "Q5_0", "Q4_0")
CONFIG = f"""
serve = "sh wrapper.sh -m {{model}}.gguf --port {{port}} --threads 1 --ctx-size 512 --parallel 1"
models = {[f"llamacpp/{name}" for name in QUANTISATIONS]}
dataset = "set.jsonl"
prompt = "{{problem}}"
verify = false
temperature = 0
max_tokens = 12
concurrency = 1
run_dir = "run"
"""
# The server is a grandchild, beside a daemon in a session of its own.
WRAPPER = '(setsid sleep 600 &)\nllama-server "$@" >> server.log 2>&1\nexit $?\n'


def started_in(folder):
    """The names of the live processes that came of a command run there."""
    names = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("STARTED_IN") == str(folder):
                names.append(process.name())
    return names


def test_three_quantisations_take_turns_and_twenty_kills_leave_and_lose_nothing(tmp_path):
    for name in QUANTISATIONS:
        quantised(tmp_path / f"{name}.gguf", name)
    write_problems(tmp_path / "set.jsonl", range(PROBLEMS))
    (tmp_path / "sweep.toml").write_text(CONFIG)
    (tmp_path / "wrapper.sh").write_text(WRAPPER)
    options, draw = {"cwd": tmp_path, "env": {"STARTED_IN": str(tmp_path)}}, random.Random(1)
    at_once, kills = set(), Counter()

    def replies():
        return [reply for cell in sorted(tmp_path.glob("run/*/")) for reply in journal(cell, "reply")]

    def has_reached(count):
        time.sleep(0.1)  # reading every process's environment would take a core from the server
        at_once.add(servers := started_in(tmp_path).count("llama-server"))
        return servers and len(replies()) >= count

    for kill in range(KILLS):
        how = (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT, signal.SIGHUP)[kill % 5]
        with start_aimo("sweep", "sweep.toml", **options) as process:
            # Every fourth comes while the server loads, and the others are spread over the replies.
            wait_until(lambda kill=kill: has_reached(3 * kill if kill % 4 else 0))
            time.sleep(draw.uniform(0, 0.3))
            before = replies()
            process.send_signal(how)
            process.communicate()
        kills[process.returncode] += 1
        wait_until(lambda: not started_in(tmp_path))
        assert all(reply in replies() for reply in before)
    assert kills == {-signal.SIGKILL: 8, 130: 12}
    aimo("sweep", "sweep.toml", **options)
    assert (max(at_once), started_in(tmp_path)) == (1, [])
    assert len({reply["key"] for reply in replies()}) == len(replies()) == 3 * PROBLEMS
    # A reply that the server ends at the very moment of a kill is in flight, and is asked for again.
    finished = (tmp_path / "server.log").read_text().count("total time =")
    print(f"the server finished {finished} replies, and the journals hold {len(replies())}")
    assert len(replies()) <= finished <= len(replies()) + KILLS // 4
    served = [
        list(cell["served"]["models"]) for cell in read_json(tmp_path / "run/leaderboard.json")["cells"]
    ]
    assert sorted(served) == sorted([f"{name}.gguf"] for name in QUANTISATIONS)
