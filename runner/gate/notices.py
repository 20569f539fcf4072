"""A gate's verdicts for people and their tools: text, JUnit and a webhook."""

import html
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from xml.etree import ElementTree

import anyio
import msgspec
from msgspec.structs import replace

from runner.core.textfiles import printable
from runner.core.words import counted, listed, points, points_apart
from runner.providers.credentials import VARIABLE
from runner.runs.gate_file import CellVerdict, Gate, Moved, verdict_words
from runner.scoring.behaviour import change_words

_WEBHOOK_SECONDS = 20
_CELLS_POSTED = 20
_MOVES_SHOWN = 5


def gate_text(gate: Gate) -> str:
    """Each verdict once. Cells that differ only in figures share their lines, as do clean passes."""
    if len(gate.cells) == 1 and not gate.missing:
        (cell,) = gate.cells
        return "\n".join(map(printable, [f"Verdict: {verdict_words(cell)}", *_details(cell)]))
    alike, changes = defaultdict(list), []
    for cell in gate.cells:
        if _is_worth_telling(cell) or cell.reason or _behaviour_lines(cell):
            bare = cell if cell.verdict == "regression" else replace(cell, difference=None)
            alike[cell.baseline, verdict_words(bare), *_details(bare)].append(cell)
        else:
            changes.append(cell.difference or 0)
    lines = [line for cells in alike.values() for line in _together(cells)]
    if changes:
        span = " to ".join(dict.fromkeys(map(points, (min(changes), max(changes)))))
        lines.append(f"No drop beyond the margin in {counted(len(changes), 'cell')}: {span}")
    return "\n".join(map(printable, [*lines, *_missing_lines(gate), f"Verdict: {gate.verdict}"]))


def _together(cells: Sequence[CellVerdict]) -> list[str]:
    """The lines for cells that differ only in their figures: the worst one's, and the names of the rest."""
    worst, *rest = sorted(cells, key=lambda cell: cell.difference or 0)
    names = [_name(c) + ("" if c.difference is None else f" ({points(c.difference)})") for c in rest]
    return [_sentence(worst), *_details(worst), *([f"  Likewise {listed(names)}"] if rest else ())]


def _is_worth_telling(cell: CellVerdict) -> bool:
    return cell.is_news or cell.verdict == "ungated" or cell.edited


def _details(cell: CellVerdict) -> Iterator[str]:
    if cell.verdict == "regression" and cell.moved:
        yield f"  Moved: {_moves(cell.moved)}"
    elif cell.drift:
        yield f"  Drifted: {_moves(cell.drift.moved)}"
    yield from _behaviour_lines(cell)
    if cell.difference is not None and cell.verdict != "regression":
        yield f"  These samples {_what_they_catch(cell.detectable_drop)}."
    if cell.wobble:
        yield f"  Its true score wobbles by about {points_apart(cell.wobble)} from night to night."


def _behaviour_lines(cell: CellVerdict) -> list[str]:
    behaviour = cell.behaviour
    return [f"  Behaviour: {change_words(behaviour)}"] if behaviour and behaviour.changes else []


def _what_they_catch(drop: float | None) -> str:
    if drop is None:
        return "are too few to catch any drop reliably"
    return f"would catch a drop of {points_apart(drop)} four times in five"


def _name(cell: CellVerdict) -> str:
    return f"{cell.label} on {cell.dataset}"


def _sentence(cell: CellVerdict) -> str:
    return f"{_name(cell)}: {verdict_words(cell)}"


def _missing_lines(gate: Gate) -> list[str]:
    return [f"Only in the baseline: {name}" for name in gate.missing]


def _moves(moved: Sequence[Moved]) -> str:
    return ", ".join(f"{m.task_id} {m.before:.0%} → {m.after:.0%}" for m in moved[:_MOVES_SHOWN])


def junit(gate: Gate, name: str) -> bytes:
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name=_xml(name))
    for cell in gate.cells:
        case = ElementTree.SubElement(suite, "testcase", classname=_xml(cell.dataset), name=_xml(cell.label))
        if cell.verdict != "pass" or cell.fails:
            tag = "error" if cell.verdict == "incomplete" else "failure" if cell.fails else "skipped"
            ElementTree.SubElement(case, tag, message=_xml(verdict_words(cell)))
        ElementTree.SubElement(case, "system-out").text = "\n".join(
            map(_xml, [_sentence(cell), *_details(cell)])
        )
    for folder in gate.missing:
        case = ElementTree.SubElement(suite, "testcase", classname="missing", name=_xml(folder))
        ElementTree.SubElement(case, "failure" if gate.fails else "skipped", message="only in the baseline")
    tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    suite.attrib |= {total: str(len(list(suite.iter(tag)))) for total, tag in tags.items()}
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"


def _xml(text: str) -> str:
    return re.sub("[\ufffe\uffff]", "\ufffd", printable(text))


def webhook_address(template: str, env: Mapping[str, str]) -> str:
    """The address with its variables filled in. A ValueError's message never holds it: it is a secret."""
    if unset := [name for name in VARIABLE.findall(template) if not env.get(name, "").strip()]:
        raise ValueError(f"${{{unset[0]}}} is not set in the environment or in .env")
    address = VARIABLE.sub(lambda variable: env[variable[1]].strip(), template)
    if not re.match(r"(?i)https?://\S+$", address):
        raise ValueError("it is not an http or https address")
    return address


async def post(gate: Gate, name: str, address: str, env: Mapping[str, str]) -> str | None:
    """Tell a webhook of a night that is not a clean pass. Returns what went wrong, if anything."""
    news = list(filter(_is_worth_telling, gate.cells))
    if not (news or gate.missing):
        return None
    import httpx

    from runner.providers.transport import open_transport

    news.sort(key=lambda cell: (cell.verdict != gate.verdict, not cell.fails))
    cells = (". ".join([_sentence(cell), *map(str.strip, _behaviour_lines(cell))]) for cell in news)
    lines = [f"aimo {name}: {gate.verdict}", *cells, *_missing_lines(gate)]
    if (hidden := len(lines) - 1 - _CELLS_POSTED) > 0:
        lines[-hidden:] = [f"and {hidden:,} more"]
    # Slack reads <...> as a link or a mention.
    text = html.escape("\n".join(map(printable, lines)), quote=False)
    try:
        request = httpx.Request("POST", address, json=msgspec.to_builtins(gate) | {"text": text})
        with anyio.fail_after(_WEBHOOK_SECONDS):
            # Not through a client, which would log the address.
            async with open_transport(env) as transport:
                response = await transport.handle_async_request(request)
                await response.aclose()
    except Exception as error:  # whatever it is, the verdict stands; its message may hold the address
        return type(error).__name__
    return None if response.is_success else f"HTTP {response.status_code}"
