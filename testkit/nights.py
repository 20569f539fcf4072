"""Nights of a sweep against one loopback host, whose models each have an accuracy that a test sets."""

import json
from collections import Counter

from testkit.commands import question, write_problems
from testkit.loopback import Fault

_GOLDEN = 0.6180339887


class Host:
    """A model's rate is one number, or one for each problem. A rate of None fails every request.

    Right answers are spread evenly, so the counts depend on how many samples are taken and not on luck.
    """

    def __init__(self, **rates):
        self.rates, self.asked = rates, Counter()

    def __call__(self, call):
        problem, rate = question(call), self.rates[call.model]
        rate = rate[problem] if isinstance(rate, list) else rate
        if rate is None:
            return Fault(400, message="no such problem")
        self.asked[call.model, problem] += 1
        return f"Try {call.number}. \\boxed{{{problem + 1 if self.draw(call.model, problem) < rate else 0}}}"

    def draw(self, model, problem):
        return (self.asked[model, problem] * _GOLDEN + problem / 7) % 1


def write_config(folder, server, models, problems=6, **settings):
    """`models` are names, or tables of a model's own settings."""
    if not (folder / "set.jsonl").exists():
        write_problems(folder / "set.jsonl", range(1, problems + 1))
    top = {
        "dataset": "set.jsonl",
        "base_url": server.base_url(),
        "verify": False,
        "max_attempts": 1,
        "stream": False,  # which would double the cost of each of many replies
    } | settings
    tables = [{"label": m, "model": f"compatible/{m}"} if isinstance(m, str) else m for m in models]
    parts = [_table(top), *(f"[[models]]\n{_table(table)}" for table in tables)]
    (folder / "sweep.toml").write_text("\n".join(parts))
    return folder / "sweep.toml"


def _table(values):
    return "".join(f"{key} = {json.dumps(value)}\n" for key, value in values.items() if value is not None)
