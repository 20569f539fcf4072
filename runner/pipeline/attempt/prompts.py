"""What the model is told. A template is plain text with placeholders, so LaTeX braces are safe."""

import difflib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from runner.config.settings import Settings
from runner.core.errors import InputError
from runner.core.lenient_json import json_objects
from runner.core.records import PROBLEM, Example, Problem, Prompt
from runner.datasets.gold import has_answer, read_answers
from runner.datasets.rows import RowError
from runner.pipeline.attempt.tools import fenced_instructions, tool_spec

ANSWER_RANGE = "{answer_range}"
_BUILTIN_EXAMPLES = Path(__file__).with_name("examples.jsonl")
_SAME_PROBLEM_RATIO = 0.95

_RANGES = {
    "aimo3": "The answer is an integer from 0 to 99999.",
    "mod1000": "The answer is an integer from 0 to 999; give any other result modulo 1000.",
    "exact": "The answer is an integer.",
    "value": "Give the answer exactly, not as a rounded decimal. If it has several parts, separate them with "
    "commas in one box.",
}
_ASK_FOR_CHECK = (
    "Before you give the final answer, write one short Python check in a ```python block. It should "
    "work the result out from the problem's own conditions and end with print(result == answer); the "
    "variable `answer` will hold your final answer. You may use sympy, numpy and mpmath."
)
_ASK_FOR_VALUE_CHECK = (
    "Before you give the final answer, write one short Python check in a ```python block. It should "
    "work the result out from the problem's own conditions and end by printing True or False, as "
    "print(sympy.simplify(result - answer) == 0) does; the variable `answer` will hold your final answer as "
    "an exact sympy object. You may use sympy, numpy and mpmath."
)
_ASK_FOR_TOOL_CHECK = (
    "Before you give the final answer, test it with verify_answer, and think again if it fails."
)


def build_prompt(settings: Settings, problems: Sequence[Problem]) -> Prompt:
    template = (settings.prompt or _default_template(settings)).replace(ANSWER_RANGE, _RANGES[settings.rules])
    if PROBLEM not in template:
        raise InputError(f"prompt: the template must hold {PROBLEM}, where each problem's text goes")
    examples = _examples(settings, template, problems)
    if settings.tool_mode == "fenced":
        system = "\n\n".join(filter(None, [settings.system, fenced_instructions(settings.tools)]))
        return Prompt(template, system or None, examples)
    tools = tuple(tool_spec(name, settings.rules == "value") for name in settings.tools)
    return Prompt(template, settings.system, examples, tools)


def _default_template(settings: Settings) -> str:
    asks = [f"Reason step by step. {ANSWER_RANGE}"]
    if "verify_answer" in settings.tools:
        asks.append(_ASK_FOR_TOOL_CHECK)
    elif settings.verify:
        asks.append(_ASK_FOR_VALUE_CHECK if settings.rules == "value" else _ASK_FOR_CHECK)
    asks.append("End your reply with the final answer in \\boxed{}.")
    return f"Solve this mathematics problem.\n\n{PROBLEM}\n\n{' '.join(asks)}"


def _examples(settings: Settings, template: str, problems: Sequence[Problem]) -> tuple[Example, ...]:
    if not settings.few_shot:
        if settings.examples:
            raise InputError("examples: set few_shot to the number of them to use")
        return ()
    path = Path(settings.examples or _BUILTIN_EXAMPLES)
    source = settings.examples or "the built-in examples"
    texts = {_skeleton(problem.text): problem.id for problem in problems}
    examples = []
    for place, row in json_objects(path, "examples file"):
        where = replace(place, source=source)
        row = {key.strip().lower(): value for key, value in row.items()}
        if not all(isinstance(row.get(key), str) and row[key].strip() for key in ("problem", "solution")):
            raise InputError(f"{where}: an example needs a problem and a solution, as text")
        if (twin := _twin(_skeleton(row["problem"]), texts)) is not None:
            raise InputError(
                f"{where}: this example is also problem {twin!r} of the dataset, "
                "and would give its answer away"
            )
        try:
            reply = _worked_reply(row, settings)
        except RowError as error:
            raise InputError(f"{where}: {error}; correct it, or leave it out") from None
        examples.append(Example(template.replace(PROBLEM, row["problem"]), reply))
        if len(examples) == settings.few_shot:
            return tuple(examples)
    raise InputError(
        f"few_shot is {settings.few_shot}, but there are only {len(examples)} in {source}; give "
        "more with `examples`"
    )


def _worked_reply(row: dict[str, Any], settings: Settings) -> str:
    parts = [row["solution"].strip()]
    if row.get("check") and settings.verify and "verify_answer" not in settings.tools:
        parts.append(f"```python\n{str(row['check']).strip()}\n```")
    if row.get("answer") not in (None, ""):
        parts.append(f"The answer is $\\boxed{{{_written_answer(row['answer'])}}}$.")
    return "\n\n".join(parts)


def _written_answer(answer: object) -> str:
    """Text stands as its author wrote it, unless it is what a table makes of a number or a gap."""
    if isinstance(answer, str) and has_answer(answer) and not re.fullmatch(r"-?\d+\.0+", answer.strip()):
        return answer
    if answer == []:
        raise RowError("the answer is an empty list")
    return str(read_answers(answer)[0])


def _skeleton(text: str) -> str:
    """The text without the spacing, case and LaTeX delimiters in which copies of a problem differ."""
    return re.sub(r"\\left|\\right|[\s$\\{}()\[\].,?]", "", text.casefold())


def _twin(skeleton: str, problems: dict[str, str]) -> str | None:
    numbers = re.findall(r"\d+", skeleton)
    for text, problem_id in problems.items():
        # With other numbers it is another problem, however alike the words.
        if re.findall(r"\d+", text) == numbers:
            matcher = difflib.SequenceMatcher(None, skeleton, text, autojunk=False)
            if matcher.quick_ratio() >= _SAME_PROBLEM_RATIO and matcher.ratio() >= _SAME_PROBLEM_RATIO:
                return problem_id
    return None
