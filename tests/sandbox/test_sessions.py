import time
from contextlib import AsyncExitStack, aclosing

import anyio
import psutil
import pytest

from runner.core.errors import SandboxError
from runner.core.records import CellResult

pytestmark = pytest.mark.anyio


async def process_of(session):
    return psutil.Process(int((await session.run("import os; os.getpid()", 20)).output))


async def test_cells_behave_as_in_a_notebook(session):
    cells = {
        "x = 6": "",
        "print('a')\nx * 7": "a\n42",
        "_ + 1": "43",
        "'text'": "'text'",
        "x;": "",
        "None": "",
        "import sys; print('b', file=sys.stderr)": "b",
        "len(str(10**5000))": "5001",
        "sys.stdout.close()": "",
        "print('c', end='')": "c",
        "from concurrent.futures import ThreadPoolExecutor as T\nlist(T(4).map(abs, [-1, -2]))": "[1, 2]",
        "import tempfile\nwith tempfile.TemporaryDirectory() as d:\n    open(d + '/f', 'w').close()": "",
        "exit()": "",
        "x": "6",
    }
    for code, shown in cells.items():
        assert await session.run(code, 20) == CellResult(shown), code


async def test_an_exception_names_its_lines_and_keeps_the_state(session):
    await session.run("def f(n):\n    return 1 // n", 20)
    result = await session.run("y = 5\nf(0)", 20)
    assert result.is_error and not result.state_lost
    assert "<cell 1>, line 2: return 1 // n\nZeroDivisionError" in result.output
    assert (await session.run("y", 20)).output == "5"


async def test_long_output_keeps_both_ends(session):
    output = (await session.run("print('start', 'x' * 10**6, 'end')", 20)).output
    assert output.startswith("start") and output.endswith("end") and len(output) < 8100


async def test_a_timeout_that_cannot_interrupt_ends_the_process_and_shows_what_was_printed(session):
    process = await process_of(session)
    result = await session.run("print('so far')\nsum(itertools.repeat(0))", 0.3)
    assert result == CellResult("so far\nTimed out after 0.3 s.", is_error=True, state_lost=True)
    assert not process.is_running()
    with pytest.raises(SandboxError):
        await session.run("1", 20)


@pytest.mark.parametrize("how", ["cancel", "close"])
async def test_running_code_can_be_ended(session, how):
    process = await process_of(session)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(session.run, "while True: pass", 600)
        await anyio.sleep(0.05)
        if how == "cancel":
            tasks.cancel_scope.cancel()
        else:
            await session.aclose()
    assert not process.is_running()


async def test_an_idle_session_cannot_use_the_cpu(session):
    process = await process_of(session)
    await session.run(
        "import threading\ndef spin():\n    while True: pass\nthreading.Thread(target=spin).start()", 20
    )
    with anyio.fail_after(20):
        while process.status() != psutil.STATUS_STOPPED:
            await anyio.sleep(0.01)
    assert (await session.run("threading.active_count()", 20)).output == "2"


async def test_slots_limit_running_code_and_waiting_is_free(sandbox):
    spans = []

    async def nap():
        async with aclosing(await sandbox.open_session()) as session:
            code = "import time\na = time.monotonic()\ntime.sleep(0.25)\nprint(a, time.monotonic())"
            spans.append([float(part) for part in (await session.run(code, 1)).output.split()])

    async with anyio.create_task_group() as tasks:
        for _ in range(10):
            tasks.start_soon(nap)
    assert max(sum(start <= moment < end for start, end in spans) for moment, _ in spans) <= sandbox.cores


async def test_a_blocked_event_loop_does_not_cause_a_timeout(session):
    await session.run("import time", 20)
    async with anyio.create_task_group() as tasks:

        async def block():
            await anyio.sleep(0.01)
            time.sleep(1.2)

        tasks.start_soon(block)
        result = await session.run("time.sleep(0.05)\nprint('x' * 10**6)", 1)
    assert not result.is_error


async def test_sessions_share_no_variables_files_or_random_numbers(sandbox):
    draw = (
        "import numpy, random, sympy.core.random as s\n"
        "print(random.random(), numpy.random.rand(), s.random())"
    )
    async with AsyncExitStack() as stack:
        one, two = [await stack.enter_async_context(aclosing(await sandbox.open_session())) for _ in range(2)]
        path = (await one.run("import os\nmine = open('f', 'w')\nos.path.abspath('f')", 20)).output
        assert "NameError" in (await two.run("mine", 20)).output
        assert "PermissionError" in (await two.run(f"open({path})", 20)).output
        draws = [(await each.run(draw, 20)).output.split() for each in (one, two)]
    assert len({*draws[0], *draws[1]}) == 6


WARNED = [
    ("overflow", "np.int64(3) ** 50"),
    ("overflow", "[n**40 % 7 for n in np.arange(9)]"),
    ("overflow", "for n in np.arange(9):\n    last = n**40"),
    ("overflow", "np.int64(2**62) * 4"),
    ("overflow", "np.prod(np.arange(1, 30)) % 1000"),
    ("overflow", "np.arange(1, 30).prod()"),
    ("overflow", "np.prod(range(1, 30))"),
    ("overflow", "(old ** 40 % 7).tolist()"),
    ("overflow", "m = old\nfor _ in range(7):\n    m = m @ m"),
    ("overflow", "np.linalg.matrix_power(old, 100) % 1000"),
    ("overflow", "a = old.copy()\na *= 2**62"),
    ("overflow", "1 << np.arange(70)"),
    ("overflow", "def square(v):\n    return v * v\nsquare(np.array([50000], dtype=np.int32))"),
    ("exact", "3.0**50"),
    ("exact", "int(3**50 / 3) % 1000"),
    ("exact", "import math\nmath.pow(3, 50) % 1000"),
    ("exact", "x = 7**30 / 7\nround(x)"),
    (None, "np.prod(np.arange(1, 21))"),
    (None, "np.prod(np.arange(1, 30, dtype=object))"),
    (None, "np.prod(np.arange(1, 30), dtype=object)"),
    (None, "np.linalg.matrix_power(old, 10) @ old + 2**40"),
    (None, "3**50 // 3, int(2**40 / 2), 1e-30, float('inf'), '%d' % 2.0"),
]


@pytest.mark.parametrize(("warning", "code"), WARNED)
async def test_fixed_width_arithmetic_is_warned_of(session, warning, code):
    await session.run("import numpy as np\nold = np.array([[1, 2], [3, 4]])", 20)
    result = await session.run(code, 20)
    assert not result.is_error, result.output
    assert warning in result.output.partition("Warning:")[2] if warning else "Warning" not in result.output
    assert (await session.run("1", 20)).output == "1"


async def test_watching_does_not_change_what_code_means(session):
    code = (
        "import numpy as np\na = np.array([1, 2])\nb = a\nb += 1\nb *= a\n"
        "match 1 + 2j:\n    case 1 + 2j:\n        total = np.sum([a, b], axis=0)\n"
        "a.tolist(), b is a, total.tolist(), int('11', 2), round(2.567, ndigits=1), sum(a.tolist(), start=1)"
    )
    assert (await session.run(code, 20)).output == "([4, 9], True, [8, 18], 3, 2.6, 14)"
