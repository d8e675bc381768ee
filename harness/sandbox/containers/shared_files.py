"""The user's files that a job may rewrite, as a CLI does to renew its login."""

import fcntl
import os
from collections.abc import Sequence
from contextlib import suppress

from harness.base import ceilings
from harness.sandbox.containers.running import Running


class SharedFiles:
    """Each is copied in at its own path. The copy is the job's alone."""

    def __init__(self, container: Running, paths: Sequence[str], user: str | None) -> None:
        self._container, self._sent = container, {}
        present = [path for path in paths if os.path.isfile(path)]
        if present:
            container.put({os.path.realpath(path): path for path in present}, user)
            self._sent = self._read(present)

    def write_back(self) -> None:
        """Only what the job changed, and never over a change that was made here meanwhile."""
        if not self._sent:
            return
        for path, data in self._read(list(self._sent)).items():
            if data != self._sent[path] and len(data) <= ceilings.SMALL_BYTES:
                _replace(path, self._sent[path], data)
                self._sent[path] = data

    def _read(self, paths: Sequence[str]) -> dict[str, bytes]:
        # A login that was renewed in there may be the only one that still works.
        return self._container.read(paths, ceilings.SMALL_BYTES + 1, must_finish=True)


def _replace(path: str, old: bytes, new: bytes) -> None:
    """In place, so that the file keeps its mode, its owner and every link to it."""
    with suppress(FileNotFoundError, PermissionError), open(path, "r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # another call may be doing the same
        if file.read() == old:
            file.seek(0)
            file.write(new)
            file.truncate()
