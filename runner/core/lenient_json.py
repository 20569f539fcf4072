"""JSON and JSON Lines as people write them: with comments, trailing commas, fences and joined values."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from runner.core.errors import InputError
from runner.core.textfiles import MAX_ROW_CHARS, Place, StrPath, numbered_lines, too_large

MAX_NESTING = 100
SURROGATE = re.compile("[\ud800-\udfff]")

_TOO_DEEP = f"nested more than {MAX_NESTING} levels deep, which is the limit"
_STRING = r'"(?:[^"\\]++|\\.)*+"?'
_STRING_OR_COMMENT = re.compile(rf"({_STRING})|(?://|#|```)[^\n]*+|/\*.*?(?:\*/|\Z)", re.DOTALL)
_STRING_OR_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*+(?:[\]}}]|\Z))", re.DOTALL)
_STRING_OR_JOIN = re.compile(rf"({_STRING})|(?<=[\]}}])(?=\s*+[\[{{])", re.DOTALL)


def json_objects(path: StrPath, what: str) -> Iterator[tuple[Place, dict[str, Any]]]:
    """Each object of a JSON Lines file, which is streamed, or of one JSON list. Raises InputError."""
    name, decoder = f"{what} {path}", json.JSONDecoder(strict=False)
    lines = numbered_lines(path, what)
    number, first = next(((number, line) for number, line in lines if line_content(line)), (1, ""))
    if line_content(first).startswith("["):
        # Blank lines stand in for those passed over, so that an error's line number holds.
        text = "\n" * (number - 1) + "".join([first, *(line for _, line in lines)]).strip("\ufeff\x1a")
        values = _list_items(text, name, decoder)
    else:
        values = line_values(chain([(number, first)], lines), name, decoder)
    for place, value in values:
        if isinstance(value, ValueError):
            raise InputError(f"{place}: {explain_json_error(value)}")
        if not isinstance(value, dict):
            raise InputError(f"{place}: expected one JSON object {{...}} on each {place.unit}")
        yield place, without_surrogates(value)


def _list_items(text: str, name: str, decoder: json.JSONDecoder) -> Iterator[tuple[Place, Any]]:
    try:
        lists = json_values(text, decoder)
    except ValueError as error:
        raise invalid_json(name, error) from None
    items = (item for value in lists for item in (value if isinstance(value, list) else [value]))
    return ((Place(name, "row", number), item) for number, item in enumerate(items, 1))


def line_values(
    lines: Iterable[tuple[int, str]], name: str, decoder: json.JSONDecoder
) -> Iterator[tuple[Place, Any]]:
    """Each value of JSON Lines with its place. A line that is no JSON gives its ValueError as the value."""
    for number, padded in lines:
        if not (line := line_content(padded)):
            continue
        place = Place(name, "line", number)
        if len(line) > MAX_ROW_CHARS:
            raise too_large(f"{place},", MAX_ROW_CHARS)
        try:
            # Joining files that lack a final line end leaves two objects on one line.
            values = json_values(line, decoder)
        except ValueError as error:
            values = [error]
        for value in values:
            yield place, value


def line_content(line: str) -> str:
    """A line of JSON Lines without its padding; empty for a blank line or a comment."""
    line = line.strip().strip("\ufeff\x1a")
    return "" if line.startswith(("#", "//", "```")) else line.removesuffix(",")


def json_values(text: str, decoder: json.JSONDecoder) -> list[Any]:
    """The values in the text, or ValueError. Comments, trailing commas and joined values pass."""
    try:
        return [parse_json(text, decoder)]
    except json.JSONDecodeError as error:
        strict_error = error
    text = _STRING_OR_COMMENT.sub(lambda match: match[1] or re.sub(r"[^\n]", " ", match[0]), text)
    text = _STRING_OR_LAST_COMMA.sub(lambda match: match[1] or " ", text)
    text = _STRING_OR_JOIN.sub(lambda match: match[1] or ",", text)
    try:
        values: list[Any] = parse_json(f"[{text}]", decoder)
    except json.JSONDecodeError as error:
        raise (error if error.lineno > strict_error.lineno else strict_error) from None
    return values


def parse_json(text: str, decoder: json.JSONDecoder) -> Any:
    """One JSON value, or ValueError. Whatever it returns is shallow enough to walk by recursion."""
    try:
        value = decoder.decode(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    if text.count("{") + text.count("[") > MAX_NESTING and not is_shallow(value):
        raise ValueError(_TOO_DEEP)
    return value


def is_shallow(value: Any, levels: int = MAX_NESTING) -> bool:
    if not isinstance(value, dict | list):
        return True
    children = value.values() if isinstance(value, dict) else value
    return levels > 0 and all(is_shallow(child, levels - 1) for child in children)


def without_surrogates(value: Any) -> Any:
    """The value with U+FFFD for each half of a surrogate pair, which UTF-8 cannot store."""
    text, halves = SURROGATE.subn("\ufffd", json.dumps(value, ensure_ascii=False))
    return json.loads(text) if halves else value


def invalid_json(name: str, error: ValueError) -> InputError:
    line = f", line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
    return InputError(f"{name}{line}: {explain_json_error(error)}")


def explain_json_error(error: ValueError) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return str(error).partition("; use sys.")[0]
    cause = f"not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno})"
    if "escape" in error.msg:
        return cause + r"; double each backslash of LaTeX, as in \\sqrt"
    return cause
