"""Splitting a byte stream into lines, in bounded memory."""

_HEAD_BYTES = 400


class LineSplitter:
    """Splits on LF alone, since runtimes print raw U+2028 and U+0085 inside their lines.

    A line over the limit comes out as None, however the stream was chunked. `heads` then has the
    start of each such line of the latest chunk.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._open = bytearray()
        self._too_long = False
        self.heads: list[bytes] = []

    def feed(self, chunk: bytes) -> list[bytes | None]:
        first, *rest = chunk.split(b"\n")
        self.heads.clear()
        self._extend(first)
        if not rest:
            return []
        last = rest.pop()
        lines = [self._close()]
        if len(chunk) <= self._limit:
            lines += rest
        else:
            lines += (line if len(line) <= self._limit else None for line in rest)
            self.heads += (line[:_HEAD_BYTES] for line in rest if len(line) > self._limit)
        self._extend(last)
        return lines

    def flush(self) -> list[bytes | None]:
        """The last line, if it has no newline."""
        self.heads.clear()
        return [self._close()] if self._open or self._too_long else []

    def _extend(self, piece: bytes) -> None:
        if self._too_long or len(self._open) + len(piece) > self._limit:
            self._too_long = True
            self._open = (self._open[:_HEAD_BYTES] + piece[:_HEAD_BYTES])[:_HEAD_BYTES]
        else:
            self._open += piece

    def _close(self) -> bytes | None:
        line = None if self._too_long else bytes(self._open)
        if self._too_long:
            self.heads.append(bytes(self._open))
        self._open.clear()
        self._too_long = False
        return line
