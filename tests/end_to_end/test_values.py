"""A set whose answers are not all integers, from its file to each thing that a run gives."""

import csv
import json
import shutil

import pytest

from runner import Agent, AIMOBenchmark, Harness
from runner.core.records import Problem
from runner.runs.distinct import Distinct
from testkit.commands import aimo_here, journal, model_flags, question, read_json, write_problems
from testkit.loopback import Reply

GOLDS = [r"-\frac{\sqrt{2}}{2}", "1, -2", 7, 12]
# No spelling has a majority, though the right value has.
SAID = [
    ["-0.707", "-0.707", r"-\frac{1}{\sqrt2}", r"-\sqrt{1/2}", "-2^{-1/2}"],
    ["1", "1", r"\{-2, 1\}", r"x = 1 \text{ or } x = -2", "-2, 1"],
    [r"\frac{14}{2}", "7", "7.0", "7.5", "7.5"],
    ["13"] * 5,
]


@pytest.fixture
def run(server, here, tmp_path):
    server.script = lambda call: rf"So \boxed{{{SAID[question(call)][call.seed % 5]}}}."
    write_problems(tmp_path / "set.jsonl", GOLDS)
    asking = ["--dataset", "set.jsonl", *model_flags(server), "--seed", "0", "--no-verify", "--samples", "5"]
    return lambda *flags, **options: aimo_here("eval", *asking, *flags, cwd=tmp_path, **options)


def test_equal_values_pool_their_votes_and_reach_every_output(run, server, tmp_path):
    run("--run-dir", "a", "--submission", "s.csv")
    results = read_json(tmp_path / "a/results.json")
    assert (results["rules"], results["passed"], results["metrics"]["avg"]) == ("value", 3, 0.45)
    assert results["metrics"]["maj@5"] == 0.75
    assert [p["expected"] for p in results["results"]] == GOLDS
    assert [p["answer"] for p in results["results"]] == [r"-\frac{1}{\sqrt2}", r"\{-2, 1\}", 7, 13]
    assert "integer" not in server.calls[0].prompt
    submitted = [row["answer"] for row in csv.DictReader((tmp_path / "s.csv").read_text().splitlines())]
    assert submitted == [r"{-\frac{1}{\sqrt2}}", r"\{-2, 1\}", "7", "13"]
    aimo_here("export", "a", "--output", "t.jsonl", cwd=tmp_path)
    rows = [json.loads(line) for line in (tmp_path / "t.jsonl").read_text().splitlines()]
    assert [(row["answer"], row["outcome"]) for row in rows[1:3]] == [
        ("-0.707", "wrong"),
        (SAID[0][2], "correct"),
    ]
    aimo_here("reproduce", "a", cwd=tmp_path)


def test_a_rescore_reads_the_replies_again_for_the_other_kind_of_answer(run, tmp_path):
    run("--run-dir", "a")
    aimo_here("rescore", "a", "--rules", "exact", "--output", "exact.json", cwd=tmp_path)
    assert read_json(tmp_path / "exact.json")["outcomes"]["no_answer"] == 10
    write_problems(tmp_path / "set.jsonl", [1, 2, 7, 12])
    run("--run-dir", "b")
    rows = (json.loads(line) for line in (tmp_path / "set.jsonl").read_text().splitlines())
    fixed = (json.dumps(row | {"answer": gold}) for row, gold in zip(rows, GOLDS, strict=True))
    (tmp_path / "fixed.jsonl").write_text("\n".join(fixed))
    aimo_here("rescore", "b", "--dataset", "fixed.jsonl", "--output", "value.json", cwd=tmp_path)
    assert [read_json(tmp_path / "value.json")[name] for name in ("rules", "passed")] == ["value", 3]


def test_early_stop_counts_equal_values_as_agreeing(run, server, tmp_path):
    server.script = lambda call: rf"\boxed{{\frac{{{call.seed + 1}}}{{{2 * call.seed + 2}}}}}"
    run("--run-dir", "a", "--limit", "1", "--stop-at", "2", "--concurrency", "1")
    assert read_json(tmp_path / "a/results.json")["outcomes"] == {"wrong": 2, "skipped": 3}


def test_a_run_on_the_integer_part_continues_and_gates_as_that(run, server, tmp_path):
    run("--run-dir", "runs/old", "--rules", "mod1000", "--skip-bad-rows")
    assert "only integer answers" in run("--run-dir", "runs/old", "--skip-bad-rows", "--samples", "6").stderr
    assert {question(call) for call in server.calls} == {2, 3} and server.call_count == 12
    for night, baseline in enumerate(["runs/old", "previous"]):
        run(
            "--run-dir", f"runs/{night}", "--skip-bad-rows", "--baseline", baseline, "--fail-on", "regression"
        )
        (cell,) = read_json(tmp_path / f"runs/{night}/gate.json")["cells"]
        assert cell["verdict"] != "ungated" and not cell.get("changed")
        assert read_json(tmp_path / f"runs/{night}/results.json")["total"] == 2
    run("--run-dir", "runs/whole", "--skip-bad-rows")
    assert read_json(tmp_path / "runs/whole/results.json")["total"] == 4


@pytest.mark.parametrize("baseline", ["history", "reference.json"])
@pytest.mark.parametrize(("rules", "total"), [("mod1000", 2), ("value", 4)])
def test_a_series_keeps_to_its_part_when_its_runs_are_gone(run, tmp_path, baseline, rules, total):
    run("--run-dir", "runs/old", "--rules", rules, "--skip-bad-rows", "--baseline", "history")
    aimo_here("accept", "runs/old", "--output", "reference.json", cwd=tmp_path)
    shutil.rmtree(tmp_path / ("runs/old" if baseline == "history" else "runs"))
    run("--run-dir", "runs/new", "--skip-bad-rows", "--baseline", baseline, "--fail-on", "regression")
    results = read_json(tmp_path / "runs/new/results.json")
    assert (results["rules"], results["total"]) == (rules, total)
    (cell,) = read_json(tmp_path / "runs/new/gate.json")["cells"]
    assert cell["verdict"] != "ungated" and not cell.get("changed")


def test_a_gold_that_is_only_respelt_is_the_same_problem():
    def keys(*golds):
        return Distinct.of([Problem("p", "Find x.", golds)]).keys

    assert keys(r"\frac{1}{2}", 3) == keys(3, "0.5") != keys(3, "0.51")


def test_the_tool_checks_a_value_and_its_verdict_holds_for_another_spelling(run, server, tmp_path):
    call = ("verify_answer", {"code": "print(answer**2 * 2 == 1)", "answer": r"-\frac{1}{\sqrt{2}}"})
    server.script = lambda asked: r"\boxed{-2^{-1/2}}" if asked.turn else Reply(tool_calls=[call])
    run("--run-dir", "a", "--limit", "1", "--samples", "1", "--tools", "verify_answer")
    assert read_json(tmp_path / "a/results.json")["checks"] == {"passed": {"samples": 1, "correct": 1}}
    assert journal(tmp_path / "a", "tools")[0]["checks"] == [[call[1]["answer"], "passed"]]


def test_a_value_counts_in_whichever_field_the_server_put_it(run, server, tmp_path):
    server.script = lambda call: Reply("", reasoning=r"Hence \boxed{-1/\sqrt{2}}.")
    run("--run-dir", "a", "--limit", "1", "--samples", "1")
    assert read_json(tmp_path / "a/results.json")["passed"] == 1


def test_an_imported_log_is_graded_by_value(tmp_path):
    rows = (
        {"problem": f"Find x{n}.", "answer": g, "response": rf"\boxed{{{SAID[n][2]}}}"}
        for n, g in enumerate(GOLDS)
    )
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    aimo_here("import", "log.jsonl", "--run-dir", "a", cwd=tmp_path)
    aimo_here("import", "log.jsonl", "--run-dir", "b", "--rules", "exact", "--skip-bad-rows", cwd=tmp_path)
    scores = (read_json(tmp_path / name / "results.json") for name in "ab")
    assert [(s["rules"], s["passed"], s["total"]) for s in scores] == [("value", 3, 4), ("exact", 1, 2)]


def test_the_library_takes_values(run, server, tmp_path):
    asking = {"base_url": server.base_url(), "seed": 0, "samples": 5, "verify": False}
    with Agent("compatible/m", rules="value", **asking).solver() as solver:
        solution = solver.solve("Question 0:")
    assert (solution.answer, solution.votes) == (SAID[0][2], {SAID[0][2]: 3, "-0.707": 2})
    agent = Agent("compatible/m", rules="exact", **asking)
    results = Harness(agent, AIMOBenchmark("set.jsonl", skip_bad_rows=True)).run()
    assert (results.total, results.passed) == (2, 1)
