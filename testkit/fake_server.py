"""A small model server for `serve` to start. It repeats each problem's planted answer, and keeps a diary.

It is run as a file, with the standard library alone, so that it starts quickly.
"""

import argparse
import json
import os
import re
import shlex
import signal
import socketserver
import sys
import time

DIARY = "servers.jsonl"


def command(*flags, port="{port}"):
    return f"{shlex.join([sys.executable, '-IS', __file__, *map(str, flags)])} --port {port}"


def diary(folder, event):
    path = folder / DIARY
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [entry for entry in map(json.loads, lines) if event in (None, entry["event"])]


def _note(event, **facts):
    with open(DIARY, "a") as file:
        file.write(json.dumps({"event": event, "name": OPTIONS.name, "pid": os.getpid(), **facts}) + "\n")


class _Handler(socketserver.StreamRequestHandler):
    replies = 0

    def handle(self):
        method, path, _ = self.rfile.readline().decode().split()
        headers = dict(line.decode().strip().split(": ", 1) for line in iter(self.rfile.readline, b"\r\n"))
        headers = {name.lower(): value for name, value in headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0))).decode()
        status = OPTIONS.status if path.startswith("/v1/") else 404
        self.wfile.write(f"HTTP/1.0 {status} -\r\ncontent-type: text/event-stream\r\n\r\n".encode())
        if method == "POST":
            self._reply(body, headers)

    def _reply(self, body, headers):
        _note("request", key=headers.get("authorization"))
        answer = 999 if OPTIONS.wrong else (re.findall(r"\[\[(\d+)\]\]", body) or [42])[-1]
        if _Handler.replies == OPTIONS.fail_after and not os.path.exists("mended"):
            self._send("At first sight it is \\boxed{999}.", None)
            if OPTIONS.hang:
                time.sleep(600)
            print(
                f"\x1b[31mCUDA error\x1b[0m with {headers.get('authorization')} in {sys.argv[1:]}", flush=True
            )
            os._exit(7)
        _Handler.replies += 1
        self._send(f"The answer is \\boxed{{{answer}}}.", "stop")
        self.wfile.write(b"data: [DONE]\n\n")

    def _send(self, text, finish):
        chunk = {"choices": [{"index": 0, "delta": {"content": text}, "finish_reason": finish}]}
        usage = {"usage": {"prompt_tokens": 50, "completion_tokens": 10}} if finish else {}
        self.wfile.write(f"data: {json.dumps(chunk | usage)}\n\n".encode())


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address, daemon_threads, request_queue_size = True, True, 256


def _leave_descendants():
    """A child, and a daemon that has left both the session and its parent."""
    for is_daemon in (False, True):
        if not os.fork():
            if is_daemon:
                os.setsid()
                if os.fork():
                    os._exit(0)
            _note("descendant")
            time.sleep(600)
            os._exit(0)


def _stop(*_):
    _note("stop")
    os._exit(0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for flag in ("--name", "--api-key"):
        parser.add_argument(flag)
    for flag, default in (("--port", None), ("--fail-after", None), ("--status", 200)):
        parser.add_argument(flag, type=int, default=default)
    for flag in ("--wrong", "--hang", "--descendants", "--stubborn"):
        parser.add_argument(flag, action="store_true")
    OPTIONS = parser.parse_args()
    if OPTIONS.stubborn:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if OPTIONS.descendants:
        _leave_descendants()
    if not OPTIONS.stubborn:
        signal.signal(signal.SIGTERM, _stop)
    _note("start", variables=sorted(os.environ))
    print("loading the weights", flush=True)
    _Server(("127.0.0.1", OPTIONS.port), _Handler).serve_forever()
