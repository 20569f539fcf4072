"""What a run or a sweep keeps of its gate and its samples when it is continued or changed."""

import json
from functools import partial
from pathlib import Path

import anyio
import pytest

from runner.actions.work import carry_out, prepare_run, prepare_sweep
from runner.cli.work import exit_status
from runner.config.validate import checked_values
from runner.planning.invocation import configured
from runner.planning.plan import make_plan
from testkit.commands import read_json
from testkit.loopback import Reply
from testkit.nights import write_config


def prepared(**flags):
    return prepare_run(make_plan(*configured(None, checked_values(flags, "flags"))))


def status(work):
    return exit_status(anyio.run(partial(carry_out, work, print)))


def edit_lock(folder, **fields):
    (folder / "lock.json").write_text(json.dumps(read_json(folder / "lock.json") | fields))


@pytest.fixture
def asked(night, server):
    write_config(night.home, server, ["a"])
    (dataset,) = night.home.glob("set.*")
    night.host.rates["a"] = 1
    model = {"model": "compatible/a", "base_url": server.base_url(), "verify": False}
    return model | {"dataset": dataset, "samples": 4, "margin": 0.25}


@pytest.mark.parametrize(
    ("baseline", "confirm", "due"), [("runs/first", 1, 1), ("previous", 2, 0), ("history", 1, 1)]
)
def test_a_run_continued_by_its_folder_alone_keeps_its_gate(night, asked, baseline, confirm, due):
    status(prepared(**asked, run_dir="runs/first"))
    night.host.rates["a"] = [None, 0, 0, 0, 0, 0]
    assert status(prepared(**asked, run_dir="runs/second", baseline=baseline, confirm=confirm)) == 3
    night.host.rates["a"] = 0
    assert status(prepared(run_dir="runs/second")) == due
    assert read_json(night.home / "runs/second/gate.json")["verdict"] == "regression"


def test_a_cell_held_to_a_named_sweep_can_be_continued_alone(night):
    first = night({"a": 1}, baseline="previous")
    second = night({"a": [None, 1, 1, 1, 1, 1]}, baseline=str(first.folder))
    night.host.rates["a"] = 1
    assert (second.status, status(prepared(run_dir=second.folder / "a--set"))) == (3, 0)


def test_a_verdict_on_old_samples_says_that_they_are_old(night, asked):
    gated = asked | {"run_dir": "runs/nightly", "baseline": "history"}
    status(prepared(**gated))
    gated["samples"] += 1
    assert "rests on" not in str(prepared(**gated).warnings)
    edit_lock(night.home / "runs/nightly", created="2020-01-02T00:00:00.000000+00:00")
    assert "began on 2020-01-02, and its verdict rests on" in str(prepared(**gated).warnings)


def test_resume_pays_only_for_what_is_missing_once_a_model_is_swapped(night, server):
    first = night({"a": [None, 1, 1, 1, 1, 1], "b": 1}, baseline="previous")
    night.host.rates |= {"a": 1, "c": 1}

    def resumed(*models):
        return prepare_sweep(write_config(night.home, server, models, samples=6), {"resume": True})

    other = resumed("a", {"model": "compatible/b", "label": "cold", "temperature": 0})
    assert other.folder.name != first.folder.name
    assert "a new one starts" in str(other.warnings)
    paid = server.call_count
    assert status(resumed("a", "c")) == 0
    assert server.call_count - paid == 6 + 6 * 6


@pytest.mark.parametrize(("rate", "due"), [(0, (1, "regression")), (1, (4, "inconclusive"))])
def test_turning_early_stop_on_does_not_hide_a_fall(night, rate, due):
    night({"a": 1})
    second = night({"a": rate}, early_stop=True)
    assert (second.status, second.gate["verdict"]) == due
    assert second.cells["a"]["changed"] == ["early stop was turned on"]
    assert night({"a": rate}, early_stop=True).status == due[0]


def test_a_regression_names_the_caveats_that_may_lie_behind_it(night, server):
    night({"a": 1, "b": 1})
    misparsed = Reply(reasoning=r"So the answer is \boxed{1}.")
    server.script = lambda call: misparsed if call.model == "a" else night.host(call)
    second = night({"b": 0}, ["a", "b"])
    assert second.verdicts == {"a": "regression", "b": "regression"}
    assert "answer in reasoning" in second.cells["a"]["reason"]
    assert second.cells["b"]["reason"] is None


def test_a_baseline_and_a_lock_may_be_named_as_any_run_is(night, asked):
    status(prepared(**asked, run_dir="runs/first"))
    settings, inputs = configured(Path("latest/lock.json"), {"baseline": "first"})
    night.host.rates["a"] = 0
    assert status(prepare_run(make_plan(settings, inputs))) == 1
