"""A code cell that runs out of time loses only itself."""

import json

import pytest

from runner.config.settings import Settings
from runner.core.records import CellResult, ToolCall
from runner.pipeline.attempt.toolbox import Notebook, Toolbox
from runner.sandbox.base import UndoneCell

pytestmark = pytest.mark.anyio

SPIN = "while True: pass"
STATE = """
x, rows, table, seen, grid = 1, [[1], [2]], defaultdict(list, a=[1]), {1}, np.zeros(2, int)
alias, tally, memo = rows[0], Counter('aa'), {}
class Node:
    made = 0
    def __init__(self):
        Node.made += 1
        self.links = []
node = Node()
def remember(n):
    memo[n] = n
def counter():
    count = 0
    def step(by):
        nonlocal count
        count += by
        return count
    return step
step = counter()
"""
CHANGES = """
x = fresh = 2
rows[0].append(3); table['a'].pop(); table['b']; seen.add(2); grid += 1; tally.update('ab')
node.links.append(Node()); remember(5); step(1); mp.mp.dps = 99
del alias
"""
SHOW = (
    "x, rows, alias is rows[0], table, seen, grid, tally, memo, node.links, Node.made, step(0), mp.mp.dps,"
    "'fresh' in dir()"
)


async def test_all_that_the_cell_changed_is_put_back(session):
    await session.run(STATE, 20)
    before = await session.run(SHOW, 20)
    result = await session.run(f"{CHANGES}\nprint('so far')\n{SPIN}", 0.2)
    assert result == UndoneCell("so far\nTimed out after 0.2 s.", is_error=True)
    assert await session.run(SHOW, 20) == before and not before.is_error


@pytest.mark.parametrize(
    "code",
    [
        "time.sleep(600)",
        "7 ** 10**8",
        f"while True:\n    try:\n        {SPIN}\n    except:\n        pass",
        f"try:\n    {SPIN}\nfinally:\n    {SPIN}",
        f"import contextlib\nx = 2\nwith contextlib.suppress(BaseException):\n    {SPIN}",
    ],
)
async def test_stubborn_code_is_interrupted_too(session, code):
    await session.run("x = 1", 20)
    assert isinstance(await session.run(code, 0.1), UndoneCell)
    assert await session.run("time.sleep(0.1)\nx", 20) == CellResult("1")


async def test_timeouts_run_no_earlier_cell_again(sandbox):
    notebook = Notebook(sandbox, [], 20)
    drawn = (await notebook.run("drawn, turns = random.random(), []\ndrawn")).output
    notebook._timeout = 0.1
    for _ in range(2):
        assert not (await notebook.run("turns.append(1)")).is_error
        assert "Timed out" in (await notebook.run(f"turns.append(100)\n{SPIN}")).output
    assert (await notebook.run("print(drawn, sum(turns))")).output == f"{drawn} 2"
    await notebook.aclose()


@pytest.mark.parametrize(
    ("code", "ending"),
    [
        (f"x = 2\nnext(stream), large.pop()\n{SPIN}", "this cell, but it may have changed large, stream."),
        (f"x = 2\nimport threading\nthreading.Timer(600, print).start()\n{SPIN}", "before this cell."),
    ],
)
async def test_the_model_is_told_what_it_still_has(sandbox, code, ending):
    earlier = ["x, stream, large = 1, itertools.count(), [0] * 10**6"]
    toolbox = Toolbox(Settings(tools=("python",), check_timeout=0.2), sandbox, earlier)
    log = await toolbox.run([ToolCall("", "python", json.dumps({"code": each})) for each in (code, "x")])
    await toolbox.aclose()
    stopped, after = (result.output for result in log.results)
    assert stopped.startswith("Timed out") and stopped.endswith(ending)
    assert (after, log.cells) == ("1", ["x"])
