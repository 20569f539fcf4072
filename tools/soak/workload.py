"""The sweep, and what the model says to each of its samples."""

import json
import random
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from testkit.loopback import Call, Reply
from testkit.loopback.script import settle
from tools.soak.nights import CELLS, CONCURRENCY, Night

CHECK_SHARE = 0.5
IDLE_TIMEOUT = CHECK_TIMEOUT = 5
_MAX_TOKENS = 4096
_INPUT_PRICE, _OUTPUT_PRICE = 1, 4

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


def write_sweep(folder: Path, night: Night, samples: int, urls: dict[str, str]) -> Path:
    text = f"concurrency = {CONCURRENCY}\napi_key_env = 'SOAK_KEY'\nrules = 'aimo3'\n"
    text += f"idle_timeout = {IDLE_TIMEOUT}\ncheck_timeout = {CHECK_TIMEOUT}\nmax_tokens = {_MAX_TOKENS}\n"
    text += f"input_price = {_INPUT_PRICE}\noutput_price = {_OUTPUT_PRICE}\n{night.settings}\n"
    for cell in night.cells:
        name, problems = cell.name, max(2, round(samples * night.share * cell.share / cell.samples))
        rows = (
            {"id": str(i), "problem": f"Question {i}: add the integers up to {_top(i)}.", "answer": _gold(i)}
            for i in range(problems)
        )
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        text += f"[[models]]\nlabel = '{name}'\nmodel = '{cell.prefix}/{name}'\ndataset = '{name}.jsonl'\n"
        text += f"base_url = '{urls[cell.prefix]}'\n{cell.settings}\n"
        text += "" if night.gated else f"samples = {cell.samples}\n"
    (folder / "sweep.toml").write_text(text)
    return folder / "sweep.toml"


def cell_folder(sweep: Path, cell: str) -> Path:
    return sweep / f"{cell}--{cell}"


def _top(problem: int) -> int:
    return 20 + problem % 400


def _gold(problem: int) -> int:
    return sum(range(_top(problem) + 1))


def scripted_outcome(seed: int, evening: int, turn: Turn) -> str:
    if (cell := CELLS[turn.cell]).uses_tools:
        return "correct"
    right = 100 * cell.accuracies[evening]
    outcomes = {"correct": right, "wrong": 94 - right, "no_answer": 2, "truncated": 3, "refused": 1}
    return random.Random(f"{seed} {evening} {turn}").choices(list(outcomes), list(outcomes.values()))[0]


def reply(seed: int, evening: int, turn: Turn, call: Call) -> Reply:
    """It is billed for nearly all that it may be, so that a cap has no slack to hide an overrun in."""
    rng = random.Random(f"{seed} {evening} {turn} text")
    if CELLS[turn.cell].uses_tools:
        said = _tool_reply(turn, call)
    else:
        said = _plain_reply(turn, scripted_outcome(seed, evening, turn), rng)
    tokens = _MAX_TOKENS if said.finish == "length" else _MAX_TOKENS - rng.randint(10, 200)
    return replace(said, output_tokens=tokens, delay=rng.uniform(0, 0.05))


def bill(call: Call, sent: Reply | None) -> float:
    """In dollars. A reply that broke off is None, and is billed as one that reached its most tokens."""
    counted = settle(sent or Reply(output_tokens=_MAX_TOKENS), call)
    dollars = (counted.input_tokens * _INPUT_PRICE + counted.output_tokens * _OUTPUT_PRICE) / 1e6
    return dollars / 2 if call.item_id else dollars


def _plain_reply(turn: Turn, outcome: str, rng: random.Random) -> Reply:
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
