"""Runs for the report's tests, and Chromium to open their pages in."""

import html
import json
import re
import shutil
from contextlib import contextmanager

import pytest

from runner.core.records import Completion, Problem, ToolCall, ToolResult
from runner.reports.html import write_report
from runner.runs.entries import Replied, ToolsRan
from testkit.journals import NOBODY, boxed, reply

PROBLEMS = [Problem(f"p{n}", rf"What is $\frac{{{2 * n}}}{{2}}$?", (n,)) for n in range(1, 5)]
MARKUP = "</script><!--<img src=x onerror=alert(1)><b id='planted'>\"&amp;"
_DESKTOP, PHONE = {"width": 1280, "height": 720}, {"width": 360, "height": 700}
# Chromium's own pages, and a new frame for each document, cost more than ours do. This list replaces
# Playwright's, so it also has those of that one which reach for the network or hold back a paint.
_UNWANTED = (
    "WebUIOmniboxPopup,WebUIOmniboxAimPopup,InitialWebUI,WebUIReloadButton,PreloadTopChromeWebUI,"
    "SpareRendererForSitePerProcess,RenderDocument,ProactivelySwapBrowsingInstance,"
    "AimEnabled,AvoidUnnecessaryBeforeUnloadCheckSync,HttpsUpgrades,LensOverlay,MediaRouter,"
    "NetworkTimeServiceQuerying,OptimizationHints,PaintHolding,PreconnectToSearch"
)


def right(problem, sample):
    return [boxed(problem.answers[0], tokens=100 + sample, cost=0.25, seconds=2.0)]


def mixed(problem, sample):
    others = [boxed(99), reply("maybe 3 and then 77"), reply("and so on", finish="length")]
    return [others[sample - 1]] if sample else right(problem, sample)


def tool_turn(*calls):
    """Each call is a tool's name, its arguments and its output."""
    results = [ToolResult(ToolCall(str(at), name, given), out) for at, (name, given, out) in enumerate(calls)]
    asking = Completion("Let me run it.", "tool_calls", tool_calls=tuple(result.call for result in results))
    return [Replied(**NOBODY, completion=asking), ToolsRan(**NOBODY, turn=0, results=tuple(results))]


def data_of(page):
    return json.loads(re.search(r'id="data">(.*?)</script>', page, re.DOTALL)[1])


def words(page):
    """What shows without scripts."""
    shown = re.sub(r"(?s)<(script|style|template).*?</\1>|<[^>]*>", " ", page)
    return " ".join(html.unescape(shown).split())


def texts(page, selector):
    """Once the page has caught up with its address."""
    if page.locator("#details").count():
        page.wait_for_selector("#transcripts[aria-busy=false]", state="attached")
    return page.locator(selector).all_text_contents()


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright  # slow, and most that import this module open no page

    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield Tab(playwright.chromium.launch(executable_path=path, args=[f"--disable-features={_UNWANTED}"]))


class Tab:
    """The one tab that a module's tests share, since a new one takes longer than most of them."""

    def __init__(self, browser):
        self._page, self._homes = browser.new_page(), ()
        self.troubles = []  # errors, policy violations, dialogs, and requests for anything else
        self._page.set_default_timeout(60_000)  # for a loaded machine
        for event in ("pageerror", "console", "dialog"):
            self._page.on(event, lambda trouble: self.troubles.append(str(trouble)))
        self._page.on("request", lambda r: r.url.startswith(self._homes) or self.troubles.append(r.url))

    def open(self, address, viewport=_DESKTOP):
        home = address.partition("#")[0].partition("report?")[0]
        self._homes += (home,)  # until it is gone, the last page may still ask its viewer
        if viewport != self._page.viewport_size:
            self._page.set_viewport_size(viewport)
        self._page.goto(address)
        self._homes = (home,)
        return self._page

    def report(self, folder, *runs, **options):
        path = folder / f"report{len(list(folder.glob('*.html')))}.html"
        write_report(runs, path)
        page = self.open(path.as_uri(), **options)
        texts(page, "h1")
        return page

    def check(self):
        troubles, self.troubles = self.troubles, []
        assert troubles == [], troubles
