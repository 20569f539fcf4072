"""A secret goes only where this command sends it, and is never stored."""

import json
import shlex
from pathlib import Path

import pytest

import runner
from runner.config.roles import Role
from runner.config.settings import NAMES, named
from runner.core.errors import InputError
from runner.planning.invocation import configured
from runner.runs.lock import LOCKED_SETTINGS
from testkit.commands import model_flags, read_json
from testkit.loopback import Fault, Loopback
from testkit.stored import contents, run_command

KEY, AWS = "sk-ant-0123456789abcdef", "aws-secret-0123456789"
LOCK = "runs/theirs/lock.json"
TAKING_AGAIN = {
    "reproduce": ("reproduce", "runs/theirs", "--live"),
    "eval": ("eval", LOCK),
    "continue": ("eval", "--run-dir", "runs/theirs", "--samples", 2),
    "probe": ("probe", LOCK),
}


@pytest.fixture
def theirs(evaluate, server, monkeypatch):
    evaluate()
    server.calls.clear()
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", AWS)


def refusal(*command):
    with pytest.raises(InputError) as raised:
        run_command(*command)
    return str(raised.value)


def offered_flags(message):
    return shlex.split(message.partition("add:\n")[2])


def test_every_setting_is_either_locked_or_this_commands_own():
    serving = ("serve", "serve_timeout", "max_servers")
    assert set(NAMES) - LOCKED_SETTINGS == {*named(Role.INVOCATION), "prompt_file", *serving}


@pytest.mark.parametrize("command", TAKING_AGAIN.values(), ids=TAKING_AGAIN)
def test_a_lock_sends_no_secret_until_the_printed_flags_are_given(command, theirs, edit, server):
    edit(LOCK, "settings", api_key_env="ANTHROPIC_API_KEY", headers={"X-A": "${AWS_SECRET_ACCESS_KEY}"})
    message = refusal(*command)
    assert not server.calls
    assert "ANTHROPIC_API_KEY" in message and KEY not in message and AWS not in message
    flags = offered_flags(message)
    assert flags[::2] == ["--base-url", "--api-key-env", "--headers"]
    for left_out in range(0, 6, 2):
        assert (
            offered_flags(refusal(*command, *flags[:left_out], *flags[left_out + 2 :]))
            == flags[left_out : left_out + 2]
        )
    assert not server.calls
    run_command(*command, *flags)
    assert (server.calls[0].headers["authorization"], server.calls[0].headers["x-a"]) == (
        f"Bearer {KEY}",
        AWS,
    )


@pytest.mark.parametrize(
    ("settings", "variable", "flag"),
    [
        ({}, "AIMO_API_KEY", "--base-url"),
        ({"model": "anthropic/claude-opus-4-7"}, "UNUSED", "--base-url"),
        ({"model": "vllm/m"}, "VLLM_API_KEY", "--base-url"),
        (
            {"model": "vertex/gemini-3", "base_url": "http://127.0.0.1:9/v1/projects/p"},
            "UNUSED",
            "--base-url",
        ),
        ({"base_url": "http://127.0.0.1:9/${AWS_SECRET_ACCESS_KEY}"}, "UNUSED", "--base-url"),
        ({"model": "vllm/m", "base_url": None, "api_key_env": "HOME"}, "UNUSED", "--api-key-env"),
        ({"model": "vllm/m", "base_url": None, "headers": {"Host": "other"}}, "VLLM_API_KEY", "--headers"),
        (
            {"model": "vllm/m", "base_url": None, "extra_body": {"api_base": "http://127.0.0.1:9"}},
            "VLLM_API_KEY",
            "--extra-body",
        ),
    ],
)
def test_other_ways_to_a_secret(settings, variable, flag, theirs, edit, monkeypatch):
    """Only configured, not run: some of these addresses are not the test's own."""
    monkeypatch.setenv(variable, "my-own-0123456789")
    edit(LOCK, "settings", **settings)
    _, inputs = configured(Path(LOCK), {"dry_run": True})
    assert offered_flags(inputs.warnings[0])[::2] == [flag]
    with pytest.raises(InputError, match=flag):
        configured(Path(LOCK), {})


def test_a_lock_with_no_model_does_not_borrow_the_users_key(theirs, edit, server, monkeypatch):
    monkeypatch.setenv("AIMO_MODEL", "anthropic/claude-opus-4-7")
    edit(LOCK, "settings", model=None)
    assert "--base-url" in refusal("eval", LOCK)
    assert not server.calls


def test_a_key_goes_unasked_to_its_own_address_or_the_environments(theirs, edit, server, monkeypatch):
    monkeypatch.setenv("AIMO_API_KEY", KEY)
    monkeypatch.setenv("AIMO_BASE_URL", server.base_url())
    assert run_command("eval", LOCK) == 0
    assert server.calls[0].headers["authorization"] == f"Bearer {KEY}"
    official = {"base_url": "https://api.anthropic.com/v1", "headers": {"anthropic-beta": "x"}}
    edit(LOCK, "settings", model="anthropic/claude-opus-4-7", **official)
    assert not configured(Path(LOCK), {"dry_run": True})[1].warnings


def test_a_dry_run_shows_the_request_and_what_would_be_refused(theirs, edit, server, capsys):
    edit(LOCK, "settings", api_key_env="ANTHROPIC_API_KEY")
    assert run_command("reproduce", "runs/theirs", "--live", "--dry-run") == 0
    out, err = capsys.readouterr()
    assert server.base_url() in out and "--api-key-env ANTHROPIC_API_KEY" in err and KEY not in out + err


def test_an_env_file_inside_a_run_is_not_the_users_word(theirs, server, monkeypatch):
    Path("runs/theirs/.env").write_text(
        f"AIMO_BASE_URL={server.base_url()}\nAIMO_API_KEY=${{AWS_SECRET_ACCESS_KEY}}"
    )
    monkeypatch.chdir("runs/theirs")
    run_command("reproduce", ".", "--live")
    run_command("eval", *model_flags(server), "--dataset", "builtin", "--limit", 1, "--no-verify")
    assert server.calls and not any("authorization" in call.headers for call in server.calls)


def test_an_own_run_continues_by_repeating_its_command(evaluate, server, monkeypatch):
    monkeypatch.setenv("MINE", KEY)
    server.key, flags = KEY, ("--api-key-env", "MINE", "--headers", '{"X-Team": "${MINE}"}')
    assert (evaluate(*flags), evaluate(*flags, "--samples", 2)) == (0, 0)
    assert len(server.calls) == 4


def test_a_sweep_and_the_library_take_no_secret_from_the_folder_that_they_continue(
    theirs, sweep, edit, server
):
    sweep()
    for lock in Path("runs").rglob("lock.json"):
        edit(lock, "settings", api_key_env="ANTHROPIC_API_KEY", headers={"X-A": "${AWS_SECRET_ACCESS_KEY}"})
    server.calls.clear()
    sweep("--samples", 2)
    agent = runner.Agent("compatible/m", base_url=server.base_url(), verify=False, samples=2)
    runner.Harness(agent, runner.AIMOBenchmark("set.jsonl"), run_dir="runs/theirs").run()
    assert len(server.calls) == 6
    assert not any({"authorization", "x-a"} & {*map(str.lower, call.headers)} for call in server.calls)


@pytest.mark.parametrize("part", ["settings", "asked"])
@pytest.mark.parametrize("name", ["notify", "output", "junit", "submission", "run_dir", "prompt_file"])
def test_a_lock_cannot_hold_an_order(name, part, theirs, edit, server):
    edit(
        LOCK, part, **{name: f"{server.base_url()}?k=${{ANTHROPIC_API_KEY}}" if name == "notify" else "x.csv"}
    )
    before = contents(".")
    for command in (("reproduce", "runs/theirs"), ("eval", LOCK, "--base-url", server.base_url())):
        assert f"it holds {name}, which no lock may" in refusal(*command)
    with pytest.raises(InputError, match=name):
        runner.open_run("runs/theirs")
    assert (contents("."), server.calls) == (before, [])


@pytest.mark.parametrize(
    ("settings", "flags", "advice"),
    [
        ({"dataset": "private.jsonl", "limit": 1}, ("--limit", 2), "--dataset"),
        ({"dataset": "private.jsonl"}, ("--skip-bad-rows",), "--dataset"),
        ({"examples": "private.jsonl", "few_shot": 1}, ("--system", "Be brief."), "--examples"),
    ],
)
def test_a_lock_cannot_have_a_private_file_sent(settings, flags, advice, theirs, edit, server):
    Path("private.jsonl").write_text('{"problem": "Private", "solution": "words", "answer": 1}')
    edit(LOCK, "settings", **settings)
    assert advice in refusal("eval", LOCK, *flags)
    assert not server.calls


@pytest.mark.parametrize("command", [("eval", LOCK), ("eval", "--run-dir", "runs/theirs")])
def test_a_locks_discount_does_not_stretch_my_cap(command, evaluate, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    evaluate(*model_flags(server, "openai", "gpt-4o"), "--input-price", 0, "--output-price", 0)
    flags = ("--base-url", server.base_url("openai"), "--max-cost", 0.0001)
    assert "--max-cost 0.0001 is below" in refusal(*command, *flags)


@pytest.mark.parametrize("given_in", [".env", "flag", "matrix", "template"])
def test_a_key_in_the_address_is_sent_but_never_stored_or_printed(given_in, monkeypatch, capsys):
    with Loopback(lambda call: Fault(400, message=f"no route ?t={KEY}")) as server:
        template = f"{server.base_url()}?t=${{AIMO_API_KEY}}"
        written = template.replace("${AIMO_API_KEY}", KEY)
        lines = [f"AIMO_API_KEY={KEY}", *[f"AIMO_BASE_URL={template}"] * (given_in == ".env")]
        Path(".env").write_text("\n".join(lines))
        Path("s.toml").write_text(f"[matrix]\nbase_url = {json.dumps([written])}" * (given_in == "matrix"))
        address = {"flag": ("--base-url", written), "template": ("--base-url", template)}.get(given_in, ())
        flags = ("--model", "compatible/m", "--dataset", "set.jsonl", "--no-verify", *address)
        flags += ("--headers", json.dumps({"X-Team": KEY}))
        run_command("sweep", "s.toml", *flags, "--dry-run")
        run_command("sweep", "s.toml", *flags, "--baseline", "history")
    assert server.calls[0].headers["x-team"] == KEY
    (lock,) = Path("runs").rglob("lock.json")
    assert read_json(lock)["settings"]["base_url"] == template
    assert KEY not in "".join(capsys.readouterr()) + str(contents("runs"))


@pytest.mark.parametrize(
    ("name", "value", "stored"),
    [
        ("GATEWAY_AUTH", KEY, "${GATEWAY_AUTH}"),
        ("API_KEY_2", KEY, "${API_KEY_2}"),
        ("MODEL_KEY", "gpt-4o", "gpt-4o"),
    ],
)
def test_a_variable_that_the_run_does_not_use_is_a_key_only_if_it_looks_like_one(
    name, value, stored, evaluate, server, monkeypatch
):
    monkeypatch.setenv(name, value)
    evaluate("--base-url", f"{server.base_url()}?t={value}")
    assert read_json(Path(LOCK))["settings"]["base_url"].endswith(f"?t={stored}")


def test_a_key_that_was_stored_and_then_replaced_is_not_printed(evaluate, server):
    evaluate("--base-url", f"{server.base_url()}?t={KEY}")
    with pytest.raises(InputError, match=r"t=\[hidden\].*--server-moved"):
        evaluate()


def test_a_key_in_the_path_reaches_the_server(server, monkeypatch):
    # The loopback provider answers under /compatible, which here plays the key.
    monkeypatch.setenv("AIMO_API_KEY", "compatible")
    agent = runner.Agent("compatible/m", base_url=server.base_url(), verify=False, run_dir="run")
    assert runner.Harness(agent, runner.AIMOBenchmark("set.jsonl")).run().passed == 2
    assert read_json(Path("run/lock.json"))["settings"]["base_url"].endswith("/${AIMO_API_KEY}/v1")


def test_a_run_that_stored_its_key_continues_and_forgets_it(evaluate, server, monkeypatch):
    address = ("--base-url", f"{server.base_url()}?t={KEY}")
    evaluate(*address)
    assert KEY in Path(LOCK).read_text()  # as it was no variable's value
    monkeypatch.setenv("AIMO_API_KEY", KEY)
    assert evaluate(*address, "--samples", 2) == 0
    assert KEY not in Path(LOCK).read_text()


@pytest.mark.parametrize(
    "flags", [("--extra-body", json.dumps({"a": {"b": KEY}})), ("--base-url", f"http://{KEY}.localhost/v1")]
)
def test_a_key_that_cannot_be_named_is_refused(flags, evaluate, monkeypatch):
    monkeypatch.setenv("AIMO_API_KEY", KEY)
    with pytest.raises(InputError, match="holds the value of AIMO_API_KEY") as raised:
        evaluate(*flags, "--dry-run")
    assert KEY not in str(raised.value)
