"""The report in headless Chromium."""

import csv
import json
import random
from functools import partial

import pytest
from msgspec import structs

from runner.core.records import Problem, Prompt
from runner.reports.html import packs
from runner.runs.entries import Checked, Failed
from runner.runs.folder import GATE
from runner.runs.gate_file import CellVerdict, Drift, Gate, Moved
from runner.runs.lock import write_json
from testkit.journals import NOBODY, boxed, make_run, reply
from testkit.pages import MARKUP, PHONE, PROBLEMS, chromium, mixed, right, texts, tool_turn


@pytest.fixture(scope="module")
def tab():
    with chromium() as opened:
        yield opened


@pytest.fixture
def show(tab, tmp_path):
    """Opens the runs' report. Any error, policy violation, dialog or request fails the test."""
    yield partial(tab.report, tmp_path)
    tab.check()


def test_the_recorded_aimo3_runs(show, shared_data, tmp_path):
    with (shared_data / "problems" / "aimo3_reference.csv").open(encoding="utf-8") as file:
        problems = [Problem(row["id"], row["problem"], (int(row["answer"]),)) for row in csv.DictReader(file)]

    def recorded(path):
        rows = {(r["problem_id"], r["sample"]): r for r in map(json.loads, path.read_bytes().splitlines())}

        def records(problem, sample):
            row = rows[problem.id, sample]
            # With no counts, since a made-up one for the prompt would look like a server that dropped it.
            return [reply(row["response"], reasoning=row["reasoning"])]

        return make_run(tmp_path / path.stem, problems, records, samples=8, label=path.stem)

    page = show(*map(recorded, (shared_data / "replay").glob("aimo3_*.jsonl")))
    assert texts(page, "td.score b") == ["61.3%", "50.0%", "47.5%", "46.2%"]
    assert texts(page, "[data-label='pass@8']") == ["80.0%", "80.0%", "70.0%", "70.0%"]
    assert texts(page, "[data-label='maj@8']") == ["80.0%", "65.0%", "55.0%", "62.5%"]
    assert texts(page, "#maj tbody td:first-of-type") == texts(page, "td.score b")
    assert page.locator(".heat button").count() == 40
    assert len(texts(page, ".list button")) == 320
    page.get_by_label("Outcome", exact=True).select_option("correct")
    unmarked = """async buttons => {
        let count = 0;
        for (const button of buttons.filter((_, at) => at % 16 === 0)) {
            await go(button.place, { replace: true });
            count += !document.querySelector('.reader mark') || !!document.querySelector('.reply .tex');
        }
        return count;
    }"""
    assert len(texts(page, ".list button")) == 49 + 40 + 38 + 37
    assert page.locator(".list button").evaluate_all(unmarked) == 0


def test_markup_stays_text_everywhere(show, tmp_path):
    def records(problem, sample):
        text = rf"{MARKUP} $\text{{<img src=x>}}$ $\href{{javascript:alert(1)}}{{x}}$ $\boxed{{1}}$"
        return [
            *tool_turn((MARKUP, MARKUP, MARKUP)),
            reply(text, reasoning=MARKUP, claimed=1, check_due=True, tokens=5),
            Checked(**NOBODY, answer=1, status="passed", output=MARKUP),
        ]

    problems = [Problem(MARKUP, MARKUP, (1,))]
    runs = [make_run(tmp_path / n, problems, records, label=MARKUP, dataset="hf:" + MARKUP) for n in "ab"]
    page = show(*runs)
    assert page.locator("img, #planted, main [href]:not([href^='#night=']), [onerror]").count() == 0
    places = ("h1", "td + .name", ".heat tbody b", ".reader h3", ".question", ".reasoning", "#trend .legend")
    for place in places:
        assert MARKUP in page.locator(place).first.text_content(), place
    assert texts(page, ".step.tool pre") == [MARKUP] * 3
    assert MARKUP in texts(page, ".reply .prose")[-1]
    assert texts(page, ".reply mtext") == ["<img\N{NO-BREAK SPACE}src=x>"]


def test_the_policy_refuses_other_scripts_and_styles(show, tab, tmp_path):
    page = show(make_run(tmp_path, PROBLEMS, right))
    assert "default-src 'none'" in page.locator("meta[http-equiv]").get_attribute("content")
    with pytest.raises(Exception, match="Trusted"):
        page.evaluate("() => { document.body.innerHTML = '<p>replaced</p>' }")
    page.evaluate("() => document.body.setAttribute('style', 'display: none')")
    assert page.locator("h1").is_visible()
    assert tab.troubles
    tab.troubles.clear()


def test_a_transcript_shows_turns_check_maths_and_answer(show, tmp_path):
    def records(problem, sample):
        return [
            *tool_turn(("python", json.dumps({"code": "x = 1\nprint(x)"}), "1")),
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
    assert len(texts(page, ".list button")) == 8
    page.get_by_label("Doubtful extraction").check()
    assert texts(page, ".list .result") == ["77Wrong, doubtful"] * 4
    page.get_by_label("Order").focus()
    for key in ("Tab", "ArrowDown", "ArrowRight", "Enter", "End"):
        page.keyboard.press(key)
        texts(page, "h1")
    assert texts(page, ".list .what") == [f"p2 #{sample}mixed" for sample in range(4)]
    assert texts(page, ".reader h3") == ["p2 · sample 3"]
    assert "Truncated" in page.inner_text(".verdict")
    page.keyboard.press("Escape")
    assert page.locator(":focus").get_attribute("aria-label").startswith("mixed, problem p2")
    page.locator(".chip").press("Enter")
    page.locator(".list :focus").wait_for()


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
    incomplete, withheld = texts(page, ".notes .caution:first-child")
    assert "4 of 8 samples; 4 failed" in incomplete and "early stop" in withheld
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


def test_like_stands_against_like(show, tmp_path):
    reset = [Problem(f"x{p.id}", p.text.replace(r"\frac", r"\dfrac"), p.answers) for p in PROBLEMS[::-1]]

    def run(name, samples, rights):
        def records(problem, sample):
            return [boxed(problem.answers[0] if sample < rights else 99, tokens=100 * 2**sample)]

        problems = reset if name == "none" else PROBLEMS
        return make_run(tmp_path / name, problems, records, samples=samples, label=name)

    runs = [run("best", 4, 3), run("eight", 8, 1), run("near", 4, 1), run("none", 4, 0)]
    page = show(runs[0], runs[2])
    assert "points worse than best" in page.inner_text(".board") and "corrected" not in page.inner_text(
        ".board"
    )
    page = show(*runs)
    assert "not shown to be worse than best" in page.inner_text(".board tbody:nth-of-type(2)")
    assert "p corrected for all 6 pairs of these 4 runs" in page.inner_text(".board header")
    # One right in eight is among four of them half the time.
    assert texts(page, "[data-label^='pass@']") == texts(page, "[data-label='pass@4']")
    assert texts(page, "[data-label='pass@4']") == ["100.0%", "100.0%", "50.0%", "0.0%"]
    at_256 = page.locator("#budget tbody tr", has=page.get_by_text("256", exact=True))
    assert at_256.locator("td").all_text_contents() == ["50.0%", "25.0%", "12.5%", "0.0%"]
    assert page.locator(".heat tbody tr:first-child button").evaluate_all(
        "all => all.map(b => b.className)"
    ) == ["h4", "h2", "h1", "h0"]
    assert texts(page, ".heat tbody b") == ["p1", "p2", "p3", "p4"]
    page.locator(".heat button").nth(3).click()
    page.get_by_label("As written").check()
    assert texts(page, ".question .prose") == [reset[-1].text]


def ten_nights(folder):
    """Two models. From the seventh night on, one of them misses six problems."""
    problems = [Problem(f"q{n}", f"Question {n}", (n,)) for n in range(12)]

    def fallen(problem, sample):
        return [boxed(999)] if problem.answers[0] < 6 else right(problem, sample)

    return [
        make_run(
            folder / f"{name}{day}",
            problems,
            fallen if name == "falls" and day >= 7 else right,
            created=f"2026-03-{day:02}T02:00:00+00:00",
            samples=4,
            label=name,
        )
        for day in range(1, 11)
        for name in ("steady", "falls")
    ]


def test_a_night_can_be_chosen_and_shows_its_verdict_and_what_moved(show, tmp_path):
    runs = ten_nights(tmp_path)
    drift = Drift("falls7", -0.5, "2026-03-07T02:00:00+00:00", (Moved("q0", 1, 0),))
    for day, verdict, difference in ((6, "pass", 0.0), (7, "regression", -0.5)):
        cell = CellVerdict(
            label="falls",
            dataset="set",
            verdict=verdict,
            difference=difference,
            samples=4,
            baseline="night 1",
        )
        cell = structs.replace(cell, drift=drift if difference else None)
        write_json(tmp_path / f"falls{day}" / GATE, Gate(verdict=verdict, margin=0.05, cells=(cell,)))
    page = show(*runs)
    assert texts(page, "#problems header p")[0].startswith("2026-03-10 02:00.")
    page.get_by_label("Night", exact=True).select_option(label="2026-03-06 02:00 · pass")
    assert texts(page, ".gate h2, .moves a, td.score b") == ["Pass", "100.0%", "100.0%"]
    page.get_by_label("Later night").click()
    page.reload()
    assert texts(page, ".gate h2") == ["Regression"]
    assert texts(page, ".said")[0] == "-50.0 points against night 1"
    assert texts(page, ".findings > *") == ["Drift", "-50.0 points since 2026-03-07"]
    assert texts(page, ".moves a") == [f"q{n} 100% → 0%" for n in range(6)]
    assert texts(page, ".heat tbody tr:first-child button") == ["4/4 ✓", "0/4"]
    page.locator(".moves a").nth(2).click()
    assert texts(page, ".reader h3, .reader mark") == ["q2 · sample 0", "999", "q2 · sample 0", "2"]
    page.locator("#trend .night").first.dispatch_event("click")
    assert texts(page, "#problems header p")[0].startswith("2026-03-01 02:00.")


def test_a_changed_setup_or_an_early_stop_is_a_series_of_its_own(show, tmp_path):
    def night(day, name, **settings):
        created = f"2026-03-0{day}T02:00:00+00:00"
        return make_run(
            tmp_path / f"{name}{day}", PROBLEMS, mixed, created, samples=4, label=name, **settings
        )

    runs = [night(day, name) for day in (1, 2) for name in "ab"]
    page = show(
        *runs, night(3, "a", model="compatible/other", temperature=0.2), night(3, "b", early_stop=True)
    )
    series = ["a", "a (model compatible/other, temperature 0.2)", "b", "b (problems solved)"]
    assert texts(page, "#trend .legend li") == series
    assert texts(page, "#trend td:last-child")[:5] == ["25.0%"] * 5
    assert texts(page, "th.score") == ["Problems solved"]
    assert texts(page, "td.score small")[-1] == "51.0–100.0%"


def test_any_sample_of_30_by_64_opens_with_every_tool_turn(show, tmp_path):
    def records(problem, sample):
        filler = random.Random(sample).randbytes(300).hex()
        turns = [tool_turn(("python", f"step {n} {filler}", filler * 5)) for n in range(10 * (sample == 63))]
        return [*(record for turn in turns for record in turn), reply(rf"{filler} {sample} $\boxed{{1}}$")]

    problems = [Problem(f"p{n}", f"Problem {n}", (1,)) for n in range(30)]
    page = show(make_run(tmp_path, problems, records, samples=64))
    assert "Every finished or failed sample is here: 1,920" in page.inner_text("#transcripts > header")
    page.locator(".heat button").last.click()
    assert texts(page, "#transcripts [role=status]") == ["64 of 64 samples."]
    page.keyboard.press("End")
    assert texts(page, ".reader h3, .gap") == ["p29 · sample 63"]
    assert [text[:6] for text in texts(page, ".call pre")] == [f"step {n}" for n in range(10)]


def test_past_its_bytes_a_page_says_what_it_left_out_and_where_that_is(show, tmp_path, monkeypatch):
    def records(problem, sample):
        if problem.id != "p0" or sample:
            return [boxed(1)]
        turns = [record for n in range(60) for record in tool_turn(("python", f"turn {n}", "x" * 9000))]
        return [*turns, reply("word " * 50_000 + r"\boxed{2}")]

    monkeypatch.setattr(packs, "PAGE_BYTES", 400_000)
    monkeypatch.setattr(packs, "SELECTION_BYTES", 200_000)
    problems = [Problem(f"p{n}", f"Problem {n}", (1,)) for n in range(100)]
    page = show(make_run(tmp_path / "runs" / "my run", problems, records, samples=2))
    assert " of 200 transcripts" in page.inner_text("#transcripts > header")
    assert texts(page, "#transcripts > header code") == ["aimo view 'runs/my run'"]
    assert texts(page, ".reader > .note code") == ["aimo show 'runs/my run' p0 --sample 0"]
    assert texts(page, ".reader mark") == ["2"]
    assert texts(page, ".call pre")[-1] == "turn 59"
    assert {"steps left out", "characters left out"} == {t.split(" ", 1)[1] for t in texts(page, ".gap")}
    page.get_by_role("button", name="Next").click()
    assert texts(page, ".heat tbody b") == [f"p{n}" for n in range(30, 60)]
    for _ in range(3):  # the last is one too many, and must not cost the focus
        page.keyboard.press("Enter")
    assert texts(page, ".pager span, :focus") == ["91–100 of 100", "Next"]
    page.get_by_label("Find a problem").fill("p99")
    assert texts(page, ".heat tbody b") == ["p99"]


def test_errors_are_grouped_and_each_group_leads_to_its_samples(show, tmp_path):
    def records(problem, sample):
        errors = (
            f"HTTP 503: busy (req_8f{sample}a{problem.id}77)",
            "HTTP 400: too long",
            f"silent for {sample}.5 s",
        )
        return [Failed(**NOBODY, error=errors[min(sample // 4, 2)])]

    page = show(make_run(tmp_path, PROBLEMS[:3], records, samples=9))
    groups = ["12 failed HTTP 503: busy (…)", "12 failed HTTP 400: too long", "3 failed silent for … s"]
    assert texts(page, ".cause") == groups
    page.locator(".cause").last.click()
    assert len(texts(page, ".list button")) == 3
    assert texts(page, ".step.error pre") == ["silent for 8.5 s"]


def test_setup_shows_a_difference_in_the_prompt_however_late_it_comes(show, tmp_path):
    def run(name):
        made = make_run(tmp_path / name, PROBLEMS, right, label=name)
        prompt = Prompt("Think. " * 200 + name + "{problem}", system=f"You are {name}.")
        made.lock = structs.replace(made.lock, prompt=prompt)
        return made

    page = show(run("terse"), run("wordy"))
    assert texts(page, "#setup tr:has(b) > th") == ["system", "prompt", "run id"]


def test_tex_in_a_problem_and_in_reasoning_is_typeset(show, tmp_path):
    text = (
        r"Call $n$ \emph{good {or} $k$-fine} if: \begin{itemize} \item $n>0$; \item[(b)] \textbf{50\%}."
        r"\end{itemize} Take {x} \emph{to the end"
    )
    thought = "Well. " * 400 + r"So \(\sum_{\substack{a\\b}} \frac12 \ln x \hspace{999em}\)"
    problem = Problem("p", text, (1,))
    page = show(make_run(tmp_path, [problem], lambda problem, sample: [boxed(1, reasoning=thought)]))
    assert texts(page, ".question em") == ["good {or} k-fine"]
    assert texts(page, ".question li") == ["n>0;", "(b) 50%."]
    assert texts(page, ".question .prose")[0].endswith(r"Take {x} \emph{to the end")
    page.locator(".reasoning summary").click()
    page.locator(".reasoning mfrac").wait_for()
    assert page.locator(".reasoning math").bounding_box()["width"] < 200


def test_checks_are_explained_and_filtered_and_each_output_follows_its_call(show, tmp_path):
    def records(problem, sample):
        return [
            *tool_turn(*(("python", f"call {n}", f"output {n}") for n in range(3))),
            boxed(1, claimed=1, check_due=True),
            Checked(**NOBODY, answer=1, status="vacuous" if sample else "passed"),
        ]

    page = show(make_run(tmp_path, PROBLEMS[:1], records, samples=2))
    page.get_by_label("Check", exact=True).select_option(label="vacuous (1)")
    assert texts(page, ".reader h3") == ["p1 · sample 1"]
    assert texts(page, ".reader pre") == [f"{kind} {n}" for n in range(3) for kind in ("call", "output")]
    assert "would have passed other answers too" in texts(page, ".reader .step")[-1]


def test_narrow_and_dark(show, tmp_path):
    problems = [Problem("long" * 40, "$" + "x+" * 200 + "1$", (1,))]
    runs = [make_run(tmp_path / n, problems, mixed, samples=4, label=n * 120) for n in "abcdef"]
    page = show(*runs, viewport=PHONE)
    page.emulate_media(color_scheme="dark")
    page.locator("#pass svg[role=img]").wait_for()
    assert page.evaluate("() => document.documentElement.scrollWidth") == 360
    assert page.locator("td + .name").first.bounding_box()["width"] > 150
    assert page.locator("td.plot").first.inner_text().split() == ["0%", "50%", "100%"]
    assert page.locator("td.plot").first.bounding_box()["width"] > 280
    heights = "nodes => nodes.filter(n => n.offsetHeight).map(n => n.offsetHeight)"
    assert min(page.locator("button, select, summary, a, .choice").evaluate_all(heights)) >= 40
    red = "() => Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])"
    assert page.evaluate(red) < 50
    page.get_by_role("button", name="Light").click()
    assert page.evaluate(red) > 200
