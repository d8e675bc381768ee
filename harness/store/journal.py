"""Append-only journals. Each line holds the digest of the one before, and ends with a MAC.

The chain lets anyone check the order. The MAC protects a run while it is open and has no seal.
"""

import hmac
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

from harness import ceilings
from harness.digests import sha256
from harness.errors import EvidenceError
from harness.records.codec import decode, encode
from harness.records.rows import Call, Request, Row

Line = TypeVar("Line", Call, Request, Row)

_OPEN_END = b'"prev":""}'
_MAC_END = len(b',"mac":""}\n') + 64
_sync_data = getattr(os, "fdatasync", os.fsync)


def raw_lines(path: Path) -> Iterator[bytes]:
    with path.open("rb", buffering=1 << 18) as file:
        yield from iter(partial(file.readline, ceilings.JOURNAL_LINE_BYTES), b"")


def read_lines(path: Path, kind: type[Line]) -> Iterator[Line]:
    """The records of a journal that has already been verified."""
    for number, line in enumerate(raw_lines(path), 1):
        yield decode(kind, line, f"{path.name}: line {number}")


def link(line: bytes) -> str:
    """What the next line's `prev` must be: the digest of this one without its newline."""
    return sha256(line[:-1])


class Journal:
    """`anchor` is the first line's `prev`. It ties the journal to one approval, and so one run."""

    def __init__(self, path: Path, anchor: str, secret: bytes) -> None:
        self.path = path
        self.lines = 0
        self.torn = b""
        self._prev = anchor
        self._secret = secret
        self._size = 0
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)

    def replay(self, kind: type[Line]) -> Iterator[Line]:
        """Every whole line, each proved to be ours and in its place."""
        for line in raw_lines(self.path):
            where = f"{self.path.name}: line {self.lines + 1}"
            lacks_newline = not line.endswith(b"\n")
            if lacks_newline and not self._is_ours(line + b"\n"):
                self.torn += line
                continue
            if lacks_newline:
                line += b"\n"
            if self.torn or not self._is_ours(line):
                raise EvidenceError(
                    f"{where} was edited while the run was open, or another key wrote it; "
                    "put the line back, and use the key that started the run"
                )
            record = decode(kind, line, where)
            if record.prev != self._prev:
                raise EvidenceError(f"{where} does not follow the line before it")
            self._took(line)
            yield record
            if lacks_newline:  # the line is whole, so it is kept
                os.write(self._descriptor, b"\n")
                return

    def cut_torn_line(self) -> None:
        os.ftruncate(self._descriptor, self._size)
        self.torn = b""

    def append(self, record: Call | Request | Row) -> None:
        """Returns once the line is on disk."""
        body = encode(record).removesuffix(_OPEN_END) + b'"prev":"%b"' % self._prev.encode()
        line = self._close(body)
        try:
            rest = line
            while rest:
                rest = rest[os.write(self._descriptor, rest) :]
            _sync_data(self._descriptor)
        except OSError:
            self.cut_torn_line()  # or the next line would be joined to this one's remains
            raise
        self._took(line)

    def close(self) -> None:
        os.close(self._descriptor)

    def _is_ours(self, line: bytes) -> bool:
        return hmac.compare_digest(line, self._close(line[:-_MAC_END]))

    def _close(self, body: bytes) -> bytes:
        mac = hmac.digest(self._secret, body, "sha256").hex()
        return b'%b,"mac":"%b"}\n' % (body, mac.encode())

    def _took(self, line: bytes) -> None:
        self.lines += 1
        self._size += len(line)
        self._prev = link(line)
