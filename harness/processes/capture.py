"""Keeping the head and the tail of a stream of any length."""

from collections.abc import Callable

from harness.base.scrub import ScrubbedStream, Scrubber
from harness.records.rows import Kept


def cut_mark(left_out: int) -> bytes:
    return b"\n[harness: %d bytes cut here]\n" % left_out


def last_line(said: bytes | bytearray) -> str:
    return said.decode(errors="replace").strip().rpartition("\n")[2].strip()


class Head:
    """The start of a stream, up to a limit."""

    def __init__(self, limit: int) -> None:
        self.data, self._limit = bytearray(), limit

    def feed(self, chunk: bytes) -> None:
        self.data += chunk[: self._limit - len(self.data)]


class Capture:
    """Scrubs first, so that neither a cut nor a digest can betray part of a secret."""

    def __init__(
        self, scrubber: Scrubber, limit: int, *listeners: Callable[[bytes], object]
    ) -> None:
        self._stream = ScrubbedStream(scrubber)
        self._half = limit // 2
        self._listeners = listeners
        self._head = bytearray()
        self._tail = bytearray()
        self.length = 0

    def feed(self, chunk: bytes) -> None:
        self._take(self._stream.feed(chunk))

    def finish(self) -> None:
        self._take(self._stream.flush())

    @property
    def cut(self) -> bool:
        return self.length > len(self._head) + len(self._tail)

    @property
    def scrubbed(self) -> bool:
        return self._stream.found

    def data(self) -> bytes:
        left_out = self.length - len(self._head) - len(self._tail)
        return b"".join((self._head, cut_mark(left_out) if left_out else b"", self._tail))

    def last_line(self) -> str:
        return last_line(self._end(2000))

    def last_lines(self) -> str:
        return "\n".join(self._end(4000).decode(errors="replace").strip().splitlines()[-30:])

    def keep(self, put: Callable[[bytes], str]) -> Kept:
        return Kept(sha256=put(self.data()), bytes=self.length, cut=self.cut)

    def _end(self, size: int) -> bytearray:
        return (self._head[-size:] + self._tail[-size:])[-size:]

    def _take(self, data: bytes) -> None:
        if not data:
            return
        self.length += len(data)
        for listener in self._listeners:
            listener(data)
        space = self._half - len(self._head)
        self._head += data[:space]
        self._tail += data[space:]
        del self._tail[: -self._half]


def captured(data: bytes, scrubber: Scrubber, limit: int) -> Capture:
    capture = Capture(scrubber, limit)
    capture.feed(data)
    capture.finish()
    return capture
