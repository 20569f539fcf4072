"""Small runs for a released `aimo` to write, and the scripted model that later code continues them with."""

import asyncio
import json
import subprocess
from typing import NamedTuple

from testkit.commands import PATIENCE, ROOT, journal, kill, wait_until
from testkit.library import boxed
from testkit.loopback import Fault, Loopback, Reply

# The first two built-in problems. A dataset file would put this machine's path in the lock.
_PROBLEMS = [
    json.loads(line) for line in (ROOT / "tests/fixtures/format-1/problems.jsonl").read_text().splitlines()
]
FIXTURES = ROOT / "tests" / "fixtures" / "releases"
_WORKINGS = ("14 + 9", "6 * 12")
_COMMON = (
    "--dataset builtin --limit 2 --samples 2 --seed 0 --max-tokens 1000 --input-price 0 --output-price 10"
)
_SWEEP = (
    "[[models]]\nlabel = 'a'\nmodel = 'compatible/a'\n\n[[models]]\nlabel = 'b'\nmodel = 'compatible/b'\n"
)


class Scenario(NamedTuple):
    command: str
    status: int  # the release's exit status
    onward: str  # the flags that let it go further
    missing: list  # what is then requested, as (model, problem, sample, turn)


SCENARIOS = {
    "finished": Scenario(
        "eval --model compatible/checks --few-shot 1",
        0,
        "--samples 3",
        [("checks", 0, 2, 0), ("checks", 1, 2, 0)],
    ),
    "killed": Scenario(
        "eval --model compatible/tools --tools python --no-verify --concurrency 4",
        -9,
        "",
        [("tools", 1, 1, 1), ("tools", 1, 1, 2)],
    ),
    "capped": Scenario(
        "eval --model compatible/a --no-verify --concurrency 1 --max-cost 0.035",
        3,
        "--max-cost 1",
        [("a", 1, 1, 0)],
    ),
    "timed": Scenario("eval --model compatible/slow-checks --time-limit 0.4", 0, "--time-limit 1000", []),
    "sweep": Scenario("sweep sweep.toml --no-verify", 3, "", [("b", 1, 1, 0)]),
}


def original_arguments(name, server, cwd):
    """The command that made a scenario, for a run folder called `name` in `cwd`."""
    (cwd / "sweep.toml").write_text(_SWEEP)
    return [
        *SCENARIOS[name].command.split(),
        *_COMMON.split(),
        "--base-url",
        server.base_url(),
        "--run-dir",
        name,
    ]


def request_of(call):
    problem = next(i for i, row in enumerate(_PROBLEMS) if row["problem"] in call.prompt)
    return call.model, problem, call.seed, call.turn if call.tools else 0


def model(call):
    """It is always right. With tools it is right only if its Python variable lasts between turns."""
    name, problem, _, turn = request_of(call)
    answer = _PROBLEMS[problem]["answer"]
    if call.tools:
        if turn == 2:
            return boxed(call.tool_results[-1].strip())
        return Reply(tool_calls=[("python", {"code": "kept" if turn else f"kept = {answer}"})])
    wait = "import time\ntime.sleep(0.6)\n" if name == "slow-checks" else ""
    check = (
        f"```python\n{wait}print({_WORKINGS[problem]} == answer)\n```\n" if name.endswith("checks") else ""
    )
    return Reply(check + boxed(answer), output_tokens=1000)


async def _model_with_mishaps(call):
    if request_of(call) == SCENARIOS["killed"].missing[0]:
        await asyncio.sleep(PATIENCE)
    return Fault(400) if request_of(call) in SCENARIOS["sweep"].missing else model(call)


def passed_checks(run):
    return sum(check["status"] == "passed" for check in journal(run, "check"))


def write_runs(aimo, env, folder):
    """Have the program `aimo` write each scenario into `folder`."""
    for name, scenario in SCENARIOS.items():
        with Loopback(_model_with_mishaps) as server:
            command = [aimo, *original_arguments(name, server, folder)]
            process = subprocess.Popen(
                command, cwd=folder, env=env, text=True, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
            )
            try:
                if name == "killed":
                    _wait_for_the_stuck_turn(server, process, folder / name)
                    process.kill()
                _, errors = process.communicate(timeout=PATIENCE)
            finally:
                if process.poll() is None:
                    kill(process)
        assert process.returncode == scenario.status, f"{name}: exit {process.returncode}\n{errors}"
    assert passed_checks(folder / "finished") == 4
    assert not passed_checks(folder / "timed"), "the time limit did not drop the checks"
    for path in [folder / "sweep.toml", *folder.rglob("report.html")]:
        path.unlink()


NIGHT = "eval --model compatible/a --dataset builtin --limit 2 --no-verify --samples 12 --margin 0.3"


def write_later_runs(aimo, env, folder):
    """What release 58b3918 could not write: nights with a history, a pruned run and an import."""

    def run(command, status=0):
        done = subprocess.run([aimo, *command.split()], cwd=folder, env=env, capture_output=True, text=True)
        assert done.returncode == status, f"{command}: exit {done.returncode}\n{done.stderr}"

    with Loopback(model) as server:
        night = f"{NIGHT} --base-url {server.base_url()}"
        run(f"{night} --baseline history --run-dir nights/1")
        run(f"{night} --baseline history --run-dir nights/2")
        run(f"{night} --run-dir packed")
        run(f"{night} --run-dir pruned")
        server.script = lambda call: boxed(0)
        run(f"{night} --baseline history --run-dir nights/3", status=1)
        run(f"{night} --baseline previous --run-dir nights/4")
    run("prune packed")
    run("prune pruned --older-than 0")
    (folder / "replies.csv").write_text(
        "id,problem,answer,response\na,One?,1,\\boxed{1}\nb,Two?,2,\\boxed{3}\n"
    )
    run("import replies.csv --run-dir imported")
    for path in [folder / "replies.csv", *folder.rglob("report.html")]:
        path.unlink()


def _wait_for_the_stuck_turn(server, process, run):
    # Three attempts have had all three turns, and the fourth is waiting for its second.
    def stuck():
        return (
            server.call_count == 11 and len(journal(run, "reply")) == 10 and len(journal(run, "tools")) == 7
        )

    wait_until(lambda: stuck() or process.poll() is not None)
