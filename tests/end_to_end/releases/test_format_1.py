"""A run folder as the first release wrote it, with scripted replies. It is never regenerated."""

import shutil

import pytest

from testkit.commands import ROOT, aimo_here, packed_text, read_json
from testkit.library import boxed
from testkit.loopback import Reply


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(ROOT / "tests" / "fixtures" / "format-1", tmp_path / "run")


def test_it_opens_and_reproduces(run, tmp_path):
    assert "reproduces" in aimo_here("reproduce", run, cwd=tmp_path).stdout
    aimo_here("report", run, "--output", "page.html", cwd=tmp_path)
    assert "Let me think" in packed_text(tmp_path / "page.html")


def test_it_rescores(run, tmp_path):
    aimo_here("rescore", run, "--rules", "mod1000", "--output", "out.json", cwd=tmp_path, expect=3)
    assert read_json(tmp_path / "out.json")["outcomes"] == {
        "correct": 2,
        "wrong": 1,
        "truncated": 1,
        "failed": 1,
        "pending": 1,
    }


def test_it_continues_with_only_what_is_missing(run, server, tmp_path):
    def model(call):
        asks = Reply(tool_calls=[("python", {"code": "kept"})])
        return asks if call.turn == 1 else boxed(call.tool_results[-1].strip() if call.turn else 0)

    server.script = model
    aimo_here("eval", "--run-dir", run, "--base-url", server.base_url(), "--server-moved", cwd=tmp_path)
    assert sorted((call.seed, call.turn) for call in server.calls) == [(1, 0), (2, 1), (2, 2)]
    assert read_json(run / "results.json")["outcomes"] == {"correct": 2, "wrong": 3, "truncated": 1}
