"""Reading transcripts in headless Chromium: side by side, searched, and on a phone."""

import json
import re

import pytest

from runner.core.records import Problem
from runner.reports.html import write_report
from runner.reports.html.search import search
from runner.runs.entries import Failed
from testkit.journals import NOBODY, boxed, make_run, reply
from testkit.pages import MARKUP, PHONE, chromium, texts, tool_turn

PROBLEMS = [Problem(f"q{n}", f"Question {n}" + " on a kite" * (n == 3), (n,)) for n in range(4)]
WORKING = "Let us go on.\n" * 200
LAID_OUT = rf"""$$f = \begin{{cases}} 1 & x \\[2pt] 2 & y \\[-1.5mm] [0,1] & z \end{{cases}}$$
| $n$ | **size** |
|:--|--:|
| $|x|$ | a \| b |
| | {MARKUP} |

Not | a table
So $\boxed{{0}}$"""


def night_of(name, day):
    """From the eighth night on, "falls" gets q2 right only in sample 0, and on the ninth not even then."""

    def records(problem, sample):
        match name, day, problem.id, sample:
            case "steady", 4, "q1", 1:
                thought = (
                    f"{WORKING}By the **pigeonhole**\nprinciple, $k$ boxes do.{WORKING}Pigeonhole principle."
                )
                call = ("python", json.dumps({"code": 'x = 2*3\nprint("otter")'}), "heron")
                overcome, late = Failed(**NOBODY, error="walrus"), reply("walrus")
                return [overcome, *tool_turn(call), boxed(1, reasoning=thought), late]
            case "steady", 2, "q0", 0:
                return [Failed(**NOBODY, error="HTTP 503: badger")]
            case "steady", 2, "q1", 0:
                return [reply("Usage limit reached. Try again in 4 hours.")]
            case "steady", 3, "q0", 0:
                return [reply(r"\( " * 300)]
            case "steady", 3, "q1", 0:
                return [reply("", reasoning=r"Hence $\boxed{1}$")]
            case "steady", 10, "q0", 0:
                return [reply(LAID_OUT)]
            case "falls", 10, "q2", 2:
                return [reply(WORKING + "and so", finish="length", tokens=4096)]
            case "falls", _, "q2", _ if day == 9 or (day >= 8 and sample):
                return [reply(rf"{WORKING}So \boxed{{999}}")]
        return [boxed(problem.answers[0])]

    return records


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nights")
    made = [
        make_run(
            folder / f"{name}{day}",
            PROBLEMS,
            night_of(name, day),
            created=f"2026-03-{day:02}T02:00:00+00:00",
            samples=3,
            label=name,
        )
        for day in range(1, 11)
        for name in ("steady", "falls")
    ]
    write_report(made, folder / "report.html")
    return made


@pytest.fixture(scope="module")
def tab():
    with chromium() as opened:
        yield opened


@pytest.fixture
def visit(tab, runs):
    """Goes to a place on the ten nights' page, as by pasting its link into the open tab."""

    def opened(place="", **options):
        page = tab.open(f"{(runs[0].folder.parent / 'report.html').as_uri()}#{place}", **options)
        texts(page, "h1")
        return page

    yield opened
    tab.check()


def sides(page):
    """What heads each open transcript."""
    words = texts(page, ".reader :is(h3, .verdict, .named, .when)")
    return [" ".join(words[at : at + 4]) for at in range(0, len(words), 4)]


def is_in_view(page, selector):
    """Whether its start is on the screen, with nothing over it."""
    seen = """node => {
        const { left, top } = node.getClientRects()[0];
        return node.contains(document.elementFromPoint(left + 8, top + 8));
    }"""
    texts(page, "h1")
    return page.locator(selector).first.evaluate(seen)


def find(page, text):
    page.get_by_label("Find in replies").fill(text)
    page.keyboard.press("Enter")
    return texts(page, ".list .what")


def test_a_search_covers_every_night_and_marks_its_hits(visit):
    page = visit("only_run=falls10&only_problem=q2")
    assert find(page, "pigeonhole principle") == ["q1 #1steady2026-03-04 02:00"]
    assert texts(page, "#transcripts [role=status]") == ["1 of 240 samples match in 10 nights."]
    assert sides(page) == ["q1 · sample 1 ✓Correct steady Night of 2026-03-04 02:00"]
    assert texts(page, ".reasoning .hit") == ["pigeonhole", "\n", "principle", "Pigeonhole principle"]
    assert is_in_view(page, ".hit")
    page.get_by_role("button", name="Hit 1 of 2").press("Enter")
    assert texts(page, ".hit.current") == ["Pigeonhole principle"] and is_in_view(page, ".hit.current")
    assert page.get_by_label("Night", exact=True).input_value() == "steady10"


def test_the_file_and_the_viewer_find_the_same_and_each_hit_is_marked(visit, runs):
    counts = {"principle, k boxes": 1, "**pigeonhole**": 1, 'print("otter")': 1, "HERON": 1, "badger": 1}
    counts |= {"a kite": 60, "so 999": 6, r"so \boxed{3}": 60, "= 2*3": 1, "= 23": 0, "walrus": 0, "(.*": 0}
    counts[r"\( " * 12 + "x"] = 0  # would never end, if its marks could be skipped as well as matched
    for phrase, count in counts.items():
        page = visit(f"find={phrase}")
        assert len(texts(page, ".list button")) == count, phrase
        assert sum(len(list(search(run, phrase))) for run in runs) == count, phrase
        assert not count or is_in_view(page, ".hit"), phrase


def test_a_failing_sample_stands_beside_an_earlier_right_one(visit):
    failing = "q2 · sample 1 ✕Wrong falls Night of 2026-03-10 02:00"
    right = "q2 · sample 0 ✓Correct falls Night of 2026-03-08 02:00"
    page = visit("only_run=falls10&only_problem=q2&beside=earlier")
    assert sides(page) == [failing, right]
    assert is_in_view(page, ".reader .reply") and is_in_view(page, ".beside .reply")
    page.keyboard.press("ArrowDown")
    assert sides(page) == ["q2 · sample 2 …Truncated falls Night of 2026-03-10 02:00", right]
    page.get_by_label("Beside", exact=True).select_option(label="steady · 2026-03-10 02:00")
    texts(page, "h1")
    page.get_by_label("Its sample").select_option("2")
    assert sides(page)[1] == "q2 · sample 2 ✓Correct steady Night of 2026-03-10 02:00"
    page.get_by_label("Earlier night").click()
    assert [side[-26:] for side in sides(page)] == [" Night of 2026-03-09 02:00"] * 2
    assert "no earlier night" in texts(visit("run=falls1&problem=q2&beside=earlier"), ".beside")[0]
    assert "no run <b>" in texts(visit("run=falls1&problem=q2&beside=<b>"), ".beside")[0]


def test_an_earlier_night_keeps_the_problem_and_the_failing_sample(visit):
    page = visit("night=steady8")
    page.locator(".heat button[aria-label^='falls, problem q2']").click()
    failing = "q2 · sample 1 ✕Wrong falls Night of 2026-03-08 02:00"
    assert sides(page) == [failing]
    for day in (7, 6):
        page.get_by_label("Earlier night").press("Enter")
        assert sides(page) == [f"q2 · sample 0 ✓Correct falls Night of 2026-03-0{day} 02:00", failing]
        assert len(texts(page, ".list button")) == 3 and is_in_view(page, ".beside .ending")
    page.get_by_label("Night", exact=True).select_option("steady8")
    assert sides(page) == [failing, "q2 · sample 0 ✓Correct falls Night of 2026-03-07 02:00"]


def test_a_pasted_link_leads_to_its_transcript_and_a_reload_keeps_the_place(visit):
    page = visit()
    page.evaluate("scrollTo(0, 0)")
    page = visit("run=falls10&problem=q2&sample=2")
    assert is_in_view(page, ".ending")
    assert texts(page, ".ending")[0].startswith(
        "The reply was cut off at the token limit, after 4,096 tokens. No"
    )
    page.get_by_role("button", name="Problems", exact=True).click()
    page.get_by_label("Order").select_option("hardest")
    page.get_by_role("button", name="Dark").click()
    page.reload()
    assert texts(page, ".heat tbody b")[0] == "q2" and is_in_view(page, "#problems h2")
    assert texts(page, "#theme, .reader h3") == ["Light", "q2 · sample 2"]


def test_back_retraces_what_was_read(visit):
    page = visit("outcome=wrong&run=steady10&problem=nowhere&sample=x&night=none")
    assert "does not hold that sample" in texts(page, ".reader")[0]
    page.locator(".list button").click()
    assert texts(page, ".reader h3") == ["q2 · sample 1"]
    assert page.get_by_label("Outcome", exact=True).input_value() == "wrong"
    page.go_back()
    assert "does not hold that sample" in texts(page, ".reader")[0]


def test_a_transcript_shows_a_hosts_fault_and_an_answer_in_the_reasoning(visit):
    page = visit("only_run=steady2&only_problem=q1")
    assert "Usage limit reached" in texts(page, ".reader .reply")[0]
    assert "the host sent a notice in place of a reply" in texts(page, ".ending")[0]
    page = visit("run=steady3&problem=q1&sample=0")
    assert texts(page, ".reader summary") == ["Reasoning · 17 characters, graded in place of the empty reply"]
    assert is_in_view(page, ".reasoning mark")


def test_on_a_phone_a_sample_and_the_night_are_both_at_hand(visit):
    page = visit("only_run=falls10&only_problem=q2", viewport=PHONE)
    page.get_by_role("button", name="Samples").click()
    page.locator(".list button").nth(2).click()
    assert all(is_in_view(page, part) for part in (".reader h3", ".reply .prose", ".stepper select"))
    page.get_by_label("Beside", exact=True).select_option("earlier")
    assert texts(page, ".sides button") == ["…falls2026-03-10 02:00", "✓falls2026-03-08 02:00"]
    page.locator(".sides button").last.click()
    assert all(is_in_view(page, part) for part in (".beside .reply", ".sides", ".stepper select"))
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page = visit("find=pigeonhole", viewport=PHONE)
    assert is_in_view(page, ".hit") and is_in_view(page, ".bar > button:last-child")


def test_spaced_line_breaks_and_markdown_tables_are_laid_out(visit):
    page = visit("run=steady10&problem=q0&sample=0")
    assert [re.sub(r"\s", "", row) for row in texts(page, ".reply mtr")] == ["1x", "2y", "[0,1]z"]
    assert texts(page, ".reply :is(th, td)") == ["n", "size", "|x|", "a | b", "", MARKUP]
    assert "Not | a table" in texts(page, ".reply .prose")[0] and page.locator("img, #planted").count() == 0


def test_so_they_are_in_recorded_replies(tab, shared_data, tmp_path):
    files = (shared_data / "replay").glob("aimo3_gpt-oss-120b_*.jsonl")
    replies = [json.loads(line)["response"] for path in files for line in path.read_bytes().splitlines()]
    spaced = [text for text in replies if re.search(r"\\\\\[\d", text)]
    tabled = [text for text in replies if re.search(r"\|\s*:?--", text)]
    assert len(spaced) == 16 and tabled
    records = [reply("\n\n".join(spaced + tabled))]
    page = tab.report(tmp_path, make_run(tmp_path, PROBLEMS[:1], lambda *_: records))
    assert not re.search(r"\[\d(pt|mm)\]|\|\s*:?--", texts(page, ".reply .prose")[0])
    assert page.locator(".reply table").count() >= len(tabled)
    tab.check()
