"""Each fault of a host is repaired, or fails its samples, or is too rare to move the score."""

import json
import random
from collections import Counter
from itertools import count

import anyio
import pytest
from msgspec.structs import replace

import runner
from runner.actions.audit import audit
from runner.core.records import Problem, Try
from runner.runs.entries import Failed, Released, Skipped
from runner.runs.transcripts import problem_samples, read_transcript
from runner.scoring.extraction import read_answer
from testkit.commands import journal, model_flags, question, read_json, write_problems
from testkit.journals import NOBODY, make_run, reply
from testkit.journals import boxed as boxed_reply
from testkit.library import boxed
from testkit.loopback import Fault, Reply
from testkit.stored import run_command, store_run

WORKING = "Split the count by the last digit, and add up the cases that the condition leaves. "
CALL = '<tool_call>\n{"name": "think", "arguments": {"thought": "7"}}\n</tool_call>'
HUNDRED = [Problem(f"p{n}", f"Q{n}", (7,)) for n in range(100)]


@pytest.fixture
def take(server, tmp_path, monkeypatch):
    """Runs `aimo eval` on problems whose answer is 7, and gives the run and the exit status."""
    monkeypatch.setattr("gc.freeze", lambda: None)

    def run(script, *flags, problems=10, samples=4, name="run"):
        server.script = script
        dataset = write_problems(tmp_path / "set.jsonl", [7] * problems)
        common = ("--dataset", dataset, "--samples", samples, "--no-verify", "--concurrency", 2)
        status = run_command("eval", *model_flags(server), *common, "--run-dir", name, *flags)
        return runner.open_run(name), status

    return run


def kinds(run):
    return [caveat.kind for caveat in run.totals.caveats]


def cut(size=0, seconds=1.0, status=200):
    error = "cut" if status == 200 else "server"
    return Released(
        **NOBODY, lost=None, tried=Try(0.0, seconds, 1, output_bytes=size, status=status, error=error)
    )


def long_reply(answer, **fields):
    return Reply(WORKING * 6 + boxed(answer), **fields)


def test_cutting_most_long_replies_gives_bounds_that_hold_the_true_score(tmp_path):
    rng, first_tries = random.Random(1), []

    def records(problem, sample):
        for attempt in count():
            is_long = rng.random() < 0.6
            is_right = rng.random() < (0.9 if is_long else 0.25)
            first_tries.extend([is_right] * (attempt == 0))
            if not is_long or rng.random() > 0.8:
                yield boxed_reply(7 if is_right else 8, reasoning=WORKING * (20 if is_long else 2))
                return
            yield cut(900)

    totals = make_run(tmp_path, HUNDRED[:30], records, samples=16).totals
    assert (totals.complete, totals.metrics["avg"]) == (False, None)
    assert 0.2 < totals.avg_bounds[0] < sum(first_tries) / 480 < totals.avg_bounds[1] < 0.8


@pytest.mark.parametrize(("doubtful", "failed"), [(1, None), (2, 2)])
def test_doubts_within_a_point_are_a_caveat(doubtful, failed, tmp_path):
    run = make_run(
        tmp_path, HUNDRED, lambda p, _: [cut(900)] * (HUNDRED.index(p) < doubtful) + [boxed_reply(7)]
    )
    assert (run.totals.outcomes.get("failed"), kinds(run)) == (failed, ["cut_replies"])


@pytest.mark.parametrize(
    ("stand_in", "is_fair"),
    [
        (Try(0.0, 20.0, 1), False),
        (Try(0.0, 70.0, 1), True),
        (Try(0.0, 20.0, 1, first_token=19.0), False),
        (Try(0.0, 20.0, 1, first_token=0.5), True),
    ],
)
def test_a_timeout_before_any_output_is_a_bar_only_where_the_model_works_unseen(stand_in, is_fair, tmp_path):
    records = [cut(seconds=60, status=504), boxed_reply(7, tried=stand_in)]
    assert make_run(tmp_path, HUNDRED[:1], lambda *_: records).totals.complete == is_fair


def test_a_tolerated_doubt_says_how_many_votes_it_could_turn(tmp_path):
    def records(problem, sample):
        if sample == 0 and problem.id in ("p0", "p1"):
            yield cut(900)
        yield boxed_reply(8 if problem.id == "p0" and sample > 1 else 7)

    (caveat,) = make_run(tmp_path, HUNDRED, records, samples=4, select="majority").totals.caveats
    assert caveat.message.endswith(
        "2 samples in doubt, too few to move avg by more than a point, "
        "though enough to turn the vote on 1 problem"
    )


def test_a_host_that_ends_long_replies_gives_no_score_however_often_it_is_continued(take, server):
    turns = Counter()

    def model(limit):
        def script(call):
            turns[question(call)] += 1
            if turns[question(call)] % 2:
                return Reply(boxed(8), output_tokens=1000)
            return (
                Reply(boxed(7), output_tokens=9000)
                if limit > 9000
                else Reply("Hm", "", "length", (), 9, limit)
            )

        return script

    for _ in range(3):
        run, status = take(model(4096), "--max-tokens", 32000)
        assert (status, run.totals.avg_bounds) == (3, [0, 0.5])
    assert "rescore RUN --max-tokens 4096" in run.totals.caveats[0].message
    assert server.call_count < 40 + 2 * 20
    run, status = take(model(32000), "--max-tokens", 32000)
    assert (status, run.totals.metrics["avg"], run.totals.mean_output_tokens) == (0, 0.5, 5000)
    assert not audit(run.folder).faults


def test_a_limit_is_not_drawn_again_while_no_reply_has_passed_it(take, server):
    script = lambda call: Reply("Hm", finish="length", output_tokens=4096) if call.number % 2 else boxed(7)  # noqa: E731
    run, _ = take(script, "--max-tokens", 32000)
    assert (run.totals.outcomes, server.call_count) == ({"correct": 20, "failed": 20}, 40)


@pytest.mark.parametrize(
    ("fields", "settings", "outcome"),
    [
        ({"lowered_cap": 4096}, {"max_tokens": 32000}, "failed"),
        ({"lowered_cap": 4096}, {"max_tokens": 4200}, "truncated"),
        ({"lowered_cap": 4096}, {}, "truncated"),
        ({"lowered_cap": 4099}, {}, "failed"),
        ({"detail": "repetition"}, {"max_tokens": 32000}, "truncated"),
        ({}, {}, "truncated"),
    ],
)
def test_whose_limit_ended_a_reply(fields, settings, outcome, tmp_path):
    ended = reply("Hm", "length", tokens=4096)
    ended = replace(ended, completion=replace(ended.completion, **fields))
    assert make_run(tmp_path, HUNDRED[:1], lambda *_: [ended], **settings).totals.outcomes == {outcome: 1}


def test_a_reply_reads_the_same_in_whichever_field_it_is(take):
    def script(call):
        return Reply(reasoning=WORKING + boxed(7)) if call.number % 3 == 0 else WORKING + boxed(7)

    run, status = take(script, samples=1)
    assert (status, run.totals.outcomes) == (0, {"correct": 10})


@pytest.mark.parametrize(
    ("record", "outcome"),
    [
        (reply("Maybe \\boxed{7}. But wait", "length", reasoning="Maybe \\boxed{7}. But wait"), "truncated"),
        (reply("It is \\boxed{7}. To check", "length", reasoning=WORKING), "correct"),
        (reply("", reasoning="So the answer is 7 if n is odd. " + WORKING * 9 + "For n = 7"), "no_answer"),
    ],
)
def test_unfinished_reasoning_is_no_answer(record, outcome, tmp_path):
    assert make_run(tmp_path, HUNDRED[:1], lambda *_: [record]).totals.outcomes == {outcome: 1}


@pytest.mark.parametrize("text", ["So the total is \\boxed{20", "We have 20 of them, so $\\boxed{"])
def test_an_unclosed_box_is_no_answer(text):
    assert read_answer(text).stated is None


@pytest.mark.parametrize(
    ("spoiled", "flags", "kind"),
    [
        (Reply(CALL), ("--tools", "think"), "leaked_tool_calls"),
        (Reply(boxed(7), input_tokens=256), ("--system", WORKING * 60), "context_dropped"),
        (Reply("Usage limit reached. Try again in 4 hours."), (), "host_notices"),
        (Reply("Error: the upstream model returned 529"), (), "host_notices"),
        (Reply("So the total is \\boxed{7"), (), "unfinished_replies"),
        (Reply("Hm", finish="length", output_tokens=4096), ("--max-tokens", 32000), "hidden_token_cap"),
        (Reply(WORKING * 40, finish="length", usage=False), ("--max-tokens", 32000), "hidden_token_cap"),
        (Reply(WORKING * 20 + "So 7 and", output_tokens=1024), (), "unfinished_replies"),
        (Reply("Hm", finish="length", input_tokens=100, output_tokens=412), (), "context_too_small"),
    ],
)
def test_a_fault_in_every_reply_stops_the_run_at_once(spoiled, flags, kind, take, server, capsys):
    run, status = take(lambda call: spoiled, *flags, problems=30, samples=16)
    assert (status, kinds(run), set(run.totals.outcomes)) == (3, [kind], {"failed", "pending"})
    assert server.call_count <= 22
    assert "the host cannot give a score" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("own", "flags", "outcome"),
    [
        (Reply('<tool_call>{"name": "think", "arguments": {oops'), ("--tools", "think"), "no_answer"),
        (Reply(f"{CALL} That shows it. {boxed(7)}"), ("--tools", "think"), "correct"),
        (Reply("I cannot solve this problem."), (), "no_answer"),
        (Reply("The rate limit upstream is \\boxed{7.5}."), (), "no_answer"),
        (Reply("Error analysis gives a maintenance cost of 7 upstream."), (), "correct"),
        (long_reply(7), ("--temperature", 1, "--top-p", 0.001), "correct"),
        (Reply("The usage limit of the lift is thus \\boxed{7}."), (), "correct"),
        (Reply("So " * 50, finish="length", output_tokens=50), ("--max-tokens", 50), "truncated"),
        (long_reply(7), ("--temperature", 0), "correct"),
    ],
)
def test_the_models_own_failures_stay_its_own(own, flags, outcome, take, server):
    run, status = take(lambda call: own, *flags)
    assert (status, run.totals.outcomes, server.call_count) == (0, {outcome: 40}, 40)


def test_one_unclosed_box_is_the_models_slip(take):
    run, status = take(lambda call: boxed(7) if call.number else "So the total is \\boxed{7")
    assert (status, run.totals.outcomes, kinds(run)) == (0, {"correct": 39, "no_answer": 1}, [])


def test_notices_from_the_eleventh_problem_on_fail_and_are_taken_again_later(take):
    def limited(call):
        return boxed(7) if question(call) < 10 else "Usage limit reached. Try again in 4 hours."

    run, status = take(limited, problems=20, samples=1)
    assert (status, run.totals.outcomes) == (3, {"correct": 10, "failed": 10})
    assert problem_samples(run, run.problems[15])[1][0]["outcome"] == "failed"
    run, status = take(lambda call: boxed(7), problems=20, samples=1)
    assert (status, run.totals.outcomes) == (0, {"correct": 20})
    assert [row["response"] for row in run.samples(text=True)] == [boxed(7)] * 20
    assert read_transcript(run, "p15", 0).steps[-2].kind == "user"


def test_a_leaked_call_is_replaced_only_by_an_attempt_that_calls_too(take):
    openings = count()

    def script(call):
        if call.turn:
            return boxed(7)
        return [Reply(tool_calls=[("think", {"thought": "7"})]), Reply(CALL), Reply(boxed(8))][
            next(openings) % 3
        ]

    run, status = take(script, "--tools", "think", "--concurrency", 1, problems=3, samples=1)
    assert (status, run.totals.outcomes) == (0, {"correct": 2, "wrong": 1})


def test_a_fallback_models_replies_are_not_samples_of_this_one(take):
    def script(call):
        name = ["m", "backup", "org/M-2026-01-05"][call.number % 3]
        return Reply(boxed(8 if name == "backup" else 7), model=name)

    run, status = take(script)
    assert (status, run.totals.outcomes, kinds(run)) == (0, {"correct": 40}, ["model_name_changed"])
    assert set(run.totals.served.models) == {"m", "backup", "org/M-2026-01-05"}


def test_two_strange_names_give_no_score_and_spellings_no_caveat(take):
    run, status = take(lambda call: Reply(boxed(7), model=["x-1", "y-2"][call.number % 2]))
    assert (status, run.totals.avg_bounds) == (3, [0, 1])
    run, status = take(
        lambda call: Reply(boxed(7), model=["org/X-1", "x-1:latest"][call.number % 2]), name="b"
    )
    assert (status, kinds(run)) == (0, [])


def test_copies_from_a_cache_count_once(take, server):
    run, status = take(lambda c: f"{question(c)}. {long_reply(7).text}", "--temperature", 0.7, samples=16)
    assert (status, run.totals.outcomes["correct"], run.totals.intervals) == (3, 10, {})
    assert server.call_count <= 10 + 18


@pytest.mark.parametrize(("sentences", "calls"), [(3, 40), (20, 49)])
def test_a_rare_copy_is_drawn_again_if_it_is_too_long_for_chance(sentences, calls, take, server):
    def script(call):
        return f"{question(call) if call.number < 19 else call.number}. {WORKING * sentences}{boxed(7)}"

    assert (take(script, "--temperature", 0.7)[1], server.call_count) == (0, calls)


@pytest.mark.parametrize("baseline", ["history", "previous"])
def test_last_nights_replies_do_not_pass_the_gate(baseline, take, tmp_path):
    flags = ("--temperature", 0.7, "--baseline", baseline, "--margin", 0.9)
    for name, salt, status in (("1", "a", 0), ("2", "b", 0), ("3", "b", 3)):
        script = lambda c, salt=salt: f"{salt}{question(c)}. {long_reply(7).text}"  # noqa: E731
        assert take(script, *flags, samples=1, name=f"runs/{name}")[1] == status
    assert read_json(tmp_path / "runs/3/gate.json")["verdict"] == "incomplete"


def test_continuing_draws_every_one_of_last_nights_replies_again(take):
    def night(name, salt, answer):
        flags = ("--temperature", 0.7, "--baseline", "previous")
        script = lambda c: f"{salt}{question(c)}. {long_reply(answer).text}"  # noqa: E731
        return take(script, *flags, problems=100, samples=1, name=f"runs/{name}")

    assert [night(name, "a", 7)[1] for name in "1222"] == [0, 3, 3, 3]
    run, status = night("2", "b", 8)
    assert (status, run.totals.outcomes) == (1, {"wrong": 100})


@pytest.mark.parametrize(
    "spoiled",
    [
        Reply(boxed(8), input_tokens=1),
        Reply(boxed(8), model="backup"),
        Reply("Error: upstream request timed out"),
        Reply(CALL),
    ],
    ids=["dropped", "fallback", "notice", "leak"],
)
def test_a_fault_in_a_later_turn_is_not_mended_by_attempts_that_never_get_there(spoiled, take):
    openings = count()

    def script(call):
        thought = Reply(tool_calls=[("think", {"thought": WORKING * 30})])
        return spoiled if call.turn else thought if next(openings) % 3 == 0 else boxed(8)

    for _ in range(3):
        run, status = take(script, "--tools", "think", "--max-attempts", 3, problems=3, samples=2)
    assert (status, run.totals.outcomes) == (3, {"wrong": 4, "failed": 2})


def test_a_template_that_leaves_earlier_thinking_out_drops_no_context(take):
    def script(call):
        first = Reply(
            f"<think>{WORKING * 60}</think>", tool_calls=[("think", {"thought": "7"})], input_tokens=220
        )
        return Reply(boxed(7), input_tokens=250) if call.turn else first

    run, status = take(script, "--tools", "think", problems=1, samples=1)
    assert (status, kinds(run)) == (0, [])


def test_a_solver_asks_again_after_a_notice(server, tmp_path):
    server.script = lambda call: "Usage limit reached. Try again in 4 hours."
    agent = runner.Agent("compatible/m", base_url=server.base_url(), samples=2, verify=False)
    with agent.solver(run_dir=tmp_path / "run") as solver:
        assert "notice" in solver.solve("What is it?").reason
        server.script = lambda call: boxed(7)
        assert solver.solve("What is it?").votes == {7: 2}


@pytest.mark.parametrize("stopping", [("--stop-at", 4), ("--stop-confidence", 0.9)])
@pytest.mark.parametrize("mended", [False, True])
def test_early_stop_waits_for_votes_that_the_host_holds_up(stopping, mended, take, tmp_path, monkeypatch):
    # On a busy machine a 504 may take long enough to pass for a reply that was cut.
    monkeypatch.setattr("runner.core.records.SHORTEST_GATEWAY_LIMIT", 600)
    tries = Counter()

    def has_seen_earlier_faults(call):
        seen = {(record["problem"], record["sample"]) for record in journal(tmp_path / "run", "released")}
        return all((f"p{question(call)}", seed) in seen for seed in range(call.seed) if seed % 3)

    async def script(call):
        tries[question(call), call.seed] += 1
        if call.seed % 3 == 0:
            while not has_seen_earlier_faults(call):
                await anyio.sleep(0.02)
            return boxed(8)
        return boxed(7) if mended and tries[question(call), call.seed] > 1 else Fault(504, retry_after=0.05)

    flags = ("--seed", 0, "--max-attempts", 2, "--concurrency", 16)
    run, status = take(script, *stopping, *flags, problems=2, samples=16)
    assert (status, run.totals.bounds) == ((0, [1, 1]) if mended else (3, [0, 1]))


def test_a_failure_that_could_not_change_the_vote_is_skipped(take):
    script = lambda call: Fault(400, message="no") if call.seed == 0 else boxed(7)  # noqa: E731
    run, status = take(script, "--stop-at", 4, "--seed", 0, problems=2, samples=16)
    assert (status, run.totals.passed, kinds(run)) == (0, 2, [])


def test_a_run_of_an_earlier_release_is_judged_when_read_and_still_reproduces(tmp_path):
    def records(problem, sample):
        if sample < 4:
            return [boxed_reply(8)]
        return [Failed(**NOBODY, error="HTTP 504"), Skipped(**NOBODY, reason="early stop")]

    folder = store_run(tmp_path, HUNDRED[:2], records, samples=16, stop_at=4)
    lock = read_json(folder / "lock.json") | {"format": 2, "versions": {"grader": "2"}}
    (folder / "lock.json").write_text(json.dumps(lock))
    then = runner.runs.run.Run(folder, judges_host=False).results.to_dict() | {"format": 2}
    added = ("avg_bounds", "mean_output_tokens", "truncated_share", "served")
    (folder / "results.json").write_text(json.dumps({k: v for k, v in then.items() if k not in added}))
    assert (then["complete"], runner.open_run(folder).summary.bounds) == (True, [0, 1])
    found = audit(folder)
    assert (found.faults, "today's rules fail 24 samples" in " ".join(found.notes)) == ([], True)
