"""Working out a commit's set-up and test command. Each toolchain is one file, and one line here."""

from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

from harness.rooms.git import Repository
from harness.tools.importers.toolchains.base import Folder, Toolchain
from harness.tools.importers.toolchains.cargo import Cargo
from harness.tools.importers.toolchains.go import Go
from harness.tools.importers.toolchains.node import Node
from harness.tools.importers.toolchains.python import Python

TOOLCHAINS: tuple[Toolchain, ...] = (Python(), Node(), Go(), Cargo())


def toolchain_for(
    repository: Repository, commit: str, paths: Sequence[str]
) -> tuple[Toolchain, Folder] | None:
    """The toolchain of the first of these files that has one, and its project's folder.

    That is the highest folder above the file with a manifest, since a workspace's is the top one.
    """
    suffixes = Counter(PurePosixPath(path).suffix for path in paths)
    for path in sorted(paths, key=lambda path: -suffixes[PurePosixPath(path).suffix]):
        for toolchain in TOOLCHAINS:
            if not path.endswith(toolchain.suffixes):
                continue
            above = [Folder(repository, commit, one) for one in PurePosixPath(path).parents][::-1]
            found = next((folder for folder in above if toolchain.is_project(folder)), None)
            if found or toolchain.needs_no_manifest:
                return toolchain, found or above[0]
    return None
