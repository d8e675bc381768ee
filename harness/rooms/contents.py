"""Storing the content of one file of a room, scrubbed."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import BinaryIO

from harness.records.lock import CALL_FOLDER, Entry
from harness.sandbox.capture import cut_mark
from harness.scrub import ScrubbedStream, Scrubber

_SMALL_FILE_BYTES = 1 << 18

Put = Callable[[bytes | Iterable[bytes]], str]


class Contents:
    """`check` is called all along, and raises to end work that must not go on."""

    def __init__(self, scrubber: Scrubber, put: Put, check: Callable[[], object] = bool) -> None:
        self.scrubber, self.check, self._put = scrubber, check, put
        # How many files, names and links held a secret.
        self.secrets = 0

    def can_store(self, name: str) -> bool:
        """Whether a path or a link's target is text, with no secret in it."""
        if self.scrubber.text(name) == name:
            return True
        self.secrets += self.scrubber.finds(os.fsencode(name))
        return False

    def whole(
        self, file: BinaryIO, size: int, call_folder: str | None = None
    ) -> tuple[Entry, bool]:
        """And whether it names the call's folder, which a small text is stored without."""
        stream, length = ScrubbedStream(self.scrubber), 0

        def chunks() -> Iterator[bytes]:
            nonlocal length
            for chunk in chain(iter(partial(file.read, _SMALL_FILE_BYTES), b""), [b""]):
                self.check()
                ready = stream.feed(chunk) if chunk else stream.flush()
                length += len(ready)
                yield ready

        if size > _SMALL_FILE_BYTES:
            entry, relocated = Entry(sha256=self._put(chunks()), bytes=length), False
        else:  # it may be stored already, which its digest shows before anything is written
            stored = data = b"".join(chunks())
            if call_folder and b"\0" not in data:
                stored = data.replace(os.fsencode(call_folder), CALL_FOLDER.encode())
            entry, relocated = Entry(sha256=self._put(stored), bytes=len(stored)), stored != data
        self.secrets += stream.found
        return entry, relocated

    def ends(self, file: BinaryIO, size: int, most: int) -> Entry:
        """The middle is never read, since a sparse file can be of any size."""
        self.check()
        scrubber, margin, half = self.scrubber, self.scrubber.longest, most // 2
        head = os.pread(file.fileno(), half, 0)
        tail = os.pread(file.fileno(), half, size - half)
        self.secrets += scrubber.finds(head) or scrubber.finds(tail)
        # A secret may lie across either cut, so that much more is left out beside each.
        head, tail = scrubber.scrub(head)[: -margin or None], scrubber.scrub(tail)[margin:]
        kept = head + cut_mark(size - len(head) - len(tail)) + tail
        return Entry(sha256=self._put(kept), bytes=size, cut=True)
