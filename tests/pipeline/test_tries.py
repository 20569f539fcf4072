"""What the journal says of each try, and of why a run stopped."""

import time

import pytest

from runner import InputError
from runner.runs.finder import open_run
from testkit.commands import journal
from testkit.library import MODELS, boxed, harness
from testkit.loopback import Fault, Reply


def tries(folder, kind):
    return [record["try"] for record in journal(folder, kind)]


@pytest.mark.parametrize("prefix", MODELS)
def test_each_failed_try_is_journalled_by_kind_with_its_status(prefix, server, tmp_path, keys):
    faults = [Fault(429, retry_after=0.01), Fault(503), Fault("cut"), Fault("reset"), Fault("error_in_200")]
    server.script = lambda call: faults[call.number // 2] if call.number % 2 == 0 else boxed(1)
    run = tmp_path / "run"
    harness(server, tmp_path, [1] * 5, prefix, concurrency=1, run_dir=run).run()
    failed = tries(run, "released")
    assert [(t["error"], t.get("status")) for t in failed] == [
        *(("rate_limit", 429), ("server", 503), ("cut", 200), ("cut", None), ("server", 200))
    ]
    assert failed[2]["output_bytes"] > 0
    assert "first_token" in failed[2]
    assert "first_token" not in failed[1]
    assert {t["output_bytes"] for t in tries(run, "reply")} == {len(boxed(1))}
    service = open_run(run).measures.service
    assert service.errors == {"rate_limit": 1, "server": 2, "cut": 2}
    assert (service.tries, open_run(run).stop.reason) == (server.call_count, "finished")


def test_times_start_when_the_request_is_sent_and_reasoning_is_the_first_token(server, tmp_path):
    server.script = lambda call: Reply(boxed(1), "a b c d e f g h", delay=0.1, chunk_interval=0.03)
    before = time.time()
    harness(server, tmp_path, [1] * 2, rpm=60, run_dir=tmp_path / "run").run()
    first, second = tries(tmp_path / "run", "reply")
    assert before < first["began"] < second["began"] - 0.9
    assert 0.1 <= second["first_token"] < second["seconds"] - 0.2
    assert second["began"] + second["seconds"] <= time.time()


def test_an_unstreamed_reply_has_no_first_token(server, tmp_path):
    server.script = lambda call: Reply(boxed(1), delay=0.2)
    harness(server, tmp_path, [1] * 3, stream=False, run_dir=tmp_path / "run").run()
    found = tries(tmp_path / "run", "reply")
    assert sorted(t["in_flight"] for t in found) == [1, 2, 3]
    assert all(t.keys() == {"began", "seconds", "in_flight", "status"} for t in found)


def test_a_stall_and_a_cancelled_try_are_told_apart(server, tmp_path):
    server.script = lambda call: Fault("stall_midway")
    harness(server, tmp_path, [1], idle_timeout=0.2, max_attempts=1, run_dir=tmp_path / "a").run()
    harness(server, tmp_path, [1], time_limit=0.5, run_dir=tmp_path / "b").run()
    assert [t["error"] for name in "ab" for t in tries(tmp_path / name, "released")] == [
        "stalled",
        "cancelled",
    ]
    assert open_run(tmp_path / "b").ledger.stopped.reason == "time_limit"


def test_a_refused_key_is_the_reason_for_stopping(server, tmp_path):
    server.script = lambda call: Fault(401)
    with pytest.raises(InputError):
        harness(server, tmp_path, [1], run_dir=tmp_path / "run").run()
    stopped = open_run(tmp_path / "run").ledger.stopped
    assert (stopped.reason, "401" in stopped.detail) == ("bad_input", True)
