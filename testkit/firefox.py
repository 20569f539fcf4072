"""Headless Firefox, driven by WebDriver BiDi. It starts offline, with its background requests off."""

import itertools
import json
import shutil
import subprocess
from contextlib import contextmanager

import pytest
from websockets.sync.client import connect

from testkit.commands import wait_until

PREFERENCES = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.update.disabledForTesting": True,
    "app.normandy.enabled": False,
    "browser.safebrowsing.update.enabled": False,
    "browser.region.network.url": "",
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
}


@contextmanager
def firefox(profile):
    path = shutil.which("firefox-esr") or shutil.which("firefox")
    if path is None:
        pytest.skip("needs firefox on PATH")
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    command = [
        path,
        "--headless",
        "--offline",
        "--no-remote",
        "--profile",
        profile,
        "--remote-debugging-port=0",
    ]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env={"HOME": str(profile), "PATH": "/usr/bin:/bin"}, **quiet) as process:
        try:
            server = profile / "WebDriverBiDiServer.json"
            wait_until(lambda: server.exists() and server.read_text().rstrip().endswith("}"))
            port = json.loads(server.read_text())["ws_port"]
            with connect(
                f"ws://127.0.0.1:{port}/session", max_size=None, proxy=None, open_timeout=60
            ) as socket:
                yield Firefox(socket)
        finally:
            process.kill()


class Firefox:
    def __init__(self, socket):
        self._socket, self._ids, self.errors = socket, itertools.count(), []
        self._send("session.new", capabilities={})
        self._send("session.subscribe", events=["log.entryAdded"])
        self._context = self._send("browsingContext.getTree")["contexts"][0]["context"]

    def _send(self, method, **params):
        self._socket.send(json.dumps({"id": next(self._ids), "method": method, "params": params}))
        while (answer := json.loads(self._socket.recv(timeout=60)))["type"] == "event":
            self.errors.append(answer["params"]["text"])
        assert answer["type"] == "success", answer
        return answer["result"]

    def do(self, action, **params):
        return self._send(f"browsingContext.{action}", context=self._context, **params)

    def open(self, address):
        self.do("navigate", url=address, wait="complete")

    def evaluate(self, expression):
        target = {"context": self._context}
        found = self._send(
            "script.evaluate",
            expression=f"JSON.stringify({expression} ?? null)",
            target=target,
            awaitPromise=False,
        )
        assert found["type"] == "success", found
        return json.loads(found["result"]["value"])

    def texts(self, selector):
        return self.evaluate(
            f"[...document.querySelectorAll({json.dumps(selector)})].map(n => n.textContent)"
        )

    def click(self, selector):
        self.evaluate(f"document.querySelector({json.dumps(selector)}).click()")

    def wait_for(self, selector, texts):
        wait_until(lambda: self.texts(selector) == texts)
