"""The viewer's HTTP server. Every address starts with its token, and nothing that it does writes."""

import asyncio
import errno
import os
import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from itertools import dropwhile
from pathlib import Path

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from runner.core.errors import InputError
from runner.reports.html.markup import render
from runner.reports.listing import badges, findings
from runner.reports.viewer.catalogue import Catalogue
from runner.reports.viewer.cover import Cover
from runner.reports.viewer.open_page import Filters, OpenPage, PrunedError, Wanted
from runner.reports.viewer.surroundings import TREND_NIGHTS

HOST = "127.0.0.1"
USUAL_PORT = 8642
_KEPT_PAGES = 3
_MAX_ADDRESS_BYTES = 2**17  # room for the names of a few years of nights
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",  # the one rule that a page cannot set itself
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


@asynccontextmanager
async def serving(catalogue: Catalogue, port: int | None) -> AsyncIterator[str]:
    """Serve, and give the address to open. With no `port`, it takes the usual one or else a free one."""
    viewer = _Viewer(catalogue)
    runner = web.AppRunner(
        viewer.application(), access_log=None, shutdown_timeout=0.5, max_line_size=_MAX_ADDRESS_BYTES
    )
    await runner.setup()
    try:
        await _listen(runner, port)
        yield f"http://{HOST}:{runner.addresses[0][1]}/{viewer.token}/"
    finally:
        await runner.cleanup()


async def _listen(runner: web.AppRunner, port: int | None) -> None:
    try:
        await web.TCPSite(runner, HOST, USUAL_PORT if port is None else port).start()
    except OSError as error:
        if port is None:
            return await _listen(runner, 0)
        why = (
            "is in use"
            if error.errno == errno.EADDRINUSE
            else f"cannot be used ({os.strerror(error.errno or 0)})"
        )
        raise InputError(f"port {port} {why}; give another --port, or leave it out for a free one") from None


class _Viewer:
    def __init__(self, catalogue: Catalogue) -> None:
        self.token = secrets.token_urlsafe(18)
        self._catalogue = catalogue
        self._opening = asyncio.Lock()
        self._pages: dict[tuple[str, ...], OpenPage] = {}

    def application(self) -> web.Application:
        application, root = web.Application(middlewares=[self._guard]), f"/{self.token}/"
        application.add_routes(
            [
                web.get(root, self._index),
                web.get(root.removesuffix("/"), self._to_index),
                web.get(root + "report", self._report),
                web.get(root + "progress", self._progress),
                # These only read as well. A body has room for thousands of runs' ids.
                web.post(root + "samples", self._samples),
                web.post(root + "transcript", self._transcript),
                web.post(root + "linked", self._linked),
            ]
        )
        return application

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        # A site that points its own name at this machine still sends that name. The port may be a tunnel's.
        host = request.headers.get("Host", "").partition(":")[0].lower()
        token = request.raw_path.removeprefix("/").partition("/")[0]
        is_local = host in (HOST, "localhost")
        if not (is_local and secrets.compare_digest(ascii(token), ascii(self.token))):
            if is_local and "text/html" in request.headers.get("Accept", ""):
                page = _notice("outdated", "This link is out of date")
                return web.Response(status=403, body=page, content_type="text/html", headers=_HEADERS)
            return web.Response(status=403, text="Open the address that aimo view printed.", headers=_HEADERS)
        try:
            response = await handler(request)
        except (InputError, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            response = web.Response(
                status=400,
                body=str(error).encode(errors="replace"),
                content_type="text/plain",
                charset="utf-8",
            )
        response.headers.update(_HEADERS)
        return response

    async def _index(self, request: web.Request) -> web.Response:
        def page() -> bytes:
            values = {
                "title": "Stored runs",
                "edition": self._catalogue.edition(),  # first, so that no later change is missed
                "stored": self._catalogue.listed(),
                "badges": badges,
                "findings": findings,
                "trend_nights": TREND_NIGHTS,
            }
            return b"".join(render("index.html", ("dom.js", "live.js", "index.js"), served=True, **values))

        return await _answer(page, "text/html")

    async def _to_index(self, request: web.Request) -> web.Response:
        return web.Response(status=303, headers={"Location": f"/{self.token}/"})

    async def _report(self, request: web.Request) -> web.Response:
        if "run" not in request.query:
            return await self._to_index(request)
        try:
            return await self._page_or_cover(request)
        except PrunedError:
            return await _answer(lambda: self._pruned(_names(request)), "text/html")
        except InputError as error:
            reason = f"{str(error)[:1].upper()}{str(error)[1:]}."
            page = _notice("unopened", "This run cannot be opened", reason=reason)
            return web.Response(status=400, body=page, content_type="text/html")

    def _pruned(self, names: Sequence[str]) -> bytes:
        """Their scores, and a link to their trend as far as the next night that has its replies."""
        nights = [one for one in self._catalogue.listed()[::-1] if one.state != "unreadable"]
        since = list(dropwhile(lambda one: one.name not in names, nights))
        end = next((at for at, one in enumerate(since) if not one.is_pruned), -1)
        return _notice(
            "pruned",
            "These replies were pruned",
            stored=[one for one in since if one.name in names],
            trend=[("run", one.name) for one in since[: end + 1]],
            badges=badges,
            findings=findings,
        )

    async def _page_or_cover(self, request: web.Request) -> web.Response:
        if "whole" not in request.query and _names(request) not in self._pages:
            cover = await asyncio.to_thread(lambda: Cover(self._folders(_names(request))))
            if await asyncio.to_thread(cover.is_needed):
                return await _answer(
                    lambda: cover.html(f"?{request.rel_url.raw_query_string}&whole"), "text/html"
                )
        opened = await self._opened(request, afresh=True)
        return await _answer(lambda: opened.html, "text/html")

    async def _progress(self, request: web.Request) -> web.Response:
        return await _json(
            lambda: {
                "running": self._catalogue.progress(_names(request)),
                "edition": self._catalogue.edition(),
            }
        )

    async def _samples(self, request: web.Request) -> web.Response:
        filters, opened = msgspec.json.decode(await request.read(), type=Filters), await self._opened(request)
        return await _json(lambda: opened.samples(filters))

    async def _transcript(self, request: web.Request) -> web.Response:
        wanted, opened = msgspec.json.decode(await request.read(), type=Wanted), await self._opened(request)
        return await _json(lambda: opened.transcript(wanted))

    async def _linked(self, request: web.Request) -> web.Response:
        wanted = msgspec.json.decode(await request.read(), type=Wanted)
        return await _json(lambda: Cover(self._folders(_names(request))).transcript(wanted))

    async def _opened(self, request: web.Request, *, afresh: bool = False) -> OpenPage:
        names = _names(request)
        opened = self._pages.get(names)
        if opened is None or (afresh and await asyncio.to_thread(opened.is_stale)):
            opened = await self._open(names, opened)
        self._pages.pop(names, None)  # so that it counts as the newest
        self._pages[names] = opened
        while len(self._pages) > _KEPT_PAGES:
            del self._pages[next(iter(self._pages))]
        return opened

    async def _open(self, names: tuple[str, ...], stale: OpenPage | None) -> OpenPage:
        """Open a page. They go one at a time, so that asking again does not read the journals twice."""
        async with self._opening:
            if self._pages.get(names) in (None, stale):
                self._pages[names] = await asyncio.to_thread(lambda: OpenPage(self._catalogue, names))
            return self._pages[names]

    def _folders(self, names: tuple[str, ...]) -> Sequence[Path]:
        return self._catalogue.for_page(names).folders


def _notice(kind: str, title: str, **values: object) -> bytes:
    """A page that says why a link cannot be followed, and what to do."""
    return b"".join(
        render("notice.html", ("dom.js", "notice.js"), served=True, kind=kind, title=title, **values)
    )


def _names(request: web.Request) -> tuple[str, ...]:
    return tuple(request.query.getall("run", []))


async def _answer(body: Callable[[], bytes], content_type: str) -> web.Response:
    return web.Response(body=await asyncio.to_thread(body), content_type=content_type, charset="utf-8")


async def _json(value: Callable[[], object]) -> web.Response:
    return await _answer(lambda: msgspec.json.encode(value()), "application/json")
