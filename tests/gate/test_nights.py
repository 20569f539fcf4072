"""A cell's baseline from night to night, through real sweeps."""

import json
import shutil
import threading
from functools import partial

import anyio
import pytest

from runner.actions.work import carry_out, prepare_sweep
from runner.core.errors import InputError
from runner.gate.night import accept
from runner.gate.verdicts import verdict_faults
from runner.runs.finder import open_run, open_stored
from runner.runs.gate_file import read_gate, verdict_words
from testkit.commands import question, write_problems
from testkit.loopback import Loopback, Reply
from testkit.nights import Host

BOTH = pytest.mark.parametrize("baseline", ["history", "previous"])


def model(name, label=None, **settings):
    return {"model": f"compatible/{name}", "label": label or name, **settings}


@BOTH
def test_a_fall_is_caught_whatever_else_the_config_gains_loses_or_changes(night, baseline):
    first = night({"a": 0.85, "gone": 1}, baseline=baseline)
    assert (first.status, first.gate["verdict"]) == (0, "ungated")
    assert "not gated" in first.said
    models = ["new", model("a", "renamed", concurrency=3)]
    second = night({"a": 0.3, "new": 1}, models, baseline=baseline, samples=8)
    assert (second.status, second.verdicts) == (1, {"new": "ungated", "renamed": "regression"})
    assert second.cells["new"]["reason"]
    assert second.cells["renamed"]["difference"] == pytest.approx(-0.55, abs=0.06)


@BOTH
def test_a_problem_that_always_fails_holds_up_only_its_own_cell(night, baseline):
    broken = [1, 1, None, 1, 1, 1]
    night({"a": 1, "b": broken}, baseline=baseline)
    second = night({"a": 0.2, "b": broken}, baseline=baseline)
    assert (second.status, second.gate["verdict"]) == (3, "regression")
    assert second.verdicts == {"a": "regression", "b": "incomplete"}
    assert "all of problem p2" in second.cells["b"]["reason"]


def test_missing_samples_are_never_blamed_but_cannot_hide_a_fall(night):
    night({"a": 1, "b": 1})
    second = night({"a": [None, None, None, 1, 1, 1], "b": [None, 0, 0, 0, 0, 0]})
    assert second.verdicts == {"a": "incomplete", "b": "regression"}
    assert [cell["difference"] for cell in second.cells.values()] == [None, None]
    assert night({"a": 1, "b": 1}).cells["a"]["baseline"] == "1 pooled night"


def test_a_regression_stays_red_until_it_is_mended_or_accepted(night):
    nights = [night({"a": rate}) for rate in (0.83, 0.31, 0.32, 0.83, 0.31)]
    assert [n.status for n in nights] == [0, 1, 1, 0, 1]
    assert nights[2].cells["a"]["drift"]["since"] == "2"
    assert nights[3].cells["a"]["drift"] is None
    assert ["drift" in verdict_words(read_gate(n.folder).cells[0]) for n in nights[1:3]] == [False, True]
    accept(open_stored(nights[4].folder).runs)
    topped_up = night({}, ["a"], again=nights[4], samples=7)
    assert topped_up.status == 1  # it keeps its own reference, and leaves the history alone
    assert [night({"a": rate}).status for rate in (0.31, 0)] == [0, 1]


def test_accepting_one_cell_leaves_the_others_red(night):
    night({"a": 1, "b": 1})
    accept([open_run(night({"a": 0.3, "b": 0.3}).folder / "a--set")])
    assert night({"a": 0.3, "b": 0.3}).verdicts == {"a": "pass", "b": "regression"}


@pytest.mark.parametrize(("baseline", "later"), [("history", 1), ("previous", 0)])
def test_an_edit_is_named_and_a_history_takes_it_up_only_by_a_pass(night, baseline, later):
    night.settings["baseline"] = baseline
    night({"a": 1}, temperature=0.6)
    second, third = (night({"a": 0.4}, temperature=1.5) for _ in range(2))
    assert (second.status, second.cells["a"]["changed"]) == (1, ["temperature changed from 0.6 to 1.5"])
    assert (second.cells["a"]["edited"], third.status) == (True, later)
    mended, last = (night({"a": 1}, temperature=1.5) for _ in range(2))
    assert (mended.status, last.status, last.cells["a"]["changed"]) == (0, 0, [])


def test_changing_a_setting_does_not_cure_a_standing_regression(night):
    night({"a": 1})
    night({"a": 0.3})
    nights = [night({"a": 0.3}, max_tokens=999) for _ in range(2)]
    assert [n.cells["a"]["nights_running"] for n in nights] == [2, 3]
    accept(open_stored(nights[-1].folder).runs)
    assert night({"a": 0.3}, max_tokens=999).verdicts == {"a": "pass"}


def test_a_changed_gold_is_named_and_its_problem_is_left_out(night):
    night({"a": 1})
    rows = (night.home / "set.jsonl").read_text()
    (night.home / "set.jsonl").write_text(rows.replace('"answer": 1}', '"answer": 9}'))
    cell = night({"a": 1}).cells["a"]
    assert (cell["verdict"], cell["difference"], cell["changed"]) == ("pass", 0, ["the gold answers changed"])


def test_a_set_whose_golds_have_all_changed_starts_a_new_reference(night):
    night({"a": 1})
    write_problems(night.home / "set.jsonl", range(11, 17))
    assert [night({"a": 1}).gate["verdict"] for _ in range(2)] == ["ungated", "pass"]


def test_a_new_grader_is_named_until_a_night_passes(night, monkeypatch):
    night({"a": 1})
    shutil.rmtree(night.home / "runs" / "1")
    monkeypatch.setattr("runner.runs.series.COUNTS_AS_GRADER", 1000)
    assert [night({"a": 1}).cells["a"]["changed"] for _ in range(2)] == [["the grader changed"], []]


def test_an_older_graders_counts_are_read_again_where_the_journal_is_kept(night):
    shutil.rmtree(night({"a": 1}).folder)
    night({"a": 1})
    (path,), (history,) = (night.home / "runs/.history").glob("*.json"), night.histories()
    misread = [one | {"right": [2] * 6} for one in history["nights"]]
    path.write_text(json.dumps(history | {"grader": 2, "nights": misread}))
    assert night({"a": 0.3}).cells["a"]["baseline_score"] == pytest.approx((2 + 6) / 12)
    assert [one["right"][0] for one in night.histories()[0]["nights"][:2]] == [2, 6]


def test_row_order_and_ids_do_not_matter_and_copies_count_as_one_problem(night):
    rows = write_problems(night.home / "set.jsonl", [1, 2, 3]).read_text().splitlines()
    for prefix, order in (("x", [0, 1, 2, 2, 2]), ("y", [2, 2, 1, 0, 2])):
        copies = (json.loads(rows[row]) | {"id": f"{prefix}{i}"} for i, row in enumerate(order))
        (night.home / "set.jsonl").write_text("\n".join(map(json.dumps, copies)))
        last = night({"a": [1, 1, prefix == "x"]})
    assert (last.cells["a"]["difference"], last.cells["a"]["changed"]) == (pytest.approx(-1 / 3), [])


def test_one_model_on_two_hosts_is_two_cells_and_twins_keep_their_own_histories(night):
    with Loopback(lambda call: "\\boxed{0}") as poor:
        models = ["a", model("a", "twin"), model("a", "poor", base_url=poor.base_url())]
        night({"a": 1}, models)
        second = night({"a": 1}, models[::-1])
    assert second.verdicts == {"poor": "pass", "twin": "pass", "a": "pass"}
    assert [len(history["nights"]) for history in night.histories()] == [2, 2, 2]


@pytest.mark.parametrize("label", [None, "build"])
def test_a_fall_stays_red_though_the_port_changes_every_night(night, label):
    cells = []
    for rate in (1, 1, 0.5, 0.5, 1):
        with Loopback(night.host) as server:
            models = [{"model": "compatible/a", "label": label}]
            cells += night({"a": rate}, models, base_url=server.base_url()).gate["cells"]
    assert [cell["verdict"] for cell in cells] == ["ungated", "pass", "regression", "regression", "pass"]
    assert (cells[3]["baseline"], cells[3]["changed"]) == ("2 pooled nights", ["base_url changed"])
    assert not cells[3]["edited"]
    assert night({"a": 1}, models, server_moved=True).gate["cells"][0]["changed"] == []


def test_unlabelled_hosts_of_one_model_keep_their_histories_while_they_can_be_told_apart(night, server):
    def hosts(*servers):
        return night({"a": 1}, [{"model": "compatible/a", "base_url": one.base_url()} for one in servers])

    with Loopback(Host(a=0.5)) as poor, Loopback(Host(a=0.5)) as fallen, Loopback(Host(a=0.5)) as other:
        hosts(poor, server)
        assert [cell["verdict"] for cell in hosts(fallen, poor).gate["cells"]] == ["regression", "pass"]
        with pytest.raises(InputError, match="Give each its own label"):
            hosts(server, other)


def test_a_model_with_a_new_name_each_night_is_told_to_take_a_label_and_is_then_gated(night):
    def step(number, rate, label):
        return night({f"s{number}": rate}, [{"model": f"compatible/s{number}", "label": label}]).gate[
            "cells"
        ][0]

    assert "needs a --label" in step(1, 1, None)["reason"]
    assert "--label" not in step(2, 1, "training")["reason"]
    assert step(3, 0, "training")["verdict"] == "regression"


def test_a_label_that_joins_a_red_one_of_the_same_settings_is_red_too(night):
    night({"a": 1})
    second = night({"a": 0.3}, ["a", model("a", "new"), model("a", "cold", temperature=0)])
    assert second.verdicts == {"a": "regression", "new": "regression", "cold": "ungated"}


def test_a_run_that_was_red_against_another_baseline_seeds_no_history(night):
    good = night({"a": 1}, baseline=None)
    night({"a": 0.3}, baseline=str(good.folder))
    shutil.rmtree(good.folder)
    assert night({"a": 0.3}).status == 1


def test_a_reference_too_thin_to_tell_is_named_as_the_cause(night):
    night({"a": 1}, samples=1)
    assert "aimo accept" in night({"a": 0.7}).cells["a"]["reason"]


def test_skipped_samples_cannot_hide_a_fall(night, server):
    night({"a": 1})
    server.script = lambda call: Reply(night.host(call), delay=30 * (question(call) == 5))
    assert night({"a": 0}, time_limit=1, concurrency=36, fail_on="regression").status == 1


def test_labels_that_take_turns_on_one_port_have_a_history_each(night):
    for _ in range(2):
        night({"a": 0.5}, [model("a", "int4")])
        night({"a": 1}, [model("a", "bf16")])
    assert night({"a": 0.5}, [model("a", "bf16")]).cells["bf16"]["difference"] == pytest.approx(
        -0.5, abs=0.03
    )
    assert night({"a": 0.5}, [model("a", "int4")]).verdicts == {"int4": "pass"}


def test_a_new_label_is_held_to_its_model_and_never_writes_into_that_history(night):
    night({"a": 1})
    (before,) = night.histories()
    nights = [night({"a": 0.3}, [model("a", f"build-{n}", seed=n)], confirm=2) for n in range(2)]
    assert [n.status for n in nights] == [0, 1]
    assert "label changed from a to build-0" in nights[0].cells["build-0"]["changed"]
    assert before in night.histories()


def test_files_of_one_name_with_other_problems_are_two_series(night):
    for year, first in (("24", 0), ("25", 6)):
        rows = write_problems(night.home / "all.jsonl", range(1, 13)).read_text().splitlines()[first:][:6]
        (night.home / year).mkdir()
        (night.home / year / "test.jsonl").write_text("\n".join(rows))
    nights = [night({"a": 1}, dataset=f"{year}/test.jsonl") for year in ("24", "25", "24", "25")]
    assert [n.gate["verdict"] for n in nights] == ["ungated", "ungated", "pass", "pass"]


def test_a_problem_added_on_the_night_of_a_fall_does_not_save_it_from_confirmation(night):
    night({"a": 1}, confirm=2)
    write_problems(night.home / "set.jsonl", range(1, 8))
    assert [night({"a": 0.29}, confirm=2).status for _ in range(2)] == [0, 1]


def test_a_night_that_stops_early_and_runs_out_of_time_is_neither_judged_nor_pooled(night, server):
    def slow_night():
        server.script = lambda call: Reply(night.host(call), delay=30 * (question(call) > 0))
        cut = night({"a": 1}, stop_at=2, time_limit=0.3)
        server.script = night.host
        return cut.gate["verdict"]

    assert (slow_night(), night.histories()) == ("inconclusive", [])
    night({"a": 1}, stop_at=2, time_limit=300)
    before = night.histories()
    assert (slow_night(), night.histories()) == ("inconclusive", before)


def test_a_lost_history_is_rebuilt_by_its_verdicts_and_acceptances(night):
    def after_a_loss(rate):
        shutil.rmtree(night.home / "runs" / ".history")
        return night({"a": rate})

    night.settings |= {"samples": 12, "margin": 0.25}  # enough to tell 30% from none
    shutil.rmtree(night({"a": 1}).folder)
    night({"a": 0.3})
    red = after_a_loss(0.3)
    assert (red.status, red.cells["a"]["nights_running"]) == (1, 2)
    assert all("rebuilt" in words for words in (red.said, red.cells["a"]["reason"]))
    accept(open_stored(red.folder).runs)
    assert after_a_loss(0.3).status == 0
    shutil.rmtree(red.folder)
    assert [after_a_loss(rate).status for rate in (0.3, 0)] == [0, 1]


def test_nights_count_in_the_order_of_their_verdicts_whatever_the_clock_said(night):
    first = night({"a": 1}, confirm=2)
    lock = first.folder / "a--set" / "lock.json"
    lock.write_text(json.dumps(json.loads(lock.read_text()) | {"created": "2099-01-02T03:04:05+00:00"}))
    accept(open_stored(first.folder).runs)
    assert [night({"a": 0.2}, confirm=2).status for _ in range(2)] == [0, 1]


@pytest.mark.parametrize("settings", [{}, {"until": "verdict", "samples": 64}])
def test_a_folder_that_has_its_verdict_is_not_gated_again(night, settings):
    night({"a": 1}, **settings)
    passed = night({"a": 1}, **settings)
    for more in ({}, {"margin": 0.4}, {"baseline": "50%"}):
        with pytest.raises(InputError, match=r"already has its verdict \(pass\)"):
            night({"a": 0}, again=passed, **settings | more)
    with pytest.raises(InputError, match="already has its verdict"):
        night({"a": 0, "new": 1}, again=passed, **settings)


def test_a_cell_that_stops_early_counts_its_selected_answers(night):
    write_problems(night.home / "set.jsonl", range(1, 21))
    statuses = [night({"a": rate}, samples=3, early_stop=True).status for rate in (1, 1, 0)]
    assert statuses == [0, 0, 1]
    assert set(night.histories()[0]["nights"][0]["taken"]) == {1}


def test_a_night_counts_once_and_a_late_top_up_neither_joins_the_reference_nor_goes_unwarned(night):
    first = night({"a": 1})
    (first.folder / "gate.json").unlink()
    night({"a": 1}, again=first)
    night({"a": 0.3})
    before = night.histories()
    assert [len(history["nights"]) for history in before] == [2]
    lock = first.folder / "a--set" / "lock.json"
    lock.write_text(json.dumps(json.loads(lock.read_text()) | {"created": "2020-01-02T03:04:05+00:00"}))
    assert "began on 2020-01-02" in night({"a": 0.3}, again=first, samples=8).said
    assert night.histories() == before


def test_a_history_outlives_its_runs_and_a_verdict_outlives_its_history(night):
    shutil.rmtree(night({"a": 1}).folder)
    second = night({"a": 0.3})
    shutil.rmtree(night.home / "runs" / ".history")
    assert (second.status, verdict_faults(open_run(second.folder / "a--set"))) == (1, [])
    gate = second.folder / "gate.json"
    gate.write_text(gate.read_text().replace('"regression"', '"pass"'))
    assert (
        "but the lock and the journal give 'regression"
        in verdict_faults(open_run(second.folder / "a--set"))[0]
    )


def test_runs_that_were_never_gated_seed_a_history_without_their_regressions(night):
    for rate in (1, 1, 0.2):
        assert not (night({"a": rate}, baseline=None).folder / "gate.json").exists()
    cell = night({"a": 0.2}).cells["a"]
    assert (cell["baseline"], cell["baseline_score"], cell["nights_running"]) == ("2 pooled nights", 1, 2)


def test_a_damaged_history_is_refused_before_anything_is_spent(night):
    night({"a": 1})
    (path,) = (night.home / "runs" / ".history").glob("*.json")
    path.write_text(path.read_text().replace('"right":[6,', '"right":['))
    with pytest.raises(InputError, match=rf"{path.name} is damaged.*built again"):
        night.prepare(["a"])


def test_sweeps_that_end_together_all_reach_the_history(night):
    night.host.rates = {"a": 1}
    works = [night.prepare(["a"], samples=1) for _ in range(4)]
    threads = [threading.Thread(target=anyio.run, args=[partial(carry_out, w, print)]) for w in works]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    (history,) = night.histories()
    assert sorted(n["name"] for n in history["nights"]) == ["1", "2", "3", "4"]


@pytest.mark.parametrize("baseline", ["history", "previous", "runs/1"])
def test_confirm_waits_for_a_second_night(night, baseline):
    night.settings["samples"] = 3
    night({"a": 1}, baseline=None)
    nights = [night({"a": rate}, baseline=baseline, confirm=2) for rate in (0.2, 1, 0.2, 0.2)]
    assert [n.status for n in nights] == [0, 0, 0, 1]
    assert nights[0].verdicts == {"a": "regression"}


def test_fail_on_lets_an_inconclusive_night_through(night):
    night({"a": 0.5}, samples=2)
    nights = [night({"a": 0.5}, samples=2, margin=0.02, fail_on=v) for v in ("inconclusive", "regression")]
    assert [(n.status, n.gate["verdict"]) for n in nights] == [(4, "inconclusive"), (0, "inconclusive")]


def test_a_named_sweep_is_held_to_all_its_cells_and_a_folder_called_history_wins(night):
    night({"a": 1, "b": 1}, baseline=None).folder.rename(night.home / "history")
    second = night({"a": 1}, [model("a", "renamed")])
    assert (second.status, second.verdicts, second.gate["missing"]) == (4, {"renamed": "pass"}, ["b--set"])
    assert night.histories() == []


def test_a_lock_names_the_packages_that_model_code_can_import_only_if_it_runs_code(night):
    plans = night.prepare(["a", model("b", verify=True)]).plans
    assert ["sympy" in plan.lock.versions for plan in plans] == [False, True]


def test_resume_finds_a_night_that_was_killed_between_its_results_and_its_verdict(night):
    first = night({"a": 0.8})

    def resumed():
        return prepare_sweep(night.home / "sweep.toml", {"resume": True}).folder.resolve()

    assert resumed() != first.folder
    (first.folder / "gate.json").unlink()
    assert resumed() == first.folder
