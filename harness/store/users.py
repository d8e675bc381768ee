"""Which projects have used which things of the user's store, so that `prune` can ask them."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from attrs import frozen

from harness.base.digests import sha256_json
from harness.base.errors import EvidenceError
from harness.integrity.layout import Layout
from harness.records.codec import decode, encode
from harness.store.ledger import append_line

_FOLDER = "projects"


@frozen
class _Use:
    # The bytes of its path in hex, since a path need not be text.
    root: str
    inode: int
    digests: tuple[str, ...]


@frozen
class User:
    """A project, with the digests of all that it has ever used."""

    root: Path
    # False if it was moved or removed, even if another folder now has its path.
    is_found: bool
    digests: frozenset[str]


def note_use(layout: Layout, digests: Iterable[str | None]) -> None:
    wanted = set(filter(None, digests))
    if layout.data is None or not wanted:
        return
    with suppress(OSError):  # a store that cannot be written cannot be pruned either
        root, inode = str(layout.root), layout.root.stat().st_ino
        path = layout.data / _FOLDER / sha256_json([root, inode])
        if new := wanted.difference(*(use.digests for use in _uses_in(path))):
            append_line(path, encode(_Use(os.fsencode(root).hex(), inode, tuple(sorted(new)))))


def users_of(data: Path) -> Iterator[User]:
    for path in sorted((data / _FOLDER).glob("*")):
        if uses := list(_uses_in(path)):
            root = Path(os.fsdecode(bytes.fromhex(uses[0].root)))
            is_found = os.path.isdir(root) and root.stat().st_ino == uses[0].inode
            yield User(root, is_found, frozenset(one for use in uses for one in use.digests))


def _uses_in(path: Path) -> Iterator[_Use]:
    with suppress(FileNotFoundError):
        for line in path.read_bytes().splitlines():
            with suppress(EvidenceError):  # a torn line is written again at the next use
                yield decode(_Use, line, path.name)
