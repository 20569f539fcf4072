"""Filling templates, which escape whatever is not marked as markup."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from markupsafe import Markup

from runner.core.version import VERSION
from runner.core.words import dollars, listed, percent, points
from runner.reports.columns import LEGEND, SERVICE
from runner.reports.html.scoreboard import ranges, span
from runner.reports.text import tokens

if TYPE_CHECKING:
    from jinja2 import Environment

_ASSETS = Path(__file__).with_name("assets")
_STYLES = ("page.css", "scores.css", "charts.css", "transcripts.css")


def render(template: str, scripts: Sequence[str], *, served: bool, **values: object) -> Iterator[bytes]:
    """A whole page in pieces. Only one that is `served` may send requests, and only to its own server."""
    style = "".join(map(_asset, _STYLES))
    script = "'use strict';\n" + "".join(map(_asset, scripts))
    own = "'self'" if served else "'none'"
    policy = (
        f"default-src 'none'; script-src {_hash_source(script)}; style-src {_hash_source(style)}; "
        f"img-src data:; connect-src {own}; form-action {own}; base-uri 'none'; "
        "require-trusted-types-for 'script'; trusted-types formula"
    )
    values |= {"policy": Markup(policy), "style": Markup(style), "script": Markup(script)}
    for piece in _environment().get_template(template).generate(values, served=served, version=VERSION):
        yield piece.encode(errors="replace")


def script_data(value: object) -> Markup:
    """The value as JSON with no "<" in it, so that it can neither close its element nor open a comment."""
    return Markup(msgspec.json.encode(value).replace(b"<", rb"\u003c").decode())


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        auto_reload=False,
        optimized=False,  # folding constants takes longer than it saves
    )
    environment.filters.update(
        span=span,
        percent=percent,
        dollars=dollars,
        points=points,
        listed=listed,
        ranges=ranges,
        tokens=tokens,
    )
    environment.globals.update(service_columns=SERVICE, service_legend=LEGEND)
    return environment


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _hash_source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
