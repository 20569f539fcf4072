"""Reading users' text files however they were saved, and keeping their text harmless when it is shown."""

import gzip
import io
import logging
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from msgspec import Struct

from runner.core.errors import InputError

MEGABYTE = 1 << 20
MAX_TEXT_BYTES = 16 * MEGABYTE
MAX_JSON_LINES_BYTES = 2048 * MEGABYTE
MAX_ROW_CHARS = 64 * MEGABYTE
MAX_LINES = 10_000_000

StrPath = str | os.PathLike[str]

_GZIP_MAGIC = b"\x1f\x8b"
# What editors and spreadsheets save. Given every encoding, chardet takes "3 × 4" for Greek or Cyrillic.
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_WINDOWS = ("cp1252", "cp1251", "cp1253", "cp1255", "cp1256", "cp874", "cp932", "gb18030", "cp949", "cp950")
_CANDIDATES = ("ascii", *_UNICODE, *_WINDOWS)
# chardet gives the last three names only to text with a byte-order mark.
_CERTAIN = ("utf-8", "utf-8-sig", "utf-16", "utf-32")
_FORMULA = re.compile(r"[\t\r\n]|[\s\x00-\x1f\ufeff]*[=+\-@＝＋－＠]")
# C0 and C1 controls, line separators, bidirectional overrides, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")


class Place(Struct, frozen=True, gc=False):
    """A line or row of an input file. As text it reads "dataset set.csv, line 3"."""

    source: str
    unit: str
    number: int

    def __str__(self) -> str:
        return f"{self.source}, {self.unit} {self.number}"


def read_text(path: StrPath, what: str, limit: int = MAX_TEXT_BYTES) -> str:
    """The file's text, with plain line feeds. `what` names the file in errors, as in "config"."""
    text, warning = decode(read_bytes(path, what, limit), f"{what} {path}")
    if warning:
        logging.getLogger("runner").warning(warning)
    return text


def read_bytes(path: StrPath, what: str, limit: int) -> bytes:
    """The file's content, unpacked if it is gzipped."""
    with opened(path, what, limit) as stream:
        content = io.BytesIO()
        while chunk := stream.read(MEGABYTE):
            if content.tell() + len(chunk) > limit:
                raise too_large(f"{what} {path}", limit)
            content.write(chunk)
        return content.getvalue()


def decode(data: bytes, name: str) -> tuple[str, str | None]:
    """The text, and a warning if its encoding had to be guessed."""
    encoding, warning = _detect_encoding(data, name, len(data) + 1)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise _undecodable(name, encoding, error, 1) from None
    return _plain_line_ends(text.lstrip("\ufeff").rstrip("\0\x1a")), warning


def shortened(text: str, most: int) -> str:
    """The text cut to at most `most` characters, the last of which is then "…"."""
    return text if len(text) <= most else text[: most - 1] + "…"


def csv_cell(text: str) -> str:
    """The text, behind an apostrophe if a spreadsheet would run it as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text


def printable(text: str, *, lines: bool = False) -> str:
    """Text from a user, a model or a server, with nothing left that a terminal would obey."""
    if lines:
        return "\n".join(map(printable, text.split("\n")))
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def too_large(name: str, limit: int) -> InputError:
    size = f"{limit // MEGABYTE:,} MB" if limit >= MEGABYTE else f"{limit:,} bytes"
    return InputError(f"{name} is too large: the limit is {size}, counted after unpacking")


@contextmanager
def opened(path: StrPath, what: str, limit: int) -> Iterator[io.BufferedReader]:
    """The file or pipe as a stream. Failures while it is being read become InputError too."""
    name = f"{what} {path}"
    if "\0" in os.fspath(path):
        raise InputError(f"{what} {os.fspath(path)!r} is not a valid path")
    try:
        with ExitStack() as stack:
            file = stack.enter_context(io.FileIO(os.path.expanduser(path)))
            if os.fstat(file.fileno()).st_size > limit:
                raise too_large(name, limit)
            stream: io.BufferedReader[Any] = stack.enter_context(io.BufferedReader(file, MEGABYTE))
            if stream.peek().startswith(_GZIP_MAGIC):
                unpacked = gzip.GzipFile(fileobj=stream)
                stream = stack.enter_context(io.BufferedReader(unpacked, MEGABYTE))
            yield stream
    except FileNotFoundError:
        raise InputError(f"{name} does not exist; check the path") from None
    except IsADirectoryError:
        raise InputError(f"{name} is a folder; name a file") from None
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(f"{name} is a damaged or cut-off gzip file ({error}); copy it again") from None
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror or error}") from None


def numbered_lines(path: StrPath, what: str, *, warn: bool = True) -> Iterator[tuple[int, str]]:
    """Each line with its number, streamed in the encoding of the file's first megabyte."""
    name = f"{what} {path}"
    with opened(path, what, MAX_JSON_LINES_BYTES) as stream:
        # The byte to spare tells chardet that the file goes on, perhaps in mid-character.
        encoding, warning = _detect_encoding(stream.peek(), name, MEGABYTE - 1)
        if warning and warn:
            logging.getLogger("runner").warning(warning)
        text, size = io.TextIOWrapper(stream, encoding, newline=""), 0
        for number in range(1, MAX_LINES + 2):
            try:
                line = text.readline(MAX_ROW_CHARS + 1)
            except UnicodeDecodeError as error:
                raise _undecodable(name, encoding, error, number) from None
            if not line:
                return
            size += len(line)
            if len(line) > MAX_ROW_CHARS:
                raise too_large(f"{name}, line {number},", MAX_ROW_CHARS)
            if size > MAX_JSON_LINES_BYTES:
                raise too_large(name, MAX_JSON_LINES_BYTES)
            yield number, line
    raise InputError(f"{name} is too large: the limit is {MAX_LINES:,} lines")


def _detect_encoding(data: bytes, name: str, most: int) -> tuple[str, str | None]:
    """The encoding of the first `most` bytes, and a warning if it is a guess."""
    import chardet  # `aimo --help` reads no file, and should not wait for it

    guess = chardet.detect(data, max_bytes=most, include_encodings=_CANDIDATES, compat_names=False)
    found = guess["encoding"]
    # chardet names none for a binary file, and for text that begins like one, such as "BMO 2019".
    if not found and b"\0" in data.rstrip(b"\0"):
        raise InputError(f"{name} is not a text file; save it as UTF-8 text")
    encoding = found if found and found != "ascii" else "utf-8"  # a stream may go on past its ASCII start
    warning = f"{name} is not UTF-8 and was read as {encoding}; check its symbols, or save it as UTF-8"
    return encoding, None if encoding in _CERTAIN else warning


def _undecodable(name: str, encoding: str, error: UnicodeDecodeError, first_line: int) -> InputError:
    line = first_line + error.object[: error.start].decode(encoding, "replace").count("\n")
    return InputError(f"{name}, line {line}: damaged {encoding.upper()} text; save it again as UTF-8")


def _plain_line_ends(text: str) -> str:
    if "\r" not in text:
        return text
    # The doubled form comes from writing CSV in text mode on Windows.
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n")
    return text.replace("\r", "\n") if "\r" in text.partition("\n")[0] else text
