"""A real Dask scheduler and worker processes, which can reach nothing but 127.0.0.1."""

import json
import os
import subprocess
import sys
from contextlib import suppress

import psutil

from testkit.commands import PATIENCE, ROOT, wait_until

KEY = "worker-key-0123456789"
# Loaded by every process of a test. Dask finds its own address by "connecting" to an outside one.
LOOPBACK_ONLY = """
import sys

def refuse_outside(event, arguments):
    if event == "socket.connect" and isinstance(arguments[1], tuple) and arguments[1][0] != "127.0.0.1":
        with open({record!r}, "a") as record:
            print(arguments[1], file=record)
        raise PermissionError("only 127.0.0.1 may be reached")

sys.addaudithook(refuse_outside)
"""
_LISTEN = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


class Cluster:
    """Each process works in a folder of its own. `env` is for a coordinator, which has no key."""

    def __init__(self, folder, workers=0, *, protocol="tcp", env=None):
        self.folder, self._protocol, self._first_workers = folder, protocol, workers
        self._outside = folder / "outside.txt"
        self._processes = []
        self.workers = []
        (folder / "site").mkdir(parents=True)
        (folder / "site/sitecustomize.py").write_text(LOOPBACK_ONLY.format(record=str(self._outside)))
        self.env = {"PYTHONPATH": f"{folder / 'site'}{os.pathsep}{ROOT}", **(env or {})}

    def __enter__(self):
        try:
            found = self.folder / "scheduler.json"
            flags = ("--port", 0, "--protocol", self._protocol, "--scheduler-file", found)
            self.scheduler = self._start("scheduler", *flags)
            self._wait_for(self.scheduler, "dashboard at")
            wait_until(lambda: found.exists() and found.read_text().endswith("}"))
            self.address = json.loads(found.read_text())["address"]
            self.flags = ["--scheduler", self.address]
            for worker in [self.start_worker() for _ in range(self._first_workers)]:
                self.wait_for(worker)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        for process in self._processes:
            process.kill()
            process.wait(PATIENCE)
        assert not self._outside.exists(), self._outside.read_text()

    def start_worker(self, *flags, key=KEY, preload=None):
        """`preload` is Python that the worker runs first."""
        flags += ("--nthreads", 1, "--no-nanny", "--memory-limit", 0)
        if preload:
            flags += ("--preload", preload)
        env = {"WORKER_KEY": key, "OPENAI_API_KEY": key} if key else {}
        self.workers.append(self._start("worker", self.address, *flags, env=env))
        return self.workers[-1]

    def add_worker(self, *flags, **options):
        return self.wait_for(self.start_worker(*flags, **options))

    def wait_for(self, worker):
        self._wait_for(worker, "Registered to")
        return worker

    def kill(self, process):
        process.kill()
        process.wait(PATIENCE)

    def sandbox_processes(self):
        found = []
        for worker in self.workers:
            with suppress(psutil.NoSuchProcess):
                found += psutil.Process(worker.pid).children(recursive=True) if worker.poll() is None else []
        return found

    def sandbox_folders(self):
        return list(self.folder.glob("*/aimo-sandbox-*"))

    def _wait_for(self, process, words):
        wait_until(lambda: words in process.log.read_text() or process.poll() is not None)
        assert process.poll() is None, process.log.read_text()

    def _start(self, role, *flags, env=None):
        home = self.folder / f"{role}{len(self._processes)}"
        home.mkdir()
        inherited = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")}
        with (home / "log").open("w") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", f"distributed.cli.dask_{role}", *map(str, flags), *_LISTEN],
                cwd=home,
                env=inherited | self.env | {"TMPDIR": str(home)} | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        process.log = home / "log"
        self._processes.append(process)
        return process
