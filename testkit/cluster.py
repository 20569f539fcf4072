"""A real Dask scheduler and worker processes, which can reach nothing but 127.0.0.1.

They are forked with Dask already imported, which would be most of a test's time.
"""

import json
import multiprocessing
import os
import runpy
import sys
import tempfile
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
_PRELOADED = [
    *("distributed.cli.dask_scheduler", "distributed.cli.dask_worker"),
    *("runner.pipeline.cluster.worker_plugin", "runner.pipeline.cluster.remote", "runner.cli.eval", __name__),
]


def _become(module, arguments, cwd, env, log, first):
    """In a forked process, do as `python -m` would in a new one."""
    import dask

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    dask.config.refresh()
    for descriptor, path in ((1, os.devnull), (2, log)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), descriptor)
    exec(first, {})
    sys.argv[1:] = arguments
    sys.modules.pop(module, None)  # or runpy would warn
    runpy.run_module(module, run_name="__main__")


class Cluster:
    """Each process works in a folder of its own. `env` is for a coordinator, which has no key."""

    def __init__(self, folder, workers=0, *, protocol="tcp", env=None):
        self.folder, self._protocol, self._first_workers = folder, protocol, workers
        self._outside = folder / "outside.txt"
        self._processes = []
        self.workers = []
        (folder / "site").mkdir(parents=True)
        self._guard = LOOPBACK_ONLY.format(record=str(self._outside))
        (folder / "site/sitecustomize.py").write_text(self._guard)
        self.env = {"PYTHONPATH": f"{folder / 'site'}{os.pathsep}{ROOT}", **(env or {})}

    def __enter__(self):
        try:
            found = self.folder / "scheduler.json"
            flags = ("--port", 0, "--protocol", self._protocol, "--scheduler-file", found)
            self.scheduler = self._start("scheduler", *flags)
            self.wait_until_said(self.scheduler, "dashboard at")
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
            self.kill(process)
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
        self.wait_until_said(worker, "Registered to")
        return worker

    def kill(self, process):
        process.kill()
        process.join(PATIENCE)

    def sandbox_processes(self):
        found = []
        for worker in self.workers:
            with suppress(psutil.NoSuchProcess):
                found += psutil.Process(worker.pid).children(recursive=True) if worker.is_alive() else []
        return found

    def sandbox_folders(self):
        return list(self.folder.glob("*/aimo-sandbox-*"))

    def wait_until_said(self, process, words):
        wait_until(lambda: words in process.log.read_text() or not process.is_alive())
        assert process.is_alive(), process.log.read_text()

    def start_aimo(self, *arguments, cwd, env=None):
        """The command as a coordinator of this cluster. Its standard error is in the file `log`."""
        log = self.folder / f"coordinator{len(self._processes)}.log"
        return self._fork("runner", (*arguments, *self.flags), cwd, env or {}, log)

    def _start(self, role, *flags, env=None):
        home = self.folder / f"{role}{len(self._processes)}"
        home.mkdir()
        env = {"TMPDIR": str(home)} | (env or {})
        return self._fork(f"distributed.cli.dask_{role}", (*flags, *_LISTEN), home, env, home / "log")

    def _fork(self, module, arguments, cwd, env, log):
        inherited = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")}
        log.touch()
        forks = multiprocessing.get_context("forkserver")
        forks.set_forkserver_preload(_PRELOADED)
        order = (module, list(map(str, arguments)), cwd, inherited | self.env | env, log, self._guard)
        process = forks.Process(target=_become, args=order)
        process.start()
        process.log = log
        self._processes.append(process)
        return process
