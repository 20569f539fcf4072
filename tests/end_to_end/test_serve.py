"""`serve`: the user's own server, started for the cells that need it and never left behind."""

import json
import socket
from contextlib import suppress

import psutil
import pytest

from runner import Agent
from runner.core.errors import InputError
from runner.providers.serving.command import ServeCommand, short_names
from runner.providers.serving.user_server import _claimed
from testkit.commands import (
    PATIENCE,
    aimo_here,
    journal,
    kill,
    read_json,
    start_aimo,
    wait_until,
    write_problems,
)
from testkit.fake_server import command, diary

KEY = "sk-planted-0123456789abcdef"
PLAIN = ("--dataset", "set.jsonl", "--no-verify", "--run-dir", "run")


@pytest.fixture
def here(tmp_path):
    write_problems(tmp_path / "set.jsonl", [1, 2, 3])
    yield tmp_path
    assert not survivors(tmp_path)


def survivors(folder):
    alive = []
    for pid in {entry["pid"] for entry in diary(folder, None)}:
        with suppress(psutil.NoSuchProcess):
            if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
    return alive


def lives(folder):
    """Each start and stop, in order."""
    signs = {"start": "+", "stop": "-"}
    return " ".join(signs[e["event"]] + str(e["name"]) for e in diary(folder, None) if e["event"] in signs)


def evaluate(folder, serve, *flags, model="vllm/m", **options):
    return aimo_here("eval", "--model", model, "--serve", serve, *PLAIN, *flags, cwd=folder, **options)


def sweep(folder, config, *flags, **options):
    (folder / "sweep.toml").write_text(config)
    return aimo_here("sweep", "sweep.toml", *PLAIN, *flags, cwd=folder, **options)


def builds(*commands):
    return f'model = "vllm/m"\n[matrix]\nserve = {json.dumps(commands)}\n'


def stored_text(folder):
    return "".join(path.read_text(errors="replace") for path in folder.rglob("*") if path.is_file())


def test_a_run_goes_on_at_another_port_but_not_under_another_command(here):
    serve = command("--name", "{model}")
    evaluate(here, serve, model="vllm/a b; {port}")
    evaluate(here, serve, model="vllm/a b; {port}")
    assert lives(here) == "+a b; {port} -a b; {port}"
    evaluate(here, serve, "--samples", 2, model="vllm/a b; {port}")
    assert len(diary(here, "request")) == len(journal(here / "run", "reply")) == 6
    assert read_json(here / "run/lock.json")["settings"]["base_url"] == "http://127.0.0.1:{port}/v1"
    assert "fake_server" not in stored_text(here / "run")
    other = ("eval", "--run-dir", "run", "--samples", 3, "--serve", command())
    with pytest.raises(InputError, match="serve was another command"):
        aimo_here(*other, cwd=here)
    aimo_here(*other, "--server-moved", cwd=here)
    assert len(journal(here / "run", "reply")) == 9


def test_another_build_is_gated_against_the_last(here):
    write_problems(here / "set.jsonl", range(20))
    evaluate(here, command(), "--samples", 2, "--run-dir", "runs/good")
    evaluate(here, command("--wrong"), "--samples", 2, "--baseline", "runs/good", expect=1)


def test_a_lock_neither_runs_a_command_nor_adds_to_one(here):
    evaluate(here, command(), model="vllm/--wrong")
    live = ("reproduce", "run", "--live", "--dry-run")
    with pytest.raises(InputError, match="Give --serve"):
        aimo_here(*live, cwd=here)
    with pytest.raises(InputError, match="give it with --model"):
        aimo_here(*live, "--serve", command("{model}"), cwd=here)
    lock = read_json(here / "run/lock.json")
    lock["settings"] |= {"base_url": "http://127.0.0.1:9/theirs", "api_key_env": "MY_KEY"}
    (here / "run/lock.json").write_text(json.dumps(lock))
    shown = aimo_here(*live, "--serve", command(), cwd=here, env={"MY_KEY": KEY}).stdout
    assert "http://127.0.0.1:{port}/v1/chat" in shown and "authorization" not in shown
    lock["settings"]["serve"] = command()
    (here / "run/lock.json").write_text(json.dumps(lock))
    with pytest.raises(InputError, match="serve, which no lock may"):
        aimo_here(*live, cwd=here)
    assert len(diary(here, "start")) == 1


def test_cells_share_a_server_and_take_turns_and_one_that_dies_stops_no_other(here):
    dying = command("--name", "b", "--fail-after", 1, "--api-key", "written-0123456789", "--descendants")
    config = builds(command("--name", "a"), dying, command("--name", "c")) + "temperature = [0.1, 0.2]"
    flags, env = ("--concurrency", 1), {"VLLM_API_KEY": KEY}
    shown = sweep(here, config, "--dry-run", env=env).stdout
    assert "3 servers to start, 1 at a time" in shown and "--name a --port {port}" in shown
    assert lives(here) == ""
    done = sweep(here, config, *flags, env=env, expect=3)
    assert lives(here) == "+a -a +b +c -c"
    assert (
        done.stderr.count("ended during the run (exit status 7). Its log ends: loading the weights | CUDA")
        == 2
    )
    for secret in (KEY, "written-0123456789"):
        assert secret not in shown + done.stdout + done.stderr + stored_text(here / "run")
    assert sum(path.exists() and read_json(path)["complete"] for path in here.glob("run/*/results.json")) == 4
    (here / "mended").touch()
    sweep(here, config, *flags, env=env)
    assert lives(here) == "+a -a +b +c -c +b -b"
    cells = read_json(here / "run/leaderboard.json")["cells"]
    assert [cell["avg_bounds"] for cell in cells] == [[1, 1]] * 6
    assert "vllm/m (serve=a, temperature=0.1)" in [cell["label"] for cell in cells]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (
            ("--until", "precise", "--max-cost", 0.004, "--input-price", 0, "--output-price", 10),
            "+a -a +b -b",
        ),
        (("--until", "ranked"), "+a -a +b -b +a -a"),
        (("--until", "ranked", "--max-servers", 2), 4),
    ],
)
def test_until_restarts_a_server_only_where_cells_must_take_turns(flags, expected, here):
    config = builds(command("--name", "a"), command("--name", "b"))
    capped = "--max-cost" in flags
    more = ("--samples", 12, "--margin", 0.01, "--max-tokens", 10)
    sweep(here, config, *flags, *more, expect=3 if capped else 0)
    assert len(journal(min(here.glob("run/*/")), "started")) > 1
    assert expected in (lives(here), len(lives(here).split()))


def test_servers_on_one_fixed_port_take_turns_and_a_stranger_there_is_refused(here, server, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    models = "".join(
        f'[[models]]\nmodel = "vllm/m"\nserve = {json.dumps(command("--name", name, port=port))}\n'
        for name in "ab"
    )
    shown = sweep(here, models, "--base-url", f"http://127.0.0.1:{port}", "--max-servers", 2).stdout
    assert "vllm/m (serve=b)" in shown
    monkeypatch.setattr("runner.providers.serving.user_server._VACATING_SECONDS", 0)
    flags = ("--base-url", server.base_url(), "--run-dir", "other")
    assert "already answers" in evaluate(here, command(port=server.port), *flags, expect=2).stderr
    with _claimed(port):  # as by a job whose server is still loading
        flags = ("--base-url", f"http://127.0.0.1:{port}", "--run-dir", "third")
        assert "another aimo process" in evaluate(here, command(port=port), *flags, expect=2).stderr
    assert lives(here) == "+a -a +b -b" and not server.calls


@pytest.mark.parametrize(
    ("serve", "flags", "status", "words"),
    [
        (
            command("--status", 503),
            ("--serve-timeout", 0.3),
            3,
            "not ready within the serve_timeout of 0.3 s",
        ),
        (
            command("--fail-after", 0, "--hang"),
            ("--timeout", 0.2, "--max-attempts", 1),
            3,
            "ends: loading the",
        ),
        (command("--bogus"), (), 3, "unrecognized arguments: --bogus"),
        (command("--status", 401), (), 2, "api_key_env"),
        ("no-such-program {port}", (), 2, "cannot run no-such-program"),
    ],
    ids=["silent", "hung", "dead", "locked", "missing"],
)
def test_a_server_that_gives_no_reply_is_explained(serve, flags, status, words, here):
    done = evaluate(here, serve, *flags, expect=status)
    assert words in " ".join((done.stdout + done.stderr).split())


@pytest.mark.parametrize(
    ("serve", "flags", "words"),
    [
        (f"vllm --api-key {KEY} 'serve", (), "^--serve: serve is not valid: no closing quotation$"),
        ("''", (), "names no program"),
        ("vllm serve", (), "serve has no {port}"),
        ("vllm {port}", ("--base-url", "http://127.0.0.1:9/v1"), "base_url has none"),
        ("vllm {port}", ("--model", "local/m.gguf"), "serve cannot be used with a local/ model"),
        ("vllm {port}", ("--batch",), "batch cannot be used with serve"),
    ],
)
def test_a_command_that_cannot_work_is_refused(serve, flags, words, here):
    with pytest.raises(InputError, match=words):
        evaluate(here, serve, "--dry-run", *flags)


def test_a_server_gets_no_key_to_another_host(here):
    (here / ".env").write_text("HF_TOKEN=hf_0123456789\nOTHER_SECRET=0123456789\n")
    env = dict.fromkeys(("OPENAI_API_KEY", "DEEPSEEK_API_KEY", "AIMO_API_KEY", "HOOK", "CUDA_DEVICE"), KEY)
    evaluate(here, command(), "--notify", "${HOOK}", model="deepseek/m", env=env)
    (start,) = diary(here, "start")
    assert {*env, "HF_TOKEN", "OTHER_SECRET"} & set(start["variables"]) == {"CUDA_DEVICE", "HF_TOKEN"}
    assert {request["key"] for request in diary(here, "request")} == {"Bearer EMPTY"}


def test_a_solver_and_a_probe_start_it_once_each(here, monkeypatch):
    monkeypatch.chdir(here)
    with Agent("vllm/m", serve=command(), verify=False).solver() as solver:
        assert [solver.solve(f"[[{number}]]").answer for number in (5, 6)] == [5, 6]
    probed = aimo_here("probe", "--model", "vllm/m", "--serve", command(), "--json", cwd=here)
    assert json.loads(probed.stdout)["checks"][0]["status"] == "ok"
    assert lives(here) == "+None -None +None -None"
    with pytest.raises(InputError, match="--bogus"):
        Agent("vllm/m", serve=command("--bogus"), verify=False).solver()


def test_sigkill_leaves_no_process_and_loses_no_reply(here):
    serve = command("--descendants", "--stubborn", "--fail-after", 2, "--hang")
    flags = ("--model", "vllm/m", "--serve", serve, *PLAIN, "--concurrency", 1)
    process = start_aimo("eval", *flags, cwd=here)
    wait_until(lambda: len(diary(here, "request")) == 3 and len(survivors(here)) == 3)
    kill(process)
    assert not psutil.wait_procs(survivors(here), timeout=PATIENCE)[1]
    assert len(journal(here / "run", "reply")) == 2


def test_a_command_is_split_as_a_shell_would_and_named_by_what_differs(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    text = """~/bin/serve -m 'my models/{model}.gguf' \\\n --json '{"a": 1}' --port={port} $HOME"""
    argv = ["/home/me/bin/serve", "-m", "my models/q 4.gguf", "--json", '{"a": 1}', "--port=80", "$HOME"]
    assert ServeCommand(text, "q 4").argv(80) == argv
    commands = ["old/serve -c 1", "new/serve -c 1", "new/serve -c 1 --api-key=0123456789x"]
    assert list(short_names(commands, {}).values()) == ["old", "new", "new --api-key=[hidden]"]
    assert len(set(short_names(["s -a 1 -b 2", "s -a 2 -b 1"], {}).values())) == 2
