"""Reading a journal's lines, each of which holds the digest of the one before."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from attrs import frozen

from harness.base import ceilings
from harness.base.digests import sha256
from harness.records.codec import decode


@frozen
class _Linked:
    prev: str


def raw_lines(path: Path) -> Iterator[bytes]:
    with path.open("rb", buffering=1 << 18) as file:
        yield from iter(partial(file.readline, ceilings.JOURNAL_LINE_BYTES), b"")


def prev_of(line: bytes, where: str) -> str:
    return decode(_Linked, line, where).prev


def link(line: bytes) -> str:
    """What the next line's `prev` must be: the digest of this one without its newline."""
    return sha256(line[:-1])
