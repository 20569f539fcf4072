"""The sweep, and what the model says to each of its samples."""

import json
import random
from pathlib import Path
from typing import NamedTuple

from tests.support.loopback import Call, Reply

CONCURRENCY = 16
CHECK_SHARE = 0.04


class Cell(NamedTuple):
    model: str
    share: float  # of all samples
    samples: int  # 1 where the format has no seed to tell samples apart by
    extra: str = ""


CELLS = {
    "chat": Cell("compatible/chat", 0.595, 5, "seed = 0"),
    "gemini": Cell("gemini/gemini", 0.3, 10, "seed = 0"),
    "messages": Cell("anthropic/messages", 0.05, 1),
    "responses": Cell("openai/responses", 0.05, 1, "stream = false"),
    "tools": Cell("compatible/tools", 0.005, 5, "seed = 0\ntools = ['python', 'verify_answer']"),
}
# Each cell has a worker for each request it may have in flight, and the one with tools has two.
WORKERS = CONCURRENCY * (len(CELLS) + 1)

_CHECKS = (
    "print(sum(range({n} + 1)))",
    "assert answer == sum(range({n} + 1))",
    "import sympy\nk = sympy.Symbol('k')\nprint(sympy.Poly(k * (k + 1), k).eval({n}) // 2 == answer)",
    "print(True)",
    "print({n} / 0)",
)


class Turn(NamedTuple):
    cell: str
    problem: int
    sample: int
    turn: int


def write_sweep(folder: Path, samples: int, urls: dict[str, str]) -> Path:
    text = f"concurrency = {CONCURRENCY}\napi_key_env = 'SOAK_KEY'\nrules = 'aimo3'\nidle_timeout = 5\n"
    text += "max_tokens = 4096\ninput_price = 1\noutput_price = 4\n"
    for name, cell in CELLS.items():
        rows = (
            {"id": str(i), "problem": f"Question {i}: add the integers up to {_top(i)}.", "answer": _gold(i)}
            for i in range(max(1, round(samples * cell.share / cell.samples)))
        )
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        text += f"[[models]]\nlabel = '{name}'\nmodel = '{cell.model}'\ndataset = '{name}.jsonl'\n"
        text += f"base_url = '{urls[name]}'\nsamples = {cell.samples}\n{cell.extra}\n"
    (folder / "sweep.toml").write_text(text)
    return folder / "sweep.toml"


def cell_folder(sweep: Path, cell: str) -> Path:
    return sweep / f"{cell}--{cell}"


def _top(problem: int) -> int:
    return 20 + problem % 400


def _gold(problem: int) -> int:
    return sum(range(_top(problem) + 1))


def scripted_outcome(seed: int, turn: Turn) -> str:
    if turn.cell == "tools":
        return "correct"
    outcomes = {"correct": 60, "wrong": 34, "no_answer": 2, "truncated": 3, "refused": 1}
    return random.Random(f"{seed} {turn}").choices(list(outcomes), list(outcomes.values()))[0]


def reply(seed: int, turn: Turn, call: Call) -> Reply:
    if turn.cell == "tools":
        return _tool_reply(turn, call)
    outcome, rng = scripted_outcome(seed, turn), random.Random(f"{seed} {turn} text")
    text = "Pair the first term with the last, and so on ∑. " * rng.randint(1, 12)
    if finish := {"no_answer": "stop", "truncated": "length", "refused": "refusal"}.get(outcome):
        return Reply(text, finish=finish, chunk_chars=120)
    if rng.random() < CHECK_SHARE:
        text += f"\n```python\n{rng.choice(_CHECKS).format(n=_top(turn.problem))}\n```\n"
    answer = _gold(turn.problem) + (0 if outcome == "correct" else rng.randint(1, 3))
    return Reply(f"{text}So \\boxed{{{answer}}}.", chunk_chars=120)


def _tool_reply(turn: Turn, call: Call) -> Reply:
    """The answer comes from Python state, so a session that is not restored changes the score."""
    if turn.turn < 2:
        code = (f"terms = list(range({_top(turn.problem)} + 1))", "print(sum(terms))")[turn.turn]
        return Reply(tool_calls=[("python", {"code": code})])
    printed = call.tool_results[1].strip()
    answer = int(printed) if printed.isdigit() else 0
    if turn.turn == 2:
        code = _CHECKS[0].format(n=_top(turn.problem))
        return Reply(tool_calls=[("verify_answer", {"code": code, "answer": answer})])
    return Reply(f"So \\boxed{{{answer}}}.")
