"""What stands beside a score, and what stands in for one that a host's faults withhold."""

import csv
import html
import json
import re

import pytest
from msgspec.structs import replace

from runner.comparison.board import make_board
from runner.comparison.pair import compare_runs
from runner.core.records import Problem, Try, Usage
from runner.reports.comparison import comparison_text
from runner.reports.html import write_report
from runner.reports.leaderboard import FORMS, board_markdown, board_text
from runner.reports.listing import listing_text
from runner.reports.summary import summary
from runner.runs.caveats.fates import CAUSES
from runner.runs.entries import Stopped, encode_line
from runner.runs.run import Run
from runner.runs.status import Status
from testkit.commands import aimo_here, model_flags, read_json, write_problems
from testkit.journals import boxed, reply
from testkit.stored import plain_run, plain_sweep

PROBLEMS = [Problem(f"p{n}", f"Question {n}", (1,)) for n in range(30)]
TRIED = Try(began=0, seconds=3, in_flight=4, first_token=1)


def changed(record, **changes):
    return replace(record, completion=replace(record.completion, **changes))


def ending_at(limit, truncated=83, right=120):
    """Of 120 samples, the first are truncated, and the last are wrong."""

    def records(problem, sample):
        place = 30 * sample + int(problem.id[1:])
        if place < truncated:
            return [reply("Let us see", "length", tokens=limit, tried=TRIED)]
        return [boxed(int(place < right), tokens=2000, tried=TRIED)]

    return records


@pytest.fixture
def stored(tmp_path):
    def make(label, records, **settings):
        return Run(plain_run(tmp_path / label, records, PROBLEMS, label=label, **settings))

    return make


def flat(text):
    return " ".join(text.split())


def page_words(folder, *runs):
    write_report(runs, folder / "page.html")
    scores = (folder / "page.html").read_text().partition('id="scores">')[2].partition('id="details"')[0]
    return flat(html.unescape(re.sub("<[^>]*>", " ", scores)))


def views(folder, *runs):
    """Each way to set two runs side by side."""
    board, pair = make_board(runs), comparison_text(compare_runs(*runs, 0.05))
    assert max(map(len, board_text(board).splitlines())) <= 80
    return [
        *map(flat, (pair, board_text(board), html.unescape(board_markdown(board)))),
        page_words(folder, *runs),
    ]


def test_every_view_has_the_share_truncated_and_the_mean_length(tmp_path):
    cell = {"records": ending_at(8192), "problems": PROBLEMS, "max_tokens": 8192}
    for name in ("s", "t"):
        plain_sweep(tmp_path / name, **{f"{name}1": cell, f"{name}2": cell})

    def said(*arguments):
        return aimo_here(*arguments, cwd=tmp_path).stdout

    for command in ("show s", "show s/s1", "rescore s/s1", "compare s", "compare s/s1 s/s2"):
        text = said(*command.split())
        assert "69.2%" in text and "6,283" in text, command
        assert max(map(len, text.splitlines())) <= 80, command
    assert re.search(r"69% +6.3k", said("ls", "."))
    assert re.search(r"69%→69% +6.3k→6.3k", said("compare", "s", "t"))
    board = make_board([Run(tmp_path / "s" / "s1")])
    (in_json,), (in_csv,) = (
        json.loads(FORMS[".json"](board))["cells"],
        csv.DictReader(FORMS[".csv"](board).splitlines()),
    )
    results = read_json(tmp_path / "s" / "s1" / "results.json")
    for name in ("truncated_share", "mean_output_tokens"):
        assert (
            in_json[name]
            == float(in_csv[name])
            == json.loads(said("ls", ".", "--json"))[0][name]
            == results[name]
        )
    assert (in_json["avg_bounds"], in_json["served"]) == (results["avg_bounds"], results["served"])
    assert "| 69.2% | 6,283 |" in board_markdown(board)


def test_a_pruned_run_has_them_even_if_its_file_is_older(stored, tmp_path):
    folder = stored("old", ending_at(8192), max_tokens=8192).folder
    (folder / "journal.jsonl").unlink()
    fields = read_json(folder / "results.json")
    del fields["truncated_share"], fields["mean_output_tokens"]
    (folder / "results.json").write_text(json.dumps(fields))
    shown = flat(aimo_here("show", "old", cwd=tmp_path).stdout)
    assert "83/120 samples truncated (69.2%); mean 6,283 tokens" in shown
    assert "69%" in aimo_here("ls", ".", cwd=tmp_path).stdout


def test_the_widest_listing_fits_80_columns():
    low = Status(
        name="a", path="", kind="cell", score=0.25, avg=0.25, truncated_share=0.1, mean_output_tokens=1234
    )
    high = replace(low, score=1.0, avg=1.0, truncated_share=1.0, mean_output_tokens=123_456)
    sweep = replace(low, kind="sweep", cells=(low, high), created="2026-03-01T02:00:00+00:00", cost=1234.5)
    text = listing_text([replace(sweep, verdict="inconclusive", state="incomplete")], 80)
    assert max(map(len, text.splitlines())) <= 80
    assert all(part in text for part in ("10%-100%", "1.2k-123k", "2026-0", "inconclusive", "incomplete"))


def test_a_gap_that_truncation_could_explain_says_so(stored, tmp_path):
    roomy = stored("roomy", ending_at(0, truncated=0, right=90), max_tokens=32_768)
    for text in views(tmp_path, roomy, stored("tight", ending_at(8192), max_tokens=8192)):
        assert "truncation could explain the gap (69.2% of its samples, against 0.0%)" in text
        assert "aimo rescore RUN --max-tokens 8192" in text
    for text in views(tmp_path, roomy, stored("wordy", ending_at(32_768), max_tokens=32_768)):
        assert "truncation could explain" in text and "aimo rescore" not in text
    for text in views(tmp_path, roomy, stored("weak", ending_at(8192, 2, right=30), max_tokens=8192)):
        assert "could explain" not in text


@pytest.mark.parametrize("stops_early", [False, True])
def test_a_host_that_cannot_finish_has_its_place_and_its_cause_is_said_once(stored, tmp_path, stops_early):
    def records(problem, sample):
        return [] if stops_early and sample == 3 else ending_at(4096, 60)(problem, sample)

    capped = stored("capped", records, max_tokens=32_000, base_url="http://127.0.0.1:1/v1")
    halt = Stopped(time=0, reason="host_fault", detail="the host cannot give a score; see the caveat")
    with capped.journal.path.open("ab") as journal:
        journal.write(encode_line(halt if stops_early else Stopped(time=0, reason="finished")))
    sound = [stored(name, ending_at(0, 0, right=80), max_tokens=32_000) for name in ("a", "b")]
    compared = views(tmp_path, sound[0], capped)
    for text in (*compared, flat(summary(capped))):
        assert (text.count("hidden token cap:"), text.count(CAUSES["hidden_token_cap"])) == (1, 0)
        assert ("cannot give a score" in text) == stops_early
        assert re.search(rf"{25 if stops_early else 50}.0(% to |% and |–)100.0%", text)
        assert "60 samples failed for this" in text
    assert all(re.search(r"1.00 ?s", text) and "The token limits differ" in text for text in compared)
    advice = make_board([*sound, capped]).datasets["set.jsonl"].recommendation
    assert advice.candidates == ["a", "b"]
    assert "capped is incomplete" in advice.message


def test_replies_that_are_the_bases_prove_nothing(server, tmp_path):
    server.script = lambda call: f"{call.user_texts[0]} {'Step by step. ' * 20}\\boxed{{1}}"
    write_problems(tmp_path / "set.jsonl", [1] * 8)
    flags = ("--dataset", "set.jsonl", "--temperature", 0.7, "--no-verify", "--run-dir", "a")
    aimo_here("eval", *model_flags(server), *flags, cwd=tmp_path)
    live = aimo_here("reproduce", "a", "--live", "--run-dir", "b", cwd=tmp_path, expect=4).stdout
    compared = aimo_here("compare", "a", "b", "--gate", "--margin", 0.9, cwd=tmp_path, expect=4).stdout
    for text in map(flat, (live, compared)):
        assert "Turn off the host's response cache" in text and "inconclusive: the" in text.lower()
    server.script = lambda call: f"{'Afresh this time. ' * 20}\\boxed{{1}}"
    aimo_here("reproduce", "a", "--live", "--margin", 0.9, "--run-dir", "c", cwd=tmp_path)
    aimo_here("compare", "a", "c", "--gate", "--margin", 0.9, cwd=tmp_path)


@pytest.mark.parametrize(
    ("ending", "advice"),
    [
        ({"usage": Usage(150, 32_768)}, "a higher --max-tokens may help"),
        ({"usage": Usage(150, 32_760)}, "a higher --max-tokens may help"),
        ({"usage": None}, "a higher --max-tokens may help"),
        ({"usage": Usage(150, 32_768 - 150)}, "the server's context"),
        ({"usage": Usage(150, 900), "detail": "repetition"}, "120 of 120 ended in a loop"),
    ],
)
def test_a_higher_cap_is_advised_only_where_it_can_help(stored, ending, advice):
    run = stored("a", lambda *_: [changed(reply("Hm", "length"), **ending)], max_tokens=32_768)
    assert advice in flat(summary(run))


def test_hosts_of_one_model_are_told_what_was_left_to_them(stored, tmp_path):
    sound = ending_at(0, 0)
    vllm = stored("a", sound, model="vllm/Qwen/Qwen3-8B", temperature=0.6)
    for text in views(tmp_path, vllm, stored("b", sound, model="ollama/qwen3:8b", extra_body={"top_p": 1})):
        assert re.search(r"Left to the host: top_p for (a|base); temperature for (b|new)\.", text)
    for model in ("vllm/Qwen/Qwen3-8B", "ollama/gemma3"):
        assert compare_runs(vllm, stored("c", sound, model=model), 0.05).notes == []


def test_several_upstreams_are_named_with_the_way_to_pin_one(stored, tmp_path):
    def routed(_, sample):
        return [changed(boxed(int(sample > 0)), upstream="Groq" if sample else "Novita")]

    mixed = stored("mixed", routed, model="openrouter/m")
    pinned = stored("pinned", lambda problem, _: routed(problem, 1), model="openrouter/m")
    for text in (*views(tmp_path, pinned, mixed), flat(summary(mixed))):
        assert text.count("Groq (75% of samples, 100.0% right) and Novita (25% of samples, 0.0% right)") == 1
        assert '{"provider": {"only": ["NAME"]}}' in text


@pytest.mark.parametrize(
    ("before", "after", "kinds"),
    [
        ("openai/gpt-oss-120b", "GPT-OSS-120B", []),
        ("gpt-4o", "gpt-4o-2024-08-06", []),
        ("gpt-4o-2024-05-13", "gpt-4o-2024-08-06", ["model_name_changed"]),
        ("gpt-oss-120b", "gpt-oss-20b", ["model_name_changed"]),
    ],
)
def test_spellings_of_one_name_are_one_model(stored, before, after, kinds):
    base = stored("a", lambda *_: [changed(boxed(1), model=before)])
    new = stored("b", lambda *_: [changed(boxed(1), model=after)])
    assert [caveat.kind for caveat in compare_runs(base, new, 0.05).new.caveats] == kinds
