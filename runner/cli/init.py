"""`aimo init`."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from runner.cli.console import Exit, show
from runner.config.files import shipped_configs
from runner.core.files import check_writable, write_file

SETTINGS = ()
EXAMPLES = ("aimo init",)


def add_operands(parser: ArgumentParser) -> None:
    parser.description = "Write the shipped configs into configs/ here. No file is replaced."


def command(arguments: Namespace, flags: dict[str, Any]) -> Exit:
    for shipped in sorted(shipped_configs().glob("*.toml")):
        target = Path("configs", shipped.name)
        if os.path.lexists(target):
            show(f"kept   {target}")
            continue
        check_writable(target, "init")
        write_file(target, [shipped.read_bytes()])
        show(f"wrote  {target}")
    return Exit.COMPLETE
