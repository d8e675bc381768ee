"""Following a project's folder when it is renamed while its run goes on."""

import fcntl
import os
import sys
from contextlib import suppress
from pathlib import Path

_LONGEST_PATH = 1024


class Followed:
    def __init__(self, folder: Path) -> None:
        self.first = self.now = folder
        self._descriptor = os.open(folder, os.O_RDONLY)

    def look(self) -> bool:
        """Whether the folder has moved since the last look. One that was removed has not."""
        if self._is_at(self.now):
            return False
        with suppress(OSError):
            if self._is_at(found := self._path_of_descriptor()):
                self.now = found
                return True
        return False

    def place_of(self, path: Path) -> Path:
        """Where a path lies now that was in the folder at first."""
        whole = Path(os.path.abspath(path))
        if self.now == self.first or not whole.is_relative_to(self.first):
            return path
        return self.now / whole.relative_to(self.first)

    def close(self) -> None:
        os.close(self._descriptor)

    def _is_at(self, path: Path) -> bool:
        with suppress(OSError):
            return os.path.samestat(os.stat(path), os.fstat(self._descriptor))
        return False

    def _path_of_descriptor(self) -> Path:
        if sys.platform == "darwin":
            found = fcntl.fcntl(self._descriptor, fcntl.F_GETPATH, bytes(_LONGEST_PATH))
            return Path(os.fsdecode(found.rstrip(b"\0")))
        return Path(os.readlink(f"/proc/self/fd/{self._descriptor}"))
