"""The server: its thread, its routes and its record of calls."""

import asyncio
import json
import re
import socket
import threading
import time

from aiohttp import web

from testkit.loopback.batch import anthropic, gemini, openai
from testkit.loopback.batch.desk import Batching, Desk
from testkit.loopback.common import Invalid, Refused, reading_request, resolved
from testkit.loopback.delivery import FORMATS, deliver, error_response, key_of, send_fault
from testkit.loopback.script import Call, Fault, Reply, default_script

BASE_PATHS = {"openai": "/openai/v1", "anthropic": "/anthropic", "gemini": "/gemini"}
ROOT_FORMATS = {"openai": "responses", "anthropic": "messages", "gemini": "gemini"}
BATCH_ROUTES = (*openai.ROUTES, *anthropic.ROUTES, *gemini.ROUTES)
GENERATE = re.compile(
    r"(?P<chat>/(?:compatible|openai)/v1/chat/completions)"
    r"|(?P<responses>/openai/v1/responses)"
    r"|(?P<messages>/anthropic/v1/messages)"
    r"|(?P<gemini>/gemini/v1(?:beta)?/models/(?P<model>[^:/]+):(?P<method>streamG|g)enerateContent)"
)


class Loopback:
    """A script runs on the server's own thread, so one that waits should be async.

    An exception in a script is raised again when the `with` block ends.
    """

    def __init__(self, script=default_script, *, key=None, keep_calls=True, batching=None, port=0):
        self.script = script
        self.key = key  # if given, any other is refused
        self.calls = []  # those that reached the script
        self.call_count = 0
        self.invalid = []  # why each 400 was given that the script did not ask for
        self.in_flight = 0
        self.peak_in_flight = 0
        self.batching = batching or Batching()
        self.batches = []  # those accepted, oldest first
        self.port = port
        self._desk = Desk(self)
        self._keep_calls = keep_calls
        self._crash = None

    def base_url(self, prefix="compatible"):
        return f"http://127.0.0.1:{self.port}{BASE_PATHS.get(prefix, '/compatible/v1')}"

    def __enter__(self):
        listener = socket.create_server(("127.0.0.1", self.port), backlog=4096)
        self.port = listener.getsockname()[1]
        self._loop = asyncio.new_event_loop()
        self._stop = asyncio.Event()
        self._thread = threading.Thread(target=self._run, args=[listener], name="loopback", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()
        if self._crash:
            raise self._crash

    def _run(self, listener):
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve(listener))

    async def _serve(self, listener):
        handler = web.Server(self._handle, handler_cancellation=True, access_log=None)
        server = await self._loop.create_server(handler, sock=listener, backlog=4096)
        await self._stop.wait()
        server.close()
        await asyncio.sleep(0)
        for connection in handler.connections:
            if connection.transport:
                connection.transport.abort()
        await asyncio.sleep(0)

    async def _handle(self, request):
        route = GENERATE.fullmatch(request.path) if request.method == "POST" else None
        format_name = route.lastgroup if route else ROOT_FORMATS.get(request.path.split("/")[1], "chat")
        try:
            data = await request.content.read()
            # An upload session's address is its own credential.
            if self.key not in (None, key_of(request.headers)) and "/upload/session/" not in request.path:
                raise Refused(Fault("echo_key"))
            if route:
                return await self._generate(request, route, data)
            return await self._batch(request, data)
        except Refused as refusal:
            return await send_fault(request, format_name, refusal.fault)
        except Invalid as error:
            self.invalid.append(str(error))
            return error_response(format_name, Fault(400, message=str(error)))
        except ConnectionError:
            return web.Response()
        except Exception as error:
            self._crash = self._crash or error
            return error_response(format_name, Fault(500, message=repr(error)))

    async def _generate(self, request, route, data):
        with reading_request():
            body = json.loads(data)
            stream = route["method"] == "streamG" or bool(body.get("stream"))
            call = Call(route.lastgroup, route["model"] or body["model"], body, request.headers, stream)
        if route["method"] == "streamG" and request.query.get("alt") != "sse":
            raise Invalid("This server streams only with alt=sse.")
        self.in_flight += 1
        self.peak_in_flight = max(self.peak_in_flight, self.in_flight)
        try:
            return await deliver(request, call, await self.answer(call))
        finally:
            self.in_flight -= 1

    async def _batch(self, request, data):
        line, intercept = f"{request.method} {request.path}", self.batching.intercept
        fault = await resolved(intercept(line)) if intercept else None
        if fault and fault.kind != "cut":
            raise Refused(fault)
        for pattern, handler in BATCH_ROUTES:
            if found := re.fullmatch(pattern, line):
                response = await handler(self._desk, request, data, *found.groups())
                if fault and response.body:
                    response.body = response.body[: len(response.body) // 2 + 7]
                return response
        raise Refused(Fault(404, message=f"No route for {line}"))

    async def answer(self, call):
        """Check and record a call, then ask the script. Raises Invalid."""
        with reading_request():
            FORMATS[call.format].read(call)
        call.time, call.number = time.monotonic(), self.call_count
        self.call_count += 1
        if self._keep_calls:
            self.calls.append(call)
        answer = await resolved(self.script(call))
        return Reply(answer) if isinstance(answer, str) else answer
