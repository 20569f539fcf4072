"""Importing the HTTP libraries without two things that they load unasked, a fifth of a short run's time."""

import importlib
import os
import sys


def import_http_libraries() -> None:
    """Only for the command, whose process is its own."""
    _import_httpx()
    _import_aiohttp()


def _import_httpx() -> None:
    """Where it finds click, httpx loads a command line of its own, with rich and pygments."""
    if "click" not in sys.modules:
        sys.modules["click"] = None  # type: ignore[assignment]
        try:
            importlib.import_module("httpx")
        finally:
            del sys.modules["click"]


def _import_aiohttp() -> None:
    """aiohttp reads the system's certificates for a default that we never use: the transport has its own."""
    given = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = os.devnull
    try:
        importlib.import_module("aiohttp")
    finally:
        if given is None:
            del os.environ["SSL_CERT_FILE"]
        else:
            os.environ["SSL_CERT_FILE"] = given
