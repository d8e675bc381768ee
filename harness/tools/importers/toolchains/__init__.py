"""Working out a commit's set-up and test command. Each toolchain is one file, and one line here."""

from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

from harness.rooms.git import Repository
from harness.rules.calls.suite_files import is_test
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
    paths = sorted(paths, key=lambda path: -suffixes[PurePosixPath(path).suffix])
    for path in paths:
        for toolchain in TOOLCHAINS:
            if not path.endswith(toolchain.suffixes):
                continue
            above = _folders_above(repository, commit, path)
            found = next(filter(toolchain.is_project, above), None)
            if found or toolchain.needs_no_manifest:
                return toolchain, found or above[0]
    # The fix changes only data, so any project that holds it will do.
    above = _folders_above(repository, commit, paths[0])
    return next(
        ((one, folder) for folder in above for one in TOOLCHAINS if one.is_project(folder)), None
    )


def _folders_above(repository: Repository, commit: str, path: str) -> list[Folder]:
    """The highest first. A folder of tests is no project, though it may have a manifest."""
    folders = reversed(PurePosixPath(path).parents)
    return [Folder(repository, commit, one) for one in folders if not is_test(f"{one}/")]
