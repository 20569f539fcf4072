"""What passes between a run and its child processes: one job in, JSON lines of events out."""

from typing import Literal

from msgspec import Struct


class Prepare(Struct, frozen=True, tag=True):
    """Find, download or convert a model. The result is the path of a GGUF file."""

    name: str


class Serve(Struct, frozen=True, tag=True):
    """Serve a GGUF file. The result is the server's address."""

    path: str
    slots: int
    max_tokens: int | None
    needs_tools: bool


Job = Prepare | Serve


class Event(Struct, frozen=True):
    kind: Literal["progress", "refusal", "result"]
    text: str
