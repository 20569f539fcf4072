"""A child process: carries out one command, reports on standard output, and waits to be stopped."""

import os
import sys
import threading
from collections.abc import Callable
from typing import Literal

import msgspec

from runner.core.errors import InputError
from runner.providers.local.protocol import KEY_VARIABLE, Command, Event, Prepare


def _work(command: Command, progress: Callable[[str], None], finish: Callable[[str], None]) -> None:
    """Each command imports only its own heavy libraries."""
    if isinstance(command, Prepare):
        from runner.providers.local.model_file import locate_gguf

        finish(str(locate_gguf(command.name, progress)))
    else:
        from runner.providers.local.llama import start_server

        server = start_server(command, os.environ[KEY_VARIABLE], progress)
        finish(server.listening_address)


def main() -> None:
    events = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # whatever a library prints goes to the log, not among the events

    def send(kind: Literal["progress", "refusal", "result"], text: str) -> None:
        events.write(msgspec.json.encode(Event(kind, text)) + b"\n")

    def finish(result: str) -> None:
        send("result", result)
        threading.Event().wait()

    try:
        _work(msgspec.json.decode(sys.argv[1], type=Command), lambda text: send("progress", text), finish)
    except InputError as error:
        send("refusal", str(error))
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    main()
