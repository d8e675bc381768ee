"""The secret files that git ignores in a folder which a plan puts into rooms."""

import os
import re
from contextlib import suppress
from pathlib import Path

from harness.base.digests import file_chunks
from harness.base.scanner import Scanner, is_env_file
from harness.rooms.git import GitError, Repository
from harness.rules.trees import INSTALLED

_IGNORED = ("ls-files", "--others", "--ignored", "--exclude-standard", "-z")
_OF_SECRETS = re.compile(
    r"\.netrc|auth\.json|(?:secrets|credentials)(?:\.(?:json|txt|toml|ya?ml|ini))?|.*\.(?:p12|pfx)"
)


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
        if _is_ignored(folder):  # as a whole corpus may be, which says nothing of any one file
            secret = (path for path in ignored if is_env_file(path.name) and _holds_a_key(path))
        else:
            secret = (path for path in ignored if _has_a_secrets_name(path) or _holds_a_key(path))
        return [path.relative_to(folder).as_posix() for path in secret]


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


def _has_a_secrets_name(path: Path) -> bool:
    return is_env_file(path.name) or bool(_OF_SECRETS.fullmatch(path.name))


def _holds_a_key(path: Path) -> bool:
    if not (path.is_file() and INSTALLED.isdisjoint(path.parts)):  # packages bring test keys
        return False
    return bool(Scanner().hits(file_chunks(path), sets_variables=is_env_file(path.name)))
