"""Naming samples and datasets by content. The recipes here are part of the run format."""

import hashlib
import json
from collections.abc import Sequence

import msgspec

from runner.config.roles import Role
from runner.config.settings import Settings
from runner.core.grouping import grouped
from runner.core.records import Problem, Prompt

RECIPE = 1
# Stored samples are found by these hashes. The settings below go in always, and any other only if it is set.
_ALWAYS_IN_FINGERPRINT = (
    *("model", "temperature", "top_p", "max_tokens", "seed", "thinking", "extra_body", "system", "prompt"),
    *("few_shot", "rules", "verify", "tools", "tool_mode", "max_turns"),
)
_ALWAYS_IN_SCORING_HASH = (
    *("samples", "extract", "select", "passed_weight", "failed_weight"),
    *("early_stop", "stop_at", "time_limit"),
)
_HASHED_AT_ONCE = 1000
_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"))


def digest(value: object) -> str:
    return hashlib.sha256(_CANONICAL.encode(msgspec.to_builtins(value)).encode()).hexdigest()


def fingerprint(settings: Settings, prompt: Prompt) -> str:
    examples = [(example.question, example.reply) for example in prompt.examples]
    tools = [(tool.name, tool.description, tool.parameters) for tool in prompt.tools]
    shaping = {name: getattr(settings, name) for name in _ALWAYS_IN_FINGERPRINT} | settings.given(
        Role.SAMPLES
    )
    return digest([RECIPE, shaping, prompt.template, prompt.system, examples, tools])


def scoring_hash(settings: Settings) -> str:
    always = {name: getattr(settings, name) for name in _ALWAYS_IN_SCORING_HASH}
    return digest(always | settings.given(Role.SCORE))[:16]


def problem_keys(problems: Sequence[Problem], salt: str = "") -> list[str]:
    """A key for each problem, whatever its row, id or gold answer. A run's salt is its fingerprint."""
    keys = [""] * len(problems)
    seen: dict[str, int] = {}
    # Rows with one text are still sampled apart. Taking them by id keeps row order out of it.
    for row in sorted(range(len(problems)), key=lambda row: problems[row].id):
        text = problems[row].text
        copy = seen[text] = seen.get(text, -1) + 1
        keys[row] = digest([salt, text, copy])[:20]
    return keys


def content_keys(problems: Sequence[Problem]) -> list[str]:
    """A key for each problem that is equal in copies of a set which differ in line ends and spacing."""
    return problem_keys([Problem(problem.id, _content(problem)) for problem in problems])


def problem_groups(problems: Sequence[Problem]) -> list[list[int]]:
    """The rows of each distinct problem, in order. Copies are not independent, so statistics count groups."""
    return list(grouped(range(len(problems)), lambda row: _content(problems[row])).values())


def _content(problem: Problem) -> str:
    return " ".join(problem.text.split())


def dataset_hash(problems: Sequence[Problem]) -> str:
    """The digest of a list of each problem's id, text and answers, in pieces so as not to copy it whole."""
    sha = hashlib.sha256(b"[")
    for start in range(0, len(problems), _HASHED_AT_ONCE):
        rows = [(p.id, p.text, p.answers) for p in problems[start : start + _HASHED_AT_ONCE]]
        sha.update((("," if start else "") + json.dumps(rows, separators=(",", ":"))[1:-1]).encode())
    sha.update(b"]")
    return sha.hexdigest()
