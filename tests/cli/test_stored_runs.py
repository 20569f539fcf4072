"""rescore, reproduce, compare and report."""

import json
import shutil

import pytest
from msgspec.structs import replace

from runner.actions.audit import audit
from runner.comparison.pair import compare_runs
from runner.config.settings import Settings
from runner.core.errors import InputError
from runner.planning.outputs import check_outputs
from runner.runs.entries import Replied, decode_line, encode_line
from runner.runs.finder import open_run
from testkit.commands import aimo, aimo_here, question, read_json
from testkit.library import boxed, harness
from testkit.loopback import Fault, Reply

GOLDS = [1001, 2, 3, 4, 5]


@pytest.fixture
def make(server, tmp_path):
    def run(name, script=None, golds=GOLDS, **settings):
        server.script = script or (
            lambda call: f"{boxed(GOLDS[question(call)])} That took {call.number + 9} steps."
        )
        harness(server, tmp_path, golds, **{"samples": 4, "run_dir": tmp_path / name, **settings}).run()
        return tmp_path / name

    return run


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def rewrite_replies(folder, change):
    entries = map(decode_line, (folder / "journal.jsonl").read_bytes().splitlines())
    (folder / "journal.jsonl").write_bytes(
        b"".join(encode_line(change(e) if isinstance(e, Replied) else e) for e in entries)
    )


def test_rescore_makes_no_request_and_leaves_the_run(make, server, tmp_path):
    before = contents(make("run"))

    def rescored(*flags):
        output = aimo_here("rescore", "run", "--output", "out.json", *flags, cwd=tmp_path).stdout
        return read_json(tmp_path / "out.json")["passed"], output

    _, output = rescored()
    assert (tmp_path / "out.json").read_bytes() == before["results.json"]
    assert "last-integer would give 0/5" in output
    assert "unbeatable lead" in output
    assert rescored("--rules", "mod1000")[0] == 4
    assert rescored("--extract", "last-integer")[0] == 0
    (tmp_path / "fixed.jsonl").write_text(
        (tmp_path / "set.jsonl").read_text().replace('"answer": 1001', '"answer": 7')
    )
    assert rescored("--dataset", "fixed.jsonl")[0] == 4
    assert read_json(tmp_path / "out.json")["rules"] == "aimo3"
    assert "does not hold" in aimo("rescore", "run", "--dataset", "builtin", cwd=tmp_path, expect=2).stderr
    assert (contents(tmp_path / "run"), server.call_count) == (before, 20)


def test_a_copied_run_reproduces_and_an_edited_one_does_not(make, tmp_path):
    copy = shutil.copytree(make("run"), tmp_path / "far" / "away")
    assert "reproduces" in aimo_here("reproduce", copy, cwd=tmp_path).stdout
    path = copy / "journal.jsonl"
    path.write_text(path.read_text().replace("That took", "It took", 1))
    output = aimo_here("reproduce", copy, cwd=tmp_path, expect=1).stdout
    assert "fails its checksum" in output
    assert "complete is true, but the journal gives false" in output
    assert "1 damaged journal line" in aimo_here("eval", "--run-dir", copy, cwd=tmp_path).stderr
    aimo_here("reproduce", copy, cwd=tmp_path)


@pytest.mark.parametrize(
    ("name", "old", "new", "fault"),
    [
        ("results.json", '"passed": 5', '"passed": 4', "passed is 4, but the journal gives 5"),
        ("problems.jsonl", "Question 3", "Question 33", "dataset hash"),
        ("lock.json", '"temperature": null', '"temperature": 0.5', "fingerprint"),
    ],
)
def test_an_edited_file_is_named(name, old, new, fault, make):
    path = make("run") / name
    path.write_text(path.read_text().replace(old, new))
    assert fault in "\n".join(audit(path.parent).faults)


def test_a_forged_checksum_is_caught_but_an_older_grader_is_only_noted(make):
    folder = make("run")
    rewrite_replies(folder, lambda reply: replace(reply, completion=replace(reply.completion, text=boxed(0))))
    assert "do not hold the answer recorded" in audit(folder).faults[0]
    rewrite_replies(folder, lambda reply: replace(reply, grader=1))
    lock = read_json(folder / "lock.json")
    (folder / "lock.json").write_text(json.dumps(lock | {"versions": {"grader": "1"}}))
    found = audit(folder)
    assert (found.faults, "today's grader reads 20 of its replies differently" in found.notes[0]) == (
        [],
        True,
    )


def test_compare_names_the_cap_and_the_truncations(make, tmp_path):
    cut = Reply("Let me see", finish="length", output_tokens=100)
    make("wide", max_tokens=200)
    make("narrow", lambda call: cut if question(call) < 2 else boxed(GOLDS[question(call)]), max_tokens=100)
    output = aimo_here("compare", "wide", "narrow", "--gate", cwd=tmp_path, expect=1).stdout
    assert "max_tokens: 200 → 100" in output
    assert "truncated -40.0 (0 → 8)" in output
    assert "hidden token cap" not in output
    found = json.loads(aimo_here("compare", "wide", "narrow", "--json", cwd=tmp_path).stdout)
    assert (found["difference"], found["verdict"], found["aimo3_score"]) == (-0.4, "regression", 4)
    assert found["p_value"] == pytest.approx(2 / 70**2)
    shutil.copytree(tmp_path / "wide", tmp_path / "copy")
    assert "copies of one run" in aimo("compare", "wide", "copy", cwd=tmp_path, expect=2).stderr
    aimo_here("report", "wide", "narrow", "--output", "page.html", cwd=tmp_path)
    assert "compatible/m" in (tmp_path / "page.html").read_text()


def test_an_incomplete_run_never_passes_and_its_failures_are_no_regression(make):
    base = open_run(make("base", samples=16))
    fails = lambda call: Fault(400) if question(call) == 4 else boxed(GOLDS[question(call)])  # noqa: E731
    comparison = compare_runs(base, open_run(make("new", fails, samples=16, concurrency=1)), margin=0.9)
    assert (comparison.verdict, comparison.p_value, comparison.gap["failed"]) == ("inconclusive", 1.0, -0.2)


def test_problems_pair_by_content_and_early_stop_compares_selected_answers(make):
    base, new = open_run(make("base")), open_run(make("new", golds=GOLDS[:3], stop_at=2, concurrency=1))
    comparison = compare_runs(base, new, 0.05)
    assert (comparison.basis, comparison.difference, comparison.base.unpaired) == (
        "selected",
        0,
        ["p3", "p4"],
    )


def test_a_comparison_has_the_caveats_of_a_faulty_host(make):
    def faulty(call):
        if question(call) == 0 and not call.turn:
            return Reply(tool_calls=[("think", "{broken")], model="other")
        return Reply("The same words every time, " + boxed(1), model="other")

    base, new = make("base", tools=["think"]), make("new", faulty, tools=["think"])
    comparison = compare_runs(open_run(base), open_run(new), 0.05)
    assert comparison.base.caveats == []
    assert [caveat.kind for caveat in comparison.new.caveats] == [
        "malformed_tool_calls",
        "model_name_changed",
    ]


def test_no_output_overwrites_a_runs_own_file(make):
    folder = make("run")
    for name in ("lock.json", "journal.jsonl.gz", "results.json", "report.html"):
        with pytest.raises(InputError, match="would be overwritten"):
            check_outputs(Settings(output=str(folder / name)))
