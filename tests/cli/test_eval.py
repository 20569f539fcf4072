import json
import random
import resource
import shutil
import signal

import pytest

from runner.core.errors import InputError
from testkit.commands import (
    aimo,
    aimo_here,
    journal,
    kill,
    model_flags,
    question,
    read_json,
    start_aimo,
    wait_until,
    write_problems,
)
from testkit.library import boxed
from testkit.loopback import Fault, Reply, default_script


@pytest.fixture
def flags(server, tmp_path):
    write_problems(tmp_path / "set.jsonl", range(1, 6))
    return ["eval", *model_flags(server), "--dataset", "set.jsonl", "--no-verify"]


def by_seed(call):
    return boxed(random.Random(f"{question(call)} {call.seed}").randint(1, 5))


def test_the_documented_command_needs_only_aimo_model(tmp_path):
    command = ["eval", "--benchmark", "aimo", "--dataset", "./aimo.jsonl", "--output", "results.json"]
    write_problems(tmp_path / "aimo.jsonl", [25, 70])
    (tmp_path / "replies.jsonl").write_text(json.dumps({"problem_id": "p0", "response": "ANSWER: 1025"}))
    assert "AIMO_MODEL" in aimo(*command, cwd=tmp_path, expect=2).stderr
    assert not (tmp_path / "runs").exists()
    done = aimo_here(
        *command, "--submission", "s.csv", cwd=tmp_path, env={"AIMO_MODEL": "replay/replies.jsonl"}, expect=3
    )
    assert "INCOMPLETE: between 50.0% and 100.0%" in done.stdout
    assert "1 sample right only after reduction" in done.stdout
    (folder,) = (tmp_path / "runs").iterdir()
    assert folder.name in done.stderr
    assert (tmp_path / "results.json").read_bytes() == (folder / "results.json").read_bytes()
    assert read_json(folder / "results.json")["outcomes"] == {"correct": 1, "failed": 1}
    assert (tmp_path / "s.csv").read_text().split() == ["id,answer", "p0,25", "p1,0"]


def test_kills_lose_nothing_and_repeat_no_journalled_sample(server, flags, tmp_path):
    server.script = by_seed
    flags += ["--samples", 30, "--seed", 0, "--concurrency", 8]
    aimo_here(*flags, "--run-dir", "clean", cwd=tmp_path)
    for kills_left in (2, 1, 0):
        kept = {(int(r["problem"][1:]), r["sample"]) for r in journal(tmp_path / "run", "reply")}
        server.calls.clear()
        if kills_left:
            server.script = lambda call: by_seed(call) if len(server.calls) < 45 else Fault("stall")
            process = start_aimo(*flags, "--run-dir", "run", cwd=tmp_path)
            wait_until(lambda: len(server.calls) > 30)
            kill(process)
            wait_until(lambda: server.in_flight == 0)
            assert len(journal(tmp_path / "run", "reply")) >= len(kept) + len(server.calls) - 8
            with (tmp_path / "run" / "journal.jsonl").open("a") as file:
                file.write('{"crc":"0123')
        else:
            server.script = by_seed
            aimo_here("eval", "--run-dir", "run", cwd=tmp_path)
        assert not kept & {(question(call), call.seed) for call in server.calls}
    assert (tmp_path / "run/results.json").read_bytes() == (tmp_path / "clean/results.json").read_bytes()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_with_results_and_resume_finds_the_run(stop, server, flags, tmp_path):
    server.script = lambda call: default_script(call) if call.number < 2 else Fault("stall")
    process = start_aimo(*flags, "--concurrency", 1, cwd=tmp_path)
    wait_until(lambda: server.call_count == 3)
    (folder,) = (tmp_path / "runs").iterdir()
    assert "in use" in aimo(*flags, "--run-dir", folder, cwd=tmp_path, expect=2).stderr
    process.send_signal(stop)
    output, errors = process.communicate(timeout=60)
    assert (process.returncode, "Traceback" in errors) == (130, False)
    assert "2 correct, 3 pending" in output
    server.script = default_script
    aimo_here(*flags, "--resume", cwd=tmp_path)
    assert (read_json(folder / "results.json")["passed"], server.call_count) == (5, 6)


def test_a_check_that_a_kill_cut_short_is_run_again_with_no_request(server, flags, tmp_path):
    server.script = lambda call: "```python\nimport time\ntime.sleep(1)\nprint(False)\n```\n" + boxed(1)
    flags += ["--verify", "--limit", 1, "--run-dir", "run"]
    process = start_aimo(*flags, cwd=tmp_path)
    wait_until(lambda: journal(tmp_path / "run", "reply"))
    kill(process)
    assert "1 failed (1 with a correct answer)" in aimo_here(*flags, cwd=tmp_path).stdout
    assert server.call_count == 1


def test_a_full_disk_stops_the_spending_and_the_run_continues(server, flags, tmp_path):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    flags += ["--samples", 20, "--concurrency", 4, "--run-dir", "run"]
    assert "cannot write" in aimo(*flags, cwd=tmp_path, expect=3, preexec_fn=small_disk).stderr
    assert server.call_count <= len(journal(tmp_path / "run", "reply")) + 4
    assert "100 correct" in aimo_here(*flags, cwd=tmp_path).stdout


def test_what_may_and_may_not_change_when_a_run_continues(server, flags, tmp_path):
    flags += ["--run-dir", "run"]
    aimo_here(*flags, "--samples", 2, cwd=tmp_path)
    moved = ["--base-url", server.base_url("openai")]
    for change, named in [
        (["--temperature", 1], "temperature was unset"),
        (moved, "--server-moved"),
        (["--limit", 2], "limit"),
    ]:
        with pytest.raises(InputError, match=named):
            aimo_here(*flags, "--samples", 2, *change, cwd=tmp_path)
    rows = (tmp_path / "set.jsonl").read_text().replace('"answer": 5', '"answer": "006"').splitlines()
    (tmp_path / "set.jsonl").write_text("\n".join(reversed(rows)))
    aimo_here(*flags, "--samples", 3, *moved, "--server-moved", "--concurrency", 2, cwd=tmp_path)
    results = read_json(tmp_path / "run/results.json")
    assert (server.call_count, results["passed"], results["results"][0]["expected"]) == (15, 4, 6)


def test_the_cap_holds_across_a_kill(server, flags, tmp_path):
    flags += ["--samples", 200, "--concurrency", 256, "--max-cost", 1, "--run-dir", "run"]
    flags += ["--max-tokens", 1000, "--input-price", 0, "--output-price", 3]
    full_length = Reply(boxed(1), output_tokens=1000)
    server.script = lambda call: full_length if call.number < 20 else Fault("stall")
    process = start_aimo(*flags, cwd=tmp_path)
    wait_until(lambda: server.call_count == 276)
    kill(process)
    server.script = lambda call: full_length
    assert "cost cap" in aimo_here(*flags, cwd=tmp_path, expect=3).stderr
    assert server.call_count == 333  # at $0.003 each


def test_an_echoed_key_reaches_no_file_or_message(server, flags, tmp_path):
    key = "sk-test-abcdef0123456789"
    (tmp_path / ".env").write_text(f"MY_KEY={key}")
    replies = [f"Your key is {key}. {boxed(1)}", Fault("echo_key", status=500), Fault("echo_key")]
    server.script = lambda call: replies[min(call.number, 2)]
    flags += ["--api-key-env", "MY_KEY", "--headers", '{"X-Org": "${MY_KEY}"}', "--concurrency", 1]
    runs = [
        aimo(*flags, "--dry-run", cwd=tmp_path),
        aimo(*flags, "--max-attempts", 1, cwd=tmp_path, expect=2),
    ]
    assert server.calls[0].headers["x-org"] == key
    files = [path.read_text() for path in (tmp_path / "runs").glob("*/*")]
    assert len(files) >= 5
    assert not any(key in text for text in [*files, *(run.stdout + run.stderr for run in runs)])


def test_a_dry_run_sends_and_writes_nothing(server, flags, tmp_path):
    prices = ["--max-tokens", 1000, "--input-price", 0, "--output-price", 100]
    output = aimo_here(*flags, "--samples", 4, *prices, "--dry-run", cwd=tmp_path).stdout
    assert "20 requests before retries; cost ceiling $2.00" in output
    assert "Question 0" in output
    assert (server.call_count, (tmp_path / "runs").exists()) == (0, False)


def test_failing_on_a_change_is_said_to_need_a_baseline(flags, tmp_path):
    log = aimo_here(*flags, "--fail-on-change", "--dry-run", cwd=tmp_path).stderr
    assert "without a baseline, so fail_on_change can have no effect" in log


def test_a_server_cannot_put_control_codes_on_the_terminal(server, flags, tmp_path):
    server.script = lambda call: Fault(401, message="\x1b[2J\x9b0m gone")
    done = aimo(*flags, "--label", "\x1b]0;x\x07", cwd=tmp_path, expect=2)
    assert "gone" in done.stderr
    assert not {"\x1b", "\x9b", "\x07"} & set(done.stdout + done.stderr)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--sampels", 2], "did you mean --samples"),
        (["--samples", "many"], "--samples: samples = 'many' is not valid"),
        (["--output", "set.jsonl"], "would be overwritten"),
        (["--max-cost", 1], "--input-price"),
        (["--baseline", "nowhere"], "does not exist"),
    ],
)
def test_bad_input_is_refused_before_any_request(more, message, server, flags, tmp_path):
    with pytest.raises(InputError, match=message):
        aimo_here(*flags, *more, cwd=tmp_path)
    assert server.call_count == 0


def test_a_lock_runs_the_same_config_elsewhere(server, flags, tmp_path):
    server.script = by_seed
    aimo_here(
        *flags, "--samples", 2, "--seed", 3, "--system", "Be brief.", "--run-dir", "first", cwd=tmp_path
    )
    elsewhere = tmp_path / "elsewhere"
    shutil.copytree(tmp_path / "first", elsewhere / "copy")
    aimo_here("eval", "copy/lock.json", "--output", "again.json", cwd=elsewhere)
    assert (elsewhere / "again.json").read_bytes() == (tmp_path / "first/results.json").read_bytes()
    bodies = [json.dumps(call.body) for call in server.calls]
    assert sorted(bodies[:10]) == sorted(bodies[10:])


def test_baseline_previous_gates_against_the_last_complete_run(server, flags, tmp_path):
    flags += ["--samples", 16, "--baseline", "previous"]
    assert "not gated" in aimo_here(*flags, cwd=tmp_path).stderr
    assert aimo_here(*flags, cwd=tmp_path).stdout.count("pass: ") == 1
    server.script = lambda call: boxed(1)
    assert aimo_here(*flags, cwd=tmp_path, expect=1).stdout.count("regression") == 1


def test_a_lock_does_not_carry_its_address_to_another_provider_and_its_limit_can_grow(
    server, flags, tmp_path
):
    aimo_here(*flags, "--limit", 2, "--run-dir", "run", cwd=tmp_path)
    plan = aimo_here("eval", "run/lock.json", "--model", "deepseek/x", "--dry-run", cwd=tmp_path).stdout
    assert str(server.port) not in plan
    assert "4/4" in aimo_here("eval", "--run-dir", "run", "--limit", 4, cwd=tmp_path).stdout
    assert server.call_count == 4


def test_flags_win_over_a_configs_other_spelling(server, flags, tmp_path):
    (tmp_path / "c.toml").write_text("prompt = 'Old {problem}'\nstop_at = 1\nsamples = 2")
    (tmp_path / "new.txt").write_text("New {problem}")
    assert (
        "10 correct"
        in aimo_here(*flags, "c.toml", "--no-early-stop", "--prompt-file", "new.txt", cwd=tmp_path).stdout
    )
    assert server.calls[0].prompt.startswith("New")


def test_a_low_open_file_limit_is_raised_or_explained(server, flags, tmp_path, monkeypatch):
    def limited():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 128))

    server.script = lambda call: Reply(boxed(1), delay=0.1)
    flags += ["--samples", 30, "--max-attempts", 1]
    assert "limit of 128 holds concurrency" in aimo(*flags, cwd=tmp_path, preexec_fn=limited).stderr
    monkeypatch.setattr("runner.actions.quotas.ensure_open_files", lambda needed: 128)
    with pytest.raises(InputError, match="hard limit is 128"):
        aimo_here(*flags, "--concurrency", 200, cwd=tmp_path)
