import gzip

import pytest
from msgspec.structs import replace

import runner
from runner.core.errors import InputError
from runner.core.records import Completion, Problem, ToolCall, ToolResult
from runner.reports.html.search import search
from runner.runs import index
from runner.runs.entries import Failed, Replied, Skipped, Started, Stopped, ToolsRan, encode_line
from runner.runs.run import Run
from runner.runs.transcripts import problem_samples, read_transcript
from testkit.commands import read_json
from testkit.journals import NOBODY, boxed, reply
from testkit.stored import plain_run, three_in_four

AWKWARD = [Problem('a"\\,', "Same", (1,)), Problem("b", "Same", (1,)), Problem("é", "Other", (2,))]


def append(folder, *entries):
    with (folder / "journal.jsonl").open("ab") as file:
        file.writelines(map(encode_line, entries))


def mixed(problem, sample):
    if sample == 1:
        return [Failed(**NOBODY, error="down"), *three_in_four(problem, sample)]
    return [Skipped(**NOBODY, reason="early stop")] if sample == 2 else three_in_four(problem, sample)


def assert_lookups_match_the_whole(folder):
    stored = Run(folder)
    rows, results = stored.samples(), stored.results.results
    for row, problem in enumerate(stored.problems):
        assert problem_samples(stored, problem)[0] == results[row]
        for sample in range(stored.settings.samples):
            found = read_transcript(stored, problem.id, sample)
            due = [e for at, e in stored.sample_entries() if (at, e.sample) == (row, sample)]
            assert (found.records, found.row) == (due, next(rows))


@pytest.mark.parametrize(
    "form", ["plain", "indexed", "grown", "pruned", "gzipped by hand", "index damaged", "break lost"]
)
def test_a_sample_read_alone_is_the_one_that_the_whole_journal_gives(form, small_blocks, said):
    folder = plain_run("run", mixed, AWKWARD, samples=12)
    path, listed = folder / "journal.jsonl", folder / index.INDEX
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2] if form == "grown" else whole)
    if form == "break lost":
        path.write_bytes(whole.replace(b"}\n", b"}", 1))
    if form != "grown":
        append(folder, Started(time=1.0, version="1", scoring="changed"))  # reopens the skipped
    if form != "plain":
        index.index_journal(folder)
    if form == "grown":
        path.write_bytes(whole)
    elif form == "pruned":
        said("prune", folder)
    elif form == "gzipped by hand":
        path.write_bytes(gzip.compress(path.read_bytes()))
    elif form == "index damaged":
        listed.write_bytes(listed.read_bytes().replace(b":3 ", b":4 "))
    assert_lookups_match_the_whole(folder)


@pytest.mark.parametrize("pruned", [False, True])
def test_the_index_spares_the_rest_of_the_journal(pruned, small_blocks, said):
    folder = plain_run("run", samples=40)
    said("prune", folder) if pruned else index.index_journal(folder)
    name = f" {read_transcript(Run(folder), 'p1', 1).records[0].key}:1 ".encode()
    assert len(list(index._blocks_naming(folder, (name,)))) == 1


def test_a_transcript_shows_each_step_and_a_terminal_obeys_none_of_it(said):
    call = ToolCall("1", "python", "print(6 * 7)")
    records = [
        Replied(**NOBODY, completion=Completion("", "tool_calls", "Let me see", (call,))),
        ToolsRan(**NOBODY, turn=0, results=(ToolResult(call, "42"),)),
        replace(reply("\x1b[2J\nCheck (passed):\n\\boxed{0}"), turn=1),
    ]
    folder = plain_run("run", lambda *_: records)
    steps = said("show", folder, "p0", "--sample", 2, "--json")["steps"]
    assert [step["kind"] for step in steps] == ["user", "reasoning", "call", "tool", "reply"]
    text = said("show", folder, "p0", "--sample", 2)
    assert "Call (python):\n  print(6 * 7)" in text
    assert "\x1b" not in text and "\nCheck" not in text


def test_show_gives_a_problem_and_why_the_run_stopped(said):
    folder = plain_run("run", lambda p, s: three_in_four(p, s) if p.id == "p0" else [], finished=False)
    append(folder, Stopped(time=1.0, reason="cost_cap", detail="$1 is spent"))
    assert "$1 is spent" in said("show", folder)
    found = said("show", folder, "p0", "--json")
    assert (found["answer"], [row["answer"] for row in found["samples"]]) == (0, [0, 0, 0, 1])
    assert said("show", folder, "p1").count("pending") == 4


@pytest.mark.parametrize(
    ("operands", "message"),
    [
        (["p9"], "no problem 'p9'; its ids include p0"),
        (["p0", "--sample", 4], "numbered from 0 to 3"),
        (["p0", "--sample", -1], "numbered from 0 to 3"),
        (["--sample", 0], "needs a problem"),
    ],
)
def test_show_refuses_what_the_run_does_not_hold(operands, message, said):
    with pytest.raises(InputError, match=message):
        said("show", plain_run("run"), *operands)


def test_search_finds_each_sample_once_whatever_the_case():
    folder = plain_run(
        "run", lambda p, s: [reply("ÉTÉ (a+b)" * s, reasoning="été (A+B)" * (s == 1))], samples=3
    )
    assert list(search(Run(folder), "Été (a+b)")) == [(row, sample) for row in range(3) for sample in (1, 2)]


def test_the_library_opens_and_compares_runs(said):
    plain_run("runs/first", samples=8)
    plain_run("runs/second", lambda *_: [boxed(99)], samples=8, created="2026-04-01T00:00:00+00:00")
    run = runner.open_run("runs/first")
    assert run.results.to_dict() == read_json(run.folder / "results.json")
    assert (run.settings.samples, len(list(run.samples()))) == (8, 24)
    assert repr(run) == "<Run runs/first: compatible/m, 3 × 8 samples, complete, 100.0% passed>"
    compared, printed = runner.compare(run, "latest"), said("compare", run.folder, "runs/second", "--json")
    assert (compared.verdict, compared.p_value) == ("regression", printed["p_value"])
    with pytest.raises(runner.InputError, match="margin"):
        runner.compare(run, "latest", margin=7)


def test_a_run_that_the_library_opened_is_the_same_run_from_another_directory(tmp_path, monkeypatch):
    plain_run(tmp_path / "here/runs/a")
    plain_run(tmp_path / "there/runs/a", lambda *_: [boxed(9)])
    monkeypatch.chdir(tmp_path / "here")
    run = runner.open_run("runs/a")
    monkeypatch.chdir(tmp_path / "there")
    assert (run.results.passed, next(run.samples())["run"]) == (3, "runs/a")
