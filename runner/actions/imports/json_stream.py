"""One large JSON object, a member at a time. Streaming libraries refuse the NaN that Inspect writes."""

import io
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from runner.core.textfiles import MEGABYTE, opened

MAX_VALUE_CHARS = 256 * MEGABYTE
_TOKEN = re.compile(r"\S")


def json_members(path: Path, *split: str) -> Iterator[tuple[str, Any]]:
    with opened(path, "log", sys.maxsize) as stream:
        yield from JsonStream(io.TextIOWrapper(stream, "utf-8-sig")).members(*split)


class JsonStream:
    """A reader of one JSON object. Its methods raise ValueError where the text is damaged."""

    def __init__(self, file: TextIO) -> None:
        self._file, self._text, self._at = file, "", 0
        self._decoder = json.JSONDecoder(strict=False)

    def members(self, *split: str) -> Iterator[tuple[str, Any]]:
        """Each name and value. A list named in `split` comes an item at a time, each under that name."""
        for _ in self._items("{", "}"):
            name = self._value()
            self._expect(":")
            if name in split and self._next() == "[":
                yield from ((name, self._value()) for _ in self._items("[", "]"))
            elif (value := self._value()) is not None:
                yield name, value

    def _items(self, opening: str, closing: str) -> Iterator[None]:
        self._expect(opening)
        while self._next() != closing:
            yield
            if self._next() != closing:
                self._expect(",")
        self._at += 1

    def _expect(self, mark: str) -> None:
        if self._next() != mark:
            raise ValueError(f"expected {mark!r}")
        self._at += 1

    def _next(self) -> str:
        while not (token := _TOKEN.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_more():
                raise ValueError("it ends too soon")
        self._at = token.start()
        return token[0]

    def _value(self) -> Any:
        self._next()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if not self._read_more():
                    raise ValueError(error.msg.removesuffix(" at")) from None
            else:
                # A number that the buffer cuts short would pass for a whole one.
                if end + len("e+1") < len(self._text) or not self._read_more():
                    self._at = end
                    return value

    def _read_more(self) -> bool:
        held = len(self._text) - self._at
        if held >= MAX_VALUE_CHARS:
            raise ValueError(f"no sample ends within {MAX_VALUE_CHARS // MEGABYTE} MB, which is the limit")
        if more := self._file.read(max(MEGABYTE, held)):
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)
