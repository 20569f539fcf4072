"""Checks and code cells, written as models write them for a notebook."""

import json
import site

import pytest

from runner.core.records import CellResult
from runner.sandbox import packages

pytestmark = pytest.mark.anyio

CHECKS = [
    ("passed", "math.factorial(6)"),
    ("passed", "print('working: 3')\nmath.factorial(6) == answer"),
    ("passed", "Fraction(1440, 2)"),
    ("passed", "f'Total: {8 * 90}'"),
    ("passed", "sp.factorial(3) * sympy.factorial(5) * np.int64(1)"),
    ("passed", "mp.factorial(6)"),
    ("passed", "len(list(itertools.permutations(range(6))))"),
    ("passed", "display(8 * 90)"),
    ("passed", "True if 8 * 90 == answer else None"),
    ("passed", "from scipy.optimize import brentq\nbrentq(lambda x: x * x - 518400, 1, 999)"),
    ("passed", "sys.stdout.write(str(8 * 90))"),
    ("passed", "print(8 * 90 == answer)\n[8, 90]"),
    ("passed", "assert 8 * 90 == answer\n8, 90"),
    ("passed", "%time math.factorial(6)"),
    ("passed", "%%time\n%matplotlib inline\n!pip install sympy\nif True:\n    %time n = 8 * 90\nn"),
    ("passed", "time = 1720\n(time\n%time\n+ time\n% 1000)"),
    ("passed", "print(8 * 90 + 1e-11)"),
    ("passed", "print('Area:', 8 * 90 - 1e-11)"),
    ("passed", "print(f'{8 * 90:e}')"),
    ("failed", "print(True)\nmath.factorial(5)"),
    ("failed", "print(8 * 91 + 1e-11)"),
    ("error", "print(8 * 90 + 0.4)"),
    ("error", "print(8 * 90 + 1e-4)"),
    ("error", "float('nan')"),
    ("error", "print('1e999')"),
    ("error", "8 * 90, 8, 90"),
    ("error", "[8 * 90]"),
    ("error", "%%bash\necho 720"),
    ("vacuous", "720"),
    ("vacuous", "answer"),
    ("vacuous", "True"),
    ("vacuous", "result = 720\nresult == answer"),
    ("vacuous", "'Answer: 720'"),
    ("vacuous", "math.factorial(6);"),
    ("vacuous", "%time 720"),
    ("vacuous", "assert answer > 0\n8 * 90, 1"),
    ("vacuous", "mp.mp.dps += 1\nmp.mp.dps == 16"),
]


@pytest.mark.parametrize(("status", "code"), CHECKS)
async def test_a_check_is_read_as_a_notebook_would_show_it(sandbox, status, code):
    result = await sandbox.check(code, 720, 20)
    assert result.status == status, result.output


@pytest.mark.parametrize(
    ("status", "answer", "code"),
    [("passed", 0, "math.sin(math.pi)"), ("error", 10**12, "1e6**2 + 0.4"), ("error", 10**20, "1e10**2")],
)
async def test_rounding_is_forgiven_only_while_it_is_small(sandbox, status, answer, code):
    assert (await sandbox.check(code, answer, 20)).status == status


async def test_a_check_shows_its_value_after_what_it_printed(sandbox):
    assert (await sandbox.check("print('so')\n8 * 90", 720, 20)).output == "so\n720"


async def test_cells_have_the_usual_modules_and_scipy_only_on_demand(session):
    cells = {
        "math.comb(5, 2), sp.isprime(7), Counter('aa')['a']": "(10, True, 2)",
        "'scipy' in sys.modules": "False",
        "math = 3": "",
        "%time math + 1": "4",
        "'''\n%time x\n'''": "'\\n%time x\\n'",
        "int(scipy.special.comb(5, 2))": "10",
        "from __future__ import annotations\nint(2.5)": "2",
    }
    for code, shown in cells.items():
        assert await session.run(code, 20) == CellResult(shown), code


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import no_such_solver", "Nothing can be installed"),
        ("!pip install no_such_solver\nimport no_such_solver", "Nothing can be installed"),
        ("%pip install -q no_such_solver", "Nothing can be installed"),
        ("pip install no_such_solver", "Nothing can be installed"),
        ("import multiprocessing\nmultiprocessing.Pool(2)", "plain loop"),
        ("import multiprocessing\nmultiprocessing.Process(target=print).start()", "plain loop"),
        ("from concurrent.futures import ProcessPoolExecutor as P\nlist(P(2).map(abs, [1]))", "plain loop"),
    ],
)
async def test_what_is_missing_gets_one_line_that_says_what_is_there(sandbox, session, code, cause):
    for result in (await session.run(code, 20), await sandbox.check(code, 720, 20)):
        advice = result.output.splitlines()[-1]
        assert cause in advice and "sympy, numpy, scipy, mpmath" in advice, result.output
        assert result.output.count("You have") == 1


async def test_the_recorded_versions_are_those_that_code_imports(session):
    code = f"print(json.dumps({{n: __import__(n).__version__ for n in {packages.REQUIRED}}}))"
    assert json.loads((await session.run(code, 20)).output).items() <= packages.package_versions().items()


def test_any_new_package_changes_what_is_recorded(tmp_path, monkeypatch):
    monkeypatch.setattr(site, "getsitepackages", lambda: [str(tmp_path)])
    recorded = packages.package_versions.__wrapped__
    (tmp_path / "z3_solver-4.13.0.dist-info").mkdir()
    before = recorded()
    (tmp_path / "unheard_of-1.0.dist-info").mkdir()
    assert before["z3"] == "4.13.0" and recorded() != before


async def test_a_hot_loop_is_left_alone_but_still_warned_of(session):
    counting = (
        "calls = 0\n"
        "def count(frame, event, _):\n    global calls\n    calls += event == 'call'\n"
        "sys.setprofile(count)\n"
        "for n in range(200_000):\n    int(n / 3) + round(n / 7)\n"
        "sys.setprofile(None)\n"
        "calls"
    )
    assert int((await session.run(counting, 60)).output) < 40_000
    late = "for n in range(2_000_000):\n    last = int(n**3 / 14)"
    assert "too large to be exact" in (await session.run(late, 60)).output
