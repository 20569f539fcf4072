"""`aimo compare`, and the gate that `--baseline` applies."""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any

import msgspec

from runner.analysis.comparing import Comparison, SweepComparison, compare_runs, compare_sweeps
from runner.cli.console import Exit, show, warn
from runner.config.settings import Settings
from runner.errors import InputError
from runner.reports.comparison import comparison_text, sweep_comparison_text
from runner.runs import open_run
from runner.store.folder import is_sweep

_GATE = {"pass": Exit.COMPLETE, "regression": Exit.REGRESSION, "inconclusive": Exit.INCONCLUSIVE}


def command(arguments: Namespace, flags: dict[str, Any]) -> Exit:
    result = _compare(arguments.base, arguments.new, Settings(**flags).margin)
    show(json.dumps(msgspec.to_builtins(result), indent=2) if arguments.json else _text(result))
    return _GATE[result.verdict] if arguments.gate else Exit.COMPLETE


def gate(base: Path, new: Path, margin: float) -> Exit:
    result = _compare(base, new, margin)
    show(f"\nAgainst {base}:\n\n{_text(result)}")
    return _GATE[result.verdict]


def _compare(base: Path, new: Path, margin: float) -> Comparison | SweepComparison:
    if is_sweep(base) and is_sweep(new):
        return compare_sweeps(base, new, margin)
    if base.exists() and new.exists() and is_sweep(base) != is_sweep(new):
        raise InputError(f"only one of {base} and {new} is a sweep; name two sweeps, or a cell's folder")
    runs = open_run(base), open_run(new)
    warn(warning for run in runs for warning in run.warnings())
    return compare_runs(*runs, margin)


def _text(result: Comparison | SweepComparison) -> str:
    return comparison_text(result) if isinstance(result, Comparison) else sweep_comparison_text(result)
