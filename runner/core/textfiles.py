"""Reading users' text files however they were saved, and keeping their text harmless when it is shown."""

import gzip
import io
import json
import logging
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any, cast

from runner.core.errors import InputError

MEGABYTE = 1 << 20
MAX_TEXT_BYTES = 16 * MEGABYTE
MAX_JSON_LINES_BYTES = 2048 * MEGABYTE
MAX_NON_UTF8_LINES_BYTES = 256 * MEGABYTE
MAX_ROW_CHARS = 64 * MEGABYTE
MAX_LINES = 10_000_000
MAX_NESTING = 100

StrPath = str | os.PathLike[str]

_TOO_DEEP = f"nested more than {MAX_NESTING} levels deep, which is the limit"
_LIST_PUNCTUATION = re.compile(r"[\s,]*")
_GZIP_MAGIC = b"\x1f\x8b"
# What editors and spreadsheets save. Given every encoding, chardet takes "3 × 4" for Greek or Cyrillic.
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_WINDOWS = ("cp1252", "cp1251", "cp1253", "cp1255", "cp1256", "cp874", "cp932", "gb18030", "cp949", "cp950")
_WIDE = ("utf-16", "utf-32")  # chardet gives these exact names only to text with a byte-order mark
_BUFFER_BYTES = 1 << 16
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_FORMULA = re.compile(r"[\t\r\n]|[\s\x00-\x1f\ufeff]*[=+\-@＝＋－＠]")
# C0 and C1 controls, line separators, bidirectional overrides, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")


def read_text(path: StrPath, what: str, limit: int = MAX_TEXT_BYTES) -> str:
    """The file's text, with plain line feeds. `what` names the file in errors, as in "config"."""
    return _decode_and_warn(read_bytes(path, what, limit), f"{what} {path}")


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
    encoding = _encoding_of(data)
    if encoding is None:
        raise InputError(f"{name} is not a text file; save it as UTF-8 text")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InputError(
            f"{name}, line {line}: damaged {encoding.upper()} text; save it again as UTF-8"
        ) from None
    warning = f"{name} is not UTF-8 and was read as {encoding}; check its symbols, or save it as UTF-8"
    text = _plain_line_ends(text.lstrip("\ufeff").rstrip("\0\x1a"))
    return text, None if encoding in ("utf-8", *_WIDE) else warning


def json_lines(path: StrPath, what: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object of a JSON Lines file with its line number. One line is in memory at a time.

    The objects may also be saved as one JSON list, which is read whole.
    """
    decoder = json.JSONDecoder(strict=False)
    for number, line in _json_texts(path, what, decoder):
        try:
            row = parse_json(line, decoder)
        except ValueError as error:
            raise InputError(f"{what} {path}, line {number}: {explain_json_error(error)}") from None
        if not isinstance(row, dict):
            raise InputError(f"{what} {path}, line {number}: expected one JSON object {{...}} on each line")
        yield number, _without_lone_surrogates(row) if _SURROGATE_ESCAPE.search(line) else row


def _json_texts(path: StrPath, what: str, decoder: json.JSONDecoder) -> Iterator[tuple[int, str]]:
    lines = numbered_lines(path, what)
    filled = ((number, line) for number, line in lines if json_line_content(line))
    if not (first := next(filled, None)):
        return
    number, text = first[0], first[1].lstrip("\ufeff \t")
    if not text.startswith("["):
        yield from ((number, json_line_content(line)) for number, line in chain([first], filled))
        return
    text, end, counted = "".join([text, *(line for _, line in lines)]), 1, 0
    while True:
        start = cast(re.Match[str], _LIST_PUNCTUATION.match(text, end)).end()
        number, counted = number + text.count("\n", counted, start), start
        if text.startswith("]", start) and not json_line_content(text[start + 1 :]):
            return
        try:
            end = decoder.raw_decode(text, start)[1]
        except (ValueError, RecursionError) as error:
            cause = explain_json_error(error) if isinstance(error, ValueError) else _TOO_DEEP
            raise InputError(f"{what} {path}, line {number}: {cause}") from None
        yield number, text[start:end]


def json_line_content(line: str) -> str:
    """A line of JSON Lines without its padding; empty for a blank line or a comment."""
    line = line.strip().strip("\ufeff\x1a")
    return "" if line.startswith(("#", "//", "```")) else line.removesuffix(",")


def parse_json(text: str, decoder: json.JSONDecoder) -> Any:
    """One JSON value, or ValueError. Whatever it returns is shallow enough to walk by recursion."""
    try:
        value = decoder.decode(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    if text.count("{") + text.count("[") <= MAX_NESTING:
        return value
    level = [value]
    for _ in range(MAX_NESTING + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return value
        level = [
            child for item in containers for child in (item.values() if isinstance(item, dict) else item)
        ]
    raise ValueError(_TOO_DEEP)


def explain_json_error(error: ValueError) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return str(error).partition("; use sys.")[0]
    cause = f"not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno})"
    if "escape" in error.msg:
        return cause + r"; double each backslash of LaTeX, as in \\sqrt"
    return cause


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
            stream: io.BufferedReader[Any] = stack.enter_context(io.BufferedReader(file, _BUFFER_BYTES))
            if stream.peek().startswith(_GZIP_MAGIC):
                unpacked = gzip.GzipFile(fileobj=stream)
                stream = stack.enter_context(io.BufferedReader(unpacked, _BUFFER_BYTES))
            yield stream
    except FileNotFoundError:
        raise InputError(f"{name} does not exist; check the path") from None
    except IsADirectoryError:
        raise InputError(f"{name} is a folder; name a file") from None
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(f"{name} is a damaged or cut-off gzip file ({error}); copy it again") from None
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror or error}") from None


def numbered_lines(path: StrPath, what: str) -> Iterator[tuple[int, str]]:
    """UTF-8 is streamed. From the first line that is anything else, the rest is decoded as a whole."""
    name = f"{what} {path}"
    with opened(path, what, MAX_JSON_LINES_BYTES) as stream:
        text = io.TextIOWrapper(stream, "utf-8", "surrogateescape", newline="")
        size = 0
        for number in range(1, MAX_LINES + 2):
            if not (line := text.readline(MAX_ROW_CHARS + 1)):
                return
            size += len(line)
            if len(line) > MAX_ROW_CHARS:
                raise too_large(f"{name}, line {number},", MAX_ROW_CHARS)
            if size > MAX_JSON_LINES_BYTES:
                raise too_large(name, MAX_JSON_LINES_BYTES)
            if (number == 1 and "\0" in line) or (not line.isascii() and _UNDECODED_BYTE.search(line)):
                # Blank lines stand in for those already read, so that line numbers hold.
                rest = "\n" * (number - 1) + line + text.read(MAX_NON_UTF8_LINES_BYTES)
                if len(rest) > MAX_NON_UTF8_LINES_BYTES:
                    raise too_large(f"{name}, which is not UTF-8,", MAX_NON_UTF8_LINES_BYTES)
                decoded = _decode_and_warn(rest.encode(errors="surrogateescape"), name)
                yield from enumerate(io.StringIO(decoded), 1)
                return
            yield number, line
    raise InputError(f"{name} is too large: the limit is {MAX_LINES:,} lines")


def _decode_and_warn(data: bytes, name: str) -> str:
    text, warning = decode(data, name)
    if warning:
        logging.getLogger("runner").warning(warning)
    return text


def _encoding_of(data: bytes) -> str | None:
    """None if the data is not text."""
    valid = data.decode(errors="ignore")
    invalid_bytes = len(data) - len(valid.encode())
    # UTF-8 with a few stray bytes counts too: it is better refused than garbled by a code page.
    is_utf8 = invalid_bytes <= len(valid) - len(valid.encode("ascii", "ignore"))
    if is_utf8 and b"\0" not in data:  # with zero bytes it may be UTF-16 or UTF-32
        return "utf-8"
    import chardet

    candidates = _UNICODE + _WINDOWS
    guess = chardet.detect(data, max_bytes=len(data), include_encodings=candidates, compat_names=False)
    found = guess["encoding"]
    return "utf-8" if is_utf8 and not (found or "").startswith(_WIDE) else found


def _plain_line_ends(text: str) -> str:
    if "\r" not in text:
        return text
    # The doubled form comes from writing CSV in text mode on Windows.
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n")
    return text.replace("\r", "\n") if "\r" in text.partition("\n")[0] else text


def _without_lone_surrogates(row: dict[str, Any]) -> dict[str, Any]:
    """Half of a surrogate pair, as a cut-off reply may end in, cannot be stored as UTF-8."""
    units = json.dumps(row, ensure_ascii=False).encode("utf-16", "surrogatepass")
    mended: dict[str, Any] = json.loads(units.decode("utf-16", "replace"))
    return mended
