"""Real servers that end replies early and are not at fault. Run with `scripts/test -m model`."""

import pytest

from testkit import real_servers
from testkit.commands import aimo, journal, read_json

pytestmark = pytest.mark.model


def test_replies_that_together_overflow_the_context_all_finish(tmp_path):
    """Each fits alone. With one attempt each, any overflow that was held against a sample would fail it."""
    run = ("--dataset", "builtin", "--limit", 3, "--samples", 2, "--no-verify", "--run-dir", "run")
    endless = ("--max-tokens", 100, "--extra-body", '{"ignore_eos": true}', "--max-attempts", 1)
    with real_servers.llama_server(tmp_path, "--ctx-size", 512) as url:
        print(
            aimo("eval", "--model", "llamacpp/smol", "--base-url", url, *run, *endless, cwd=tmp_path).stdout
        )
    assert "Context size has been exceeded" in (tmp_path / "server.log").read_text()
    assert read_json(tmp_path / "run" / "results.json")["complete"]
    replies = journal(tmp_path / "run", "reply")
    assert [reply["completion"]["usage"]["output"] for reply in replies] == [100] * 6


@pytest.mark.parametrize("stream", ["--stream", "--no-stream"])
def test_a_loop_that_ollama_ends_is_truncated_at_its_first_try(stream, tmp_path):
    (tmp_path / "set.csv").write_text(f"problem,answer\nContinue:{' a' * 32},1\n")
    run = ("--dataset", "set.csv", "--prompt", "{problem}", "--no-verify", "--run-dir", "run", stream)
    looping = ("--temperature", 0, "--extra-body", '{"frequency_penalty": -2}', "--max-tokens", 150)
    with real_servers.ollama(tmp_path, context=512) as url:
        aimo("eval", "--model", "compatible/smol", "--base-url", url, *run, *looping, cwd=tmp_path)
    (reply,) = journal(tmp_path / "run", "reply")
    assert (reply["completion"]["detail"], journal(tmp_path / "run", "released")) == ("repetition", [])
    assert read_json(tmp_path / "run" / "results.json")["outcomes"] == {"truncated": 1}
