"""Every shipped config, and every example in the README and the docs, runs against the loopback provider."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from runner.providers.presets import PRESETS
from testkit import fake_server
from testkit.commands import PATIENCE, ROOT, aimo_here, kill, start_aimo, write_problems
from testkit.library import boxed
from testkit.loopback import Loopback, Reply
from tools import settings_table

PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
# These are followed from a folder with no config and no run. The other pages may assume both.
FROM_NOTHING = (
    "README.md",
    "first-run.md",
    "nightly.md",
    "choosing-a-host.md",
    "reproducing.md",
    "solving.md",
)
KEYS = {name: "test-key-0123456789" for preset in PRESETS.values() for name in preset.key_envs}
# The first that a command holds gives its exit status, which is otherwise 0.
STATUSES = {
    "probe ": 1,  # the provider has one reply to everything
    "import ": 3,  # two requests in the log failed
    "--live": 4,  # one problem settles nothing
    "--baseline 80%": 1,  # the provider's answer is wrong
}


def blocks(page, *languages):
    return re.findall(rf"(?ms)^```(?:{'|'.join(languages)})\n(.*?)^```", PAGES[page])


def commands(page):
    """The page's `aimo` commands, in order."""
    text = "".join(blocks(page, "sh", "cron", "yaml"))
    found = re.findall(r"(?m)(?:^|bin/|run: )aimo ([^#>\n]*)", text)
    return [command.strip() for command in found + re.findall(r"\| `aimo ([^`]*)` \|\n", PAGES[page])]


@pytest.fixture(scope="module")
def provider():
    with Loopback(
        lambda call: Reply(boxed(42), logprobs=[[-0.1, -2.0]] if call.body.get("logprobs") else ())
    ) as server:
        yield server


@pytest.fixture
def folder(tmp_path):
    """The files that the manual takes for a user's own, and stand-ins for the servers that it starts."""
    write_problems(tmp_path / "problems.jsonl", [42])
    replies = (f'{{"problem_id": "p0", "sample": {sample}, "response": "42"}}\n' for sample in range(8))
    (tmp_path / "replies.jsonl").write_text("".join(replies))
    (tmp_path / "logs").symlink_to(ROOT / "tests" / "fixtures" / "logs")
    (tmp_path / "bin").mkdir()
    for name in ("vllm", "llama-server"):
        script = f'until [ "$1" = --port ]; do shift; done\nexec {fake_server.command(port="$2")}\n'
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}")
        (tmp_path / "bin" / name).chmod(0o755)
    return tmp_path


@pytest.fixture(autouse=True)
def without_a_fork_server(monkeypatch):
    """No reply here holds code, and each start costs a second. The Python examples start a real one."""
    monkeypatch.setattr("runner.sandbox.pool.open_sandbox", lambda **_: nullcontext(SimpleNamespace(cores=1)))


def flags_for_loopback(command, provider, folder):
    """What sends a command's requests to the provider, and keeps them few."""
    verb, *words = shlex.split(command)
    config = "".join((folder / word).read_text() for word in words if word.endswith(".toml"))
    prefix = re.search(r"--model (\w+)/", command)
    address = ["--base-url", provider.base_url(prefix[1] if prefix else "compatible")]
    if verb not in ("eval", "sweep", "probe") or "replay/" in command:
        return address if "--live" in words else []
    if "--scheduler" in words:  # a cluster has tests of its own
        return ["--dry-run"]
    if "--serve" in words or re.search(r"(?m)^serve =", config):
        return ["--limit", 1]
    flags = [*address, "--limit", 1]
    if re.search(r'(?m)^model = "local/', config):  # so has a download
        flags += ["--model", "vllm/m"]
    if "--until" in words or re.search(r"(?m)^until =", config):
        flags += ["--samples", 8, "--fail-on", "regression"] if "baseline" in config else ["--samples", 8]
    return flags


def run(command, provider, folder):
    arguments = [*shlex.split(command), *flags_for_loopback(command, provider, folder)]
    if arguments[0] == "view":  # it serves until it is stopped
        viewer = start_aimo(*arguments, cwd=folder)
        try:
            assert "http://" in viewer.stdout.readline()
        finally:
            kill(viewer)
        return
    env = KEYS | {"PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    env["SLACK_WEBHOOK_URL"] = f"{provider.base_url()}/hook"
    status = next((status for words, status in STATUSES.items() if words in command), 0)
    assert aimo_here(*arguments, cwd=folder, env=env, expect=status).stdout, command


def add_configs_and_runs(provider, folder):
    shutil.copytree(ROOT / "configs", folder / "configs")
    for name in ("first", "second"):
        run(f"eval --model vllm/m --dataset problems.jsonl --run-dir runs/{name}", provider, folder)


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page) or blocks(page, "toml")])
def test_a_page_can_be_followed_in_order(page, provider, folder):
    if page not in FROM_NOTHING:
        add_configs_and_runs(provider, folder)
    to_run = commands(page)
    for block in blocks(page, "toml"):
        named = re.match(r"# (\S+\.toml)\n", block)
        name = named[1] if named else "example.toml"
        (folder / name).write_text(block)
        if not any(name in command for command in to_run):
            to_run.append(f"sweep {name}")
    for command in to_run:
        run(command, provider, folder)


def test_the_configs_that_no_page_runs(provider, folder):
    shutil.copytree(ROOT / "configs", folder / "configs")
    shown = " ".join(command for page in PAGES for command in commands(page))
    for path in (folder / "configs").glob("*.toml"):
        if path.name not in shown:
            run(f"eval configs/{path.name} --model vllm/m", provider, folder)


def test_the_python_examples(provider, folder):
    def on_loopback(model):
        return f"{model[0].rstrip(',')}, base_url={provider.base_url(model[1])!r},"

    add_configs_and_runs(provider, folder)
    # The notebook has test_kaggle_notebook.py.
    examples = [
        block for page in PAGES for block in blocks(page, "python") if "kaggle_evaluation" not in block
    ]
    examples = [re.sub(r'(?:(?<=Agent\()|model=)"(\w+)/[^"]*",?', on_loopback, block) for block in examples]
    program = "".join(f"exec({example!r}, {{}})\nprint('ran')\n" for example in examples)
    done = subprocess.run(
        [sys.executable, "-c", program],
        cwd=folder,
        env=KEYS,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("\nran\n") == len(examples) > 0


def test_the_table_of_settings_is_current():
    page = PAGES["settings.md"]
    assert "| `max_tokens` |" in page
    assert page == settings_table.with_current_table(page), "run `python -m tools.settings_table`"


@pytest.mark.parametrize("page", [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))])
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / (target or page.name)
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], anchor
