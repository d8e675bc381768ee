"""Reading a provider's reply as it passes."""

import hashlib
import json
from contextlib import suppress

from msgspec import ValidationError

from harness import ceilings
from harness.gateway.call import Outgoing
from harness.gateway.dialects.base import Reply, table
from harness.lines import LineSplitter


class ReplyReader:
    def __init__(self, outgoing: Outgoing, *, streamed: bool) -> None:
        self.reply = Reply()
        self.digest = hashlib.sha256()
        self._outgoing = outgoing
        self._streamed = streamed
        self._lines = LineSplitter(ceilings.REQUEST_BYTES)
        self._skip_blank = False
        self._bytes = 0

    def feed(self, chunk: bytes) -> bytes:
        """What to pass on: the chunk, less any usage that only the gateway asked for."""
        self.digest.update(chunk)
        self._bytes += len(chunk)
        if not self._streamed:
            self.reply.begun |= bool(chunk.strip())
            self._lines.feed(chunk.replace(b"\n", b" "))  # one document, so one line
            return chunk
        wanted = [line for line in self._lines.feed(chunk) if line is not None and self._take(line)]
        return b"".join(line + b"\n" for line in wanted) if self._outgoing.added_usage else chunk

    def finish(self) -> bytes:
        wanted = [line for line in self._lines.flush() if line is not None and self._take(line)]
        return b"".join(wanted) if self._streamed and self._outgoing.added_usage else b""

    def _take(self, line: bytes) -> bool:
        """Read one line. False if it belongs to the event that holds nothing but usage."""
        if self._streamed and not line.startswith(b"data:"):
            skip, self._skip_blank = self._skip_blank and not line.strip(), False
            return not skip
        try:
            event = table(json.loads(line.removeprefix(b"data:")))
        except (ValueError, RecursionError):  # as `[DONE]` is
            return True
        self.reply.begun = True
        if self.reply.events is not None and self._bytes < ceilings.REQUEST_BYTES:
            self.reply.events.append(event)
        with suppress(ValidationError):  # a count that is no number, so the reserve stays
            self._outgoing.dialect.take(self.reply, event, streamed=self._streamed)
        self._skip_blank = bool(event.get("usage")) and not (
            event.get("choices") or event.get("error")
        )
        return not self._skip_blank
