"""Running one code cell or check in this process, and saying how it ended."""

import ast
import io
import linecache
import sys
import textwrap
import traceback
import warnings
from contextlib import suppress
from typing import Any

from runner.sandbox import limits, wire
from runner.sandbox.inside.arithmetic import Watch
from runner.sandbox.inside.decoys import mentions_answer, plant_decoy
from runner.sandbox.inside.purity import leaves_no_trace

_FRAMES_SHOWN = 6


def execute(snippet: wire.Snippet, namespace: dict[str, Any], number: int) -> wire.Report:
    claim = snippet.get("claim")
    filename = "<check>" if claim else f"<cell {number}>"
    watch = Watch.of(namespace)
    stdout, stderr = _open_streams(is_check=claim is not None)
    report = wire.Report(ending="finished", notes="", kept_data=False, reusable=False, blind=False)
    trouble = ""
    try:
        tree = _parse(snippet["code"], filename)
        if claim:
            _prepare_check(claim, tree, namespace, report)
        else:
            _show_last_expression(tree, snippet["code"], namespace)
        if not claim or "decoy" not in claim:
            watch.instrument(tree, snippet["code"], namespace)
        exec(compile(tree, filename, "exec", dont_inherit=True), namespace)
    except BaseException as error:
        report["ending"], trouble = _describe(error)
    for stream in (sys.stdout, stdout):
        with suppress(Exception):
            stream.flush()
    notes = "\n".join(filter(None, [stderr.kept.rstrip(), trouble, *watch.take_warnings()]))
    report["notes"] = notes.encode(errors="replace").decode()
    return report


def rehearse(code: str) -> None:
    """Go through a check without capturing output, so that all it imports is loaded."""
    sys.set_int_max_str_digits(0)
    namespace: dict[str, Any] = {}
    tree = _parse(code, "<warm-up>")
    plant_decoy(_parse(code, "<warm-up>"), 1, 2, keep_data=True)
    Watch.of(namespace).instrument(tree, code, namespace)
    with warnings.catch_warnings(action="ignore"):
        exec(compile(tree, "<warm-up>", "exec"), namespace)


class _Head(io.TextIOBase):
    """Keeps the start of what is written to it."""

    kept = ""

    def write(self, text: str) -> int:
        self.kept += text[: limits.SHOWN_CHARACTERS // 4 - len(self.kept)]
        return len(text)


def _open_streams(*, is_check: bool) -> tuple[io.TextIOWrapper, _Head]:
    """A check's standard error is kept apart, or a warning would pass for its last line."""
    raw = io.BufferedWriter(io.FileIO(1, "w", closefd=False))
    stdout = io.TextIOWrapper(raw, encoding="utf-8", errors="replace", line_buffering=True)
    stderr = _Head()
    sys.stdout = stdout
    sys.stderr = stderr if is_check else stdout
    sys.stdin = io.StringIO()
    return stdout, stderr


def _parse(code: str, filename: str) -> ast.Module:
    source = textwrap.dedent(code) if code.lstrip("\r\n").startswith((" ", "\t")) else code
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    return ast.parse(source, filename)


def _prepare_check(
    claim: wire.Claim, tree: ast.Module, namespace: dict[str, Any], report: wire.Report
) -> None:
    answer = namespace["answer"] = int(claim["answer"], 16)
    report["reusable"] = leaves_no_trace(tree)
    if "decoy" in claim:
        decoy = namespace["answer"] = int(claim["decoy"], 16)
        report["kept_data"] = plant_decoy(tree, answer, decoy, keep_data=claim["keep_data"])
    else:
        report["blind"] = report["reusable"] and not mentions_answer(tree, answer)


def _show_last_expression(tree: ast.Module, code: str, namespace: dict[str, Any]) -> None:
    last = tree.body[-1] if tree.body else None
    if isinstance(last, ast.Expr) and not code.rstrip().endswith(";"):
        namespace["__show__"] = sys.__displayhook__
        show = ast.copy_location(ast.Name("__show__", ast.Load()), last)
        last.value = ast.copy_location(ast.Call(show, [last.value], []), last)


def _describe(error: BaseException) -> tuple[wire.Ending, str]:
    if isinstance(error, SystemExit) and error.code in (None, 0):
        return "finished", ""
    # Code that ran out of memory still holds it, through the frames of the traceback.
    traceback.clear_frames(error.__traceback__)
    places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    own = [(name, line) for name, line in places if name.startswith(("<check>", "<cell "))]
    lines = ["Traceback (most recent call last):"] if own else []
    for name, line in own[-_FRAMES_SHOWN:]:
        lines.append(f"  {name}, line {line}: {linecache.getline(name, line or 0).strip()[:200]}")
    lines.append("".join(traceback.format_exception_only(error)).rstrip()[: limits.SHOWN_CHARACTERS // 4])
    text = "\n".join(lines)
    if isinstance(error, AssertionError):
        # An assertion that fails inside sympy says nothing about the answer.
        in_library = places[-1] not in own and "sympy" in places[-1][0]
        return "exception" if in_library else "assertion", text
    return "exit" if isinstance(error, SystemExit) else "exception", text
