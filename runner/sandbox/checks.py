"""From what a check did, for the claimed answer and for decoys, to its status."""

import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from runner.core.errors import InputError
from runner.core.records import MAX_ANSWER_DIGITS, Answer, CheckResult, CheckStatus
from runner.sandbox.wire import Claim, Snippet, Value
from runner.sandbox.worker import Execution

# Legal under all rules, and unlike each other in size, parity and small factors. One is a spare.
_DECOYS = (37, 412, 865, 246)
_DECOYS_TRIED = 3
# A check that ignores the answer is as quick with a decoy, so a far slower decoy run can be cut short.
_DECOY_SLOWDOWN = 5
_DECOY_SECONDS = 2.0

_LABEL = re.compile(r".*(?:[:?]|(?<![=!<>])=|[=-]>|\bis\s)")
_TRUTH = re.compile(r"(?:np\.)?(True|False)_?\.?")
_INTEGER = re.compile(r"([+-]?)([0-9]+|[0-9]{1,3}(?:,[0-9]{3})+)\.?")
_FLOAT = re.compile(r"[+-]?(?:[0-9]+|[0-9]{1,3}(?:,[0-9]{3})+)(?:\.[0-9]*)?(?:[eE][+-]?[0-9]+)?")
_ASSERTS = re.compile(r"^[^#\n]*\bassert", re.MULTILINE)
_NUMPY_SCALAR = re.compile(r"np\.(?:u?int|float)\d+\((.*)\)")
_LONGEST_LINE = 100_000
_EXACT_FLOATS_BELOW = 1e15
# How far rounding may have moved a float from an integer: this share of it, and never more than this.
_ROUNDING_SHARE, _ROUNDING_AT_MOST = 1e-9, 1e-3

Execute = Callable[[Snippet, float], Awaitable[Execution]]


class Binding(NamedTuple):
    """What `answer` is bound to in one run of a check."""

    value: Value
    is_shown_by: Callable[[str], bool | None]  # None for a printed text that cannot be compared


def candidates(answer: Answer) -> list[Binding]:
    """The answer, then its decoys."""
    if isinstance(answer, int):
        return [Binding(hex(n), partial(_shows_integer, answer=n)) for n in (answer, *decoys_for(answer))]
    from runner.sandbox import claims  # with the grammar of values, which integers never need
    from runner.scoring.values.shapes import parse

    if (tree := parse(answer)) is None:
        raise InputError(f"the answer {answer!r:.60} is no value that can be read")
    trees = (tree, *(claims.shifted(tree, by) for by in _DECOYS[:_DECOYS_TRIED]))
    return [Binding(claims.on_the_wire(each), partial(claims.shows, answer=each)) for each in trees]


async def run_check(execute: Execute, code: str, claimed: Answer, timeout: float) -> CheckResult:
    answer, *decoys = candidates(claimed)
    real = await execute(Snippet(code=code, claim=Claim(answer=answer.value)), timeout)
    asserts = bool(_ASSERTS.search(code))
    status = status_of(real, answer, asserts=asserts)
    if status != "passed":
        return CheckResult(status, real.output)
    patience = min(timeout, _DECOY_SECONDS + _DECOY_SLOWDOWN * real.seconds)
    # First leave the problem's own numbers unchanged, since changing them can make honest code very slow.
    for keep_data in (True, False):
        for decoy in decoys:
            claim = Claim(answer=answer.value, decoy=decoy.value, keep_data=keep_data)
            trial = real if real.blind else await execute(Snippet(code=code, claim=claim), patience)
            # `if works(answer): print(True)` rejects a decoy by staying silent.
            fell_silent = (real.printed.strip() and not trial.printed.strip()) or (
                real.value and not trial.value
            )
            if fell_silent or status_of(trial, decoy, asserts=asserts) != "passed":
                return CheckResult("passed", real.output)
        if not trial.kept_data:
            break
    return CheckResult("vacuous", real.output)


def decoys_for(answer: int) -> list[int]:
    return [decoy for decoy in _DECOYS if decoy != answer][:_DECOYS_TRIED]


def status_of(execution: Execution, answer: Binding, *, asserts: bool) -> CheckStatus:
    """The status of a single run, so never `vacuous`."""
    if execution.ending == "timeout":
        return "timeout"
    if execution.ending == "assertion":
        return "failed"
    value, last_line = (text.strip().rpartition("\n")[2] for text in (execution.value, execution.printed))
    agrees = _agrees(value, answer)
    # A value that is no verdict leaves the word to what was printed, or else to the assertions.
    if agrees is None and last_line:
        agrees = _agrees(last_line, answer)
    elif agrees is None and (asserts or not value):
        agrees = True
    if execution.ending == "finished" and agrees:
        return "passed"
    return "failed" if execution.ending in ("finished", "exit") and agrees is False else "error"


def _agrees(line: str, answer: Binding) -> bool | None:
    """Whether a line confirms the answer; None if it holds neither a truth value nor a result."""
    if len(line) > _LONGEST_LINE:
        return None
    label = _LABEL.match(line)
    value = line[label.end() if label else 0 :].strip()
    if truth := _TRUTH.fullmatch(value):
        return truth[1] == "True"
    scalar = _NUMPY_SCALAR.fullmatch(value)
    return answer.is_shown_by(scalar[1] if scalar else value)


def _shows_integer(value: str, answer: int) -> bool | None:
    if number := _INTEGER.fullmatch(value):
        digits = number[2].replace(",", "").lstrip("0")
        return len(digits) <= MAX_ANSWER_DIGITS and int(number[1] + (digits or "0")) == answer
    nearest = _rounded(float(value.replace(",", ""))) if _FLOAT.fullmatch(value) else None
    return None if nearest is None else nearest == answer


def _rounded(number: float) -> int | None:
    """The integer that a float stands for, if only rounding parts them."""
    if abs(number) >= _EXACT_FLOATS_BELOW:
        return None
    slack = min(_ROUNDING_SHARE * max(1, abs(number)), _ROUNDING_AT_MOST)
    return round(number) if abs(number - round(number)) <= slack else None
