import random
import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.core.errors import InputError, StorageError
from runner.core.records import Problem
from runner.core.results import Behaviour
from runner.reports.html import packs, write_report
from runner.reports.html.entrants import enter
from runner.reports.html.maths import add_formulas, typeset
from runner.reports.html.showings import arrange, find_series
from runner.reports.html.survey import Survey
from runner.reports.html.transcripts import excerpt
from runner.reports.summary import summary
from runner.runs.entries import Failed
from runner.runs.finder import open_run
from runner.runs.folder import SWEEP, Cell, SweepIndex
from runner.runs.gate_file import GATE, CellVerdict, Gate
from runner.runs.lock import write_json
from runner.runs.status import status_at
from runner.scoring.quantiles import Quantiles
from testkit.commands import aimo_here, model_flags, write_problems
from testkit.journals import NOBODY, boxed, make_run, reply
from testkit.loopback import Fault
from testkit.pages import data_of, words
from testkit.stored import store_run

PROBLEMS = [Problem(f"p{n}", f"What is {n} + 0?", (n,)) for n in range(4)]


def right(problem, sample):
    return [boxed(problem.answers[0])]


def wrong(problem, sample):
    return [boxed(999)]


def page_of(folder, *runs, **options):
    write_report(runs, folder / "report.html", **options)
    return (folder / "report.html").read_text()


def names(page):
    return [
        [entrant["name"] for entrant in board["entrants"]] for board in data_of(page)["nights"][0]["boards"]
    ]


def test_runs_with_a_problem_in_common_share_a_dataset(tmp_path):
    shuffled = [Problem(f"x{at}", p.text, p.answers) for at, p in enumerate(PROBLEMS[::-1])]
    regraded = [Problem("p0", PROBLEMS[0].text, (5,)), *PROBLEMS[1:]]
    longer, other = [*PROBLEMS[2:], Problem("p0", "Another", (1,))], [Problem("p0", "Unrelated", (1,))]
    sets = {"a": PROBLEMS, "b": shuffled, "c": longer, "d": regraded, "e": other}
    entrants = enter([make_run(tmp_path / name, problems, right) for name, problems in sets.items()])
    assert [e.dataset.name for e in entrants] == [*["set.jsonl"] * 4, "set.jsonl (2)"]
    assert [list(entrant.rows) for entrant in entrants[1:3]] == [[3, 2, 1, 0], [2, 3, 4]]
    assert [p.id for p in entrants[0].dataset.problems] == ["p0", "p1", "p2", "p3", "p0 (2)"]


@pytest.mark.parametrize(
    ("keep_order", "order", "ranks"),
    [
        (False, ["a", "b", "open", "bad"], ["1", "1", "–", "4"]),
        (True, ["open", "bad", "a", "b"], ["–", "4", "1", "1"]),
    ],
)
def test_ties_share_a_rank_and_an_incomplete_run_has_none(tmp_path, keep_order, order, ranks):
    replies = {"open": lambda p, s: right(p, s) if p.id != "p0" else [], "bad": wrong, "a": right, "b": right}
    runs = [make_run(tmp_path / n, PROBLEMS, how, label=n) for n, how in replies.items()]
    page = page_of(tmp_path, *runs, keep_order=keep_order)
    assert (names(page), re.findall(r'<td class="rank">(.*?)<', page)) == ([order], ranks)
    assert "75.0–100.0% still possible" in words(page)


def test_without_nights_one_early_stopped_run_puts_all_on_selected_answers(tmp_path):
    def mostly_right(problem, sample):
        return (right if sample else wrong)(problem, sample)

    runs = [
        make_run(tmp_path / n, PROBLEMS, mostly_right, samples=3, label=n, early_stop=n == "b") for n in "ab"
    ]
    assert re.findall(r'"score"><b>(.*?)<', page_of(tmp_path, *runs)) == ["100.0%", "100.0%"]
    assert re.findall(r'"score"><b>(.*?)<', page_of(tmp_path, runs[0])) == ["66.7%"]


def test_copies_of_a_problem_weigh_as_one_in_the_curves_and_in_what_truncation_cost(tmp_path):
    def records(problem, sample):
        return right(problem, sample) if problem.answers == (0,) else [reply("and so", "length")]

    copies = [Problem(f"copy{n}", PROBLEMS[1].text, (1,)) for n in range(3)]
    run = make_run(tmp_path, [PROBLEMS[0], *copies], records, samples=2)
    assert data_of(page_of(tmp_path, run))["runs"][0]["curves"]["maj"] == [[1, 0.5], [2, 0.5]]
    half_wrong = make_run(
        tmp_path / "b", [PROBLEMS[0], *copies], lambda p, s: (records if p.id != "p0" else wrong)(p, s)
    )
    assert "avg would be 50.0%" in " ".join(summary(half_wrong).split())


def test_colliding_names_are_made_unique(tmp_path):
    runs = [make_run(tmp_path / str(n), PROBLEMS, right, label="m") for n in range(3)]
    assert len(set(*names(page_of(tmp_path, *runs)))) == 3


def test_many_nights_open_on_the_newest_of_each_setup(tmp_path):
    runs = [
        make_run(tmp_path / str(day), PROBLEMS, right, created=f"2026-03-{day}T02:00:00+00:00", label="m")
        for day in range(10, 20)
    ]
    entrants = enter(
        [*runs[::-1], make_run(tmp_path / "warmer", PROBLEMS, right, label="m", temperature=2.0)]
    )
    overview, *nights = arrange(entrants, list(find_series(entrants)))
    assert {entrant.id for entrant in overview.entrants} == {"19", "warmer"}
    assert [night.id for night in nights] == [*map(str, range(19, 9, -1)), "warmer"]


def test_steady_nights_list_next_to_no_moved_problem(tmp_path):
    chance = random.Random(5)
    problems = [Problem(f"p{n}", f"Problem {n}", (n,)) for n in range(30)]

    def noisy(problem, sample):
        return (right if chance.random() < problem.answers[0] / 29 else wrong)(problem, sample)

    runs = [
        make_run(tmp_path / str(d), problems, noisy, f"2026-03-{d}T02:00:00+00:00", samples=8)
        for d in range(10, 20)
    ]
    page = page_of(tmp_path, *runs)
    assert page.count("earlier night") >= 9 and page.count("&amp;only_problem=") <= 1


def test_a_gap_is_given_the_paired_verdict_and_datasets_their_mean(tmp_path):
    def half(problem, sample):
        return (right if sample % 2 else wrong)(problem, sample)

    runs = [
        make_run(tmp_path / f"{how.__name__}{len(own)}", own, how, samples=16, label=how.__name__)
        for own in (PROBLEMS[:3], PROBLEMS[3:])
        for how in (half, right)
    ]
    said = words(page_of(tmp_path, *runs))
    assert "half 50.0 points worse than right (p = " in said and "right is the most accurate" in said
    assert "2 models on 2 datasets" in said
    assert (
        "Mean Truncated Mean tokens right 100.0 100.0 100.0 0.0% - half 50.0 < 50.0 < 50.0 < 0.0% -" in said
    )


def test_nights_of_one_label_are_not_taken_for_hosts(tmp_path):
    def night(day, label):
        def records(problem, sample):
            return [
                reply(rf"{day} {sample} \boxed{{0}}" * (1 + day // 12), tokens=900 * (1 + day // 12) + sample)
            ]

        address, created = f"http://127.0.0.1:80{day}/v1", f"2026-03-{day}T02:00:00+00:00"
        return make_run(
            tmp_path / f"{label}{day}", PROBLEMS, records, created, samples=8, label=label, base_url=address
        )

    said = words(page_of(tmp_path, *(night(day, "m") for day in range(10, 14))))
    assert "Nights of one model behave differently" in said and "Hosts" not in said
    said = words(page_of(tmp_path, *(night(day, f"m{day}") for day in range(10, 14))))
    assert "Hosts of one model behave differently" in said and "Left to the host" in said


def gated(folder, day, verdict, label="m", **fields):
    created = f"2026-03-0{day}T02:00:00+00:00"
    run = store_run(folder / f"{label}{day}", PROBLEMS, right, finished=False, created=created, label=label)
    cell = CellVerdict(label=label, dataset="set", verdict=verdict, samples=1, baseline="ref.json", **fields)
    write_json(run / GATE, Gate(verdict=verdict, margin=0.05, cells=(cell,)))
    return open_run(run)


def test_a_fall_against_a_reference_file_is_dated_by_the_stored_nights(tmp_path):
    good = gated(tmp_path, 1, "pass")
    first, second, anew = (
        gated(tmp_path, day, "regression", nights_running=1, baseline_score=level)
        for day, level in ((2, 0.9), (4, 0.9), (5, 0.6))
    )
    broken = gated(tmp_path, 3, "incomplete")
    assert "Since 2026-03-02 02:00, 2 nights running" in words(page_of(tmp_path, good, first, broken, second))
    assert "Since this night" in words(page_of(tmp_path, good, first))
    assert "Since this night" in words(page_of(tmp_path, first, second, anew))
    assert "Since" not in words(page_of(tmp_path, second))


def test_a_change_of_behaviour_comes_before_noise(tmp_path):
    changed = Behaviour(verdict="changed", against="ref.json", length_ratio=0.5, changes=[])
    runs = gated(tmp_path, 1, "inconclusive", "noisy"), gated(tmp_path, 1, "pass", "terse", behaviour=changed)
    said = words(page_of(tmp_path, *runs))
    assert re.search("Inconclusive: noisy; behaviour changed: terse pass terse .* inconclusive noisy", said)


def test_a_sweeps_best_cell_is_the_most_accurate(tmp_path):
    def always_by_a_vote(problem, sample):
        return (right if sample else wrong)(problem, sample)

    def all_but_one_problem(problem, sample):
        return (right if problem.id != "p0" else wrong)(problem, sample)

    cells = tuple(
        Cell(how.__name__, how.__name__, "set", {}) for how in (always_by_a_vote, all_but_one_problem)
    )
    for how in (always_by_a_vote, all_but_one_problem):
        store_run(tmp_path / how.__name__, PROBLEMS, how, samples=3)
    write_json(tmp_path / SWEEP, SweepIndex(created="2026-03-02T02:00:00+00:00", cells=cells))
    status = status_at(tmp_path)
    assert [cell.score for cell in status.cells] == [1, 0.75] and (status.avg, status.score) == (0.75, 0.75)


def test_the_page_says_why_a_run_stopped(tmp_path, server):
    server.script = lambda call: "\\boxed{1}" if len(server.calls) < 3 else Fault(401, message="key revoked")
    write_problems(tmp_path / "set.jsonl", [1] * 8)
    flags = ("--dataset", "set.jsonl", "--run-dir", "run", "--concurrency", 1)
    aimo_here("eval", *model_flags(server), *flags, cwd=tmp_path, expect=2)
    assert re.search(r"unfinished: .*401.*key revoked", words((tmp_path / "run" / "report.html").read_text()))


def test_a_pruned_night_does_not_hide_the_others(tmp_path):
    for name in ("old", "worse", "new"):
        records = wrong if name == "worse" else right
        store_run(tmp_path / "runs" / name, PROBLEMS, records, finished=False, label=name)
    (tmp_path / "runs" / "old" / "journal.jsonl").rename(tmp_path / "runs" / "old" / "results.json")
    warned = aimo_here("report", "old", "worse", "new", "--keep-order", cwd=tmp_path).stderr
    assert "old were pruned, so they can show only as scores in a trend" in warned
    assert names((tmp_path / "report.html").read_text()) == [["worse", "new"]]


def test_the_shortlist_keeps_rare_outcomes_and_spreads_over_problems(tmp_path):
    def records(problem, sample):
        rare = {("p7", 9): Failed(**NOBODY, error="503"), ("p8", 9): reply("perhaps 3 and then 4")}
        return [rare.get((problem.id, sample)) or boxed(1 if sample % 2 else 2)]

    problems = [Problem(f"p{n}", f"Problem {n}", (1,)) for n in range(100)]
    (entrant,) = enter([make_run(tmp_path, problems, records, samples=10)])
    picks = Survey(entrant, 42).shortlist.picks()
    assert Counter(pick.sample.outcome for pick in picks) == {"wrong": 31, "correct": 10, "failed": 1}
    assert {(7, 9), (8, 9)} <= {(pick.row, pick.sample.index) for pick in picks}
    rows = {pick.row for pick in picks if pick.sample.answer == 2}
    assert len(rows) == 30 and min(rows) < 10 and max(rows) > 90


def test_limits_are_on_bytes_and_a_small_run_leaves_its_share(tmp_path, monkeypatch):
    runs = [make_run(tmp_path / str(n), PROBLEMS, right, samples=n) for n in (200, 1, 150)]
    assert packs.allowance(runs).transcripts == [800, 4, 600]
    monkeypatch.setattr(packs, "PAGE_BYTES", 1_000_000)
    monkeypatch.setattr(packs, "SELECTION_BYTES", 500_000)
    assert packs.allowance(runs).transcripts == [48, 4, 48]


def test_long_replies_are_cut_before_any_sample_is_left_out(tmp_path, monkeypatch):
    def long(problem, sample):
        return [boxed(1, reasoning=random.Random(f"{problem}{sample}").randbytes(50_000).hex())]

    monkeypatch.setattr(packs, "PAGE_BYTES", 200_000)
    page = page_of(tmp_path, make_run(tmp_path, PROBLEMS, long, samples=5))
    assert data_of(page)["runs"][0]["kept"] == 20
    assert 100_000 < sum(map(len, re.findall(r'id="pack-\d+">(.*?)<', page))) < 200_000


@given(st.integers(0, 3000), st.integers(1, 1000), st.floats(0, 1))
def test_an_excerpt_accounts_for_every_character_and_keeps_the_mark(before, most, share):
    text = "a" * before + "7" + "b" * int(3000 * share)
    pieces = excerpt(text, most, (before, before + 1))
    kept = sum(len("".join(piece)) for piece in pieces if not isinstance(piece, int))
    assert kept + sum(piece for piece in pieces if isinstance(piece, int)) == len(text)
    assert min(most, len(text)) <= kept <= most + 601
    assert [piece[1] for piece in pieces if isinstance(piece, tuple)] == ["7"]


def test_quantiles():
    values = Quantiles()
    for value in range(1001):
        values.add(value)
    assert ([values.at(share) for share in (0.05, 0.5, 0.95)], values.mean) == ([50, 500, 950], 500)


@pytest.mark.parametrize("tex", [r"\def\a{\a\a}\a", r"\newcommand{\a}{\a\a}\a", "x^", "{" * 1400, "x+" * 800])
def test_maths_that_is_broken_or_unbounded_is_left_as_written(tex):
    assert typeset(tex) is None


def test_typesetting_skips_code_and_money_and_stops_at_its_budget():
    formulas = {}
    add_formulas(formulas, ["`$q$` costs $5 or $6 and $ a $\n```\n$r$\n```\n$ a $ \\(b\\) $c$"], 8)
    assert list(formulas) == ["$ a $", r"\(b\)"]


def test_a_shared_page_holds_no_address_header_or_folder(tmp_path):
    private = {"base_url": "http://hush.test", "headers": {"a": "hush"}, "extra_body": {"a": "hush"}}
    run = make_run(
        tmp_path / "hush" / "run", PROBLEMS, right, dataset="/hush/set.jsonl", run_dir="hush", **private
    )
    write_report([run], tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "set.jsonl" in page and "hush" not in page


def test_refusals(tmp_path):
    with pytest.raises(InputError, match="at least one run"):
        write_report([], tmp_path / "report.html")
    with pytest.raises(StorageError, match="cannot write"):
        write_report([make_run(tmp_path, PROBLEMS, right)], tmp_path / "journal.jsonl" / "report.html")
