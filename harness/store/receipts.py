"""The user's own record of each spent approval, kept outside every project.

A receipt also counts the lines that its run has written. So a copy of an open run, or one whose
last lines were removed, cannot go on as if those calls had never been made.
"""

import os
from collections.abc import Sequence
from pathlib import Path

from harness.base.digests import sha256_text
from harness.base.disk import sync_path, try_lock
from harness.base.errors import BlockedError
from harness.integrity.layout import Layout

_SEALED = b"sealed"
_WIDTH = 64


class SpentError(BlockedError):
    """Another run has used the approval."""


def receipt_of(layout: Layout, nonce: str) -> Path:
    if layout.state is None:
        raise BlockedError(
            "this user has no home folder in which to record a spent approval; "
            "set HOME or XDG_STATE_HOME"
        )
    return layout.state / "spent" / sha256_text(nonce)


class Receipt:
    def __init__(self, path: Path, *, first_use: bool) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL * first_use, 0o600)
        except FileExistsError:
            raise SpentError(
                "this approval has been spent; an approval is good for one run"
            ) from None
        if not try_lock(self._descriptor):
            self.close()
            raise BlockedError("another process is running under this approval; wait for it")
        sync_path(path.parent)
        noted = os.read(self._descriptor, _WIDTH).split()
        self.sealed = noted == [_SEALED]
        self.lines = [int(word) for word in noted if word.isdigit()]

    def note(self, lines: Sequence[int]) -> None:
        # Not synced: after a power cut the count is too low, which refuses no honest run.
        self._write(b" ".join(b"%d" % count for count in lines))

    def note_sealed(self) -> None:
        self._write(_SEALED)

    def close(self) -> None:
        os.close(self._descriptor)

    def _write(self, text: bytes) -> None:
        os.pwrite(self._descriptor, text.ljust(_WIDTH), 0)
