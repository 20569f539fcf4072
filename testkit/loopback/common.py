"""What the four formats share. Each format's module offers the same five functions.

read(call)            check the request as the provider would, and fill in the call
whole(call, reply)    the unstreamed body
events(call, reply)   the stream's frames
error(fault)          the status and body of a failure
error_event(fault)    the same failure as a frame
"""

import base64
import hashlib
import inspect
import json
import re
from contextlib import contextmanager
from http import HTTPStatus

CREATED = 1_790_000_000
MOST_PIECES = 64


class Invalid(Exception):
    """The provider would answer 400."""


class Refused(Exception):
    """The provider would answer with this fault."""

    def __init__(self, fault):
        self.fault = fault


@contextmanager
def reading_request():
    """A field that is missing or of the wrong type is the client's mistake."""
    try:
        yield
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise Invalid(f"Malformed request: {error!r}") from error


async def resolved(value):
    return await value if inspect.isawaitable(value) else value


def require(condition, message):
    if not condition:
        raise Invalid(message)


def only_fields(value, allowed):
    unknown = sorted(set(value) - set(allowed.split()))
    require(not unknown, f"Unknown parameter: {', '.join(unknown)}.")


def encode(value):
    # Providers send raw UTF-8, U+2028 included, which a careless line splitter trips on.
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace")


def frame(data, event=None, newline=b"\n"):
    name = b"event: " + event.encode() + newline if event else b""
    return name + b"data: " + encode(data) + newline * 2


def pieces(text, reply):
    size = reply.chunk_chars
    if size is None:
        words = re.findall(r"\s*\S+|\s+", text)
        if len(words) <= MOST_PIECES:
            return words
        size = len(text) // MOST_PIECES + 1
    return [text[start : start + size] for start in range(0, len(text), size)]


def text_of(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or ())


def sign(*values):
    """A signature that can be checked later with nothing remembered."""
    return base64.b64encode(hashlib.sha256(json.dumps(values, sort_keys=True).encode()).digest()).decode()


def tool_call_id(prefix, call, reply, index):
    """The id records whether reasoning came with it, so that dropping the reasoning can be noticed."""
    return f"{prefix}_{call.turn}_{index}{'_reasoned' if reply.reasoning else ''}"


def came_with_reasoning(call_id):
    return call_id.endswith("_reasoned")


def top_logprobs(reply):
    return [[entry] if isinstance(entry, int | float) else list(entry) for entry in reply.logprobs]


def openai_logprobs(reply):
    def token(rank, logprob):
        return {"token": f"t{rank}", "logprob": logprob, "bytes": list(f"t{rank}".encode())}

    return [
        {**token(0, top[0]), "top_logprobs": [token(*entry) for entry in enumerate(top)]}
        for top in top_logprobs(reply)
    ]


def message_of(fault):
    known = {status.value: status.phrase for status in HTTPStatus}
    return fault.message or known.get(fault.code, "Overloaded")


def openai_error(fault):
    status, message = fault.code, message_of(fault)
    kind = "server_error" if status >= 500 else "invalid_request_error"
    code = {401: "invalid_api_key", 404: "model_not_found", 503: "server_is_overloaded"}.get(status)
    if fault.kind == "quota":
        kind = code = "insufficient_quota"
        message = "You exceeded your current quota, please check your plan and billing details."
    elif fault.kind == "overflow":
        code, message = "context_length_exceeded", "Your input exceeds the context window of this model."
    elif status == 429:
        kind, code = "requests", "rate_limit_exceeded"
    return status, {"error": {"message": message, "type": kind, "param": None, "code": code}}
