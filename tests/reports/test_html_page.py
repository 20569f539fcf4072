"""The report in headless Chromium."""

import csv
import json
import shutil

import pytest
from playwright.sync_api import sync_playwright

from runner.records import Completion, Problem, ToolCall, ToolResult
from runner.reports.html import write_report
from runner.store.entries import Checked, Failed, Replied, ToolsRan
from tests.support.journals import NOBODY, boxed, make_run, reply

PROBLEMS = [Problem(f"p{n}", rf"What is $\frac{{{2 * n}}}{{2}}$?", (n,)) for n in range(1, 5)]
MARKUP = "</script><!--<img src=x onerror=alert(1)><b id='planted'>\"&amp;"


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def show(browser, tmp_path):
    """Opens the runs' report. Any error, policy violation, dialog or request fails the test."""
    path, troubles, pages = tmp_path / "report.html", [], []

    def opened(*runs, **options):
        write_report(runs, path)
        page = browser.new_page(offline=True, **options)
        page.set_default_timeout(120_000)  # for a loaded machine
        pages.append(page)
        for event in ("pageerror", "console", "dialog"):
            page.on(event, troubles.append)
        page.on("request", lambda request: request.url == path.as_uri() or troubles.append(request.url))
        page.goto(path.as_uri())
        return page

    opened.troubles = troubles
    yield opened
    for page in pages:
        page.close()
    assert troubles == []


def right(problem, sample):
    return [boxed(problem.answers[0], tokens=100 + sample, cost=0.25, seconds=2.0)]


def mixed(problem, sample):
    others = [boxed(99), reply("maybe 3 and then 77"), reply("and so on", finish="length")]
    return [others[sample - 1]] if sample else right(problem, sample)


def tool_turn(name, arguments, output):
    call = ToolCall("1", name, arguments)
    return [
        Replied(**NOBODY, completion=Completion("Let me run it.", "tool_calls", tool_calls=(call,))),
        ToolsRan(**NOBODY, turn=0, results=(ToolResult(call, output),)),
    ]


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def test_the_recorded_aimo3_runs(show, shared_data, tmp_path):
    with (shared_data / "problems" / "aimo3_reference.csv").open(encoding="utf-8") as file:
        problems = [Problem(row["id"], row["problem"], (int(row["answer"]),)) for row in csv.DictReader(file)]

    def recorded(path):
        rows = {(r["problem_id"], r["sample"]): r for r in map(json.loads, path.read_bytes().splitlines())}

        def records(problem, sample):
            row = rows[problem.id, sample]
            return [reply(row["response"], reasoning=row["reasoning"], tokens=row["total_tokens"])]

        return make_run(tmp_path / path.stem, problems, records, samples=8, label=path.stem)

    page = show(*map(recorded, (shared_data / "replay").glob("aimo3_*.jsonl")))
    assert texts(page, "td.score b") == ["61.3%", "50.0%", "47.5%", "46.2%"]
    assert texts(page, "[data-label='pass@8']") == ["80.0%", "80.0%", "70.0%", "70.0%"]
    assert texts(page, "[data-label='maj@8']") == ["80.0%", "65.0%", "55.0%", "62.5%"]
    assert texts(page, "#maj tbody td:first-of-type") == texts(page, "td.score b")
    assert page.locator(".heat button").count() == 40
    assert page.locator(".list button").count() == 320
    page.get_by_label("Outcome", exact=True).select_option("correct")
    unmarked = """buttons => buttons.filter(button => {
        button.click();
        return !document.querySelector('.reader mark') || document.querySelector('.reader .tex');
    }).length"""
    assert page.locator(".list button").count() == 49 + 40 + 38 + 37
    assert page.locator(".list button").evaluate_all(unmarked) == 0


def test_markup_stays_text_everywhere(show, tmp_path):
    def records(problem, sample):
        text = rf"{MARKUP} $\text{{{MARKUP}}}$ $\href{{javascript:alert(1)}}{{x}}$ $\boxed{{1}}$"
        return [
            *tool_turn(MARKUP, MARKUP, MARKUP),
            reply(text, reasoning=MARKUP, claimed=1, check_due=True, tokens=5),
            Checked(**NOBODY, answer=1, status="passed", output=MARKUP),
        ]

    problems = [Problem(MARKUP, MARKUP, (1,))]
    runs = [make_run(tmp_path / n, problems, records, label=MARKUP, dataset="hf:" + MARKUP) for n in "ab"]
    page = show(*runs)
    assert page.locator("img, #planted, main [href], [onerror]").count() == 0
    places = ("h1", "td + .name", ".heat tbody b", ".reader h3", ".question", ".reasoning", "#trend .legend")
    for place in places:
        assert MARKUP in page.locator(place).first.text_content(), place
    assert texts(page, ".step.tool pre") == [MARKUP] * 3
    assert MARKUP in texts(page, ".reply .prose")[-1]
    assert texts(page, ".reply mtext") == [MARKUP.replace(" ", "\N{NO-BREAK SPACE}")]


def test_the_policy_refuses_other_scripts_and_styles(show, tmp_path):
    page = show(make_run(tmp_path, PROBLEMS, right))
    assert "default-src 'none'" in page.locator("meta[http-equiv]").get_attribute("content")
    with pytest.raises(Exception, match="Trusted"):
        page.evaluate("() => { document.body.innerHTML = '<p>replaced</p>' }")
    page.evaluate("() => document.body.setAttribute('style', 'display: none')")
    assert page.locator("h1").is_visible()
    assert show.troubles
    show.troubles.clear()


def test_a_transcript_shows_turns_check_maths_and_answer(show, tmp_path):
    def records(problem, sample):
        return [
            *tool_turn("python", json.dumps({"code": "x = 1\nprint(x)"}), "1"),
            reply(r"😀 **So** 2**3 and $x^$ give $\sqrt{1} = \boxed{1}$", claimed=1, check_due=True),
            Checked(**NOBODY, answer=1, status="passed", output="True"),
            boxed(5),  # paid for, but too late to count
        ]

    page = show(make_run(tmp_path, PROBLEMS[:1], records))
    titles = ["Problem", "Model", "Call to python", "Output of python", "Reply", "Check: passed"]
    assert texts(page, ".reader h4") == titles
    assert texts(page, ".reader pre") == ["x = 1\nprint(x)", "1", "True"]
    assert page.locator(".question mfrac").count() == page.locator(".reply mark msqrt").count() == 1
    assert (texts(page, ".reply strong"), texts(page, ".reply .tex")) == (["So"], ["$x^$"])
    page.get_by_label("As written").check()
    assert texts(page, ".reader mark") == ["1"]
    assert texts(page, ".reply .prose")[-1] == r"😀 **So** 2**3 and $x^$ give $\sqrt{1} = \boxed{1}$"


def test_filters_and_the_keyboard(show, tmp_path):
    runs = [make_run(tmp_path / f.__name__, PROBLEMS, f, samples=4, label=f.__name__) for f in (right, mixed)]
    page = show(*runs)
    page.get_by_label("Outcome", exact=True).select_option("wrong")
    assert page.locator(".list button").count() == 8
    page.get_by_label("Doubtful extraction").check()
    assert texts(page, ".list .result") == ["77Wrong, doubtful"] * 4
    page.get_by_label("Order").focus()
    for key in ("Tab", "ArrowDown", "ArrowRight", "Enter", "End"):
        page.keyboard.press(key)
    assert texts(page, ".list .what") == [f"p2 #{sample}mixed" for sample in range(4)]
    assert texts(page, ".reader h3") == ["p2 · sample 3"]
    assert "Truncated" in page.inner_text(".verdict")


def test_what_is_not_known_is_not_shown_as_a_number(show, tmp_path):
    def half_failed(problem, sample):
        return [Failed(**NOBODY, error="HTTP 503")] if sample else [boxed(problem.answers[0])]

    page = show(
        make_run(tmp_path / "a", PROBLEMS, right, samples=2, label="whole"),
        make_run(tmp_path / "b", PROBLEMS, half_failed, samples=2, label="half"),
        make_run(tmp_path / "c", PROBLEMS[:2], right, samples=2, early_stop=True, dataset="early.csv"),
        make_run(tmp_path / "d", [Problem("u", "No gold.")], lambda p, s: [boxed(12)], dataset="test.csv"),
    )
    assert texts(page, "td.rank") == ["1", "–", "1", "–"]
    assert texts(page, "td.score b") == ["100.0%", "50.0–100.0%", "100.0%"]
    assert texts(page, "[data-label='Cost']") == ["$2.00", "unknown", "$1.00", "unknown"]
    assert texts(page, "[data-label='maj@2']") == ["100.0%", "undecided", "withheld"]
    incomplete, withheld = texts(page, ".caution")
    assert "4 of 8 samples" in incomplete and "early stop" in withheld
    for chart in ("#cost", "#pass", "#maj"):
        assert "half (incomplete)" in page.inner_text(chart)
    assert texts(page, ".heat button")[:2] == ["2/2 ✓", "1–2/2 ?"]
    page.get_by_label("Outcome", exact=True).select_option("failed")
    assert texts(page, ".step.error pre") == ["HTTP 503"]
    page.get_by_label("Details for").select_option(label="early.csv")
    assert page.locator("#pass, #maj").count() == 0
    page.get_by_label("Details for").select_option(label="test.csv")
    assert texts(page, ".heat button") == ["12"]


def test_a_run_with_no_replies(show, tmp_path):
    page = show(make_run(tmp_path, PROBLEMS, lambda problem, sample: [], samples=2))
    assert texts(page, "td.score b") == ["0.0–100.0%"]
    assert "8 pending" in page.inner_text("#outcomes")


def test_nights_make_a_trend_and_shuffled_problems_stay_paired(show, tmp_path):
    def misses_first(problem, sample):
        return [boxed(99)] if problem.answers == (1,) else right(problem, sample)

    shuffled = [Problem(f"x{at}", p.text, p.answers) for at, p in enumerate(PROBLEMS[::-1])]
    page = show(
        make_run(tmp_path / "b", shuffled, misses_first, created="2026-03-02T02:00:00+00:00"),
        make_run(tmp_path / "a", PROBLEMS, right),
    )
    assert texts(page, "#trend tbody td") == ["2026-03-01 02:00", "100.0%", "2026-03-02 02:00", "75.0%"]
    page.locator("#trend polyline").wait_for(state="attached")
    assert texts(page, ".heat tbody tr:first-child button") == ["1/1 ✓", "0/1"]
    page.locator(".heat button").nth(1).click()
    assert texts(page, ".question mn") == ["2", "2"]
    assert texts(page, ".reader mark") == ["99"]


def test_a_large_run_says_what_it_left_out(show, tmp_path):
    def records(problem, sample):
        if problem.id != "p0" or sample:
            return [boxed(1)]
        return [*tool_turn("python", "{}", "x" * 9000) * 60, reply("word " * 50_000 + r"\boxed{2}")]

    problems = [Problem(f"p{n}", f"Problem {n}", (1,)) for n in range(1000)]
    page = show(make_run(tmp_path, problems, records, samples=2))
    assert "keeps 500 transcripts" in page.inner_text("#transcripts > header")
    assert "Left out: 1,500 correct." in page.inner_text("#transcripts > header")
    assert texts(page, ".reader mark") == ["2"]
    assert {"steps left out", "characters left out"} == {t.split(" ", 1)[1] for t in texts(page, ".gap")}
    assert len(page.inner_text(".reader")) < 30_000
    page.get_by_role("button", name="Next").click()
    assert texts(page, ".heat tbody b") == [f"p{n}" for n in range(30, 60)]
    page.get_by_label("Find a problem").fill("p999")
    assert texts(page, ".heat tbody b") == ["p999"]


def test_narrow_and_dark(show, tmp_path):
    problems = [Problem("long" * 40, "$" + "x+" * 200 + "1$", (1,))]
    runs = [make_run(tmp_path / n, problems, mixed, samples=4, label=n * 120) for n in "abcdef"]
    page = show(*runs, viewport={"width": 360, "height": 700}, color_scheme="dark")
    page.locator("#pass svg[role=img]").wait_for()
    assert page.evaluate("() => document.documentElement.scrollWidth") == 360
    assert page.locator("td + .name").first.bounding_box()["width"] > 150
    red = "() => Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])"
    assert page.evaluate(red) < 50
    page.get_by_role("button", name="Light").click()
    assert page.evaluate(red) > 200


def test_the_scores_show_without_scripts(show, tmp_path):
    page = show(make_run(tmp_path, PROBLEMS, mixed, samples=4), java_script_enabled=False)
    assert page.inner_text("td.score b") == "25.0%"
