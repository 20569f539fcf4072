"""Puts a reply or a fault on the socket."""

import asyncio
import socket
import struct
from dataclasses import replace

from aiohttp import web

from testkit.loopback import chat, gemini, messages, responses
from testkit.loopback.common import encode
from testkit.loopback.script import BROKEN_DELIVERIES, Reply, settle

FORMATS = {"chat": chat, "responses": responses, "messages": messages, "gemini": gemini}
# The half that arrives holds an answer, so that a client which grades it is caught.
DOOMED = Reply(r"\boxed{987} is a first guess, " + "and it needs more work, " * 4)


def key_of(headers):
    named = (headers.get(name) for name in ("x-api-key", "x-goog-api-key", "api-key"))
    return next(filter(None, named), headers.get("authorization", "").removeprefix("Bearer "))


def json_response(body, status=200, headers=None):
    return web.Response(body=encode(body), status=status, headers=headers, content_type="application/json")


def error_response(format_name, fault):
    status, body = FORMATS[format_name].error(fault)
    headers = dict(fault.headers)
    in_body = format_name == "gemini" and not isinstance(fault.retry_after, str)
    if fault.retry_after is not None and not in_body:
        headers["Retry-After"] = str(fault.retry_after)
    if isinstance(fault.body, bytes):
        return web.Response(body=fault.body, status=status, headers=headers, content_type="text/html")
    return json_response(body if fault.body is None else fault.body, status, headers)


async def send_fault(request, format_name, fault):
    """The faults that need no reply to spoil."""
    if fault.kind == "reset":
        return _reset(request)
    if fault.kind == "stall":
        await asyncio.Future()
    if fault.kind == "echo_key":
        fault = replace(fault, message=f"Incorrect API key provided: {key_of(request.headers)}.")
    return error_response(format_name, fault)


async def deliver(request, call, answer):
    if answer.delay:
        await asyncio.sleep(answer.delay)
    if isinstance(answer, Reply):
        return await _send_reply(request, call, settle(answer, call))
    if answer.kind == "empty":
        return await _send_reply(request, call, settle(Reply(headers=answer.headers), call))
    if answer.kind in BROKEN_DELIVERIES and answer.kind not in ("reset", "stall"):
        return await _send_half(request, call, answer)
    return await send_fault(request, call.format, answer)


async def _send_reply(request, call, reply):
    wire = FORMATS[call.format]
    chunks = list(wire.events(call, reply)) if call.stream else [encode(wire.whole(call, reply))]
    if reply.split_bytes:
        data, size = b"".join(chunks), reply.split_bytes
        chunks = [data[start : start + size] for start in range(0, len(data), size)]
    elif not reply.chunk_interval:
        return web.Response(body=b"".join(chunks), headers=_headers(call, reply))
    response = await _begin(request, call, reply)
    for index, chunk in enumerate(chunks):
        await asyncio.sleep(reply.chunk_interval if index else 0)
        await response.write(chunk)
    return response


async def _send_half(request, call, fault):
    wire, reply = FORMATS[call.format], settle(fault.doomed or DOOMED, call)
    if fault.kind == "error_in_200" and not call.stream:
        body = responses.failed(call, reply, fault) if wire is responses else wire.error(fault)[1]
        return json_response(body, headers=fault.headers)
    response = await _begin(request, call, fault)
    if call.stream:
        frames = list(wire.events(call, reply))
        await response.write(b"".join(frames[: len(frames) // 2]))
    else:
        body = encode(wire.whole(call, reply))
        await response.write(body[: len(body) // 2])
    if fault.kind == "error_in_200":
        await response.write(wire.error_event(fault))
    elif fault.kind == "stall_midway":
        await asyncio.Future()
    elif fault.kind == "drop":
        _reset(request)
    return response


def _headers(call, answer):
    return {"Content-Type": "text/event-stream" if call.stream else "application/json", **answer.headers}


async def _begin(request, call, answer):
    response = web.StreamResponse(headers=_headers(call, answer))
    await response.prepare(request)
    return response


def _reset(request):
    if request.transport is not None:
        no_linger = struct.pack("ii", 1, 0)
        request.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
        request.transport.abort()
    return web.Response()
