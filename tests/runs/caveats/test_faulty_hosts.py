"""Each fault of a host or a dataset stands beside the score, with its count and its remedy."""

import json
from collections import Counter

import pytest
from msgspec.structs import replace

from runner import Agent, AIMOBenchmark, Harness
from runner.core.records import Problem, Try
from runner.reports.summary import summary
from runner.runs.entries import Checked, Failed, Released, Stopped, encode_line
from runner.runs.finder import open_run
from runner.runs.journal import JOURNAL
from runner.runs.run import Run
from runner.scoring.metrics import wilson
from testkit.commands import question, read_json
from testkit.journals import NOBODY, make_run, reply
from testkit.journals import boxed as boxed_reply
from testkit.library import boxed, harness
from testkit.loopback import Fault, Reply

WORKING = "Split the count by the last digit, and add up the cases that the condition leaves. "
ONE = [Problem("p", "What is it?", (7,))]


@pytest.fixture
def take(server, tmp_path):
    def run(script, answers=(7,), name="run", **settings):
        server.script = script
        harness(server, tmp_path, answers, run_dir=tmp_path / name, **settings).run()
        return open_run(tmp_path / name)

    return run


def only(run, kind):
    (caveat,) = run.totals.caveats
    assert caveat.kind == kind
    assert " ".join(caveat.message.split()) in " ".join(summary(run).split())
    return caveat


def advice(run):
    return " ".join(summary(run).split()).partition("had they all been right")[2]


def lost(error, output_bytes=0, seconds=1.0, status=200):
    tried = Try(0.0, seconds, 1, output_bytes=output_bytes, status=status, error=error)
    return Released(**NOBODY, lost=None, tried=tried)


def test_a_stream_that_breaks_off_and_is_repaired_is_a_caveat_in_results_json(take):
    run = take(lambda call: Fault("drop", retry_after=0) if call.number == 0 else boxed(7), answers=(7, 7))
    assert (run.totals.complete, "does not rest on them" in only(run, "cut_replies").message) == (True, True)
    assert [(c["kind"], c["count"]) for c in read_json(run.folder / "results.json")["caveats"]] == [
        ("cut_replies", 1)
    ]


@pytest.mark.parametrize(
    ("failure", "counts"),
    [
        (lost("stalled", output_bytes=50), True),
        (lost("server", output_bytes=50), True),
        (lost("cut", seconds=100), True),
        (lost("server", seconds=100, status=524), True),
        (lost("cancelled", output_bytes=50), False),
        (lost("cut"), False),
        (lost("stalled", seconds=300), True),
        (lost("server", seconds=32, status=502), True),
        (lost("server", seconds=100, status=503), False),
    ],
)
def test_which_failed_tries_lost_a_reply(failure, counts, tmp_path):
    assert bool(make_run(tmp_path, ONE, lambda *_: [failure, boxed_reply(7)]).totals.caveats) == counts


def test_answers_in_the_reasoning_field_are_named_and_graded(take):
    run = take(lambda c: boxed(7) if question(c) else Reply(reasoning=WORKING + boxed(7)), answers=(7, 7, 7))
    caveat = only(run, "answer_in_reasoning")
    assert (caveat.count, run.totals.outcomes) == (1, {"correct": 3})
    assert "--reasoning-parser" in caveat.message


@pytest.mark.parametrize(
    "leak",
    [
        Reply('<tool_call>\n{"name": "think", "arguments": {"thought": "7"}}\n</tool_call>'),
        Reply("<tool_call><function=think><parameter=thought>7</parameter></function></tool_call>"),
        Reply('[TOOL_CALLS]think[ARGS]{"thought": "7"}'),
        Reply("<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>think"),
        Reply('{"name": "think", "parameters": {"thought": "7"}}'),
        Reply(reasoning="We should work this out with the tool."),
    ],
)
def test_a_call_that_the_server_did_not_parse(leak, take):
    caveat = only(take(lambda call: leak, tools=["think"]), "leaked_tool_calls")
    assert (caveat.count, "--tool-call-parser" in caveat.message) == (1, True)


@pytest.mark.parametrize(("text", "temperature"), [(WORKING + boxed(7), None), (boxed(7), 0.6)])
def test_identical_samples(text, temperature, take):
    run = take(lambda call: text, answers=(7, 7), samples=8, temperature=temperature)
    assert only(run, "identical_replies").count == 14


def test_a_cap_that_nearly_fills_the_context_is_scored_with_a_caveat(take):
    refusal = (
        "This model's maximum context length is 32768 tokens. However, you requested 32900 tokens "
        "(400 in the messages, 32500 in the completion). Please reduce them."
    )
    run = take(
        lambda c: Fault(400, message=refusal) if c.max_tokens > 32_368 else boxed(7), max_tokens=32_500
    )
    assert (run.totals.passed, only(run, "cap_lowered").count) == (1, 1)


def test_a_lowered_cap_is_never_answered_with_advice_to_raise_it(tmp_path):
    cut = reply("Let us see", "length", tokens=32_368)
    cut = replace(cut, completion=replace(cut.completion, lowered_cap=32_368))
    run = make_run(tmp_path, ONE, lambda *_: [cut], model="vllm/m", max_tokens=32_500)
    message = only(run, "cap_lowered").message
    assert all(part in message for part in ("32,500", "32,368", "1 of them reached it", "(--max-model-len)"))
    assert "context" in advice(run)
    assert "--max-tokens" not in advice(run)


@pytest.mark.parametrize(
    ("answer", "advised", "kinds"),
    [
        (Reply("Hm", finish="length", output_tokens=9000), "--max-tokens", []),
        (Fault("overflow"), "context", []),
        (Reply(tool_calls=[("think", {"thought": "Hm"})]), "--max-turns", []),
    ],
)
def test_the_summary_advises_by_what_ended_a_reply(answer, advised, kinds, take):
    run = take(lambda call: answer, max_tokens=9000, tools=["think"], max_turns=2)
    assert [word for word in ("--max-tokens", "context", "--max-turns") if word in advice(run)] == [advised]
    assert [caveat.kind for caveat in run.totals.caveats] == kinds


def test_a_server_that_drops_the_oldest_turns(take):
    def script(call):
        counted = [100, 1600, 3100, 3050, 3080][call.turn]
        calls = [("think", {"thought": WORKING * 70})] if call.turn < 4 else []
        return Reply("" if calls else boxed(7), tool_calls=calls, input_tokens=counted)

    caveat = only(take(script, tools=["think"]), "context_dropped")
    assert "OLLAMA_CONTEXT_LENGTH" in caveat.message


@pytest.mark.parametrize(("counted", "sentences"), [(500, 100), (2048, 160)])
def test_a_server_that_keeps_only_the_end_of_a_long_prompt(counted, sentences, take):
    run = take(lambda call: Reply(boxed(7), input_tokens=counted), answers=(7, 7), system=WORKING * sentences)
    assert only(run, "context_dropped").count == 2


def test_malformed_calls_and_changed_names_need_no_second_run(take):
    def script(call):
        return Reply(boxed(7), model="b") if call.turn else Reply(tool_calls=[("think", "{oops")], model="a")

    found = take(script, tools=["think"]).totals.caveats
    assert [(c.kind, c.count) for c in found] == [("malformed_tool_calls", 1), ("model_name_changed", 1)]


def test_checks_that_a_time_limit_dropped(tmp_path):
    records = [boxed_reply(7, claimed=7, check_due=True), Checked(**NOBODY, answer=7, status=None)]
    assert only(make_run(tmp_path, ONE, lambda *_: records, time_limit=5), "checks_dropped").count == 1


def test_half_a_run_has_bounds_and_no_metrics(tmp_path):
    def records(problem, sample):
        return [boxed_reply(7 + sample % 2)] if sample < 8 else [Failed(**NOBODY, error="503")] * (sample % 2)

    run = make_run(tmp_path, ONE, records, samples=16)
    assert set(run.totals.metrics.values()) == {None}
    assert (run.scores.avg_bounds, run.totals.bounds, run.scored_by_vote) == ((0.25, 0.75), [0.0, 1.0], False)
    assert "between 25.0% and 75.0%" in run.totals.withheld
    assert "25.0% to 75.0%" in summary(run)


def test_copies_of_a_problem_count_once(tmp_path):
    problems = [Problem(f"{n}-{copy}", f"Q{n}" + " " * copy, (7,)) for n in range(30) for copy in range(32)]
    run = make_run(tmp_path, problems, lambda problem, _: [boxed_reply(7 + int(problem.text[1:]) % 2)])
    assert only(run, "repeated_problems").count == 930
    assert run.totals.intervals == {"similar_problems": [*wilson(0.5, 30)], "rerun": [*wilson(0.5, 960)]}


def test_skipped_rows_and_the_librarys_results(server, tmp_path):
    rows = ({"id": n, "problem": f"Q{n} [[7]]", "answer": 7 if n < 14 else "no idea"} for n in range(30))
    (path := tmp_path / "set.jsonl").write_text("\n".join(map(json.dumps, rows)))
    agent, benchmark = (
        Agent("compatible/m", base_url=server.base_url()),
        AIMOBenchmark(path, skip_bad_rows=True),
    )
    results = Harness(agent, benchmark, verify=False, run_dir=tmp_path / "run").run()
    assert only(open_run(tmp_path / "run"), "skipped_rows").count == 16
    assert "--rules value" in str(only(open_run(tmp_path / "run"), "skipped_rows"))
    assert results.to_dict() == read_json(tmp_path / "run" / "results.json")
    assert repr(results) == "<Results of compatible/m: 14/14 passed, avg 100.0%, caveats: skipped_rows>"


def test_harmless_faults_leave_results_json_as_it_was(take):
    tries = Counter()

    def flaky(call):
        tries[question(call)] += 1
        return Fault((429, 503)[question(call)], retry_after=0) if tries[question(call)] == 1 else boxed(7)

    runs = take(flaky, (7, 8), "flaky"), take(lambda call: boxed(7), (7, 8), "clean")
    assert runs[0].measures.service.errors == {"rate_limit": 1, "server": 1}
    assert len({(run.folder / "results.json").read_bytes() for run in runs}) == 1


def test_the_summary_gives_avg_beside_the_vote_fits_a_terminal_and_says_why_it_stopped(tmp_path):
    def records(problem, sample):
        return [lost("cut", output_bytes=9), boxed_reply(8 if sample % 4 == 0 else 7)]

    run = make_run(tmp_path, ONE, records, samples=128, model="compatible/" + "long-name-" * 9)
    assert "avg 75.0%; 1/1 = 100.0%, by majority vote;" in summary(run)
    with (tmp_path / JOURNAL).open("ab") as journal:
        journal.write(encode_line(Stopped(time=0, reason="cost_cap", detail="$5 is spent")))
    text = summary(Run(tmp_path, (run.lock, ONE)))
    assert "$5 is spent" in text
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize(
    ("model", "in_flight", "ending"),
    [
        ("llamacpp/m", 4, "or a shared context (llama.cpp: --parallel)"),
        ("llamacpp/m", 1, "or a full context"),
        ("anthropic/m", 4, "--timeout or --idle-timeout"),
    ],
)
def test_the_remedy_for_cuts_fits_the_server(tmp_path, model, in_flight, ending):
    tried = Try(began=0, seconds=1, in_flight=in_flight, output_bytes=5, error="cut")
    records = [Released(**NOBODY, lost=0, tried=tried), boxed_reply(1)]
    run = make_run(tmp_path, [Problem("p", "Q", (1,))], lambda *_: records, model=model)
    assert f"{ending}. " in run.totals.caveats[0].message
