"""From journals to what `compare`, a leaderboard and a summary say of a model's behaviour."""

import json
import random

import msgspec
import pytest
from msgspec.structs import replace

from runner.comparison.board import make_board
from runner.comparison.pair import compare_runs
from runner.config.validate import checked_values
from runner.core.model_names import may_answer_as
from runner.core.records import Completion, Problem, ToolCall, ToolResult, Usage
from runner.core.results import Behaviour, Change
from runner.planning.invocation import configured
from runner.planning.plan import make_plan
from runner.reports.comparison import comparison_text
from runner.reports.leaderboard import board_json, board_text
from runner.reports.summary import summary
from runner.runs.caveats.manners import ends_in_loop
from runner.runs.entries import EARLY_STOP, Skipped, ToolsRan
from runner.runs.gate_file import CellVerdict, Gate
from runner.runs.lock import Gating, Reference
from runner.runs.signature import signature_of
from testkit.journals import NOBODY, boxed, make_run, reply

PROBLEMS = [Problem(f"p{n}", f"Question {n}", (1,)) for n in range(12)]
WORKING = " ".join(f"Case {n} leaves {n**3 % 997} of {random.Random(n).random():.4f}." for n in range(300))
LOOP = WORKING + " Wait, let me check that again." * 40


def host(factor=1.0, prompt=20, right=1.0, cost=0.01, **said):
    rng = random.Random(repr((factor, prompt, cost, said)))

    def records(problem, sample):
        tokens = round(factor * (1000 + 200 * int(problem.id[1:])) * rng.lognormvariate(0, 0.15))
        record = boxed(int(sample < 4 * right), cost=cost)
        return [replace(record, completion=replace(record.completion, usage=Usage(prompt, tokens), **said))]

    return records


@pytest.fixture
def run(tmp_path):
    def make(label, records, model="compatible/qwen3-8b", **settings):
        settings = {"samples": 4, "base_url": f"http://{label}/v1", "temperature": 0.3} | settings
        return make_run(tmp_path / label, PROBLEMS, records, label=label, model=model, **settings)

    return make


def flat(text):
    return " ".join(text.split())


def verdicts(board):
    return {line.label: line.behaviour and line.behaviour.verdict for line in board.cells}


def kinds(board):
    return {line.label: [caveat.kind for caveat in line.caveats] for line in board.cells if line.caveats}


def test_changed_is_kept_apart_from_worse(run):
    base = run("a", host(reasoning="Hm.", fingerprint="b1"))
    comparison = compare_runs(base, run("b", host(0.2, prompt=24, fingerprint="b2")), 0.3)
    assert (comparison.verdict, comparison.behaviour.verdict) == ("pass", "changed")
    for words in ("% shorter, and thinking is gone", "prompt has 4 more tokens", "changed from b1 to b2"):
        assert words in flat(comparison_text(comparison))
    worse = compare_runs(base, run("c", host(right=0.25)), 0.05)
    assert (worse.verdict, worse.behaviour.verdict) == ("regression", "same")


def test_another_copy_of_the_problems_is_compared_by_length_alone(run, tmp_path):
    def on(name, wording, records):
        problems = [replace(p, text=wording.format(p.id[1:])) for p in PROBLEMS]
        return make_run(tmp_path / name, problems, records, samples=4)

    base = on("a", "Find the least prime above ${}$.", host())
    new = on("b", r"Find the least prime above \({}\).", host(prompt=22))
    assert compare_runs(base, new, 0.05).behaviour.verdict == "same"


def test_a_loop_is_named_and_gets_no_advice_to_raise_the_cap(run):
    sound = host()
    looping = run(
        "b", lambda p, s: sound(p, s) if s else [reply(LOOP, "length", tokens=9000)], max_tokens=9000
    )
    assert "12 of 12 ended in a loop" in flat(summary(looping))
    assert "--max-tokens" not in summary(looping)
    behaviour = compare_runs(run("a", host(), max_tokens=9000), looping, 0.05).behaviour
    assert Change("loops", "25% of replies loop, against 0%") in behaviour.changes


def test_what_counts_as_a_loop():
    counting = "".join(f"So we go round again, as we did the time before, for step {n}. " for n in range(99))
    for text, loops in {
        WORKING: False,
        "": False,
        "0" * 99: False,
        LOOP: True,
        WORKING[:900] * 4: True,
    }.items():
        assert ends_in_loop(Completion(text, "length")) is loops
    assert ends_in_loop(Completion("", "length", reasoning=counting))


def test_the_odd_one_out_is_named_and_not_recommended(run):
    honest = [run(name, host(prompt=20 + n, right=0.5, cost=0.01 * (n + 1))) for n, name in enumerate("abc")]
    board = make_board([*honest, run("odd", host(0.6, cost=0.001)), run("other", host(3, right=0), "vllm/x")])
    assert verdicts(board) == {"a": "same", "b": "same", "c": "same", "odd": "changed", "other": None}
    assert kinds(board) == {"odd": ["odd_one_out"]}
    advice = board.datasets["set.jsonl"].recommendation
    assert (advice.best, advice.candidates, advice.cheapest.label) == ("a", ["a", "b", "c"], "a")
    assert "odd: odd one out: it does not behave like a, b and c: replies are" in flat(board_text(board))
    stored = json.loads(board_json(board))["cells"][0]["behaviour"]
    assert (stored["against"], stored["length_ratio"]) == ("a, b and c", pytest.approx(0.6, abs=0.05))


@pytest.mark.parametrize("other", ["qwen3-4b", "s3://bucket/qwen3-4b"])
def test_a_host_that_answers_as_another_model_is_the_odd_one_out(run, other):
    names = {"a": "Qwen/Qwen3-8B", "b": "/models/weights.gguf", "c": "qwen3-8b-fp8", "odd": other}
    board = make_board([run(label, host(model=name)) for label, name in names.items()])
    assert kinds(board) == {"odd": ["model_name_changed", "odd_one_out"]}


@pytest.mark.parametrize("others", [["odd"], ["odd", "also"]])
def test_a_host_that_answers_as_another_model_has_no_vote_unless_all_do(run, others):
    odd = [run(name, host(model="qwen3-4b", cost=len(name) / 1e4)) for name in others]
    board = make_board([*odd, run("a", host(model="qwen3-8b"))])
    assert kinds(board) == {name: ["model_name_changed", "odd_one_out"] for name in others}
    assert board.datasets["set.jsonl"].recommendation.cheapest.label == "a"
    alike = make_board([*odd, run("b", host(model="qwen3-4b"))])
    assert set(verdicts(alike).values()) == {"same"}


def test_a_host_that_only_the_rest_together_show_up_does_not_stand_for_the_model(run):
    runs = [run(name, host(0.84 if name == "x" else 1, cost=ord(name)), samples=2) for name in "abcdx"]
    assert sum(compare_runs(one, runs[-1], 0.05).behaviour.verdict == "same" for one in runs[:-1]) >= 2
    board = make_board(runs)
    assert kinds(board) == {"x": ["odd_one_out"]}
    assert not any("x" in line.behaviour.against for line in board.cells)


def test_with_no_majority_none_is_blamed(run):
    board = make_board([run(name, host(1 if name in "ab" else 2, cost=ord(name))) for name in "abcd"])
    assert (set(verdicts(board).values()), kinds(board)) == ({"unknown"}, {})
    assert "with no majority: a and b agree; c and d agree." in flat(board_text(board))


def test_a_common_reference_outranks_the_majority(run):
    def gated(label, factor, verdict, signature, *edits):
        one, changes = run(label, host(factor)), (Change("length", "replies are longer"),)
        reference = Reference("x", {"p": (4, 4)}, edited=edits, signature=signature)
        gating = Gating(baseline="x", until=None, most_samples=4, reference=reference)
        behaviour = Behaviour(verdict, "x", factor, changes if verdict == "changed" else ())
        cell = CellVerdict(label=label, dataset="", verdict="pass", samples=4, behaviour=behaviour)
        one.lock, one.gate = (
            replace(one.lock, gating=gating),
            Gate(verdict="pass", margin=0.05, cells=(cell,)),
        )
        return one

    common, own = (signature_of(run("past", host(cost=cost))) for cost in (1, 2))
    two = [gated(label, 2, "changed", common) for label in "ab"]
    assert [*kinds(make_board([*two, gated("c", 1, "same", common)]))] == ["a", "b"]
    assert [*kinds(make_board([*two, gated("d", 1, "same", own)]))] == [
        "d"
    ]  # its own past, at the same score
    for unfit in ([replace(common, asked="llama70b")], [common, "thinking"]):
        assert kinds(make_board([gated(label, 2, "changed", *unfit) for label in "ab"])) == {}


@pytest.mark.parametrize(
    ("label", "said", "settings"),
    [
        ("step-900", {}, {}),
        ("c", {"model": "/run/checkpoint-900/qwen3-8b"}, {}),
        ("c", {}, {"top_p": 0.5}),
        ("c", {}, {"extra_body": {"chat_template_kwargs": {"enable_thinking": False}}}),
    ],
)
def test_a_cell_that_the_user_set_apart_is_no_odd_one_out(run, label, said, settings):
    two = [run("a", host()), run("b", host(cost=1), extra_body={"service_tier": "flex"})]
    board = make_board([*two, run(label, host(0.3, **said), **settings)])
    assert (verdicts(board), kinds(board)) == ({"a": "same", "b": "same", label: None}, {})


def test_a_checkpoint_that_only_its_serve_command_names_is_no_odd_one_out(run):
    flags = {"model": "vllm/qwen3-8b", "serve": "true run/epoch_3 --port {port}", "dataset": "builtin"}
    planned, late = make_plan(*configured(None, checked_values(flags, "flags"))).lock, run("c", host(0.3))
    late.lock = replace(late.lock, served_steps=planned.served_steps)
    board = make_board([run("a", host()), run("b", host(cost=1)), late])
    assert verdicts(board) == {"a": "same", "b": "same", "c": None}


@pytest.mark.parametrize(
    "name",
    [
        "/opt/ml/model",
        "/repository",
        "default_model",
        "weights.gguf",
        "s3://bucket/Qwen3-8B",
        "/hub/snapshots/" + "9c925d64" * 5,
        "Qwen_Qwen3-8B.Q8_0.gguf",
        "/m/Qwen3-8B-UD-Q4_K_XL-00001-of-00002.gguf",
    ],
)
def test_a_path_or_a_placeholder_is_no_other_model(run, name):
    base, new = run("a", host(model="qwen3-8b-mlx-4bit")), run("b", host(model=name))
    assert (compare_runs(base, new, 0.05).behaviour.changes, new.totals.caveats) == ((), [])


def test_a_cap_on_each_turn_is_no_cap_on_an_attempt(run):
    def in_turns(name, cap, is_cut=lambda sample: False):
        def records(problem, sample):
            if is_cut(sample):
                return [reply("So", "length", tokens=cap)]
            first = replace(reply("Let me run it.", tokens=900), ending=None, reading=None)
            ran = ToolsRan(**NOBODY, turn=0, results=(ToolResult(ToolCall("1", "python", "{}"), "1"),))
            return [first, ran, boxed(1, tokens=800 + sample, turn=1)]

        return run(name, records, max_tokens=cap)

    base = in_turns("a", 8000)
    assert compare_runs(base, in_turns("b", 1000), 0.05).behaviour == Behaviour("same", "a", 1.0)
    assert compare_runs(base, in_turns("c", 950, lambda s: s < 2), 0.05).behaviour.verdict == "unknown"


@pytest.mark.parametrize(
    "models",
    [
        ("vllm/run/step-1000", "vllm/run/step-2000"),
        ("vllm//runs/1/final", "sglang//runs/2/final"),
        ("vllm/Qwen/Qwen2.5-7B", "vllm/Qwen/Qwen2.5-7B-Instruct"),
        ("openai/gpt-4o-2024-05-13", "openrouter/openai/gpt-4o-2024-08-06"),
    ],
)
def test_models_that_are_meant_to_differ_have_no_peer(run, models):
    board = make_board([run("a", host(), models[0]), run("b", host(0.3), models[1])])
    assert (verdicts(board), kinds(board)) == ({"a": None, "b": None}, {})


def test_an_effort_that_changes_nothing_is_named(run):
    def ladder(name, factor):
        levels = {"low": host(reasoning="Hm."), "high": host(factor, prompt=21, reasoning="Hm.")}
        return [run(name + level, own, thinking=level, base_url=None) for level, own in levels.items()]

    assert kinds(make_board(ladder("deaf-", 1))) == {"deaf-high": ["effort_ignored"]}
    assert kinds(make_board(ladder("sound-", 2))) == {}


@pytest.mark.parametrize(
    ("thinking", "record", "is_named"),
    [
        ("high", boxed(1, tokens=9), True),
        ("none", boxed(1, tokens=9), False),
        ("high", boxed(1, tokens=9, reasoning="Hm."), False),
        ("high", reply("Hm.</think> 1", tokens=9), False),
        ("high", boxed(1, tokens=900), False),
        ("high", reply("Let me", "length", tokens=2), False),
    ],
)
def test_thinking_that_was_asked_for_and_not_shown(run, thinking, record, is_named):
    caveats = run("a", lambda *_: [record], thinking=thinking, samples=1).totals.caveats
    assert [caveat.kind for caveat in caveats] == ["effort_ignored"] * is_named


@pytest.mark.parametrize(
    ("asked", "reported", "is_honest"),
    [
        ("openrouter/anthropic/claude-haiku-4.5", "anthropic/claude-4.5-haiku-20251001", True),
        ("anthropic/claude-sonnet-4-0", "claude-sonnet-4-20250514", True),
        ("ollama/qwen3", "qwen3:8b", True),
        ("deepseek/deepseek-chat", "deepseek-v4", True),
        ("openrouter/auto", "kimi", True),
        ("groq/openai/gpt-oss-120b", "gpt-oss-20b", False),
        ("openai/gpt-4o", "gpt-4o-mini", False),
        ("vllm/llama-3-8b", "llama-3.1-8b", False),
        ("openai/gpt-4o-2024-05-13", "gpt-4o-2024-08-06", False),
        ("mistral/mistral-large", "mistral-small", False),
    ],
)
def test_an_alias_is_told_from_another_model(asked, reported, is_honest):
    assert may_answer_as(asked, reported) is is_honest


def test_early_stop_does_not_make_replies_look_shorter(run):
    def stopped(problem, sample):
        is_cancelled = sample and (int(problem.id[1:]) + sample) % 2
        slow = [Skipped(**NOBODY, reason=EARLY_STOP)]
        return slow if is_cancelled else [boxed(1, tokens=100 if sample else 900)]

    signature = signature_of(run("a", stopped, stop_at=2))
    assert {(replies.count, replies.tokens) for replies in signature.problems.values()} == {(1, 900)}


def test_repeated_replies_count_once(run):
    signature = signature_of(run("a", lambda *_: [boxed(1, reasoning=WORKING[:300], tokens=99)]))
    assert {replies.count for replies in signature.problems.values()} == {1}


def test_a_servers_own_limit_is_allowed_for(run):
    def limited(problem, sample, sound=host(cost=1)):  # noqa: B008
        records = sound(problem, sample)
        return [reply("So", "length", tokens=2000)] if records[0].completion.usage.output > 2000 else records

    assert compare_runs(run("a", host()), run("b", limited), 0.05).behaviour.verdict == "same"


def test_a_signature_holds_no_text_path_or_address(run):
    said = {"model": "/home/ann/qwen3-8b.gguf", "upstream": "10.1.2.3:8000", "fingerprint": "\x1b[2Jb1"}
    stored = msgspec.json.encode(signature_of(run("a", host(**said), base_url="http://gpu.corp.example/v1")))
    assert b'"qwen3-8b.gguf"' in stored
    assert not any(private in stored for private in (b"ann", b"10.1.2", b"2Jb1", b"corp", b"Question"))
