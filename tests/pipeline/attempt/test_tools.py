import pytest

from runner.config.settings import Settings
from runner.core.records import Completion, Prompt, ToolCall, ToolResult
from runner.pipeline.attempt.attempt import Attempt, Job
from runner.pipeline.attempt.toolbox import TurnLog
from testkit.commands import (
    aimo_here,
    journal,
    kill,
    model_flags,
    read_json,
    start_aimo,
    wait_until,
    write_problems,
)
from testkit.library import MODELS, boxed, harness, outcomes
from testkit.loopback import Fault, Reply

CHECK = "import math\nprint(math.factorial(6) == answer)"


def python(code):
    return Reply(tool_calls=[("python", {"code": code})])


@pytest.mark.parametrize("prefix", MODELS)
def test_a_model_sees_its_check_fail_and_corrects_itself(prefix, server, tmp_path, keys):
    def model(call):
        last = call.tool_results[-1] if call.tool_results else ""
        if last.startswith("passed"):
            return boxed(720)
        claim = 720 if last.startswith("failed") else 120
        return Reply(reasoning="Perhaps.", tool_calls=[("verify_answer", {"code": CHECK, "answer": claim})])

    server.script = model
    (sample,) = (
        harness(server, tmp_path, [720], prefix, tools=["verify_answer"], thinking="high")
        .run()
        .results[0]
        .samples
    )
    assert (sample.outcome, sample.check, server.call_count, server.invalid) == ("correct", "passed", 3, [])


def test_the_same_through_fenced_blocks(server, tmp_path):
    turns = {
        "Question": "```python\nx = 5\nx * 24\n```",
        "120": f"I get \\boxed{{120}}.\n```python\n# verify_answer: 120\n{CHECK}\n```",
        "failed": f"```python\n# verify_answer: 720\n{CHECK}\n```",
        "passed": boxed(720),
    }
    server.script = lambda call: next(reply for cue, reply in turns.items() if cue in call.prompt)
    results = harness(server, tmp_path, [720], tools=["python", "verify_answer"], tool_mode="fenced").run()
    assert (results.passed, results.results[0].samples[0].check, server.call_count) == (1, "passed", 4)
    assert not server.calls[0].tools
    assert "```python" in server.calls[0].system


def test_trouble_goes_back_as_text_and_state_survives_a_timeout(server, tmp_path):
    turns = [
        python("x = 41"),
        Reply(
            tool_calls=[
                ("python", "{not json"),
                ("shell", {}),
                ("python", {"code": 7}),
                ("think", {"thought": "hm"}),
            ]
        ),
        python("1 / 0"),
        python("x = 0\nwhile True: pass"),
        python("x + 1"),
        boxed(42),
    ]
    server.script = lambda call: turns[call.turn]
    assert harness(server, tmp_path, [42], tools=["python", "think"], check_timeout=1).run().passed == 1
    cues = [
        "no output",
        "not valid JSON",
        "no tool 'shell'",
        "'code'",
        "Noted",
        "ZeroDivisionError",
        "as they were",
        "42",
    ]
    for cue, result in zip(cues, server.calls[-1].tool_results, strict=True):
        assert cue in result


def test_running_out_of_turns_is_truncation(server, tmp_path):
    server.script = lambda call: Reply("Try 5.", tool_calls=[("think", {"thought": "more"})])
    assert outcomes(harness(server, tmp_path, [5], tools=["think"], max_turns=3).run()) == [["truncated"]]
    assert server.call_count == 3
    assert "final answer now" in server.calls[-1].tool_results[-1]


def test_a_killed_attempt_repeats_no_turn_and_gets_its_state_back(server, tmp_path):
    def model(call):
        if call.turn == 6:
            return boxed(call.tool_results[-1].strip())
        return python("total += 2\ntotal" if call.turn else "total = 2")

    write_problems(tmp_path / "set.jsonl", [12])
    flags = ["eval", *model_flags(server), "--dataset", "set.jsonl", "--tools", "python", "--run-dir", "run"]
    server.script = lambda call: Fault("stall") if call.turn == 4 else model(call)
    process = start_aimo(*flags, cwd=tmp_path)
    wait_until(lambda: server.call_count == 5)
    kill(process)
    server.script = model
    aimo_here(*flags, cwd=tmp_path)
    assert [call.turn for call in server.calls] == [*range(5), *range(4, 7)]
    assert read_json(tmp_path / "run" / "results.json")["passed"] == 1
    assert len(journal(tmp_path / "run", "reply")) == 7


@pytest.mark.parametrize(("lost", "messages"), [(None, 7), (2, 3), (3, 4)])
def test_turns_after_a_damaged_record_are_passed_over(lost, messages):
    def fresh():
        return Attempt(Job(0, "key", "p", "text", 0), Prompt("{problem}"), Settings(tools=("think",)))

    call, whole, entries = ToolCall("1", "think", "{}"), fresh(), []
    for _ in range(3):
        entries.append(whole.reply_entry(Completion("", "tool_calls", tool_calls=(call,)), None, 0))
        whole.absorb(entries[-1])
        entries.append(whole.tools_entry(TurnLog([ToolResult(call, "Noted.")])))
        whole.absorb(entries[-1])
    restored = fresh()
    for position, entry in enumerate(entries):
        if position != lost:
            restored.absorb(entry)
    assert restored.request().messages == whole.request().messages[:messages]
