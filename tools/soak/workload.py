"""The sweep, and what the model says to each of its samples."""

import json
import random
import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from testkit.loopback import Call, Reply
from testkit.loopback.script import settle
from tools.soak.answers import WRONG_ANSWERS, Check, answers_to, top
from tools.soak.nights import CELLS, CONCURRENCY, Cell, Night

CHECK_SHARE = 0.3  # of the replies that give an answer
IDLE_TIMEOUT = CHECK_TIMEOUT = 5
WEIGHTS = {"passed": 3, "failed": 0.5}  # of a vote, by its check's status
REQUEST_LOG = "requests.jsonl"
_MAX_TOKENS = 4096
_INPUT_PRICE, _OUTPUT_PRICE = 1, 4
# Seconds. Replies keep to the pace of their checks, or most kills would find no request in flight.
_SLOWEST_REPLY, _SLOWEST_CHECKED_REPLY = 0.05, 0.2


class Turn(NamedTuple):
    cell: str
    problem: int
    sample: int
    turn: int


class Draw(NamedTuple):
    """What a sample is scripted to come to."""

    outcome: str
    answer: int | None = None  # which of its problem's; 0 is the right one
    check: Check | None = None

    @property
    def status(self) -> str | None:
        return self.check and (self.check.if_wrong if self.answer else self.check.if_right)


def write_sweep(folder: Path, night: Night, samples: int, seed: int, urls: dict[str, str]) -> Path:
    text = f"concurrency = {CONCURRENCY}\napi_key_env = 'SOAK_KEY'\nrules = 'aimo3'\n"
    text += f"idle_timeout = {IDLE_TIMEOUT}\ncheck_timeout = {CHECK_TIMEOUT}\nmax_tokens = {_MAX_TOKENS}\n"
    text += "".join(f"{status}_weight = {weight}\n" for status, weight in WEIGHTS.items())
    text += f"input_price = {_INPUT_PRICE}\noutput_price = {_OUTPUT_PRICE}\n{night.settings}\n"
    for cell in night.cells:
        name, rows = cell.name, (_row(cell, problem) for problem in range(night.problems(cell, samples)))
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        text += f"[[models]]\nlabel = '{name}'\nmodel = '{cell.prefix}/{name}'\ndataset = '{name}.jsonl'\n"
        text += f"samples = {cell.samples}\n{cell.settings}\n"
        if cell.server:
            command = shlex.join([sys.executable, "-m", "tools.soak.server", cell.server, str(seed)])
            text += f"serve = {json.dumps(command + ' {port}')}\n"
            text += "base_url = 'http://127.0.0.1:{port}/compatible/v1'\n"
        else:
            text += f"base_url = '{urls[cell.prefix]}'\n"
    (folder / "sweep.toml").write_text(text)
    return folder / "sweep.toml"


def _row(cell: Cell, problem: int) -> dict[str, str]:
    gold = random.Random(problem).choice(answers_to(cell, problem).forms[0])
    text = f"Question {problem}: add the integers up to {top(problem)}."
    return {"id": str(problem), "problem": text, "answer": gold}


def cell_folder(sweep: Path, cell: str) -> Path:
    return sweep / f"{cell}--{cell}"


def draw(seed: int, evening: int, turn: Turn, again: int = 0) -> Draw:
    """The sample's true draw, or with `again` a later one that has nothing to do with it."""
    cell, rng = CELLS[turn.cell], random.Random(f"{seed} {evening} {turn[:3]} {again}")
    if cell.uses_tools and not cell.fault:
        return Draw("correct", 0, answers_to(cell, turn.problem).checks[0])
    right = 100 * cell.accuracies[evening]
    outcomes = {"correct": right, "wrong": 94 - right}
    outcomes |= {} if cell.fault else {"no_answer": 2, "truncated": 3, "refused": 1}
    (outcome,) = rng.choices(list(outcomes), list(outcomes.values()))
    if outcome not in ("correct", "wrong"):
        return Draw(outcome)
    answer = 0 if outcome == "correct" else rng.randint(1, WRONG_ANSWERS)
    has_check = cell.runs_checks and rng.random() < CHECK_SHARE
    return Draw(outcome, answer, rng.choice(answers_to(cell, turn.problem).checks) if has_check else None)


def reply(seed: int, evening: int, turn: Turn, call: Call) -> Reply:
    """It is billed for nearly all that it may be, so that a cap has no slack to hide an overrun in."""
    rng, drawn = random.Random(f"{seed} {evening} {turn} text"), draw(seed, evening, turn)
    cell = CELLS[turn.cell]
    said = _tool_reply(turn, drawn, call) if cell.uses_tools else _plain_reply(turn, drawn, rng)
    tokens = _MAX_TOKENS if said.finish == "length" else _MAX_TOKENS - rng.randint(10, 200)
    slowest = _SLOWEST_CHECKED_REPLY if cell.runs_checks and not cell.batched else _SLOWEST_REPLY
    return replace(said, output_tokens=tokens, delay=rng.uniform(0, slowest))


def ending(turn: Turn, answer: int, rng: random.Random) -> str:
    return f"So \\boxed{{{rng.choice(answers_to(CELLS[turn.cell], turn.problem).forms[answer])}}}."


def bill(call: Call, sent: Reply | None) -> float:
    """In dollars. A reply that broke off is None, and is billed as one that reached its most tokens."""
    counted = settle(sent or Reply(output_tokens=call.max_tokens), call)
    dollars = (counted.input_tokens * _INPUT_PRICE + counted.output_tokens * _OUTPUT_PRICE) / 1e6
    return dollars / 2 if call.item_id else dollars


def _plain_reply(turn: Turn, drawn: Draw, rng: random.Random) -> Reply:
    text = "Pair the first term with the last, and so on ∑. " * rng.randint(1, 12)
    if finish := {"no_answer": "stop", "truncated": "length", "refused": "refusal"}.get(drawn.outcome):
        return Reply(text, finish=finish, chunk_chars=120)
    if drawn.check:
        text += f"\n```python\n{drawn.check.code}\n```\n"
    return Reply(text + ending(turn, drawn.answer, rng), chunk_chars=120)


def _tool_reply(turn: Turn, drawn: Draw, call: Call) -> Reply:
    """The answer comes from Python state, so a session that is not restored changes the score."""
    if turn.turn < 2:
        code = (f"terms = list(range({top(turn.problem)} + 1))", "print(sum(terms))")[turn.turn]
        return Reply(tool_calls=[("python", {"code": code})])
    printed = call.tool_results[1].strip()
    answer = int(printed) if printed.isdigit() else 0
    if turn.turn == 2:
        return Reply(tool_calls=[("verify_answer", {"code": drawn.check.code, "answer": answer})])
    return Reply(f"So \\boxed{{{answer}}}.")
