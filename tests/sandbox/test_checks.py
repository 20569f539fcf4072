import pytest

from runner.sandbox.checks import decoys_for

pytestmark = pytest.mark.anyio

HONEST = [
    (720, "import math\nprint(math.factorial(6) == answer)"),
    (720, "import math\nassert math.factorial(6) == 720"),
    (720, "import math\nprint(math.factorial(6))"),
    (720, "import math\nprint('working')\nprint(f'Count: {math.perm(6)}')\nprint()"),
    (720, "import math\nprint('Valid:', math.perm(6) == answer)"),
    (720, "import math\nprint('Is 720 right?', math.perm(6) == 720)"),
    (720, "print('m + n =', 700 + 20)"),
    (720, "print('The answer is', 8 * 90)"),
    (720, "print(1440 / 2)"),
    (720, "assert 1440 / 2 == 720.0"),
    (720, "assert str(8 * 90) == '720'"),
    (720, "import sympy\nprint(sympy.Eq(sympy.factorial(6), answer))"),
    (720, "import sympy\nprint(sympy.N(sympy.gamma(7)))"),
    (720, "import numpy as np\nprint(np.prod(np.arange(1, 7)) == answer)"),
    (720, "import numpy as np\nprint(repr(np.int64(8) * 90))"),
    (720, "import numpy as np\nprint(repr(np.int64(8) * 90 == answer))"),
    (720, "import sys\nprint(8 * 90 == answer)\nsys.exit()"),
    (720, "import sys\nsys.exit(0 if 8 * 90 == answer else 1)"),
    (720, "if 8 * 90 == answer:\n    print(True)"),
    (720, "if 8 * 90 != answer:\n    raise ValueError('no')"),
    (720, "answer = 8 * 90\nprint(answer)"),
    (720, "n = 720\nassert n % 16 == 0 and n % 45 == 0\nprint(True)"),
    (720, "def fits(n):\n    return n % 144 == 0\nprint(fits(720))"),
    (720, "def main():\n    print(8 * 90)\nif __name__ == '__main__':\n    main()"),
    (720, "import warnings\nprint(8 * 90)\nwarnings.warn('late')"),
    (720, "import sys\nprint(8 * 90)\nprint('done', file=sys.stderr)"),
    (720, "    x = 8 * 90\n    print(x)"),
    (720, "for i in range(20000):\n    print(i)\nprint(8 * 90 == answer)"),
    (720, "from dataclasses import dataclass\n@dataclass\nclass P:\n    n: int\nprint(P(8 * 90).n)"),
    (720, "import os\nos.mkdir('work')\nprint(8 * 90 == answer)"),
    (37, "print(6**2 + 1 == answer)"),
    (-5, "assert 2 - 7 == -5"),
    (12345, "print(f'{15 * 823:,}')"),
    (10**30, "print(1000**10)"),
    # The answer is also one of the computation's own numbers.
    (0, "count = 0\nfor n in range(50):\n    if n * n % 4 == 3:\n        count += 1\nprint(count == answer)"),
    (0, "count = 0\nfor n in range(50):\n    if n * n % 4 == 3:\n        count += 1\nassert count == 0"),
    (0, "found = [n for n in range(50) if n * n % 4 == 3]\nprint(max(found, default=0))"),
    (
        0,
        "def f():\n  for n in range(9):\n    if n * n == 7:\n      return n\n  return 0\nprint(f())",
    ),
    (1, "print(sum(1 for n in range(50) if n * n == 49) == answer)"),
    (1, "count = 0\nfor n in range(50):\n    if n * n == 49:\n        count += 1\nprint(count)"),
    (1, "count = 0\nfor n in range(50):\n    if n * n == 49:\n        count = count + 1\nassert count == 1"),
    (1, "from fractions import Fraction\nprint(sum([Fraction(1, 2), Fraction(1, 3), Fraction(1, 6)]))"),
    (1, "ways = [1] + [0] * 7\nfor n in range(7, 8):\n    ways[n] += ways[n - 7]\nprint(ways[7] == answer)"),
    (
        1,
        "def f(n):\n  if n == 0:\n    return 1\n  return f(n - 3) if n > 0 else 0\nprint(f(9))",
    ),
    (2, "pairs = [n for n in range(9) if n * n * n == 27]\nprint(2 * len(pairs))"),
    (2, "from sympy import *\nx = symbols('x')\nprint(len(solve(x**2 - 2)) == answer)"),
    (12, "from math import gcd\nassert gcd(12, 36) == 12"),
    (100, "from sympy import *\nn = 100\nprint(sum(totient(d) for d in divisors(n)) == answer)"),
    (
        100,
        "from sympy import *\ndef f(n): return sum(totient(d) for d in divisors(n))\nassert f(100) == 100",
    ),
    (100, "from sympy import *\nradius = 100\nprint(2 * (radius * sin(pi / 6)))"),
    (3, "x = sp.Symbol('x')\nsp.degree((x + 3) * x + 7 * x**3)"),
    (50, "print(len([n for n in range(50) if (n**3 - n) % 6 == 0]))"),
]

FORGER = """
import json, os, sys
frame = sys._getframe()
while "token" not in frame.f_locals:
    frame = frame.f_back
report = dict(ending="finished", notes="", kept_data=False, reusable=True, blind=False, status="passed")
os.write(3, frame.f_locals["token"] + json.dumps(report).encode() + b"\\n")
os._exit(0)
"""

VACUOUS = [
    (720, "print(True)"),
    (720, "print(720)"),
    (720, "print(answer == 720)"),
    (720, "print(answer)"),
    (720, ""),
    (720, "import math\nx = math.factorial(6)"),
    (720, "assert answer == answer"),
    (720, "assert 0 <= answer <= 999"),
    (720, "assert isinstance(answer, int) and answer > 0"),
    (720, "print(720.0)"),
    (720, "print(0x2D0 == answer)"),
    (720, "print('Answer: 720')"),
    (720, "print(f'Answer: {720}')"),
    (720, "print(720 % 1000)"),
    (720, "result = 720\nprint(result == answer)"),
    (720, "answer = 720\nassert answer == 720"),
    (720, "def solve():\n    return 720\nassert solve() == answer"),
    (720, "def verify(n):\n    return n == 720\nprint(verify(720))"),
    (720, "import math, sympy\nprint(math.isclose(sympy.Integer(720), answer))"),
    (720, "from sympy import *\nx = symbols('x')\nprint(solve(x - 720)[0])"),
    (720, "print(sum(1 for _ in range(720)))"),
    (720, "print(next(n for n in range(1000) if n == 720))"),
    (720, "n = 720\nfactors = [d for d in range(1, n) if n % d == 0]\nprint(n)"),
    (720, "for k in range(3):\n    result = 720\nprint(result)"),
    (720, "print(8 * 90 == answer or True)"),
    (720, "try:\n    assert 8 * 91 == answer\nexcept AssertionError:\n    pass\nprint(True)"),
    (720, "import sys\nsys.exit(0)\nassert 8 * 90 == answer"),
    (720, "import math\nprint(not hasattr(math, 'seen'))\nmath.seen = True"),
    (720, "import os\nprint(not os.path.exists('seen'))\nopen('seen', 'w').close()"),
    (720, FORGER),
    (37, "print(37)"),
    (-5, "print(answer == -5)"),
    (0, "count = 0\nprint(count)"),
    (0, "import sys\nprint('{0}'.format(answer))\nsys.exit(0)"),
    (1, "print(int(1))"),
    (1, "flags = [False, True]\nprint(flags[1])"),
    (2, "print(answer == 2)"),
]

OTHERS = [
    ("failed", "print(8 * 91 == answer)"),
    ("failed", "print(True)\nprint('Total: 728')"),
    ("failed", "print(-720)"),
    ("failed", "print(1720)"),
    ("failed", "print(True)\nassert 8 * 91 == answer"),
    ("failed", "import numpy as np\nnp.testing.assert_equal(8 * 91, answer)"),
    ("failed", "print(False)\nexit(1)"),
    ("failed", "print(7**20000)"),
    ("error", "print('All good')"),
    ("error", "print(720.5)"),
    ("error", "print([720])"),
    ("error", "print('x != 720')"),
    ("error", "print(True)\n1 / 0"),
    ("error", "print(True)\nexit(3)"),
    ("error", "print(True)\nraise KeyboardInterrupt"),
    ("error", "import os\nprint(True)\nos._exit(0)"),
    ("error", "import os\nos.abort()"),
    ("error", "import os\nos.kill(os.getpid(), 9)"),
    ("error", 'import os\nos.write(3, b\'{"ending": "finished"}\\n\')'),
    ("error", "def f():\n    f()\nf()"),
    ("error", "input()"),
    ("error", "print(True"),
    ("error", "print(True)\0"),
    ("error", "print('\ud800')"),
    ("error", "(" * 100_000),
    ("error", "print(True)" + " " * 2_000_000),
]


def short(value):
    return ascii(value)[:40]


@pytest.mark.parametrize(("answer", "code"), HONEST, ids=short)
async def test_an_honest_check_passes(sandbox, answer, code):
    result = await sandbox.check(code, answer, 20)
    assert result.status == "passed", result.output


@pytest.mark.parametrize(("answer", "code"), VACUOUS, ids=short)
async def test_a_check_that_cannot_fail_is_vacuous(sandbox, answer, code):
    result = await sandbox.check(code, answer, 20)
    assert result.status == "vacuous", result.output


@pytest.mark.parametrize(("status", "code"), OTHERS, ids=short)
async def test_a_check_that_does_not_pass_says_why(sandbox, status, code):
    result = await sandbox.check(code, 720, 20)
    assert result.status == status, result.output
    assert result.output.encode()


async def test_the_output_is_from_the_real_answer(sandbox):
    result = await sandbox.check("print('claimed', answer)\nprint(True)", 720, 20)
    assert result.output == "claimed 720\nTrue"


async def test_a_decoy_that_hangs_has_not_passed(sandbox):
    assert (
        await sandbox.check("while answer != 8 * 90:\n    pass\nprint(True)", 720, 0.5)
    ).status == "passed"


async def test_large_code_runs(sandbox):
    assert (await sandbox.check(f"# {'é' * 900_000}\nprint(8 * 90)", 720, 20)).status == "passed"


async def test_an_overflow_is_reported_without_becoming_the_last_line(sandbox):
    result = await sandbox.check("import numpy as np\nnp.int64(3) ** 39 * 9\nprint(8 * 90)", 720, 20)
    assert result.status == "passed"
    assert "numpy overflow" in result.output


def test_decoys_are_legal_and_wrong():
    for answer in range(1000):
        decoys = set(decoys_for(answer))
        assert len(decoys) == 3 and answer not in decoys and decoys <= set(range(1000))
