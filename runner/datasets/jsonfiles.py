"""JSON Lines, and JSON in the shapes that problem sets are published in."""

import json
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal, InvalidOperation
from typing import Any

from runner.core.errors import InputError
from runner.core.lenient_json import (
    explain_json_error,
    invalid_json,
    json_values,
    line_content,
    line_values,
    parse_json,
)
from runner.core.records import MAX_ANSWER_DIGITS
from runner.core.textfiles import Place
from runner.datasets.columns import NamedColumns, flatten, key, roles_among
from runner.datasets.rows import (
    MAX_ROWS,
    BadRow,
    InputRow,
    cells_from,
    check_count,
    is_blank,
    listed,
    shown,
)

_COMMENTS = r"(?:\s|(?:#|//)[^\n]*+|/\*.*?\*/)*+"
_START = re.compile(
    _COMMENTS + r"(?:\{" + _COMMENTS + r"""["'}]|\[""" + _COMMENTS + r"""[\[\]{"])""", re.DOTALL
)
_OBJECT_LINE = re.compile(r'^\{ ?".*\}[ ,]*$', re.MULTILINE)
_BACKSLASH = re.compile(r'(\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4}))|\\')
_UNCLEAR_PAIR = re.compile(r"\\\\(?![a-zA-Z]{2})")
_HEAD_CHARS = 1 << 16


def looks_like_json(text: str) -> bool:
    head = text[:_HEAD_CHARS]
    # The second case is JSON Lines below a title or a damaged line.
    return bool(_START.match(head) or _OBJECT_LINE.match(head.lstrip().partition("\n")[2].lstrip()))


def read_json(text: str, name: str, wanted: NamedColumns) -> Iterable[InputRow | BadRow]:
    if is_json_lines(_numbered_lines(text)):
        return _text_rows(text, name)
    try:
        documents = json_values(text, _DECODER)
    except ValueError as error:
        if not text.lstrip().startswith("[") and _OBJECT_LINE.search(text[:_HEAD_CHARS]):
            return _text_rows(text, name)
        raise invalid_json(name, error) from None
    roles = wanted.roles()
    check_count(len(documents), MAX_ROWS, "rows", name)
    items = [item for document in documents for item in _items(document, roles, name)]
    check_count(len(items), MAX_ROWS, "rows", name)
    return (_row(Place(name, "row", number), item) for number, item in enumerate(items, 1))


def _exact_number(text: str) -> Decimal | float:
    try:
        return Decimal(text)
    except InvalidOperation:  # an exponent beyond any use
        return float("inf")


def _integer(text: str) -> int | Decimal:
    return int(text) if len(text) <= MAX_ANSWER_DIGITS else Decimal(text)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    cells = dict(pairs)
    return cells if len(cells) == len(pairs) else cells_from(pairs)


class _LatexDecoder(json.JSONDecoder):
    """Takes a backslash that begins no escape of JSON for LaTeX's, as in `\\sqrt`."""

    def decode(self, s: str, *_: Any) -> Any:
        try:
            return super().decode(s)
        except json.JSONDecodeError as error:
            # Where backslashes are single, a pair may be LaTeX's line break or an escaped backslash.
            if "escape" not in error.msg or _UNCLEAR_PAIR.search(s):
                raise
        return super().decode(_BACKSLASH.sub(lambda found: found[1] or "\\\\", s))


_DECODER = _LatexDecoder(
    parse_float=_exact_number, parse_int=_integer, object_pairs_hook=_object, strict=False
)


def _numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    # Not splitlines(), which also breaks at separators that JSON allows inside a string.
    return enumerate((line[0] for line in re.finditer(r".*\n|.+", text)), 1)


def is_json_lines(lines: Iterable[tuple[int, str]]) -> bool:
    filled = filter(None, (line_content(line) for _, line in lines))
    first = next(filled, "")
    try:
        return next(filled, None) is not None and isinstance(parse_json(first, _DECODER), dict)
    except ValueError:
        return False


def _text_rows(text: str, name: str) -> Iterator[InputRow | BadRow]:
    check_count(text.count("\n"), MAX_ROWS, "lines", name)
    return line_rows(_numbered_lines(text), name)


def line_rows(lines: Iterable[tuple[int, str]], name: str) -> Iterator[InputRow | BadRow]:
    return (_row(place, value) for place, value in line_values(lines, name, _DECODER))


def _row(place: Place, item: object) -> InputRow | BadRow:
    if isinstance(item, ValueError):
        return BadRow(place, explain_json_error(item))
    if isinstance(item, dict):
        return InputRow(place, item)
    return BadRow(place, f"expected a JSON object {{...}}, but found {shown(item)}")


def _items(document: Any, roles: dict[str, str], name: str) -> list[Any]:
    """The rows of one JSON value."""
    if isinstance(document, list):
        if all(isinstance(item, str) for item in document):
            return [{"problem": item} for item in document]
        return _under_header(document[0], document[1:]) if isinstance(document[0], list) else document
    if not isinstance(document, dict):
        return [document]
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        return _under_header(document["columns"], document["data"])
    if any(
        key(label) in ("problem", "question") and isinstance(text, str) for label, text in document.items()
    ):
        return [document]  # any list inside it holds examples or variants
    lists = dict(_problem_lists(document, roles, ""))
    if len(lists) > 1:
        raise InputError(f"{name} holds several lists of problems ({listed(lists)}); keep one in the file")
    if lists:
        return next(iter(lists.values()))
    if rows := _from_columns(document, roles) or _from_ids(document, roles):
        return rows
    # If no name is known, take the only list, so that the error names its columns.
    unknown = [value for value in document.values() if isinstance(value, list)]
    return unknown[0] if len(unknown) == 1 and not _is_problem(document, roles) else [document]


def _is_problem(item: object, roles: dict[str, str]) -> bool:
    return isinstance(item, dict) and "problem" in roles_among([*item, *flatten(item)], roles)


def _problem_lists(
    holder: dict[str, Any], roles: dict[str, str], prefix: str
) -> Iterator[tuple[str, list[Any]]]:
    for name, value in holder.items():
        if isinstance(value, list) and any(_is_problem(item, roles) for item in value[:100]):
            yield prefix + name, value
        elif isinstance(value, dict):
            yield from _problem_lists(value, roles, f"{prefix}{name}.")


def _under_header(header: list[Any], lines: list[Any]) -> list[Any]:
    return [
        cells_from(zip(map(str, header), cells, strict=True))
        if isinstance(cells, list) and len(cells) == len(header)
        else cells
        for cells in lines
    ]


def _from_columns(document: dict[str, Any], roles: dict[str, str]) -> list[Any]:
    """Rows from {"problem": [...], "answer": [...]}, or from pandas' {"problem": {"0": ...}}."""
    columns: dict[str, dict[Any, Any]] = {}
    for name, value in document.items():
        if isinstance(value, list):
            columns[name] = dict(enumerate(value))
        elif isinstance(value, dict) and all(label.isdigit() for label in value):
            columns[name] = value
        else:
            return []
    labels = next(iter(columns.values()), {}).keys()
    if "problem" not in roles_among(columns, roles) or any(col.keys() != labels for col in columns.values()):
        return []
    return [{name: column[label] for name, column in columns.items()} for label in labels]


def _from_ids(document: dict[str, Any], roles: dict[str, str]) -> list[Any]:
    """Rows from {"an id": {"problem": ...}, ...}, which may sit inside one more object."""
    if not all(isinstance(item, dict) or is_blank(item) for item in document.values()):
        return []
    if not any(_is_problem(item, roles) for item in document.values()):
        return []
    if len(document) == 1 and (inner := _from_ids(next(iter(document.values())), roles)):
        return inner
    return [
        item if not item or "id" in roles_among(item, roles) else {"id": label, **item}
        for label, item in document.items()
    ]
