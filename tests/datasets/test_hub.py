"""`hf:` datasets, fetched by the real huggingface_hub from a stand-in on loopback."""

import hashlib
import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

from runner.config.catalogue import CATALOGUE
from runner.config.settings import Settings
from runner.core.errors import InputError
from runner.datasets.load import at_revision, load_dataset
from testkit.commands import aimo_here, write_problems

NEW, OLD = "a" * 40, "b" * 40
PINS = [CATALOGUE[name].revision for name in ("aime25", "aime26")]
TOKEN = "hf_standInToken"
# Each file holds one problem, whose id is the file's name and whose text ends in the commit.
FILES = {
    "plain": ["README.md", "dataset_infos.json", "aime.csv", "aime.jsonl"],
    "splits": ["data/train-00000-of-00001.jsonl", *(f"data/test-0000{n}-of-00002.jsonl" for n in (0, 1))],
    "card": ["one/a.jsonl", "one/deeper/a.jsonl", "two/a.jsonl"],
    "globbed": ["a/b/test.jsonl", "a/latest.jsonl", "test.jsonl", "test/train.jsonl", "x/y/z.jsonl"],
    "untested": ["train.jsonl", "dev.jsonl"],
    "evaluated": ["evaluation.jsonl", "train.jsonl"],
    "foldered": ["train/test_cases.jsonl", "test/a.jsonl"],
    "unclear": ["benchmark.jsonl", "train.jsonl"],
    "empty": ["README.md"],
    "huge": ["test.jsonl"],
    "private": ["test.jsonl"],
    "aime25": [f"test-{n:05}-of-00030.jsonl" for n in range(30)],
    "aime26": ["test.jsonl"],
    "aimo_progress_prize_1": ["train.jsonl"],
}
CONFIGS = {
    "card": [{"config_name": n, "data_files": [{"split": "test", "path": f"{n}/*"}]} for n in ("one", "two")],
    "globbed": [{"data_files": [{"split": "test", "path": ["**/test*.jsonl", "x**"]}]}],
}
LOADED = {
    "hf:o/plain": (NEW, ["aime.jsonl"]),
    "hf:o/plain:train": (NEW, ["aime.jsonl"]),
    "hf:o/plain@v1": (OLD, ["aime.jsonl"]),
    "hf:o/splits": (NEW, FILES["splits"][1:]),
    f"hf:o/splits@{OLD}:train": (OLD, FILES["splits"][:1]),
    "hf:o/card:one/test": (NEW, ["one/a.jsonl"]),
    "hf:o/globbed": (NEW, ["a/b/test.jsonl", "test.jsonl", "x/y/z.jsonl"]),
    "hf:o/untested:validation": (NEW, ["dev.jsonl"]),
    "hf:o/evaluated": (NEW, ["evaluation.jsonl"]),
    "hf:o/foldered": (NEW, ["test/a.jsonl"]),
    "hf:o/unclear:benchmark": (NEW, ["benchmark.jsonl"]),
    "hf:o/private": (NEW, ["test.jsonl"]),
    "aime25": (PINS[0], FILES["aime25"]),
    "aimo1": (NEW, ["train.jsonl"]),
    f"aimo1@{OLD}": (OLD, ["train.jsonl"]),
}
REFUSED = {
    "hf:plain": "should look like hf:OWNER/NAME",
    "hf:o/missing": "no such dataset",
    "hf:o/gated": "accept its terms",
    "hf:o/down": "HTTP 500",
    "hf:o/plain@v9": "no such revision",
    "hf:o/splits:extra": "no split 'extra'",
    "hf:o/untested": "name one of 'validation', 'train'",
    "hf:o/unclear": "name one of 'train', 'benchmark'",
    "hf:o/card": "configurations are 'one', 'two'",
    "hf:o/empty": "no data files",
    "hf:o/huge": "too large",
    "aime26": "should have 30 rows, but the hub gave 1",
    "aime2025": "did you mean aime25?",
}
# One process stands in for the child of every load, since importing the library is slow.
SCRIPT = """
import json, sys
from runner.config.settings import Settings
from runner.datasets import hub, load
from runner.core.errors import InputError

load.call_in_child = lambda _function, source, **_: hub.fetch(source)

def outcome(source):
    try:
        dataset = load.load_dataset(Settings(dataset=source))
    except InputError as error:
        return str(error)
    return dataset.revision, [(problem.id, problem.text) for problem in dataset.problems]

print(json.dumps({source: outcome(source) for source in sys.argv[1:]}))
"""


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        match unquote(urlsplit(self.path).path).split("/")[1:]:
            case ["api", "datasets", _, name, *revision]:
                self.describe(name, revision[-1] if revision else "main")
            case ["datasets", _, _, "resolve", commit, *parts]:
                body = json.dumps({"id": "/".join(parts), "problem": f"At {commit}", "answer": 1}).encode()
                self.reply(200, body, {"X-Repo-Commit": commit, "ETag": hashlib.sha256(body).hexdigest()})
            case _:
                self.reply(404)

    do_HEAD = do_GET

    def describe(self, name, revision):
        commit = {"main": NEW, "v1": OLD, OLD: OLD}.get(revision, revision if revision in PINS else None)
        if name == "down":
            return self.reply(500)
        if name == "gated":
            return self.reply(403, headers={"X-Error-Code": "GatedRepo"})
        if name not in FILES or (name == "private" and self.headers["Authorization"] != f"Bearer {TOKEN}"):
            return self.reply(404, headers={"X-Error-Code": "RepoNotFound"})
        if commit is None:
            return self.reply(404, headers={"X-Error-Code": "RevisionNotFound"})
        siblings = [{"rfilename": file, "size": 10**10 if name == "huge" else 100} for file in FILES[name]]
        card = {"configs": CONFIGS[name]} if name in CONFIGS else {}
        info = {"id": f"o/{name}", "sha": commit, "siblings": siblings, "cardData": card}
        return self.reply(200, json.dumps(info).encode())

    def reply(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("hub")


@pytest.fixture(scope="module")
def process(cache):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        environment = {
            "PATH": os.defpath,
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(cache),
            "HF_TOKEN": TOKEN,
            "HF_HUB_DISABLE_TELEMETRY": "1",
        }
        try:
            command = [sys.executable, "-c", SCRIPT, *LOADED, *REFUSED]
            return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
        finally:
            server.shutdown()


@pytest.mark.parametrize("source", LOADED)
def test_the_split_is_read_at_the_commit_that_is_reported(process, source):
    commit, files = LOADED[source]
    assert json.loads(process.stdout)[source] == [commit, [[file, f"At {commit}"] for file in files]]


@pytest.mark.parametrize("source", REFUSED)
def test_a_failure_names_its_cause(process, source):
    assert REFUSED[source] in json.loads(process.stdout)[source]


def test_nothing_is_printed_and_the_token_stays_secret(process):
    assert process.stderr == ""
    assert TOKEN not in process.stdout


def test_what_was_read_once_is_read_while_the_hub_is_out_of_reach(process, cache):
    sources = [*LOADED, at_revision("hf:o/splits", NEW), at_revision("aimo1", NEW), "hf:o/card:two/test"]
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}", "HF_HOME": str(cache)}
        done = subprocess.run(
            [sys.executable, "-c", SCRIPT, *sources], env=env, capture_output=True, timeout=120
        )
    online = json.loads(process.stdout)
    *cached, uncached = json.loads(done.stdout).values()
    assert cached == [online[source] for source in (*LOADED, "hf:o/splits", "aimo1")]
    assert "hub" in uncached.lower()


@pytest.fixture
def hub(process, cache, monkeypatch):
    """The module, in this process, with the hub switched off and with what `process` has cached."""
    from runner.datasets import hub

    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(cache / "hub"))
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(hub.constants, "ENDPOINT", "http://127.0.0.1:9")
    monkeypatch.setattr(hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", "http://127.0.0.1:9")
    monkeypatch.setattr("runner.datasets.load.call_in_child", lambda _, source, **options: hub.fetch(source))
    return hub


def test_with_the_hub_switched_off_only_what_is_cached_is_read(hub):
    assert load_dataset(Settings(dataset="hf:o/card:one/test")).revision == NEW
    with pytest.raises(InputError, match="HF_HUB_OFFLINE is set, and it is not cached"):
        load_dataset(Settings(dataset="hf:o/card:two/test"))


def test_a_split_that_other_rules_chose_is_not_recalled(hub, monkeypatch):
    address = hub._Address("o/evaluated", NEW, None, None)
    assert list(hub._recall(address, "")[1]) == ["evaluation.jsonl"]
    monkeypatch.setitem(hub._SPLIT_WORDS, "test", {"train"})
    assert hub._recall(address, "") is None  # train.jsonl was never fetched


def test_a_name_brings_its_rules_and_a_file_of_that_name_wins(hub, tmp_path):
    def planned(*flags):
        model = ["--model", "compatible/m", "--base-url", "http://127.0.0.1:9/v1"]
        done = aimo_here("eval", *flags, *model, "--dry-run", cwd=tmp_path)
        return done.stdout.splitlines()[1].split()[2:5], done.stderr

    (tmp_path / "card.toml").write_text('dataset = "aime25"')
    assert planned("card.toml")[0] == ["aime25", "exact", "30"]
    row, warnings = planned("--dataset", "aimo1", "--rules", "aimo3")
    assert row == ["aimo1", "aimo3", "1"]
    assert f"the cached commit {NEW[:12]} is used" in warnings
    write_problems(tmp_path / "aime25", [1, 2])
    assert planned("--dataset", "aime25")[0] == ["aime25", "mod1000", "2"]


def test_the_names_are_listed(tmp_path):
    lines = aimo_here("problems", "--list", cwd=tmp_path).stdout.splitlines()
    assert [line.split()[0] for line in lines[1:]] == list(CATALOGUE)


def test_the_token_and_the_proxy_come_from_the_environment_that_is_passed(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.upper().endswith("_PROXY") or name.startswith("HF_")]:
        monkeypatch.delenv(name)
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as proxy, socket.socket() as deaf:
        threading.Thread(target=proxy.serve_forever, args=[0.02]).start()
        deaf.bind(("127.0.0.1", 0))  # it refuses connections, so only the proxy can answer
        env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}",
            "HTTP_PROXY": f"http://127.0.0.1:{proxy.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_TOKEN": TOKEN,
            "HF_HUB_DISABLE_TELEMETRY": "1",
        }
        try:
            assert load_dataset(Settings(dataset="hf:o/private"), env).revision == NEW
        finally:
            proxy.shutdown()
    assert "HF_TOKEN" not in os.environ
