"""`runner.verify_answer`, from a user's own agent."""

import os
import subprocess
import sys

import pytest

import runner

# In a process of its own, since the sandbox stays until that ends.
SCRIPT = r"""
import asyncio, fractions, os, pathlib
from runner import AIMOBenchmark, Harness, verify_answer

FACTORIAL = "import math\nprint(math.factorial(6) == answer)"


def status(code, answer, **settings):
    return verify_answer(code, answer, **settings).status


async def agent(prompt):
    both = status(FACTORIAL, 720), await asyncio.to_thread(status, FACTORIAL, "720")
    return r"\boxed{1}" if both == ("passed", "passed") else "no"


assert verify_answer(FACTORIAL, 721).output == "False"
assert [status(FACTORIAL, 721), status("print(answer == 720)", 720)] == ["failed", "vacuous"]
assert status("while True: pass", 1, check_timeout=0.1) == "timeout"
for half in (r"\frac{1}{2}", fractions.Fraction(1, 2), 0.5):
    assert status("print(4 * answer**2 == 1)", half) == "passed"
secret = pathlib.Path("secret.txt").resolve()
secret.write_text("True")
assert status(f"print(open({str(secret)!r}).read())", 1) == "error"
results = Harness(agent, AIMOBenchmark("builtin", limit=2), verify=False).run()
assert [problem.answer for problem in results.results] == [1, 1]
if not (child := os.fork()):
    raise SystemExit  # which must leave its parent's sandbox alone
assert os.waitpid(child, 0)[1] == 0
assert status(FACTORIAL, 720) == "passed"
"""


def test_it_checks_as_ours_does_from_any_thread_or_loop_and_leaves_nothing(tmp_path):
    (scratch := tmp_path / "tmp").mkdir()
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", SCRIPT]
    env = os.environ | {"TMPDIR": str(scratch)}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr, list(scratch.iterdir())) == (0, "", [])


@pytest.mark.parametrize(
    ("code", "answer", "settings", "said"),
    [
        (None, 1, {}, "code must be text"),
        ("True", None, {}, "one exact value"),
        ("True", True, {}, "one exact value"),
        ("True", float("nan"), {}, "one exact value"),
        ("True", r"\frac{", {}, "one exact value"),
        ("True", 7, {"check_timeout": 0}, "check_timeout"),
        pytest.param("True", 10**5000, {}, "4,000 digits", id="huge"),
    ],
)
def test_bad_input_is_named(code, answer, settings, said):
    with pytest.raises(runner.InputError, match=said):
        runner.verify_answer(code, answer, **settings)
