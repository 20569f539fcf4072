"""`aimo view` as a real process on loopback, in Chromium and in Firefox."""

import asyncio
import http.client
import json
import re
import shutil
import signal
import socket
import threading
from datetime import UTC, datetime
from functools import partial
from unittest import mock
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest

from runner.core.records import Problem
from runner.reports.html import write_report
from runner.reports.viewer.cover import SLOW_SAMPLES
from runner.runs.finder import open_run
from testkit.commands import aimo, aimo_here, kill, start_aimo, wait_until, write_problems
from testkit.firefox import firefox
from testkit.journals import boxed, reply
from testkit.loopback import Loopback
from testkit.nights import Host, write_config
from testkit.pages import MARKUP, PHONE, PROBLEMS, chromium, mixed, right, texts
from testkit.stored import store_run

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
LONG = "word " * 500_000
unfinished_run = partial(store_run, finished=False)


def marked_up(problem, sample):
    return [reply(rf"{MARKUP} needle{sample} $\frac12 \boxed{{1}}$", reasoning=LONG * (sample == 2))]


class Viewer:
    def __init__(self, folder, *arguments):
        self.folder, self.process = folder, start_aimo("view", *arguments, "--port", 0, cwd=folder)
        self.address = self.process.stdout.readline().strip()
        self.port, self.root = urlsplit(self.address).port, urlsplit(self.address).path

    def ask(self, path, method="GET", body=None, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request(method, path, body and json.dumps(body), headers)
        response = connection.getresponse()
        answer = response.status, response.read().decode()
        connection.close()
        return answer


@pytest.fixture(scope="module")
def viewer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("viewer")
    runs = folder / "runs"
    unfinished_run(runs / "first", PROBLEMS, right, samples=4, label="m")
    unfinished_run(
        runs / "second", PROBLEMS, mixed, samples=4, label="m", created="2026-03-02T02:00:00+00:00"
    )
    unfinished_run(runs / "a <b>&", [Problem(MARKUP, MARKUP, (1,))], marked_up, samples=3, label=MARKUP)
    unfinished_run(folder / "private", PROBLEMS, lambda problem, sample: [boxed(424242)])
    (runs / "broken").mkdir()
    (runs / "broken" / "lock.json").write_text("{")
    (runs / "stray").mkdir()
    cell = {"folder": "../../private", "label": "x", "dataset": "y", "matrix": {}}
    (runs / "stray" / "sweep.json").write_text(json.dumps({"format": 2, "created": "2026", "cells": [cell]}))
    started = Viewer(folder)
    yield started
    started.process.send_signal(signal.SIGINT)
    _, log = started.process.communicate(timeout=60)
    assert (started.process.returncode, "Traceback" in log) == (0, False)


@pytest.fixture(scope="module")
def tab(nights):
    """After the nights, which cannot be run beside Playwright's own event loop."""
    with chromium() as opened:
        yield opened


def test_it_answers_only_with_its_token_and_its_own_host_name(viewer):
    assert viewer.ask(viewer.root.removesuffix("/"))[0] == 303
    assert viewer.address.startswith("http://127.0.0.1:")
    assert viewer.ask(viewer.root)[0] == viewer.ask(viewer.root, Host=f"localhost:{viewer.port}")[0] == 200
    refused = (403, "Open the address that aimo view printed.")
    for path in ("/", "/report?run=first", viewer.root[:-2] + "/", "/%C3%A9/progress", "/x" + viewer.root):
        assert viewer.ask(path) == refused
    for host in ("other.test", f"127.0.0.1.other.test:{viewer.port}", ""):
        assert viewer.ask(viewer.root, Host=host) == refused


def test_it_serves_nothing_outside_its_runs_and_changes_nothing(viewer):
    def files():
        return {path: path.stat().st_mtime_ns for path in viewer.folder.rglob("*")}

    before, root = files(), viewer.root
    for name in ("../private", str(viewer.folder / "private"), "first/..", "stray", "broken"):
        assert viewer.ask(f"{root}report?{urlencode({'run': name})}")[0] == 400
    assert viewer.ask(root + "../private/lock.json")[0] == viewer.ask(root + "first/lock.json")[0] == 404
    wanted = {"run": "first", "problem": "p2", "sample": 3}
    assert json.loads(viewer.ask(root + "transcript?run=first", "POST", wanted)[1])["answer"] == "2"
    assert viewer.ask(root + "transcript?run=first", "POST", wanted | {"sample": 4}) == (200, "null")
    assert viewer.ask(root + "transcript?run=first", "POST", wanted | {"run": "private"})[0] == 400
    assert viewer.ask(root + "samples?run=first", "POST", {"most": "many"})[0] == 400
    assert viewer.ask(root + "report?run=first", "DELETE")[0] == 405
    assert json.loads(viewer.ask(root + "progress")[1])["running"] == []
    assert files() == before


def test_a_page_follows_its_files(viewer):
    folder, address = viewer.folder / "runs" / "growing", viewer.root + "report?run=growing"
    unfinished_run(folder, PROBLEMS, lambda problem, sample: [], created="2026-01-01T00:00:00+00:00")
    assert "still possible" in viewer.ask(address)[1]
    unfinished_run(folder, PROBLEMS, right, created="2026-01-01T00:00:00+00:00")
    assert "still possible" not in viewer.ask(address)[1]


def test_a_second_viewer_has_only_its_runs_takes_an_old_link_and_is_missed_when_stopped(viewer, tab):
    narrow = Viewer(viewer.folder, "first")
    try:
        assert narrow.ask(narrow.root + "report?run=second")[0] == 400
        link = "report?run=first#run=first&problem=p2&sample=3"
        page = tab.open(f"http://127.0.0.1:{narrow.port}{viewer.root}{link}")
        assert "a new address each time it starts" in page.inner_text("main")
        assert narrow.root.strip("/") not in page.content()
        page.get_by_label("The new address").fill(narrow.address)
        page.keyboard.press("Enter")
        page.wait_for_url(narrow.address + link)
        assert texts(page, ".reader h3") == ["p2 · sample 3"] and page.locator("#trend").count() == 0
    finally:
        kill(narrow.process)
    page.get_by_label("Find in replies").fill("anything")
    page.keyboard.press("Enter")
    assert "Run aimo view again" in page.get_by_role("alert").inner_text()
    assert "Searching…" not in texts(page, "#transcripts")[0]
    page = tab.open(viewer.address + "report?run=deleted")
    assert "no run named 'deleted'" in page.inner_text("main")
    assert [
        trouble
        for trouble in tab.troubles
        if "Failed to load" not in trouble and str(narrow.port) not in trouble
    ] == []
    tab.troubles.clear()


@pytest.fixture(scope="module")
def nights(viewer):
    """Four gated nights. One model falls on the third, another fails on the fourth, the first is pruned."""
    host = Host(steady=0.97, falls=0.97, breaks=0.97)

    def script(call):
        said, is_brief = host(call), host.rates[call.model] == 0
        return "Step by step. " * (10 if is_brief else 30) + said if isinstance(said, str) else said

    with Loopback(script) as server:
        write_config(viewer.folder, server, host.rates, problems=6, samples=3, baseline="history")
        for day, changes, status in ((1, {}, 0), (2, {}, 4), (3, {"falls": 0}, 1), (4, {"breaks": None}, 3)):
            host.rates |= changes
            with mock.patch("runner.runs.folder.datetime") as clock:
                clock.now.return_value = datetime(2026, 2, day, 2, tzinfo=UTC)
                aimo_here(
                    "sweep", "sweep.toml", "--run-dir", f"runs/night{day}", cwd=viewer.folder, expect=status
                )
    aimo_here("prune", "runs/night1", "--older-than", 1, cwd=viewer.folder)


def test_the_morning_after_takes_two_clicks(viewer, tab):
    page = tab.open(viewer.address)
    night = page.locator(".stored tbody", has=page.get_by_role("link", name="night4"))
    assert night.locator(".badge").all_inner_texts() == ["regression", "incomplete"]
    assert night.locator("[data-label=Accuracy]").inner_text().split() == ["0.0%", "falls"]
    fall, cause = night.locator(".finding").all_inner_texts()
    assert re.match(r"falls on set -\d+\.\d points against 2 pooled nights; 2 nights running", fall)
    assert "drift" not in fall
    assert cause.startswith("breaks on set incomplete: ") and "no such problem" in cause
    night.get_by_role("link").click()
    page.wait_for_url("**/report?run=night4")
    assert texts(page, ".gate h2") == ["Regression: falls"]
    facts = dict(zip(*(texts(page, f".cells li:first-child {part}") for part in ("dt", "dd")), strict=True))
    assert facts["Since"] == "2026-02-03 02:00, 2 nights running"
    assert " to 0.0%" in facts["Score"] and "% shorter" in facts["Behaviour"]
    assert "four times in five" in page.inner_text(".cells li:last-child")
    page.locator(".moves .down").first.press("Enter")
    failing, right = texts(page, ".reader")
    assert "2026-02-04" in failing and "Wrong" in failing and "2026-02-02" in right and "Correct" in right
    tab.check()


def test_a_night_has_its_trend_with_the_pruned_nights(viewer, tab):
    page = tab.open(viewer.address + "report?run=night3")
    together = page.get_by_role("link", name="4 nights together").get_attribute("href")
    assert sorted(parse_qs(urlsplit(together).query)["run"]) == [f"night{day}" for day in range(1, 5)]
    page.get_by_placeholder("Find in 2 nights").fill("step by step")
    page.keyboard.press("Enter")
    wider = page.get_by_role("link", name="every night of the trend").get_attribute("href")
    assert wider == f"{viewer.address}{together}#find=step+by+step"
    page.get_by_role("button", name="Trend").click()
    page.locator("#trend summary").click()
    falls = page.locator("#trend tbody tr", has_text="falls")
    verdicts = ["ungated, replies pruned", "inconclusive", "regression", "regression"]
    assert falls.locator("td:last-child").all_inner_texts() == verdicts
    falls.get_by_role("link", name="2026-02-01").click()
    page.wait_for_url("**/report?run=night1")
    assert page.inner_text("h1") == "These replies were pruned" and "%" in page.inner_text(".stored")
    page.get_by_role("link", name="in their trend").click()
    page.wait_for_url("**/report?run=night1&run=night2")
    assert texts(page, "#trend td:last-child").count(verdicts[0]) == 3
    aimo_here("report", "runs/night1", "runs/night2", cwd=viewer.folder)
    page = tab.open((viewer.folder / "report.html").as_uri())
    assert texts(page, "#trend td:last-child").count(verdicts[0]) == 3
    tab.check()


def test_a_list_in_a_hidden_tab_gets_the_new_night_and_keeps_its_search(viewer, tab):
    page = tab.open(viewer.address)
    page.get_by_label("Find a run").fill("overnight")
    hide = "hidden => Object.defineProperty(document, 'hidden', { value: hidden, configurable: true })"
    page.evaluate(hide, True)
    unfinished_run(viewer.folder / "runs" / "overnight", PROBLEMS, right, created="2026-01-01T00:00:00+00:00")
    page.evaluate(hide, False)
    page.locator("#count", has_text="1 of ").wait_for()
    assert page.locator(".stored .name a:visible").all_inner_texts() == ["overnight"]
    page.get_by_label("Find a run").clear()
    tab.check()


def test_a_port_in_use_and_a_missing_run_get_a_clear_message(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port} is in use" in aimo("view", "--port", port, cwd=tmp_path, expect=2).stderr
    assert "nope is not a run folder" in aimo("view", "nope", cwd=tmp_path, expect=2).stderr


def test_from_the_list_to_a_whole_transcript_and_to_nights(viewer, tab):
    page = tab.open(viewer.address)
    assert texts(page, ".stored .name a")[0] == "second" and "unreadable" in texts(page, ".badge")
    page.get_by_role("link", name="a <b>&").click()
    page.wait_for_url("**/report?*")
    page.get_by_label("Find in replies").fill("NEEDLE2")
    page.keyboard.press("Enter")
    assert texts(page, ".reader h3, .gap") == [f"{MARKUP} · sample 2"]
    assert f"{len(LONG):,} characters" in texts(page, ".reasoning summary")[0]
    assert MARKUP in texts(page, ".reply .prose")[0] and page.locator(".reply mfrac").count() == 1
    assert page.locator("img, #planted").count() == 0
    page.get_by_role("link", name="All runs").click()
    for name in ("first", "second"):
        page.get_by_label(f"Tick {name}").check()
    page.get_by_role("button", name="ticked ones").click()
    page.get_by_label("Night", exact=True).select_option(label="2026-03-02 02:00")
    page.get_by_label("Outcome", exact=True).select_option("truncated")
    assert texts(page, ".list .what") == [f"p{n} #3m" for n in range(1, 5)]
    tab.check()


def test_the_list_is_searched_and_opened_by_keyboard_on_a_phone(viewer, tab):
    page = tab.open(viewer.address, viewport=PHONE)
    page.get_by_label("Find a run").focus()
    page.keyboard.type("seco")
    assert page.locator(".stored .name a:visible").all_inner_texts() == ["second"]
    assert page.inner_text("#count").startswith("1 of ")
    page.keyboard.press("Enter")
    page.wait_for_url("**/report?run=second")
    tab.check()


def test_a_linked_transcript_comes_before_a_large_page(viewer, tab):
    def one_reply(problem, sample):
        return [reply(rf"{MARKUP} \boxed{{7}}")] if sample == 9 else []

    folder = viewer.folder / "runs" / "large"
    unfinished_run(
        folder, PROBLEMS[:1], one_reply, samples=SLOW_SAMPLES + 1, created="2026-01-01T00:00:00+00:00"
    )
    wanted = {"run": "large", "problem": PROBLEMS[0].id, "sample": 9}
    early = viewer.ask(viewer.root + "linked?run=large", "POST", wanted)
    assert "Reading 20,001 samples" in viewer.ask(viewer.root + "report?run=large")[1]
    page = tab.open(address := f"{viewer.address}report?run=large#{urlencode(wanted)}")
    assert MARKUP in page.inner_text("#linked .reply .prose") and page.locator("img, #planted").count() == 0
    page.get_by_role("link", name="whole page").click()
    assert page.inner_text("#transcripts .reader h3") == f"{PROBLEMS[0].id} · sample 9"
    assert page.url == address
    late = viewer.ask(viewer.root + "transcript?run=large", "POST", wanted)
    assert json.loads(early[1]) == json.loads(late[1]) | {"name": "compatible/m"}
    tab.check()


@pytest.fixture
def sweep(viewer, server):
    """A sweep of six samples under the viewer's runs. Each call lets that many more replies through."""
    permits, name = threading.Semaphore(0), f"live{server.port}"

    async def script(call):
        while not permits.acquire(blocking=False):
            await asyncio.sleep(0.02)
        return r"\boxed{1}"

    server.script = script
    write_problems(viewer.folder / "three.jsonl", [1, 1, 1])
    model = f'[[models]]\nmodel = "compatible/x"\nbase_url = "{server.base_url()}"\n'
    (viewer.folder / "sweep.toml").write_text(
        f'dataset = "three.jsonl"\n[matrix]\ntop_p = [0.5, 1.0]\n{model}'
    )
    process = start_aimo("sweep", "sweep.toml", "--run-dir", f"runs/{name}", cwd=viewer.folder)
    wait_until(lambda: server.calls)
    yield f"{viewer.address}report?run={name}", permits.release
    permits.release(6)
    kill(process)


def test_a_running_sweep_advances_and_reads_otherwise_than_a_killed_one(viewer, sweep, tab):
    address, release = sweep
    # A copy has the files that a kill would leave, and no process.
    shutil.copytree(viewer.folder / "runs" / address.partition("run=")[2], viewer.folder / "runs" / "dead")
    page = tab.open(viewer.address)
    assert texts(page, ".badge")[:2] == ["killed", "under way"]
    page = tab.open(viewer.address + "report?run=dead")
    assert {text[:27] for text in texts(page, ".notes .caution")} == {"Killed after 0 of 3 samples"}
    page = tab.open(address)
    assert set(texts(page, ".notes .caution")) == {"Under way: 0 of 3 samples are done."}
    page.locator("#progress").get_by_text("0 of 6").wait_for()
    release(2)
    page.locator("#progress").get_by_text("2 of 6").wait_for()
    release(4)
    page.locator("td.score b", has_text="100.0%").filter(has_not_text="–").nth(1).wait_for()
    assert texts(page, ".factors li") == ["top_p=1.0 against 0.5: +0.0 points, within noise (p = 1)"]
    tab.check()


@pytest.mark.skipif(not FIREFOX, reason="needs firefox on PATH")  # before its sweep is started
def test_in_firefox(viewer, sweep, tmp_path):
    runs = [open_run(viewer.folder / "runs" / name) for name in ("a <b>&", "first", "second")]
    write_report(runs, tmp_path / "report.html")
    (tmp_path / "profile").mkdir()
    served = viewer.address + "report?" + urlencode([("run", run.folder.name) for run in runs])
    with firefox(tmp_path / "profile") as browser:
        for address in ((tmp_path / "report.html").as_uri(), served):
            browser.open(address)
            browser.wait_for(".reader h3", [f"{MARKUP} · sample 0"])
            assert MARKUP in browser.texts(".reply .prose")[0] and browser.texts(".reply mfrac") == ["12"]
            assert browser.texts("img, #planted") == []
            browser.click(".list button:nth-child(2)")
            browser.do("reload", wait="complete")
            browser.wait_for(".reader h3", [f"{MARKUP} · sample 1"])
            browser.do("traverseHistory", delta=-1)
            browser.wait_for(".reader h3", [f"{MARKUP} · sample 0"])
            browser.click("[aria-label='Earlier night']")
            browser.wait_for("td.score b", ["25.0%"])
            assert browser.texts(".said") == ["-75.0 points against 1 earlier night"]
        address, release = sweep
        browser.open(address)
        release(2)
        wait_until(lambda: "2 of 6" in "".join(browser.texts("#progress")))
        assert browser.errors == []
