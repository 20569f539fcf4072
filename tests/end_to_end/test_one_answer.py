"""Each question has one answer, whichever command or view is asked."""

import html
import json
import random
import re
import shutil
from collections import Counter
from pathlib import Path
from statistics import fmean

import pytest
from msgspec.structs import replace

import runner
from runner.comparison.board import make_board
from runner.core.records import Problem, Reading
from runner.runs.entries import Failed, Replied, encode_line
from runner.runs.journal import JournalReader
from testkit.commands import model_flags, question, read_json, write_problems
from testkit.journals import NOBODY, boxed
from testkit.loopback import Fault, Reply
from testkit.loopback.script import default_script
from testkit.stored import plain_run, run_command


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gc.freeze", lambda: None)
    write_problems(tmp_path / "set.jsonl", range(1, 21))


@pytest.fixture
def said(capsys):
    def run(*command):
        capsys.readouterr()
        run_command(*command)
        out = capsys.readouterr().out
        return json.loads(out) if "--json" in command else " ".join(out.split())

    return run


@pytest.fixture
def evaluate(server):
    common = (*model_flags(server), "--dataset", "set.jsonl", "--no-verify")
    return lambda folder, *flags: run_command("eval", *common, "--run-dir", folder, *flags)


@pytest.fixture
def sweep(server):
    def run(folder, config, *flags):
        Path("s.toml").write_text(f'verify = false\nbase_url = "{server.base_url()}"\n{config}')
        return run_command("sweep", "s.toml", "--run-dir", folder, *flags)

    return run


def page_text(path):
    markup = re.sub(r"(?s)<(script|style|template)\b.*?</\1>", "", Path(path).read_text())
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def misread_by_an_old_grader(folder):
    """Make it a run of grader 1, which found no answer in any reply."""
    entries = [
        replace(entry, reading=Reading(), grader=1) if isinstance(entry, Replied) else entry
        for _, entry in JournalReader(Path(folder))
    ]
    Path(folder, "journal.jsonl").write_bytes(b"".join(map(encode_line, entries)))
    lock, results = (read_json(Path(folder, name)) for name in ("lock.json", "results.json"))
    lock["versions"]["grader"] = "1"
    Path(folder, "lock.json").write_text(json.dumps(lock))
    Path(folder, "results.json").write_text(json.dumps(results | {"passed": 0, "pass_rate": 0.0}, indent=2))


def test_one_grader_reads_both_sides(evaluate, said):
    evaluate("runs/old")
    misread_by_an_old_grader("runs/old")
    evaluate("runs/new", "--baseline", "runs/old")
    assert read_json(Path("runs/new/gate.json"))["cells"][0]["difference"] == 0
    assert said("compare", "runs/old", "runs/new", "--json")["difference"] == 0
    assert run_command("reproduce", "runs/old", "--live", "--margin", 0.2) == 0
    assert runner.open_run("runs/old").results.passed == 20
    assert said("ls", "runs/old", "--json")[0]["score"] == said("show", "runs/old", "--json")["score"] == 1
    assert "correct" in said("show", "runs/old", "p0", "--sample", 0)


def test_one_grader_reads_all_of_a_continued_run(evaluate):
    evaluate("runs/old")
    misread_by_an_old_grader("runs/old")
    evaluate("runs/old", "--samples", 2)
    assert read_json(Path("runs/old/results.json"))["outcomes"] == {"correct": 40}
    assert run_command("reproduce", "runs/old") == 0


def test_copies_count_once_in_the_score_the_difference_and_the_verdict(evaluate, server, said):
    rows = [{"id": i, "problem": f"Question {min(i, 60)}: [[1]]", "answer": 1} for i in range(80)]
    Path("set.jsonl").write_text("\n".join(map(json.dumps, rows)))
    evaluate("runs/a", "--samples", 2, "--baseline", "history")
    server.script = lambda call: "\\boxed{0}" if question(call) == 60 else default_script(call)
    evaluate("runs/b", "--samples", 2, "--baseline", "history")
    (gated,) = read_json(Path("runs/b/gate.json"))["cells"]
    compared = said("compare", "runs/a", "runs/b", "--json")
    assert compared["difference"] == gated["difference"] == pytest.approx(-1 / 61)
    assert compared["new"]["score"] - compared["base"]["score"] == pytest.approx(-1 / 61)
    assert sum(compared["gap"].values()) == pytest.approx(-1 / 61)
    assert (compared["verdict"], compared["lower_bound"]) == (gated["verdict"], gated["lower_bound"])
    evaluate("runs/c")
    assert " 98.4% 60/80 " in said("compare", "runs/a", "runs/b", "runs/c")
    assert said("show", "runs/b", "--json")["avg"] == compared["new"]["score"]


def test_the_page_has_the_terminals_tables(sweep):
    datasets = 'datasets = [{dataset = "set.jsonl", label = "x"}, {dataset = "set.jsonl", label = "y"}]\n'
    sweep("s", f'{datasets}models = ["compatible/a", "compatible/b"]')
    assert list(read_json(Path("s/leaderboard.json"))["datasets"]) == ["x", "y"]
    assert re.findall(r'class="card board"><header><h2>(\w+)', Path("s/report.html").read_text()) == [
        "x",
        "y",
    ]


def test_doubts_are_one_list(sweep, server, said):
    server.script = lambda call: f"So the answer must be \\boxed{{{question(call) + 1}}}."
    sweep("s", 'dataset = "set.jsonl"\nsamples = 4\nmodels = ["compatible/a", "compatible/b"]')
    cells = read_json(Path("s/leaderboard.json"))["cells"]
    assert not any("signs" in cell or cell["caveats"] for cell in cells)
    assert "caveats" not in said("compare", "s")


@pytest.mark.parametrize("saved_as", [{"indent": 4}, {"sort_keys": True}])
def test_a_reformatted_night_is_still_the_previous_one(saved_as, evaluate, server):
    evaluate("runs/1")
    results = Path("runs/1/results.json")
    results.write_text(json.dumps(read_json(results), **saved_as))
    server.script = lambda call: "\\boxed{0}"
    assert evaluate("runs/2", "--baseline", "previous") == 1
    assert run_command("reproduce", "runs/1") == 0


@pytest.mark.parametrize(("baseline", "edits"), [("runs/1", 1), ("runs/1", 2), ("previous", 2)])
def test_an_edited_verdict_is_caught(baseline, edits, evaluate, server):
    evaluate("runs/1", "--samples", 2)
    server.script = lambda call: "\\boxed{0}"
    assert evaluate("runs/2", "--samples", 2, "--baseline", baseline) == 1
    assert run_command("reproduce", "runs/2") == 0
    gate = Path("runs/2/gate.json")
    gate.write_text(gate.read_text().replace('"regression"', '"pass"', edits))
    assert run_command("reproduce", "runs/2") == 1


def test_a_relabelled_cell_is_the_same_cell_to_the_gate_and_to_compare(sweep, server):
    config = 'dataset = "set.jsonl"\n[[models]]\nmodel = "compatible/a"\nlabel = "{}"\n'
    sweep("old", config.format("before"))
    server.script = lambda call: "\\boxed{0}"
    assert sweep("new", config.format("after"), "--baseline", "old") == 1
    assert run_command("compare", "old", "new", "--gate") == 1


def test_a_cell_that_was_dropped_from_the_config_can_be_accepted(sweep, said):
    sweep("runs/s", 'dataset = "set.jsonl"\nmodels = ["compatible/a", "compatible/b"]')
    sweep("runs/s", 'dataset = "set.jsonl"\nmodels = ["compatible/a"]')
    assert "starts again here" in said("accept", "runs/s/compatible-b--set")


def test_coin_flips_move_no_problem_on_the_page():
    problems, draw = [Problem(f"p{i}", f"Question {i}", (1,)) for i in range(30)], random.Random(1)
    for day in (1, 2):
        created = f"2026-03-0{day}T02:00:00+00:00"
        plain_run(f"runs/{day}", lambda *_: [boxed(draw.randrange(2))], problems, samples=1, created=created)
    run_command("report", "runs")
    assert not re.search(r"\d+ problems? moved", Path("report.html").read_text())


def test_rate_limits_are_shown_apart_from_faults_everywhere(sweep, server, said):
    server.script = lambda call: Fault(429, retry_after=0) if call.number % 2 else default_script(call)
    sweep("s", 'dataset = "set.jsonl"\nlimit = 4\nconcurrency = 1\nrpm = 1e6\nmodel = "compatible/a"')
    assert read_json(Path("s/leaderboard.json"))["cells"][0]["service"]["fault_rate"] == 0
    sweep("other", 'dataset = "set.jsonl"\nlimit = 4\nrpm = 1e6\nmodel = "vllm/a"')  # another host
    for text in (said("compare", "s", "other", "--output", "t.md"), page_text("s/report.html")):
        assert "Faults Limited" in text and re.search(r" 7 0\.0% .{0,20}42\.9%", text)


def test_a_verdict_allows_for_the_bounds_of_incomplete_runs(said):
    problems = [Problem(f"p{i}", f"Question {i}", (1,)) for i in range(80)]

    def store(label, right, failed=None):
        def records(problem, sample):
            row = int(problem.id[1:])
            return [Failed(**NOBODY, error="HTTP 500") if row == failed else boxed(int(row < right))]

        return plain_run(label, records, problems, samples=1, label=label)

    runs = store("best", 48, failed=79), store("half", 40), store("poor", 8)
    board, text = said("compare", *runs, "--json"), said("compare", *runs)
    assert [cell["label"] for cell in board["cells"]] == ["best", "half", "poor"]
    assert "highest score" not in text and "every other is shown" not in text
    assert (
        "best is incomplete, between 60.0% and 61.3%"
        in board["datasets"]["set.jsonl"]["recommendation"]["message"]
    )


def test_a_stop_is_told_once(evaluate, said):
    evaluate("r", "--max-cost", 0.1, "--max-tokens", 1000, "--input-price", 0, "--output-price", 100)
    assert said("show", "r").count("Stopped") == 1


def test_fastest_goes_by_a_samples_time(sweep, server):
    def script(call):  # each of four turns is quicker than the other model's one, but not all together
        if not call.tools:
            return Reply("\\boxed{1}", delay=0.2)
        thought = [("think", {"thought": "hm"})] if call.turn < 3 else ()
        return Reply("" if thought else "\\boxed{1}", tool_calls=thought, delay=0.1)

    server.script = script
    models = '[[models]]\nmodel = "compatible/a"\n[[models]]\nmodel = "compatible/b"\ntools = ["think"]'
    sweep("s", f'dataset = "set.jsonl"\nconcurrency = 40\n{models}')
    advice = read_json(Path("s/leaderboard.json"))["datasets"]["set"]["recommendation"]
    assert advice["fastest"]["label"] == "compatible/a"


def all_wrong(call):
    return "\\boxed{0}"


@pytest.mark.parametrize("baseline", ["history", "runs/1"])
def test_a_cell_that_is_continued_alone_gives_its_sweep_one_verdict(baseline, sweep, server, said):
    config = (
        'dataset = "set.jsonl"\nsamples = 2\nmargin = 0.1\nmodels = [{model = "compatible/a", label = "a"}]'
    )
    sweep("runs/1", config, "--baseline", "history")
    assert sweep("runs/2", config, "--baseline", baseline) == 0
    server.script = all_wrong
    assert run_command("eval", "--run-dir", "runs/2/a--set", "--samples", 4, *model_flags(server)[2:]) == 1
    shown = said("show", "runs/2", "--json")
    assert {shown["verdict"], shown["gate"]["cells"][0]["verdict"]} == {"regression"}
    assert said("compare", "runs/2", "--json")["verdict"] == "regression"


@pytest.mark.parametrize("baseline", ["previous", "runs/1"])
def test_a_regression_outlives_its_baseline(baseline, evaluate, server):
    evaluate("runs/1")
    server.script = all_wrong
    assert evaluate("runs/2", "--baseline", baseline) == 1
    shutil.rmtree("runs/1")
    assert evaluate("runs/2", "--baseline", baseline, "--samples", 2) == 1


def test_a_verdict_that_is_made_harmless_or_removed_does_not_reproduce(evaluate, server):
    evaluate("runs/1")
    server.script = all_wrong
    evaluate("runs/2", "--baseline", "runs/1")
    gate = Path("runs/2/gate.json")
    gate.write_text(gate.read_text().replace('"fails": true', '"fails": false'))
    assert run_command("reproduce", "runs/2") == 1
    gate.unlink()
    assert run_command("reproduce", "runs/2") == 1


@pytest.mark.parametrize("baseline", ["history", "runs/1"])
def test_a_changed_gold_answer_is_no_change_in_the_model(baseline, evaluate, said):
    evaluate("runs/1", "--baseline", "history")
    Path("set.jsonl").write_text(Path("set.jsonl").read_text().replace('"answer": 1', '"answer": 91'))
    evaluate("runs/2", "--baseline", baseline)
    compared = said("compare", "runs/1", "runs/2", "--json")
    assert compared["difference"] == runner.open_run("runs/2").verdict.difference == 0
    assert (compared["paired"], len(compared["changed_golds"])) == (9, 11)


def test_the_board_tests_each_pair_as_compare_does(said):
    problems = [Problem(f"p{i}", f"Q{i}", (1,)) for i in range(40)]

    def right_in(easy, hard):
        return lambda problem, sample: [boxed(int(sample < (easy if int(problem.id[1:]) < 10 else hard)))]

    plain_run("full", right_in(16, 9), problems, samples=16, label="full")
    plain_run("few", right_in(12, 0), problems[:10], samples=16, label="few")
    plain_run("early", right_in(16, 0), problems, samples=16, label="early", stop_at=16)
    cells = {c["label"]: c for c in said("compare", "few", "full", "early", "--json")["cells"]}
    assert cells["few"]["against_best"]["difference"] == -0.25
    assert (cells["full"]["rank"], cells["early"]["comparison"][-19:]) == (1, "by selected answers")
    few, full = make_board([runner.open_run("few"), runner.open_run("full")], keep_order=True).cells
    assert few.estimate.value > full.estimate.value
    assert (full.rank, few.rank, few.against_best.is_worse) == (1, 2, True)


class DrawnModel:
    """Answers each problem rightly at its own rate, fails some tries, and remembers what it gave."""

    def __init__(self, draw, rates, failing):
        self.draw, self.rates, self.failing = draw, rates, failing
        self.right, self.asked = Counter(), Counter()

    def __call__(self, call):
        if self.draw.random() < self.failing:
            return Fault(500)
        problem = question(call)
        is_right = self.draw.random() < self.rates[problem]
        self.asked[problem] += 1
        self.right[problem] += is_right
        return f"\\boxed{{{1 if is_right else 2}}}"

    @property
    def score(self):
        return fmean(self.right[problem] / asked for problem, asked in self.asked.items())


def points(difference):
    return f"{100 * abs(difference):.1f} points"


@pytest.mark.parametrize("seed", [0, 3, 5, 6, 11, 12])
def test_every_view_gives_a_drawn_pair_of_runs_the_same_answer(seed, evaluate, server, said):
    draw, size = random.Random(seed), 10
    # Each mix of any two of these comes up.
    has_copies, has_old_grader, stops_early, lacks_samples = (bool(seed >> bit & 1) for bit in range(4))
    texts = [*range(size), *draw.choices(range(3), k=4 if has_copies else 0)]
    rows = [{"id": row, "problem": f"Question {text}: [[1]]", "answer": 1} for row, text in enumerate(texts)]
    Path("set.jsonl").write_text("\n".join(map(json.dumps, rows)))
    rates, fall = [draw.uniform(0.6, 1) for _ in range(size)], draw.choice([0, 0.2, 0.9])
    stopping, lacking = (draw.choice(["base", "new"]) if on else None for on in (stops_early, lacks_samples))
    margin, models = draw.choice([0.05, 0.4]), {}
    for name, gate in (("base", ()), ("new", ("--baseline", "runs/base", "--margin", margin))):
        own = [rate - fall for rate in rates] if name == "new" else rates
        server.script = models[name] = DrawnModel(draw, own, 0.15 if name == lacking else 0)
        early = ("--stop-at", 2) if name == stopping else ()
        plain = ("--label", name, "--concurrency", 1, "--max-attempts", 1)
        evaluate(f"runs/{name}", "--samples", draw.choice([3, 4]), *plain, *early, *gate)
        if name == "base" and has_old_grader:
            misread_by_an_old_grader("runs/base")

    (gated,) = read_json(Path("runs/new/gate.json"))["cells"]
    compared = said("compare", "runs/base", "runs/new", "--margin", margin, "--json")
    in_library = runner.compare("runs/base", "runs/new", margin=margin)
    difference, verdict = compared["difference"], compared["verdict"]
    assert (in_library.difference, in_library.verdict) == (difference, verdict)
    # The gate has a word of its own for a run that has yet to finish.
    waits = not compared["new"]["complete"] and verdict != "regression"
    assert (gated["difference"], gated["verdict"]) == (difference, "incomplete" if waits else verdict)
    assert run_command("reproduce", "runs/new") == 0

    stored = [runner.open_run(f"runs/{name}") for name in ("base", "new")]
    base, new = make_board(stored, keep_order=True).cells
    run_command("report", "runs/base", "runs/new")
    page = page_text("report.html")
    assert all(line.comparison in page for line in (base, new))
    if difference is None:
        assert lacking and verdict != "pass" and not (base.against_best or new.against_best)
        return
    if not stopping:
        assert difference == pytest.approx(models["new"].score - models["base"].score)
    assert new.estimate.value - base.estimate.value == pytest.approx(difference)
    behind = new.against_best or base.against_best
    assert behind.difference == -abs(difference)
    assert behind.adjusted_p_value == pytest.approx(compared["p_value"])
    if verdict != "pass":  # a drop may be real and still within the margin
        assert (new.against_best is behind and behind.is_worse) == (verdict == "regression")
    assert f"{points(difference)} against base" in page

    again = said("reproduce", "runs/base", "--live", "--run-dir", "runs/again")
    fresh = runner.compare("runs/base", "runs/again")
    assert f"{points(fresh.difference)} on {size} problems" in again
    assert ("Does NOT reproduce" in again) == (fresh.p_value < 0.05)
