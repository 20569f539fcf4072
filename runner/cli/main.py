"""The `aimo` command. Each subcommand is imported only when it is used, to keep start-up short."""

import gc
import io
import os
import signal
import sys
from collections.abc import Sequence

from runner.cli.console import Exit, note, open_closed_streams, print_logged_warnings
from runner.cli.parser import parse
from runner.core.errors import InputError, StorageError

# Imports and datasets make many objects and no garbage. At its default the collector rescans them often.
_YOUNG_OBJECTS = 300_000


def main() -> int:
    gc.set_threshold(_YOUNG_OBJECTS)
    # httpx loads its own command line, with click, rich and pygments, wherever it can. That is 5 MB.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    open_closed_streams()
    print_logged_warnings()
    try:
        return _run(sys.argv[1:])
    finally:
        gc.freeze()  # nothing needs collecting on the way out


def _run(argv: Sequence[str]) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        return int(parse(argv)())
    except InputError as error:
        note(f"error: {error}")
        return Exit.BAD_INPUT
    except StorageError as error:
        note(f"error: {error}")
        return Exit.INCOMPLETE
    except KeyboardInterrupt:
        note("interrupted")
        return Exit.INTERRUPTED
    except OSError as error:
        # Nothing more can go to standard output; without this, Python complains again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return 128 + signal.SIGPIPE
        note(f"error: {error}")
        return Exit.BAD_INPUT
    except Exception:
        import traceback

        note(f"{traceback.format_exc()}error: this is a bug in aimo-runner; finished samples are kept")
        return Exit.FAULT
