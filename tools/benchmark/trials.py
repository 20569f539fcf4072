"""One tool doing one piece of work against a mock provider of its own, checked at both ends."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

from tools.benchmark.mock_provider import Stats
from tools.benchmark.process import HERE, Cost, expect, measure
from tools.benchmark.work import DATASET, Work

AIMO = Path(sys.executable).with_name("aimo")
RUN = "run"
RAMP_UP_WAVES = 2
_RPM = 60_000_000  # puts the limiter on the path without letting it hold anything back

# Does the work against a base URL, in a folder, and checks its own result.
Tool = Callable[[Work, str, Path], Cost]


@dataclass(frozen=True)
class Trial:
    work: Work
    cost: Cost
    server: Stats


@dataclass(frozen=True)
class Server:
    port: int

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}/v1"

    def stats(self) -> Stats:
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET", "/stats")
            return Stats(**json.load(connection.getresponse()))


@contextmanager
def serving(work: Work) -> Iterator[Server]:
    command = [sys.executable, str(HERE / "mock_provider.py"), f"--latency={work.latency}"]
    command += [f"--reply-bytes={work.reply_bytes}", f"--warm-up={RAMP_UP_WAVES * work.in_flight + 1}"]
    command += [f"--chunks={work.events}", f"--chunk-interval={work.event_interval}"]
    if work.with_check:
        command.append("--check")
    command += [f"--tokens={json.dumps(work.tokens)}", f"--token-seconds={work.token_seconds}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            yield Server(int(process.stdout.readline()))
        finally:
            process.kill()


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="aimo-benchmark-") as name:
        yield Path(name)


def trial(tool: Tool, work: Work) -> Trial:
    with scratch() as folder:
        return trial_in(folder, tool, work)


def trial_in(folder: Path, tool: Tool, work: Work) -> Trial:
    with serving(work) as server:
        cost = tool(work, server.url, folder)
        stats = server.stats()
    found = stats.requests, stats.completed, stats.streamed
    wanted = work.requests, work.requests, work.requests if work.stream else 0
    expect(f"Requests from {tool.__name__} (received, answered, streamed)", found, wanted)
    return Trial(work, cost, stats)


def baseline(work: Work, url: str, folder: Path) -> Cost:
    command = [sys.executable, HERE / "baseline.py", url, "--requests", work.requests, *_flow(work)]
    cost = measure(command, folder)
    parsed = int((folder / "output.txt").read_text())
    expect("What the baseline parsed", parsed, work.requests * (work.events if work.stream else 1))
    return cost


def aimo(work: Work, url: str, folder: Path) -> Cost:
    work.write_dataset(folder)
    cost = measure([AIMO, "eval", *_settings(work, url)], folder)
    check_run(folder / RUN, work)
    return cost


def aimo_sweep(work: Work, url: str, folder: Path) -> Cost:
    """The cells differ in their seed."""
    work.write_dataset(folder)
    (folder / "sweep.toml").write_text(f"[matrix]\nseed = {list(range(work.cells))}\n")
    cost = measure([AIMO, "sweep", "sweep.toml", *_settings(work, url)], folder)
    cells = list((folder / RUN).glob("*/results.json"))
    expect("The sweep's cells", len(cells), work.cells)
    for file in cells:
        check_results(file, work)
    check_report(folder / RUN / "report.html", work)
    return cost


def _settings(work: Work, url: str) -> list[object]:
    what = ["--model", "compatible/mock", "--base-url", url, "--dataset", DATASET, "--samples", work.samples]
    return [*what, "--no-verify", "--rpm", _RPM, "--run-dir", RUN, *_flow(work)]


def check_run(run: Path, work: Work) -> None:
    check_results(run / "results.json", work)
    check_report(run / "report.html", work)


def check_results(file: Path, work: Work) -> None:
    outcomes = json.loads(file.read_bytes())["outcomes"]
    found = outcomes.get("correct", 0), outcomes.get("wrong", 0)
    expect(
        "aimo's samples (correct, wrong)", found, (work.correct, work.problems * work.samples - work.correct)
    )


def check_report(file: Path, work: Work) -> None:
    score = f"{work.correct / (work.problems * work.samples):.1%}"
    expect(f"Whether {file.name} shows {score}", file.exists() and score in file.read_text("utf-8"), True)


def _flow(work: Work) -> list[str]:
    return [f"--concurrency={work.in_flight}", "--stream" if work.stream else "--no-stream"]
