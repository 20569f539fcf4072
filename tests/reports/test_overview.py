"""The table of models by datasets in every form, the factors of a matrix, and how little a sweep says."""

import csv
import json
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

import runner
from runner.actions.progress import log_lines
from runner.comparison.board import make_board
from runner.core.errors import InputError
from runner.core.records import Problem
from runner.pipeline.pipeline import Snapshot
from runner.reports.latex import board_latex
from runner.reports.leaderboard import board_markdown, board_text
from runner.reports.overview import factor_words, overview
from runner.reports.text import wrapped
from runner.runs.entries import EARLY_STOP, Failed, Skipped
from runner.runs.folder import SWEEP, Cell, SweepIndex
from runner.runs.guard import is_foreign
from runner.runs.lock import write_json
from runner.runs.run import Run, Sweep
from testkit.commands import aimo_here
from testkit.journals import NOBODY, boxed, reply
from testkit.loopback import Loopback, Reply
from testkit.stored import store_run

pytestmark = pytest.mark.usefixtures("here")

SETS = ("aime24", "aime25", "hmmt_feb25", "brumo25", "cmimc25")
STEPS = [f"vllm/qwen3-8b-grpo-step{1000 * step}" for step in range(1, 21)]


def problems(dataset, count=10):
    return [Problem(f"p{n}", f"{dataset} question {n}", (1,)) for n in range(count)]


def stored(folder, label, dataset, right, count=10, last=None, **settings):
    """`right` of each problem's four samples are correct, and `last` stands in for the fourth."""

    def records(_problem, sample):
        return [last if last and sample == 3 else boxed(int(sample < right), tokens=200)]

    settings = {"label": label, "model": f"vllm/{label}", "dataset": dataset, "samples": 4, **settings}
    return Run(store_run(Path(folder), problems(dataset, count), records, **settings))


def flat(text):
    return " ".join(text.split())


def test_a_folder_of_runs_is_one_table_with_no_mean_over_a_gap():
    for label, right in {"good": 4, "weak": 1}.items():
        stored(f"runs/{label}-x", label, "x", right)
        stored(f"runs/{label}-y", label, "y", right - 1, count=4)
    stored("runs/absent-x", "absent", "x", 4)
    stored("runs/part-x", "part", "x", 4, count=5)
    stored("runs/part-y", "part", "y", 4, count=4)
    stored("runs/short-x", "short", "x", 3, last=Failed(**NOBODY, error="503"))
    stored("runs/short-y", "short", "y", 3, count=4)
    shown = aimo_here("compare", "runs", "--output", "t.md", cwd=".").stdout
    assert Path("t.md").read_text().splitlines()[2:9] == [
        "| Model | x | y | Mean |",
        "| --- | ---: | ---: | ---: |",
        "| good | 100.0 | 75.0 | 87.5 |",
        "| weak | 25.0 | 0.0 | 12.5 |",
        "| absent | 100.0 | - | - |",
        "| part | 100.0+ | 100.0 | - |",
        "| short | 75-100&#42; | 75.0 | - |",
    ]
    assert "good 100.0 75.0 87.5 0.0% 200 weak 25.0< 0.0< 12.5< " in flat(shown)
    assert "short on x: unfinished: 503" in shown
    assert "short on x: 10 samples failed" in shown
    for form in ("csv", "json"):
        aimo_here("compare", "runs", "--output", f"t.{form}", cwd=".")
    rows = {(r["label"], r["dataset"]): r for r in csv.DictReader(Path("t.csv").read_text().splitlines())}
    wanted = ("pass@2", "pass@4", "mean_output_tokens", "truncated_share", "mean_across_datasets")
    assert [rows["weak", "x"][name] for name in wanted] == ["0.5", "1.0", "200.0", "0.0", "0.125"]
    assert rows["short", "x"]["pass@4"] == rows["part", "y"]["mean_across_datasets"] == ""
    means = {mean["label"]: mean["metrics"] for mean in json.loads(Path("t.json").read_text())["means"]}
    assert (means["weak"]["pass@4"], means["part"]) == (0.5, {})


def test_any_two_runs_make_a_table_and_no_input_is_replaced():
    for name, dataset in {"a": "x.csv", "b": "x.csv", "c": "y.csv"}.items():
        stored(name, name, dataset, 2)
    assert "Difference" in aimo_here("compare", "a", "b", "--output", "t.tex", cwd=".").stdout
    assert "b & 50.0 \\\\" in Path("t.tex").read_text()
    aimo_here("compare", "a", "c", "--output", "t.tex", cwd=".")
    assert "c & -- & 50.0 & -- \\\\" in Path("t.tex").read_text()
    Path("x.csv").write_text("mine")
    for output in ("x.csv", "a/results.json", "t.pdf"):
        with pytest.raises(InputError, match="output: "):
            aimo_here("compare", "a", "b", "--output", output, cwd=".")


def test_one_table_loses_no_doubt_and_says_each_once():
    cut = reply("and so", "length", tokens=200)
    runs = [stored(f"a{name}", "a", name, 4, count=30) for name in "xy"]
    runs += [stored(f"b{name}", "b", name, 3, count=30, last=cut, max_tokens=200) for name in "xy"]
    copies = {"x": 30, "y": 28}
    for name, count in copies.items():
        twice = problems(name, 30) + [Problem(f"q{p.id}", p.text, (1,)) for p in problems(name, count)]
        runs.append(Run(store_run(Path(f"c{name}"), twice, lambda *_: [boxed(1)], dataset=name, label="c")))
    text = flat(board_text(make_board(runs)))
    assert "c 100.0* 100.0* 100.0*" in text
    assert text.count("repeated problems") == 1
    assert "(likewise c on y)" in text
    assert "Truncation could explain why these scored lower: b on x (25.0%) and b on y (25.0%)" in text


def test_hosts_are_spoken_of_only_among_hosts_of_one_model():
    models = [stored(name, name, "x", 4) for name in ("step1", "step2")]
    hosts = [stored(name, name, "x", 4, model=f"{name}/gpt-oss-120b") for name in ("groq", "together")]
    for form in (board_text, board_markdown):
        assert not re.search("Cheapest|Fastest|Faults|behav", form(make_board(models)))
        assert "Cheapest" in form(make_board(hosts))


def test_only_a_leaderboard_of_ours_is_replaced():
    runs = [stored(f"{label}{name}", label, name, 2) for label in "ab" for name in "xy"]
    page = Path("leaderboard.md")
    for own in (runs, runs[:1]):
        page.write_text(board_markdown(make_board(own)))
        assert not is_foreign(page)
    page.write_text("## Models by datasets\n\n| Model | x | Mean |\n| --- | --- | --- |\n\nMy notes\n")
    assert is_foreign(page)


HOSTILE = ["a_b 5% & #1 $x$", r"\input{x} ~^", "[1] *<é>|β--", '模型 "q"\n\\end{document}']


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize("main", ["table", "paper"])
def test_the_latex_compiles_alone_or_in_a_paper_and_labels_stay_text(main):
    runs = [
        stored(f"{n}{i}", label, name, 3)
        for n, label in enumerate(HOSTILE)
        for i, name in enumerate(("x_1", "%y"))
    ]
    Path("table.tex").write_text(board_latex(make_board(runs)))
    Path("x.tex").write_text(r"\errmessage{a label was obeyed}")
    Path("paper.tex").write_text(
        r"\documentclass{article}\begin{document}\begin{table}\input{table}\end{table}After\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", main]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, errors="replace")
    assert done.returncode == 0, done.stdout
    assert "(1 page" in done.stdout
    if shutil.which("pdftotext"):
        text = subprocess.check_output(["pdftotext", "-layout", f"{main}.pdf", "-"], text=True)
        assert all(said in text for said in ("5% & #1 $x$", r"\input{x}", "[1] *<", "(U+6A21)", "%y"))
        assert (text.count("75.0"), "After" in text) == (12, main == "paper")


def matrix_sweep(right, unfinished=()):
    """Two models at each point of a matrix. `right` gives a cell's correct samples."""
    cells = []
    for model in "ab":
        for shots in (2, 0, 4):
            for select in ("majority", "verified"):
                name = f"{model}-{shots}-{select}"
                cells.append(Cell(name, name, "x", {"few_shot": shots, "select": select}))
                last = Failed(**NOBODY, error="503") if name in unfinished else None
                stored(f"night/{name}", name, "x", right(model, shots), last=last, select=select)
    write_json(Path("night", SWEEP), SweepIndex(created="", cells=tuple(cells)))
    return make_board(Sweep(Path("night")).runs).factors


def test_each_value_of_a_matrix_is_tested_against_the_first_with_other_things_equal():
    # The second model is far better, and lacks a cell, which must not pass for an effect of few_shot.
    found = matrix_sweep(
        lambda model, shots: 2 * (model == "b") + (shots > 0) + (shots > 2), ["b-4-verified"]
    )
    assert [(f.factor, f.value, f.against, f.difference, f.pairs, f.left_out) for f in found] == [
        ("few_shot", 0, 2, -0.25, 4, 0),
        ("few_shot", 4, 2, 0.25, 3, 1),
        ("select", "verified", "majority", 0, 5, 1),
    ]
    lines = list(map(factor_words, found))
    assert lines[0].startswith("few_shot=0 against 2: -25.0 points, more than noise (p = ")
    assert lines[2].endswith("within noise (p = 1); by vote +0.0 (p = 1); 1 of 6 pairs left out")
    pair = ["night/a-2-majority", "night/a-0-majority"]
    alone, compared = make_board([runner.open_run(name) for name in pair]).factors, runner.compare(*pair)
    assert (alone[0].difference, alone[0].p_value) == (compared.difference, compared.p_value)
    assert factor_words(alone[1]).endswith("not tested, as no pair of its cells is complete and graded")


def test_a_table_by_votes_says_so():
    skipping = stored("a", "a", "x", 4, early_stop=True, last=Skipped(**NOBODY, reason=EARLY_STOP))
    rows, notes = overview(make_board([skipping, stored("b", "a", "y", 3)]))
    assert rows == [("Model", "x (vote)", "y", "Mean"), ("a", "100.0", "75.0", "87.5")]
    assert notes[1].startswith("(vote)")


def write_sweep(models, more=""):
    for name in SETS:
        rows = ({"id": p.id, "problem": p.text, "answer": 1} for p in problems(name, 3))
        Path(f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    datasets = json.dumps([f"{name}.jsonl" for name in SETS])
    Path("s.toml").write_text(f"verify = false\ndatasets = {datasets}\nmodels = {json.dumps(models)}\n{more}")


def assert_fits(text):
    lines = text.splitlines()
    assert len(lines) <= 40, text
    assert max(map(len, lines)) <= 80, text


def test_three_checkpoints_on_five_sets_fit_a_screen_and_give_each_verdict_once():
    write_sweep(STEPS[:3], "samples = 2\n")
    with Loopback(lambda call: Reply(rf"\boxed{{{int('step1' not in call.model)}}}")) as server:
        sweep = ("sweep", "s.toml", "--base-url", server.base_url("vllm"), "--baseline", "90%")
        shown = aimo_here(*sweep, "--output", "t.tex", cwd=".", expect=1).stdout
    assert_fits("\n".join(map(wrapped, shown.splitlines())))  # as a terminal folds the gate's lines
    assert "(-90.0 points)" in shown.partition("Likewise")[2]
    assert_fits(shown.partition("Report: ")[0])
    assert not re.search("host|vote|Cheapest|Gate:|gate:", shown)
    assert (shown.count("regression: "), shown.count("Verdict: ")) == (1, 1)
    assert "step1000 & 0.0 & 0.0 & 0.0 & 0.0 & 0.0 & 0.0" in Path("t.tex").read_text()


@pytest.mark.parametrize("more", ["", 'serve = "echo {model} --port {port}"\nbaseline = 0.5\n'])
def test_the_dry_run_of_twenty_checkpoints_on_five_sets_fits_a_screen(more):
    write_sweep(STEPS, f"samples = 2\n{more}")
    plan, _, request = aimo_here("sweep", "s.toml", "--dry-run", cwd=".").stdout.partition("First request")
    assert_fits(plan)
    assert all(said in flat(plan) for said in ("600 requests", "20 models", *SETS))
    assert "the same for 19 more" in request
    assert "First request" not in request


def scores(runs):
    return {label: entries for label, *entries in overview(make_board(runs)).rows[1:]}


def test_a_rerun_takes_its_place_in_the_row_and_other_settings_make_another_row():
    def on(day, dataset, right, **settings):
        created = f"2026-03-0{day}T00:00:00+00:00"
        return stored(f"day{day}", "a", dataset, right, created=created, **settings)

    broken = on(4, "x", 4, last=Failed(**NOBODY, error="503"))
    runs = [on(2, "x", 2), on(1, "x", 4), on(3, "y", 1, max_tokens=900), broken]
    assert scores(runs) == {
        "a": ["50.0", "25.0", "37.5"],
        "a (day1)": ["100.0", "-", "-"],
        "a (day4)": ["75-100*", "-", "-"],
    }
    hot = [on(5, "x", 3, temperature=1.0), on(6, "y", 4, temperature=1.0, max_tokens=900)]
    assert scores([runs[0], runs[2], *hot]) == {
        "a (temperature=1.0)": ["75.0", "100.0", "87.5"],
        "a": ["50.0", "25.0", "37.5"],
    }


def test_as_many_problems_but_other_ones_make_no_mean():
    runs = [stored(f"{label}{name}", label, name, 2) for label, name in ("ax", "ay", "bx", "by", "cy")]
    other = store_run(Path("cx"), problems("x", 13)[3:], lambda *_: [boxed(1)], dataset="x", label="c")
    found = scores([Run(other), *runs])
    assert (found["a"], found["c"]) == (["50.0"] * 3, ["100.0+", "50.0", "-"])


def test_long_labels_take_one_line_each():
    runs = [stored(f"{n}{name}", label, name, 2) for n, label in enumerate(STEPS[:2]) for name in SETS]
    lines = board_text(make_board(runs)).splitlines()
    assert [line.split()[:2] for line in lines[1:3]] == [["step1000", "50.0"], ["step2000", "50.0"]]
    assert "Left off the start of each label: vllm/qwen3-8b-grpo-" in lines


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_long_labels_keep_the_latex_within_an_articles_text():
    labels = ["together/deepseek-ai/DeepSeek-R1-Distill-Qwen-32B (thinking=high, few_shot=4)", "x" * 70]
    runs = [stored(f"{n}{name}", label, name, 2) for n, label in enumerate(labels) for name in SETS]
    Path("table.tex").write_text(board_latex(make_board(runs)))
    Path("paper.tex").write_text(
        r"\documentclass{article}\begin{document}\begin{table}\input{table}\end{table}\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper"]
    assert "Overfull" not in subprocess.check_output(command, text=True, timeout=120)


def test_a_log_sums_the_progress_of_many_cells():
    cell = Snapshot(
        "m", "m--x", "working", 10, Counter(correct=3, failed=1), 1.0, 0, 1.0, 2, 0, 0, 99, 0.5, "503"
    )
    assert list(log_lines([cell] * 100)) == [
        "100 of 100 cells at work: done 400/1,000, failed 100, in flight 200, cost $50.00",
        "m--x: retrying after: 503",
    ]


@pytest.mark.parametrize(("done", "ending"), [(5, "time left 0:00:30"), (10, "waiting for 7 checks")])
def test_a_log_says_what_is_left(done, ending):
    cell = Snapshot("m", "m--x", "working", 10, Counter(correct=done), 1.0, 0, 30.0, 0, 7, 0, 99, 0.5, None)
    assert next(log_lines([cell])).endswith(f"cost $0.5000, {ending}")


def test_an_import_is_not_to_be_continued():
    stored("own", "own", "x", 2)
    stored("short", "short", "x", 2, last=Failed(**NOBODY, error="503"), model="imported/m")
    shown = flat(aimo_here("compare", "own", "short", cwd=".").stdout)
    assert ("continue" in shown, "import it again" in shown) == (False, True)
