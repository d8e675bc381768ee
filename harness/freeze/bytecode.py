"""Keeping Python from running a `.pyc` in the place of a pinned source.

Bytecode cannot be pinned, since Python writes it whenever it runs. It is only a cache, so a run
removes it instead.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

CACHE = "__pycache__"
# A file system's clock may lag a little behind the one that dates an approval.
_LAG_SECONDS = 1.0


class Bytecode:
    """The caches of pinned sources. Nothing is removed until a run sets `approved_at`."""

    def __init__(self) -> None:
        self.approved_at: datetime | None = None
        # Each cache folder, with how the names of the files that matter in it start.
        self._caches: set[tuple[str, str]] = set()

    def watch_folder(self, cache: str) -> None:
        self._caches.add((cache, ""))

    def watch_source(self, path: str) -> None:
        folder, name = os.path.split(path)
        if name.endswith(".py"):
            self._caches.add((os.path.join(folder, CACHE), name.removesuffix("py")))

    def sweep(self) -> list[str]:
        """Gives the files that are newer than the approval, and could not be removed."""
        if self.approved_at is None:
            return []
        approved, stuck = self.approved_at.timestamp() - _LAG_SECONDS, []
        for path, changed in self._files():
            is_new = changed > approved
            # What pip compiled stays, or each call would compile every package again.
            if is_new or "/site-packages/" not in path:
                try:
                    os.unlink(path)
                except FileNotFoundError:
                    continue
                except OSError:
                    stuck += [path] if is_new else []
        return stuck

    def _files(self) -> Iterator[tuple[str, float]]:
        """Each with its change time, which a program cannot set back."""
        for cache, start in self._caches:
            with suppress(FileNotFoundError, NotADirectoryError), os.scandir(cache) as entries:
                for entry in entries:
                    if entry.name.startswith(start) and entry.name.endswith(".pyc"):
                        with suppress(FileNotFoundError):
                            own = entry.stat(follow_symlinks=False)
                            yield entry.path, max(own.st_ctime, entry.stat().st_ctime)
