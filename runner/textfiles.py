"""Reading users' text files however they were saved, and keeping their text harmless when it is shown."""

import codecs
import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from runner.errors import InputError

MEGABYTE = 1 << 20
MAX_TEXT_BYTES = 16 * MEGABYTE
MAX_JSON_LINES_BYTES = 2048 * MEGABYTE
MAX_ROW_CHARS = 64 * MEGABYTE
MAX_LINES = 10_000_000
MAX_NESTING = 100

StrPath = str | os.PathLike[str]

_GZIP_MAGIC = b"\x1f\x8b"
# UTF-32 first, because its little-endian mark begins with UTF-16's.
_WIDE_ENCODINGS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
_OTHER_SCRIPTS = ["cp1251", "cp1253", "cp1255", "cp1256", "cp874", "cp932", "gb18030", "cp949", "cp950"]
# Windows reads its five unassigned bytes as Latin-1 does; Python's codec refuses them.
_WESTERN = "".join(bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(256))
_SAMPLE_BYTES = 1 << 16
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_FORMULA = re.compile(r"[\t\r\n]|[\s\x00-\x1f\ufeff]*[=+\-@＝＋－＠]")
# C0 and C1 controls, line separators, bidirectional overrides, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")


def read_text(path: StrPath, what: str, limit: int = MAX_TEXT_BYTES) -> str:
    """The file's text, with plain line feeds. `what` names the file in errors, as in "config"."""
    return decode(read_bytes(path, what, limit), f"{what} {path}")[0]


def read_bytes(path: StrPath, what: str, limit: int) -> bytes:
    """The file's content, unpacked if it is gzipped."""
    with _opened(path, what, limit) as stream:
        content = io.BytesIO()
        while chunk := stream.read(MEGABYTE):
            if content.tell() + len(chunk) > limit:
                raise too_large(f"{what} {path}", limit)
            content.write(chunk)
        return content.getvalue()


def decode(data: bytes, name: str) -> tuple[str, str | None]:
    """The text, and the Windows code page that was assumed if the data is not Unicode."""
    encoding = _wide_encoding(data[:_SAMPLE_BYTES]) or "utf-8"
    assumed = None
    if encoding == "utf-8" and _is_binary(data[:_SAMPLE_BYTES]):
        raise InputError(f"{name} is not a text file; save it as UTF-8 text")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        if encoding != "utf-8":
            raise InputError(f"{name} is damaged {encoding.upper()} text; save it again as UTF-8") from None
        line = data.count(b"\n", 0, error.start) + 1
        text, assumed = _decode_code_page(data, f"{name}, line {line}")
    return _plain_line_ends(text.lstrip("\ufeff").rstrip("\0\x1a")), assumed


def json_lines(path: StrPath, what: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object of a JSON Lines file with its line number. One line is in memory at a time."""
    decoder = json.JSONDecoder(strict=False)
    for number, line in _lines(path, what):
        if not (line := json_line_content(line)):
            continue
        try:
            row = parse_json(line, decoder)
        except ValueError as error:
            raise InputError(f"{what} {path}, line {number}: {explain_json_error(error)}") from None
        if not isinstance(row, dict):
            raise InputError(f"{what} {path}, line {number}: expected one JSON object {{...}} on each line")
        yield number, _without_lone_surrogates(row) if _SURROGATE_ESCAPE.search(line) else row


def json_line_content(line: str) -> str:
    """A line of JSON Lines without its padding; empty for a blank line or a comment."""
    line = line.strip().strip("\ufeff\x1a")
    return "" if line.startswith(("#", "//", "```")) else line.removesuffix(",")


def parse_json(text: str, decoder: json.JSONDecoder) -> Any:
    """One JSON value, or ValueError. Whatever it returns is shallow enough to walk by recursion."""
    too_deep = ValueError(f"nested more than {MAX_NESTING} levels deep, which is the limit")
    try:
        value = decoder.decode(text)
    except RecursionError:
        raise too_deep from None
    level = [value]
    for _ in range(MAX_NESTING + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return value
        level = [
            child for item in containers for child in (item.values() if isinstance(item, dict) else item)
        ]
    raise too_deep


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
def _opened(path: StrPath, what: str, limit: int) -> Iterator[io.BufferedReader]:
    """The file or pipe as a stream. Failures while it is being read become InputError too."""
    name = f"{what} {path}"
    if "\0" in os.fspath(path):
        raise InputError(f"{what} {os.fspath(path)!r} is not a valid path")
    try:
        with ExitStack() as stack:
            file = stack.enter_context(io.FileIO(os.path.expanduser(path)))
            if os.fstat(file.fileno()).st_size > limit:
                raise too_large(name, limit)
            stream: io.BufferedReader[Any] = stack.enter_context(io.BufferedReader(file, _SAMPLE_BYTES))
            if stream.peek().startswith(_GZIP_MAGIC):
                unpacked = gzip.GzipFile(fileobj=stream)
                stream = stack.enter_context(io.BufferedReader(unpacked, _SAMPLE_BYTES))
            yield stream
    except FileNotFoundError:
        raise InputError(f"{name} does not exist; check the path") from None
    except IsADirectoryError:
        raise InputError(f"{name} is a folder; name a file") from None
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(f"{name} is a damaged or cut-off gzip file ({error}); copy it again") from None
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror or error}") from None


def _lines(path: StrPath, what: str) -> Iterator[tuple[int, str]]:
    name = f"{what} {path}"
    with _opened(path, what, MAX_JSON_LINES_BYTES) as stream:
        wide = _wide_encoding(stream.peek())
        text = io.TextIOWrapper(stream, wide or "utf-8", "strict" if wide else "surrogateescape")
        size = 0
        for number in range(1, MAX_LINES + 2):
            try:
                line = text.readline(MAX_ROW_CHARS + 1)
            except UnicodeDecodeError:
                raise InputError(f"{name} is damaged Unicode text; save it again as UTF-8") from None
            if not line:
                return
            size += len(line)
            if len(line) > MAX_ROW_CHARS:
                raise too_large(f"{name}, line {number},", MAX_ROW_CHARS)
            if size > MAX_JSON_LINES_BYTES:
                raise too_large(name, MAX_JSON_LINES_BYTES)
            yield number, line if line.isascii() else _mend_line(line, f"{name}, line {number}")
    raise InputError(f"{name} is too large: the limit is {MAX_LINES:,} lines")


def _mend_line(line: str, place: str) -> str:
    try:
        line.encode()
    except UnicodeEncodeError:
        return _decode_code_page(line.encode(errors="surrogateescape"), place)[0]
    return line


def _is_binary(head: bytes) -> bool:
    """Text may hold a stray zero byte, as fixed-width exports leave, but few other control codes."""
    return b"\0" in head and len(re.findall(rb"[\x00-\x06\x0e-\x19]", head)) * 20 > len(head)


def _wide_encoding(head: bytes) -> str | None:
    """UTF-16 or UTF-32, by its byte-order mark or else by the zero bytes around ASCII characters."""
    for encoding in _WIDE_ENCODINGS:
        if head.startswith("\ufeff".encode(encoding)):
            return encoding
    if b"\0" in head:
        for encoding in _WIDE_ENCODINGS:
            sample = head[:256].decode(encoding, "replace")
            if "\0" not in sample and sum(char.isascii() for char in sample) * 4 > len(sample):
                return encoding
    return None


def _decode_code_page(data: bytes, place: str) -> tuple[str, str]:
    """Text that is not UTF-8, and the code page that it was read in."""
    refusal = InputError(f"{place}: the text is not UTF-8, nor clearly in another encoding; save it as UTF-8")
    first = re.search(rb"[\x80-\xff]", data)
    start = data.rfind(b"\n", 0, first.start()) + 1 if first else 0
    sample = data[start : start + _SAMPLE_BYTES]
    if len(sample) == _SAMPLE_BYTES:
        sample = sample.rstrip(bytes(range(0x40, 0x100))) or sample  # so that no character is cut in two
    runs = re.findall(rb"[\x80-\xff]+", sample)
    # A code page would garble any real UTF-8. Valid runs arise by chance mostly in two-byte code pages.
    valid = sum(run.decode(errors="ignore").encode() == run for run in runs)
    western = _is_western(runs)
    if valid >= len(runs) * (0.2 if western else 0.5):
        raise refusal
    if western:
        return codecs.charmap_decode(data, "strict", _WESTERN)[0], "cp1252"

    from charset_normalizer import from_bytes

    words = b" ".join(re.findall(rb"(?:[\x80-\xff][\x40-\x7e]?)+", sample))
    match = from_bytes(words, cp_isolation=_OTHER_SCRIPTS).best()
    if match is None:
        raise refusal
    try:
        return data.decode(match.encoding), match.encoding
    except UnicodeDecodeError:
        raise refusal from None


def _is_western(runs: list[bytes]) -> bool:
    """Western languages have lone accented letters; in other scripts whole words are outside ASCII."""
    total = sum(map(len, runs))
    varied = [len(run) for run in runs if len(set(run)) > 1]
    return sum(size for size in varied if size > 3) * 2 < total and (total < 20 or sum(varied) < 0.85 * total)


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
