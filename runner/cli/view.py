"""`aimo view`."""

import asyncio
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from typing import Any

from runner.cli.console import Exit, note, show
from runner.cli.flags import run_path
from runner.reports.viewer.catalogue import Catalogue
from runner.reports.viewer.server import USUAL_PORT, serving

SETTINGS = ()
EXAMPLES = ("aimo view", "aimo view latest --port 9000")


def add_operands(parser: ArgumentParser) -> None:
    about = "runs, sweeps or folders of them (default: runs)"
    parser.add_argument("runs", metavar="RUN", nargs="*", type=run_path, help=about)
    about = f"the port on 127.0.0.1 (default: {USUAL_PORT}, or else a free one)"
    parser.add_argument("--port", metavar="N", type=_port, help=about)


def _port(text: str) -> int:
    if not (text.isdecimal() and len(text) <= 5 and int(text) <= 65535):
        raise ArgumentTypeError("expected a number from 0 to 65535")
    return int(text)


def command(arguments: Namespace, flags: dict[str, Any]) -> Exit:
    with suppress(KeyboardInterrupt):  # the usual way to end it
        asyncio.run(_serve(Catalogue(arguments.runs), arguments.port))
    return Exit.COMPLETE


async def _serve(catalogue: Catalogue, port: int | None) -> None:
    async with serving(catalogue, port) as address:
        show(address)
        note("Open that address in a browser, and keep it to yourself. Ctrl-C stops the viewer.")
        await asyncio.Event().wait()
