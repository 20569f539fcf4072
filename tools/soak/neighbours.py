"""`aimo prune` and `aimo view` beside a bad night, until standard input ends. Prints what they met."""

import errno
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from testkit.commands import PATIENCE, command_line

_MEAN_REST_SECONDS = 5
_REST_PER_WORK = 6  # so that on a large run they do not take the cores from the sweep
_KILLED_PRUNES = 0.5


class Neighbours:
    def __init__(self, home: Path, seed: int) -> None:
        self._home, self._rng = home, random.Random(seed)
        self._opener = build_opener(ProxyHandler({}))
        self.over = threading.Event()
        self.counts: Counter[str] = Counter()
        self.failures: list[str] = []

    def _turns(self) -> Iterator[None]:
        """Yield after each rest, until the night is over."""
        worked = 0.0
        while not self.over.wait(self._rng.uniform(0, 2 * max(_MEAN_REST_SECONDS, _REST_PER_WORK * worked))):
            began = time.monotonic()
            yield
            worked = time.monotonic() - began

    def prune(self) -> None:
        for _ in self._turns():
            doomed, stale = self._rng.random() < _KILLED_PRUNES, self._drafts()
            with subprocess.Popen(
                command_line(["prune", "runs"]),
                cwd=self._home,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            ) as process:
                while doomed and process.poll() is None and not self.over.wait(0.002):
                    if self._drafts() - stale:
                        process.kill()
                said = process.communicate(timeout=PATIENCE)[0]
            self.counts["prunes"] += 1
            self.counts["journals packed"] += said.count("compress its journal")
            if process.returncode == -signal.SIGKILL:
                self.counts["prunes killed while packing"] += 1
            elif "Traceback" in said or (process.returncode and os.strerror(errno.ENOSPC) not in said):
                self.failures.append(f"prune: status {process.returncode}, saying {said[-1500:]}")

    def _drafts(self) -> set[Path]:
        return set(self._home.glob("runs/*/*/.journal.jsonl.gz.part"))

    def view(self) -> None:
        command = command_line(["view", "--port", 0])
        with (
            tempfile.TemporaryFile("w+") as log,
            subprocess.Popen(
                command, cwd=self._home, stdout=subprocess.PIPE, stderr=log, text=True
            ) as viewer,
        ):
            try:
                address = viewer.stdout.readline().strip()
                for _ in self._turns():
                    self._browse(address)
            finally:
                viewer.terminate()
            log.seek(0)
            if "Traceback" in (said := log.read()):
                self.failures.append(f"view: it said {said[-1500:]}")

    def _browse(self, address: str) -> None:
        self._ask(address)
        self._ask(f"{address}progress")
        sweeps = sorted(path.parent.name for path in self._home.glob("runs/*/sweep.json"))
        query = "&".join(f"run={name}" for name in sweeps)
        if sweeps and (page := self._ask(f"{address}report?{query}&whole")):
            run = self._rng.choice(json.loads(re.search(r'id="data"[^>]*>(.*?)</script>', page)[1])["runs"])
            self._ask(f"{address}samples?{query}", runs=[run["id"]], most=5, find="assert")
            self._ask(f"{address}transcript?{query}", run=run["id"], problem="0", sample=0)

    def _ask(self, url: str, **body: object) -> str | None:
        self.counts["viewer requests"] += 1
        try:
            with self._opener.open(url, json.dumps(body).encode() if body else None, PATIENCE) as response:
                return response.read().decode()
        except HTTPError as error:
            said = error.read().decode().rpartition("<main>")[2].partition("</main>")[0]
            self.failures.append(f"view: {error.code} for {url.rpartition('/')[2]}: {said}")
            return None


def main(home: str, seed: str) -> None:
    neighbours = Neighbours(Path(home), int(seed))
    with ThreadPoolExecutor() as pool:
        running = [pool.submit(neighbours.prune), pool.submit(neighbours.view)]
        sys.stdin.read()
        neighbours.over.set()
    for one in running:
        one.result()
    print(json.dumps([neighbours.counts, neighbours.failures]))


if __name__ == "__main__":
    main(*sys.argv[1:])
