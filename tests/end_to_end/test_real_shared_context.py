"""llama-server with no --parallel, whose slots share one context. Run with `scripts/test -m model`."""

import pytest

from testkit import real_servers
from testkit.commands import aimo, read_json

pytestmark = pytest.mark.model


def test_replies_that_together_overflow_the_context_all_finish(tmp_path):
    """Each fits alone. With one attempt each, any overflow that was held against a sample would fail it."""
    run = ("--dataset", "builtin", "--limit", 4, "--samples", 2, "--no-verify", "--run-dir", "run")
    endless = ("--max-tokens", 200, "--extra-body", '{"ignore_eos": true}', "--max-attempts", 1)
    with real_servers.llama_server(tmp_path, "--ctx-size", 512) as url:
        print(
            aimo("eval", "--model", "llamacpp/smol", "--base-url", url, *run, *endless, cwd=tmp_path).stdout
        )
    assert "Context size has been exceeded" in (tmp_path / "server.log").read_text()
    results = read_json(tmp_path / "run" / "results.json")
    assert (results["complete"], results["outcomes"]) == (True, {"truncated": 8})
