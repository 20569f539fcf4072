"""Sampling in batches."""

import re

import anyio
import pytest

from runner.actions.dry_run import dry_run
from runner.core.errors import InputError
from runner.gate.night import accept
from runner.runs.finder import open_run, open_stored
from testkit.commands import (
    aimo,
    journal,
    kill,
    model_flags,
    read_json,
    start_aimo,
    wait_until,
    write_problems,
)
from testkit.loopback import Reply
from testkit.nights import Host


@pytest.fixture
def night(night):
    night.settings |= {"until": "verdict", "samples": None, "margin": 0.3}
    return night


def samples(night, label):
    return night.file(label, "lock.json")["settings"]["samples"]


def test_the_first_night_is_deep_and_later_ones_stop_at_a_verdict(night):
    first, second, third = (night({"a": rate}) for rate in (0.8, 0.8, 0.2))
    assert [n.gate["verdict"] for n in (first, second, third)] == ["ungated", "pass", "regression"]
    assert 128 > samples(first, "a") > 2 * samples(second, "a")
    assert night.server.call_count == 6 * sum(n.cells["a"]["samples"] for n in (first, second, third))
    results = second.file("a", "results.json")
    assert (results["complete"], results["metrics"]["avg"]) == (True, pytest.approx(0.8, abs=0.05))


def test_a_look_waits_for_its_slowest_reply_and_no_other_cell_waits_for_it(night):
    night({"slow": 0.8, "quick": 0.8})
    night.server.calls.clear()

    def script(call):
        text = night.host(call)
        return Reply(text, delay=0.5 * (call.model == "slow" and "{0}" in text))

    night.server.script = script
    second = night({"slow": 0.2, "quick": 0.68})
    assert second.cells["slow"]["difference"] == pytest.approx(-0.6, abs=0.08)
    assert second.verdicts["slow"] == "regression"
    quick = journal(second.folder / "quick--set", "started")
    assert len(quick) > 1
    assert quick[1]["time"] < journal(second.folder / "slow--set", "stopped")[0]["time"]


def test_an_interrupt_between_batches_leaves_a_run_that_resumes_to_its_verdict(night):
    async def interrupting(engine):
        async def watch():
            while not any(snapshot.done == snapshot.planned for snapshot in engine.snapshots()):
                await anyio.sleep(0)
            engine.interrupt()

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(watch)
            return await engine.run()

    cut = night({"a": 0.8}, drive=interrupting)
    assert (cut.status, open_run(cut.folder / "a--set").is_complete, night.histories()) == (130, False, [])
    assert night({"a": 0.8}, again=cut).status == 0
    assert night.server.call_count == 6 * samples(cut, "a") > 6 * 4


def test_the_cost_cap_holds_across_batches(night):
    night.server.script = lambda call: Reply(night.host(call), output_tokens=100)
    night.settings |= {"max_tokens": 100, "input_price": 0, "output_price": 100}
    capped = night({"a": 0.8}, max_cost=0.405)
    assert (capped.status, capped.verdicts, night.server.call_count) == (3, {"a": "incomplete"}, 36)
    assert night({"a": 0.8}, again=capped, max_cost=10).status == 0
    cost = 6 * samples(capped, "a") * 0.01
    assert capped.file("a", "results.json")["total_cost"] == pytest.approx(cost)
    forecast = dry_run(night.prepare(["a"])).split("Inconclusive\n")[1].split()
    assert 1 < int(forecast[3]) < samples(capped, "a")
    assert float(forecast[5].strip("$")) == pytest.approx(0.06 * int(forecast[3]))


def test_a_dry_run_says_how_often_fixed_samples_would_be_inconclusive(night):
    night({"a": 0.5}, until=None, samples=8)
    assert re.search(r" (none|points) +(9\d|100)%\n", dry_run(night.prepare(["a"], until=None, samples=1)))
    assert " 0%\n" in dry_run(night.prepare(["a"], until=None, samples=64, margin=0.5))


def test_after_accept_the_history_is_built_deep_again(night):
    night({"a": 1})
    fallen = night({"a": 0.5})
    accept(open_stored(fallen.folder).runs)
    deep, usual = night({"a": 0.5}), night({"a": 0.5})
    assert (deep.status, usual.verdicts) == (0, {"a": "pass"})
    assert samples(deep, "a") > 2 * max(samples(fallen, "a"), samples(usual, "a"))


def test_a_low_cap_is_inconclusive_and_can_be_raised(night):
    night({"a": 0.5})
    low = night({"a": 0.5}, samples=2)
    assert (low.status, samples(low, "a")) == (4, 2)
    assert night({"a": 0.5}, again=low, samples=64).verdicts == {"a": "pass"}
    assert len(night.histories()[0]["nights"]) == 2


def test_precise_takes_more_of_the_noisier_cell_and_warns_at_the_cap(night):
    done = night({"sure": 1, "noisy": 0.5}, until="precise", baseline=None, margin=0.1)
    # 1.96 * sqrt(0.25 / (6 * n)) alone is 0.1 at n = 16.
    assert samples(done, "sure") < 16 < samples(done, "noisy") < 32
    assert "only to ±" in night({"noisy": 0.5}, until="precise", baseline=None, margin=0.1, samples=6).said


def test_ranked_drops_a_cell_once_its_place_is_known(night):
    done = night({"a": 0.8, "b": 0.8, "poor": 0.1, "dead": None}, until="ranked", baseline=None)
    assert (done.status, samples(done, "poor"), samples(done, "dead")) == (3, 8, 8)
    assert 8 < samples(done, "a") == samples(done, "b") < 128


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"baseline": None}, "needs a baseline"),
        ({"stop_at": 2}, "cannot go with stop_at"),
        ({"time_limit": 9}, "cannot go with time_limit"),
        ({"until": "ranked"}, "needs two cells"),
        ({"until": "dawn"}, "choose from"),
        ({"junit": "set.jsonl"}, "would be overwritten"),
    ],
)
def test_what_cannot_work_is_refused(night, settings, message):
    with pytest.raises(InputError, match=message):
        night.prepare(["a"], **settings)


def test_a_killed_run_keeps_its_reference_and_is_continued_by_its_folder_alone(server, tmp_path):
    host = server.script = Host(m=1)
    write_problems(tmp_path / "set.jsonl", range(1, 7))
    command = ["eval", *model_flags(server), "--dataset", "set.jsonl", "--no-verify", "--margin", 0.2]
    command += ["--baseline", "history", "--until", "verdict", "--run-dir"]
    aimo(*command, "runs/first", cwd=tmp_path)
    host.rates["m"], soon = 0.1, server.call_count + 5
    server.script = lambda call: Reply(host(call), delay=60 * (call.number >= soon))
    process = start_aimo(*command, "runs/second", cwd=tmp_path)
    wait_until(lambda: len(journal(tmp_path / "runs/second", "reply")) == 5)
    kill(process)
    server.script = host
    for path in (tmp_path / "runs/.history").iterdir():
        path.unlink()
    assert "Verdict: regression" in aimo("eval", "--run-dir", "runs/second", cwd=tmp_path, expect=1).stdout
    assert read_json(tmp_path / "runs/second/gate.json")["cells"][0]["baseline_score"] == 1
    assert "starts again here" in aimo("accept", "runs/second", cwd=tmp_path).stdout
