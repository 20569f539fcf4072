"""Runs for the report's tests, and Chromium to open their pages in."""

import shutil
from contextlib import contextmanager

import pytest

from runner.core.records import Completion, Problem, ToolCall, ToolResult
from runner.reports.html import write_report
from runner.runs.entries import Replied, ToolsRan
from testkit.journals import NOBODY, boxed, reply

PROBLEMS = [Problem(f"p{n}", rf"What is $\frac{{{2 * n}}}{{2}}$?", (n,)) for n in range(1, 5)]
MARKUP = "</script><!--<img src=x onerror=alert(1)><b id='planted'>\"&amp;"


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
        yield Tabs(playwright.chromium.launch(executable_path=path))


class Tabs:
    """Tests with no options of their own share one tab, since a new one takes longer than most of them."""

    def __init__(self, browser):
        self._browser, self._tabs, self._homes = browser, {}, ()
        self.troubles = []  # errors, policy violations, dialogs, and requests for anything else

    def open(self, address, **options):
        if (key := repr(options)) not in self._tabs:
            page = self._tabs[key] = self._browser.new_page(**options)
            page.set_default_timeout(60_000)  # for a loaded machine
            for event in ("pageerror", "console", "dialog"):
                page.on(event, lambda trouble: self.troubles.append(str(trouble)))
            page.on("request", lambda r: r.url.startswith(self._homes) or self.troubles.append(r.url))
        # The page that is being left may poll its own viewer until the new one has replaced it.
        self._homes += (address.partition("#")[0].partition("report?")[0],)
        self._tabs[key].goto(address)
        self._homes = self._homes[-1:]
        return self._tabs[key]

    def report(self, folder, *runs, **options):
        path = folder / f"report{len(list(folder.glob('*.html')))}.html"
        write_report(runs, path)
        page = self.open(path.as_uri(), **options)
        if options.get("java_script_enabled", True):
            texts(page, "h1")
        return page

    def check(self):
        troubles, self.troubles = self.troubles, []
        assert troubles == [], troubles
