"""The secret files that git ignores in a folder which a plan puts into rooms."""

import os
from contextlib import suppress
from pathlib import Path

from harness.base.digests import file_chunks
from harness.base.scanner import Scanner, is_env_file
from harness.base.scrub import PRIVATE_NAME
from harness.rooms.git import GitError, Repository
from harness.rules.trees import INSTALLED

_IGNORED = ("ls-files", "--others", "--ignored", "--exclude-standard", "-z")


class IgnoredSecrets:
    """It asks git once for each folder that holds sources, since a corpus may have thousands."""

    def __init__(self) -> None:
        self._ignored: dict[Path, list[Path]] = {}

    def inside(self, folder: Path, holder: Path) -> list[str]:
        """The paths from `folder`, which is `holder` or lies in it."""
        asked = folder if (folder / ".git").exists() else holder
        if asked not in self._ignored:
            self._ignored[asked] = _ignored_in(asked)
        ignored = [path for path in self._ignored[asked] if path.is_relative_to(folder)]
        if not ignored:
            return []
        # Where git ignores a whole corpus, that says nothing of the test keys in its tasks.
        is_all_ignored = _is_ignored(folder)
        return [
            path.relative_to(folder).as_posix()
            for path in ignored
            if _has_a_secret_name(path) or (not is_all_ignored and _holds_a_key(path))
        ]


def _ignored_in(folder: Path) -> list[Path]:
    if any((above / ".git").exists() for above in (folder, *folder.parents)):
        with suppress(GitError):
            names = os.fsdecode(Repository(folder).git(*_IGNORED)).split("\0")[:-1]
            return [folder / name for name in names]
    return []


def _is_ignored(folder: Path) -> bool:
    with suppress(GitError):  # git exits 1 if it is not
        return bool(Repository(folder).git("check-ignore", "."))
    return False


def _has_a_secret_name(path: Path) -> bool:
    return is_env_file(path.name) or bool(PRIVATE_NAME.fullmatch(path.name))


def _holds_a_key(path: Path) -> bool:
    is_installed = not INSTALLED.isdisjoint(path.parts)  # packages bring test keys of their own
    return not is_installed and path.is_file() and bool(Scanner().hits(file_chunks(path)))
