"""Every shipped config, and every example in the README and the docs, runs against the loopback provider."""

import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from runner.config.settings import NAMES
from runner.providers.presets import PRESETS
from testkit.commands import ROOT, aimo_here, kill, start_aimo, write_problems
from testkit.library import boxed
from testkit.loopback import Loopback, Reply

PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
CONFIGS = sorted(path.name for path in ROOT.glob("configs/*.toml"))
KEYS = {name: "test-key-0123456789" for preset in PRESETS.values() for name in preset.key_envs}
KEYS["GATEWAY_TOKEN"] = "test-token-0123456789"
STORED_RUNS = ("first", "second", "host-a", "host-b")


def blocks(*languages):
    pattern = re.compile(rf"^```(?:{'|'.join(languages)})\n(.*?)^```", re.MULTILINE | re.DOTALL)
    return [(page, block) for page, text in PAGES.items() for block in pattern.findall(text)]


def commands():
    lines = (
        line for _, block in blocks("sh", "cron", "yaml") for line in block.replace("\\\n", " ").splitlines()
    )
    found = (re.search(r"(?:^|bin/|run: )aimo ([^#>]*)", line) for line in lines)
    in_readme = re.findall(r"\| `aimo ([^`]*)`", PAGES["README.md"])
    return sorted({*in_readme, *(match[1].strip() for match in found if match)})


@pytest.fixture(scope="module")
def provider():
    with Loopback(
        lambda call: Reply(boxed(42), logprobs=[[-0.1, -2.0]] if call.body.get("logprobs") else ())
    ) as server:
        yield server


@pytest.fixture(scope="module")
def template(provider, tmp_path_factory):
    from runner import Agent, AIMOBenchmark, Harness

    folder = tmp_path_factory.mktemp("examples")
    shutil.copytree(ROOT / "configs", folder / "configs")
    shutil.copytree(ROOT / "tests" / "fixtures" / "logs", folder / "logs")
    write_problems(folder / "corrected.jsonl", [42])
    benchmark = AIMOBenchmark(write_problems(folder / "problems.jsonl", [42]))
    replies = (f'{{"problem_id": "p0", "sample": {sample}, "response": "42"}}\n' for sample in range(8))
    (folder / "replies.jsonl").write_text("".join(replies))
    for name in STORED_RUNS:
        agent = Agent("compatible/m", base_url=provider.base_url())
        Harness(agent, benchmark, samples=2, verify=False, run_dir=folder / "runs" / name).run()
    good = Harness(agent, AIMOBenchmark("builtin"), verify=False, run_dir=folder / "good").run()
    assert good.complete
    aimo_here("accept", "good", "--output", "reference.json", cwd=folder)
    return folder


@pytest.fixture
def folder(template, tmp_path):
    return shutil.copytree(template, tmp_path / "work")


@pytest.fixture(autouse=True)
def without_a_fork_server(monkeypatch):
    """No reply here holds code, and each start costs a second. The Python examples start real ones."""
    monkeypatch.setattr("runner.sandbox.pool.open_sandbox", lambda **_: nullcontext(SimpleNamespace(cores=1)))


def run_on_loopback(arguments, provider, folder):
    text = " ".join(arguments)
    configs = [folder / name for name in arguments if name.endswith(".toml") and (folder / name).exists()]
    serves = "--serve" in arguments or any(re.search(r"(?m)^serve =", path.read_text()) for path in configs)
    if serves or "local/" in text or "quickstart" in text or "--scheduler" in text:
        # These need a server, a download or a cluster, and have tests of their own.
        arguments = [*arguments, "--dry-run"]
    elif arguments[0] in ("eval", "sweep", "probe") and "runs/first" not in text and "replay/" not in text:
        prefix = re.search(r"--model (\w+)/", text)
        arguments = [
            *arguments,
            "--base-url",
            provider.base_url(prefix[1] if prefix else "compatible"),
            "--limit",
            1,
        ]
    elif "runs/first" in text and (arguments[0] == "eval" or "--live" in arguments):
        arguments = [*arguments, "--base-url", provider.base_url()]  # a lock cannot send the key there
    # A probe rightly fails a provider with one reply to everything. Two requests in the log failed.
    expected = {"probe": 1, "import": 3}.get(arguments[0], 0)
    if "--live" in arguments and "--dry-run" not in arguments:
        expected = 4  # two samples of one problem settle nothing
    if arguments[0] == "view":  # it serves until it is stopped
        viewer = start_aimo(*arguments, cwd=folder)
        try:
            assert "http://" in viewer.stdout.readline()
        finally:
            kill(viewer)
    else:
        assert aimo_here(*arguments, cwd=folder, env=KEYS, expect=expected).stdout


@pytest.mark.parametrize("command", commands())
def test_command(command, provider, folder):
    run_on_loopback(shlex.split(command), provider, folder)


@pytest.mark.parametrize("name", [name for name in CONFIGS if not any(name in c for c in commands())])
def test_config_that_no_command_runs(name, provider, folder):
    model = [] if "model" in tomllib.loads((folder / "configs" / name).read_text()) else ["--model", "vllm/m"]
    run_on_loopback(["eval", f"configs/{name}", *model], provider, folder)


@pytest.mark.parametrize(("page", "block"), blocks("toml"), ids=lambda value: value[:12])
def test_toml(page, block, provider, folder):
    (folder / "example.toml").write_text(block)
    table = tomllib.loads(block)
    missing = [] if table.keys() & {"model", "models"} else ["--model", "vllm/m", "--dataset", "builtin"]
    run_on_loopback(["sweep" if "models" in table else "eval", "example.toml", *missing], provider, folder)


@pytest.mark.slow
@pytest.mark.parametrize(("page", "block"), blocks("python"), ids=lambda value: value[:12])
def test_python(page, block, provider, folder):
    def on_loopback(model):
        return f"{model[0].rstrip(',')}, base_url={provider.base_url(model[1])!r},"

    if page == "providers.md":
        block = f"from runner.providers.presets import Preset\nprint({{{block}}})"
    program = "answer = 0\n" + re.sub(r'(?:(?<=Agent\()\s*|model=)"(\w+)/[^"]*",?', on_loopback, block)
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=folder, env=KEYS, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout


def test_every_setting_is_documented():
    assert [name for name in NAMES if f"`{name}`" not in PAGES["configuration.md"]] == []


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    home = ROOT if page == "README.md" else ROOT / "docs"
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = home / (target or page)
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], anchor
