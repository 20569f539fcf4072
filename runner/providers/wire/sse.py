"""Server-sent events, split as bytes: text splitting would also break lines at U+2028."""


class EventSplitter:
    """Turns bytes, cut anywhere, into the data of each event. Comments and event names are skipped."""

    def __init__(self) -> None:
        self._pending = bytearray()
        self._after_cr = False

    @property
    def pending_bytes(self) -> int:
        return len(self._pending)

    def feed(self, chunk: bytes) -> list[bytes]:
        if self._after_cr or b"\r" in chunk:
            chunk = self._with_plain_newlines(chunk)
        searched = max(0, len(self._pending) - 1)
        self._pending += chunk
        end = self._pending.rfind(b"\n\n", searched)
        if end < 0:
            return []
        frames = bytes(self._pending[:end]).split(b"\n\n")
        del self._pending[: end + 2]
        events = [
            frame[6:] if frame[:6] == b"data: " and 10 not in frame else _data(frame)  # 10 is a newline
            for frame in frames
        ]
        return list(filter(None, events))

    def _with_plain_newlines(self, chunk: bytes) -> bytes:
        if not chunk:
            return chunk
        rest = chunk.removeprefix(b"\n") if self._after_cr else chunk
        self._after_cr = chunk.endswith(b"\r")
        return rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _data(frame: bytes) -> bytes:
    lines = frame.removeprefix(b"\xef\xbb\xbf").split(b"\n")
    return b"\n".join([line[5:] for line in lines if line.startswith(b"data:")]).strip()
