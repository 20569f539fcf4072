"""Where a verdict shows."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from xml.etree import ElementTree

import pytest

import runner
from runner.core.errors import InputError
from runner.gate.night import accept
from runner.reports.html import write_report
from runner.runs.finder import open_stored
from runner.runs.gate_file import read_gate
from testkit.loopback import Reply


@pytest.fixture
def webhook(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            hook.posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(hook.status)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as hook:
        hook.posts, hook.status = [], 200
        monkeypatch.setenv("HOOK", f"http://127.0.0.1:{hook.server_port}/T0/sesame")
        threading.Thread(target=hook.serve_forever, args=[0.01], daemon=True).start()
        yield hook
        hook.shutdown()


def test_a_regression_is_in_gate_json_every_leaderboard_and_junit(night, with_reports):
    night({"a": 1, "b": 1, "c": 1})
    second = night({"a": [0, 0, 0, 1, 1, 1], "b": 1, "c": None, "new": 1}, junit="out/gate.xml")
    for name in ("gate.json", "leaderboard.json", "leaderboard.csv", "leaderboard.md"):
        assert "regression" in (second.folder / name).read_text(), name
    assert "against 1 pooled night" in (second.folder / "report.html").read_text()
    cell = runner.open_run(second.folder / "a--set").verdict
    assert {move.task_id for move in cell.moved} == {"p0", "p1", "p2"}
    suite = ElementTree.fromstring((night.home / "out/gate.xml").read_bytes())[0]
    tags = {case.get("name"): case[0].tag for case in suite}
    assert tags == {"a": "failure", "b": "system-out", "c": "error", "new": "skipped"}
    assert [suite.get(total) for total in ("tests", "failures", "errors", "skipped")] == ["4", "1", "1", "1"]


def test_the_webhook_hears_of_all_but_a_clean_pass_and_its_address_is_kept_nowhere(night, webhook, caplog):
    caplog.set_level("DEBUG")
    models = [{"model": "compatible/a", "label": "<!channel>"}]
    nights = [night({"a": rate}, models, notify="${HOOK}") for rate in (1, 1, 0)]
    assert [post["verdict"] for post in webhook.posts] == ["ungated", "regression"]
    assert "&lt;!channel&gt; on set: regression" in webhook.posts[1].pop("text")
    assert webhook.posts[1] == nights[2].gate
    webhook.status = 500
    refused = night({"a": 0}, models, notify="${HOOK}")
    assert (refused.status, "HTTP 500" in refused.said) == (1, True)
    stored = b"".join(path.read_bytes() for path in night.home.rglob("*") if path.is_file())
    assert "sesame" not in stored.decode() + refused.said + caplog.text


def test_a_change_of_behaviour_is_told_and_fails_only_on_request_until_it_is_accepted(night, webhook, server):
    def at_length(tokens, **settings):
        server.script = lambda call: Reply(night.host(call), output_tokens=tokens + call.number % 7)
        return night({"a": 1}, notify="${HOOK}", junit="gate.xml", **settings)

    nights = [at_length(tokens) for tokens in (100, 100, 200, 200)]
    seen = [(n.status, n.gate["verdict"], n.cells["a"]["behaviour"]["verdict"]) for n in nights[1:]]
    assert seen == [(0, "pass", "same"), (0, "pass", "changed"), (0, "pass", "changed")]
    assert [("longer" in post["text"]) for post in webhook.posts] == [False, True, True]
    failing = [at_length(200, fail_on_change=True, seed=1) for _ in range(2)]
    assert [(n.status, n.gate["verdict"]) for n in failing] == [(1, "pass")] * 2
    assert "<failure" in (night.home / "gate.xml").read_text()
    accept(open_stored(failing[1].folder).runs)
    assert at_length(200, fail_on_change=True, seed=1).status == 0


def test_the_night_of_an_edit_is_what_later_behaviour_is_held_to(night, server):
    def at_length(tokens, **settings):
        server.script = lambda call: Reply(night.host(call), output_tokens=tokens + call.number % 7)
        return (night({"a": 1}, **settings).cells["a"]["behaviour"] or {}).get("verdict")

    at_length(100)
    assert [at_length(tokens, top_p=0.9) for tokens in (200, 50, 200)] == ["changed", "changed", "same"]


def test_a_reworded_copy_is_held_to_a_folders_behaviour(night, server):
    for wording, tokens, baseline in (("${}$", 100, None), (r"\({}\)", 200, "runs/1")):
        texts = (f"Question {n}: find the least prime above {wording.format(n)}." for n in range(6))
        rows = (json.dumps({"problem": text, "answer": n + 1}) for n, text in enumerate(texts))
        (night.home / "set.jsonl").write_text("\n".join(rows))
        server.script = lambda call, tokens=tokens: Reply(night.host(call), output_tokens=tokens)
        last = night({"a": 1}, baseline=baseline)
    assert last.cells["a"]["behaviour"]["length_ratio"] == 2


def test_a_webhook_that_is_unset_or_gone_changes_no_status(night, webhook):
    unset = night({"a": 1}, notify="${NO_SUCH_HOOK}")
    assert (unset.status, "${NO_SUCH_HOOK} is not set" in unset.said) == (0, True)
    webhook.shutdown()
    webhook.server_close()
    gone = night({"b": 1}, notify="${HOOK}")
    assert (gone.status, "was not told" in gone.said, "sesame" in gone.said) == (0, True, False)


@pytest.mark.parametrize(
    "name",
    [
        "2/.report.html.part",
        "2/.leaderboard.md.part",
        "2/.gate.json.part",
        "2/b--set/.results.json.part",
        ".history/.claim",
    ],
)
def test_the_verdict_is_told_whatever_cannot_be_written(name, night, webhook, monkeypatch):
    night({"a": 1, "b": 1})
    if "report" in name:
        monkeypatch.setattr("runner.reports.html.write_report", write_report)
    blocked = night.home / "runs" / name
    blocked.unlink(missing_ok=True)
    blocked.mkdir(parents=True)  # root may write anywhere, but not in a folder's place
    status = night({"a": 0, "b": 1}, notify="${HOOK}", junit="gate.xml").status
    assert ([post["verdict"] for post in webhook.posts], status) == (
        ["regression"],
        3 if "results" in name else 1,
    )
    assert "regression" in (night.home / "gate.xml").read_text()


def test_a_night_that_could_not_write_all_that_follows_its_verdict_is_finished_by_repeating_it(night):
    night({"a": 1})
    (blocked := night.home / "runs/2/.leaderboard.md.part").mkdir(parents=True)
    second = night({"a": 1})
    blocked.rmdir()
    assert (second.status, night({"a": 1}, again=second).status) == (3, 0)
    assert (second.folder / "leaderboard.md").exists()
    with pytest.raises(InputError, match="already has its verdict"):
        night({"a": 1}, again=second)


def test_a_verdict_goes_when_its_sweep_takes_more_samples_without_the_gate(night):
    first = night({"a": 1})
    assert night({"a": 1}, again=first, baseline=None).gate
    assert read_gate(night({"a": 1}, again=first, baseline=None, samples=7).folder) is None
