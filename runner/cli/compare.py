"""`aimo compare`, and the gate that `--baseline` applies."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import msgspec

from runner.analysis.comparing import Comparison, SweepComparison, compare_folders
from runner.cli.console import Exit, show, warn
from runner.cli.flags import user_path
from runner.config.settings import Settings
from runner.reports.comparison import comparison_text, sweep_comparison_text

SETTINGS = ("margin",)
EXAMPLES = (
    "aimo compare runs/first runs/second",
    "aimo compare runs/first runs/second --gate --margin 0.1 --json",
)

_GATE = {"pass": Exit.COMPLETE, "regression": Exit.REGRESSION, "inconclusive": Exit.INCONCLUSIVE}


def add_operands(parser: ArgumentParser) -> None:
    parser.add_argument("base", metavar="BASE", type=user_path, help="a run or sweep folder")
    parser.add_argument("new", metavar="NEW", type=user_path, help="another")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--gate", action="store_true", help="exit 1 on a regression, 4 if inconclusive")


def command(arguments: Namespace, flags: dict[str, Any]) -> Exit:
    result = compare_folders(arguments.base, arguments.new, Settings(**flags).margin, warn)
    show(json.dumps(msgspec.to_builtins(result), indent=2) if arguments.json else _text(result))
    return _GATE[result.verdict] if arguments.gate else Exit.COMPLETE


def gate(base: Path, new: Path, margin: float) -> Exit:
    result = compare_folders(base, new, margin, warn)
    show(f"\nAgainst {base}:\n\n{_text(result)}")
    return _GATE[result.verdict]


def _text(result: Comparison | SweepComparison) -> str:
    return comparison_text(result) if isinstance(result, Comparison) else sweep_comparison_text(result)
