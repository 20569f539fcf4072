"""The tools as a model sees them: their definitions, their arguments, and the fenced-block form."""

import json
import re
from collections.abc import Collection
from typing import Any

from runner.core.records import MAX_ANSWER_DIGITS, ToolCall, ToolSpec
from runner.scoring.extraction import last_python_block, read_answer
from runner.scoring.values import read_value

_INTEGER = re.compile(rf"[-+]?\d{{1,{MAX_ANSWER_DIGITS}}}", re.ASCII)
_VERIFY_COMMENT = re.compile(r"\s*# *verify_answer\b[ :=(]*([^\s)]*)", re.IGNORECASE)
_VERIFY_VALUE = re.compile(r"\s*# *verify_answer\b[ :=]*(.*)", re.IGNORECASE)
_CODE = "Python code; sympy, numpy, scipy and mpmath are available"


class MalformedCall(Exception):
    """The message goes back to the model."""


def _spec(name: str, description: str, **parameters: tuple[str, str]) -> ToolSpec:
    properties = {key: {"type": kind, "description": about} for key, (kind, about) in parameters.items()}
    return ToolSpec(
        name, description, {"type": "object", "properties": properties, "required": list(parameters)}
    )


TOOL_SPECS = {
    spec.name: spec
    for spec in (
        _spec(
            "verify_answer",
            "Test a candidate answer before you claim it. The code runs in a fresh Python process with "
            "`answer` bound to the candidate. It should work the result out from the problem's own "
            "conditions and print True or False last. A check that any answer would pass counts for nothing.",
            code=("string", _CODE),
            answer=("integer", "The candidate answer"),
        ),
        _spec(
            "python",
            "Run Python as in a notebook: variables last between calls, and the value of a last "
            "expression is shown. There is no network. Prefer exact integers and fractions to floats.",
            code=("string", _CODE),
        ),
        _spec(
            "think", "A scratchpad. It changes nothing and returns nothing.", thought=("string", "Your notes")
        ),
    )
}


def tool_spec(name: str, any_value: bool) -> ToolSpec:
    spec = TOOL_SPECS[name]
    if name != "verify_answer" or not any_value:
        return spec
    answer = ("string", "The candidate answer, exactly and in LaTeX. The code gets it as a sympy object")
    return _spec(name, spec.description, code=("string", _CODE), answer=answer)


def parse_arguments(call: ToolCall, offered: Collection[str], any_value: bool = False) -> dict[str, Any]:
    if call.name not in offered:
        raise MalformedCall(f"There is no tool {call.name[:80]!r}. The tools are: {', '.join(offered)}.")
    try:
        arguments = json.loads(call.arguments, strict=False)
    except (ValueError, RecursionError) as error:
        raise MalformedCall(f"The arguments are not valid JSON: {error}") from None
    if not isinstance(arguments, dict):
        raise MalformedCall("The arguments must be a JSON object.")
    for name, schema in TOOL_SPECS[call.name].parameters["properties"].items():
        value = arguments.get(name)
        if schema["type"] == "integer" and any_value:
            arguments[name] = read_value(str(value)) if type(value) in (str, int, float) else None
            if arguments[name] is None:
                raise MalformedCall(f"{call.name} needs one exact value, in LaTeX, as its argument {name!r}.")
            continue
        if schema["type"] == "integer":
            value = arguments[name] = _integer(value)
        if not isinstance(value, int if schema["type"] == "integer" else str):
            raise MalformedCall(f"{call.name} needs the {schema['type']} argument {name!r}.")
    return arguments


def _integer(value: object) -> int | None:
    text = str(value).strip().removesuffix(".0")
    return int(text) if _INTEGER.fullmatch(text) else None


def fenced_instructions(tools: Collection[str]) -> str:
    lines = []
    if "python" in tools:
        lines.append(
            "To run Python, end your message with a ```python block and wait: its output comes back in the "
            "next message. Variables last between blocks, and the value of a last expression is shown."
        )
    if "verify_answer" in tools:
        lines.append(
            "To use verify_answer, end your message with a ```python block whose first line is "
            "`# verify_answer: N`, with your candidate for N, and wait. It runs in a fresh process with "
            "`answer` bound to N. It should work the result out from the problem's own conditions and "
            "print True or False last."
        )
    if "think" in tools:
        lines.append("You may keep notes between <think> and </think>; they are not graded.")
    return "\n\n".join(lines)


def fenced_call(text: str, tools: Collection[str], any_value: bool = False) -> ToolCall | None:
    """The call that a reply makes through a code block. A block followed by an answer is no call."""
    code = last_python_block(text)
    if code is None or not {"python", "verify_answer"} & set(tools):
        return None
    marked = read_answer(text, truncated=True, any_value=any_value).stated
    if marked is not None and not text.rstrip().endswith("```"):
        return None
    comment = (_VERIFY_VALUE if any_value else _VERIFY_COMMENT).match(code)
    if "python" in tools and not (comment and "verify_answer" in tools):
        return ToolCall("", "python", json.dumps({"code": code}))
    return ToolCall(
        "", "verify_answer", json.dumps({"code": code, "answer": comment[1] if comment else marked})
    )
