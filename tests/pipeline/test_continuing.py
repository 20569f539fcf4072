"""Money and checks that one process leaves to the next."""

import signal

import pytest
from msgspec.structs import replace

from runner.runs.entries import Checked, Started, Stopped, decode_line, encode_line
from runner.runs.finder import open_run
from testkit.commands import (
    aimo_here,
    journal,
    kill,
    model_flags,
    start_aimo,
    wait_until,
    write_problems,
)
from testkit.library import boxed, harness
from testkit.loopback import Fault, Reply

PRICES = {"input_price": 0, "output_price": 100}  # a reply of 1,000 tokens costs $0.10
FLAGS = ["--input-price", 0, "--output-price", 100, "--max-tokens", 10_000, "--concurrency", 4]


@pytest.mark.parametrize("usage", [True, False])
def test_replies_stored_with_no_price_count_against_a_later_cap(usage, server, tmp_path):
    server.script = lambda call: Reply(boxed(1), output_tokens=1000, usage=usage)
    settings = {"max_tokens": 1000, "run_dir": tmp_path / "run"}
    harness(server, tmp_path, [1] * 30, **settings).run()
    results = harness(server, tmp_path, [1] * 30, samples=3, max_cost=5.05, **PRICES, **settings).run()
    assert (server.call_count, results.complete) == (50, False)
    assert open_run(tmp_path / "run").ledger.stopped.reason == "cost_cap"


def four_in_flight(server, tmp_path, *flags):
    """Two replies cost $0.20, and then four requests that may cost $1 each hang."""
    server.script = lambda call: Reply(boxed(1), output_tokens=1000) if call.number < 2 else Fault("stall")
    dataset = write_problems(tmp_path / "set.jsonl", [1] * 8)
    arguments = ["eval", *model_flags(server), "--dataset", dataset, "--run-dir", "run", *FLAGS, *flags]
    process = start_aimo(*arguments, "--no-verify", cwd=tmp_path)
    wait_until(lambda: server.call_count == len(journal(tmp_path / "run", "reserved")) == 6)
    server.script = lambda call: Reply(boxed(1), output_tokens=1000)
    return process


def test_after_ctrl_c_spent_and_reserved_are_told_apart_with_the_way_on(server, tmp_path):
    process = four_in_flight(server, tmp_path, "--max-cost", 5)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=60)
    assert open_run(tmp_path / "run").ledger.stopped.reason == "interrupted"
    done = aimo_here("eval", "--run-dir", "run", cwd=tmp_path, expect=3)
    said = " ".join((done.stdout + done.stderr).split())
    assert "$0.2000 is spent" in said
    assert "$4.0000 stays reserved" in said
    assert "--max-cost: 9.0000" in said
    aimo_here("eval", "--run-dir", "run", "--max-cost", 9, cwd=tmp_path)


def test_without_a_cap_requests_lost_in_a_kill_are_unsettled(server, tmp_path):
    kill(four_in_flight(server, tmp_path))
    ledger = open_run(tmp_path / "run").ledger
    assert (ledger.unsettled_cost, ledger.stopped) == (4, None)
    aimo_here("eval", "--run-dir", "run", cwd=tmp_path)
    totals = open_run(tmp_path / "run").totals
    assert (totals.total_cost, totals.unsettled_cost) == (0.8, 4)


def test_checks_that_a_time_limit_dropped_run_once_it_is_lifted(server, tmp_path):
    check = "```python\nimport time\ntime.sleep(1)\nprint(sum(range(5)) == answer)\n```\n"
    server.script = lambda call: check + boxed(10) if call.seed == 1 else boxed(11)
    run = tmp_path / "run"
    settings = {"samples": 2, "seed": 0, "verify": True, "run_dir": run}
    cut_short = harness(server, tmp_path, [10], time_limit=0.9, **settings).run()
    assert (cut_short.complete, cut_short.passed) == (True, 0)
    assert harness(server, tmp_path, [10], time_limit=0.9, **settings).run() == cut_short

    # The first release wrote no stops, and its continuing with no limit left the checks dropped.
    entries = [decode_line(line) for line in (run / "journal.jsonl").read_bytes().splitlines()]
    assert [entry.status for entry in entries if isinstance(entry, Checked)] == [None]
    entries = [entry for entry in entries if not isinstance(entry, Stopped)]
    assert isinstance(entries[0], Started)
    (run / "journal.jsonl").write_bytes(
        b"".join(map(encode_line, [*entries, replace(entries[0], scoring="x")]))
    )
    assert open_run(run).results == cut_short

    assert harness(server, tmp_path, [10], **settings).run().passed == 1
    assert (open_run(run).totals.passed, server.call_count) == (1, 2)
