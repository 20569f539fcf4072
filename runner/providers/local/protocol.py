"""What a child process is asked and answers, and where a model's files come from."""

from pathlib import Path
from typing import Literal, Protocol

from msgspec import Struct

from runner.core.errors import InputError

# The server's key goes to the child in this variable, since any user can read its arguments.
KEY_VARIABLE = "LLAMA_API_KEY"
TEMPLATE_FILE = "chat_template.jinja"


def no_template(model: str, place: str) -> InputError:
    """The refusal of a model with no chat template. llama.cpp would use ChatML, which it may not know."""
    return InputError(
        f"{model} has no chat template, so it may be a base model, and no one wording of a prompt suits it. "
        f"Name its instruction-tuned version, or put a {TEMPLATE_FILE} {place}."
    )


class Prepare(Struct, frozen=True, tag=True):
    """Find, download or convert a model. The result is the path of a GGUF file."""

    name: str


class Serve(Struct, frozen=True, tag=True):
    """Serve a GGUF file. The result is the server's address."""

    path: str
    concurrency: int
    max_tokens: int | None
    needs_tools: bool


Command = Prepare | Serve


class Event(Struct, frozen=True):
    kind: Literal["progress", "refusal", "result"]
    text: str


class ModelFiles(Protocol):
    """A folder or a hub repo."""

    name: str
    files: list[str]

    def fetch(self, file: str) -> Path: ...
