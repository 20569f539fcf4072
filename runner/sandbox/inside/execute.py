"""Running one code cell or check in this process, and saying how it ended."""

import ast
import io
import linecache
import re
import sys
import threading
import traceback
from contextlib import suppress
from typing import Any

from runner.sandbox import limits, wire
from runner.sandbox.inside import notebook
from runner.sandbox.inside.arithmetic import Watch
from runner.sandbox.inside.checkpoint import Checkpoint, Interruption, let_interruption_through
from runner.sandbox.inside.decoys import mentions_answer, plant_decoy
from runner.sandbox.inside.purity import leaves_no_trace
from runner.sandbox.inside.syntax import names_among, names_in
from runner.sandbox.inside.values import built, replace_restatements

_FRAMES_SHOWN = 6
_UNSAVED_NAMED = 50
_INSTALLS = re.compile(r"^[^#\n]*\b(?:pip3?|conda)\b[^#\n]{0,12}\binstall\b", re.MULTILINE)
_STARTS_PROCESSES = re.compile(r"/(?:multiprocessing/|subprocess\.py|futures/process\.py)|\bfork\(")


def execute(snippet: wire.Snippet, namespace: dict[str, Any], number: int) -> wire.Report:
    watch = Watch.of(namespace)
    stdout, stderr = _open_streams(is_check="claim" in snippet)
    report = wire.Report(ending="finished", notes="", kept_data=False, reusable=False, blind=False)
    trouble = ""
    try:
        if "claim" in snippet:
            _run_check(snippet["code"], snippet["claim"], namespace, watch, report)
        else:
            _run_cell(snippet["code"], f"<cell {number}>", namespace, watch, report)
    except BaseException as error:
        report["ending"], trouble = _describe(error)
        if lack := _lack_behind(error):
            report["lack"] = lack
    if "install" in snippet["code"] and _INSTALLS.search(snippet["code"]):
        report["lack"] = "package"
    for stream in (sys.stdout, stdout):
        with suppress(Exception):
            stream.flush()
    notes = "\n".join(filter(None, [stderr.kept.rstrip(), trouble, *watch.take_warnings()]))
    report["notes"] = notes.encode(errors="replace").decode()
    return report


class _Head(io.TextIOBase):
    """Keeps the start of what is written to it."""

    kept = ""

    def write(self, text: str) -> int:
        self.kept += text[: limits.SHOWN_CHARACTERS // 4 - len(self.kept)]
        return len(text)


def _open_streams(*, is_check: bool) -> tuple[io.TextIOWrapper, _Head]:
    """New standard output and error, apart for a check, or a warning would pass for its last line."""
    raw = io.BufferedWriter(io.FileIO(1, "w", closefd=False))
    stdout = io.TextIOWrapper(raw, encoding="utf-8", errors="replace", line_buffering=True)
    stderr = _Head()
    sys.stdout = stdout
    sys.stderr = stderr if is_check else stdout
    sys.stdin = io.StringIO()
    return stdout, stderr


def _run_check(
    code: str, claim: wire.Claim, namespace: dict[str, Any], watch: Watch, report: wire.Report
) -> None:
    def keep(value: object) -> None:
        if value is not None:
            report["value"] = _ends(str(value)).encode(errors="replace").decode()

    tree = notebook.parse(code, "<check>")
    nodes = list(ast.walk(tree))
    notebook.bind_usual(names_among(nodes), namespace)
    claimed, bound = claim["answer"], claim.get("decoy", claim["answer"])
    namespace["answer"] = int(bound, 16) if isinstance(bound, str) else built(bound)
    report["reusable"] = leaves_no_trace(nodes)
    if not isinstance(claimed, str):
        if "decoy" in claim:
            replace_restatements(tree, claimed)
    elif "decoy" in claim:
        answer, decoy = int(claimed, 16), namespace["answer"]
        report["kept_data"] = plant_decoy(nodes, answer, decoy, keep_data=claim["keep_data"])
    else:
        report["blind"] = report["reusable"] and not mentions_answer(nodes, namespace["answer"])
    if not notebook.ends_by_writing(tree):
        notebook.show_last_expression(tree, code, namespace, keep)
    if "decoy" not in claim:
        watch.instrument(tree, code)
    exec(compile(tree, "<check>", "exec", dont_inherit=True), namespace)


def _run_cell(code: str, filename: str, namespace: dict[str, Any], watch: Watch, report: wire.Report) -> None:
    tree = notebook.parse(code, filename)
    used = names_in(tree, context=ast.expr_context)
    notebook.bind_usual(used, namespace)
    checkpoint = Checkpoint(namespace, used, deleted=names_in(tree, context=ast.Del))
    threads = threading.active_count()
    notebook.show_last_expression(tree, code, namespace, sys.__displayhook__)
    let_interruption_through(tree, namespace)
    watch.instrument(tree, code)
    interruption = Interruption(filename)
    try:
        exec(compile(tree, filename, "exec", dont_inherit=True), namespace)
    except BaseException:
        if not interruption.happened:
            raise
    if interruption.happened:
        report["ending"] = "timeout"
        if threading.active_count() <= threads:  # or they would go on with the cell's work
            with suppress(Exception):
                checkpoint.restore()
                report["ending"], report["unsaved"] = "undone", checkpoint.unsaved[:_UNSAVED_NAMED]


def _ends(text: str) -> str:
    """The text, cut to its two ends if too long. Digits round the gap do not read as one number."""
    half = limits.SHOWN_CHARACTERS // 2
    return text if len(text) <= 2 * half else f"{text[: half - 3]} ... {text[3 - half :]}"


def _lack_behind(error: BaseException) -> wire.Lack | None:
    if isinstance(error, ModuleNotFoundError) and "." not in (error.name or ""):
        return "package"
    if isinstance(error, OSError):
        frames = traceback.extract_tb(error.__traceback__)
        if any(_STARTS_PROCESSES.search(f"{frame.filename} {frame.line}") for frame in frames):
            return "process"
    return None


def _describe(error: BaseException) -> tuple[wire.RunEnd, str]:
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
