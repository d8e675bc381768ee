"""What every toolchain provides, and the files of a commit as it reads them."""

import json
import os
import tomllib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any, ClassVar

from attrs import Factory, frozen

from harness.rooms.git import GitError, Repository

OWN_BIN = '"$HARNESS_ENV/bin"'


class Folder:
    """A folder of a commit. A file that is absent or malformed reads as an empty one."""

    def __init__(self, repository: Repository, commit: str, path: PurePosixPath) -> None:
        self.repository, self.commit, self.path = repository, commit, path

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.repository, self.commit, self.path / name)

    def at(self, commit: str) -> "Folder":
        return Folder(self.repository, commit, self.path)

    @property
    def in_room(self) -> str:
        """Its path, for the value of a variable."""
        return str("$HARNESS_ROOM" / self.path)

    @cached_property
    def names(self) -> list[str]:
        with suppress(GitError, ValueError):  # a manifest may name a folder with a NUL
            tree = f"{self.commit}:{'/'.join(self.path.parts)}"
            listed = self.repository.git("ls-tree", "-z", "--name-only", tree)
            return os.fsdecode(listed).split("\0")[:-1]
        return []

    def text(self, name: str) -> str:
        with suppress(GitError):
            # A line break would end the request for the file.
            data = self.repository.read(f"{self.commit}:{self.path / name}".replace("\n", ""))
            return data.decode("utf-8-sig", errors="replace")
        return ""

    def table(self, name: str) -> "Table":
        """A file of JSON, or else of TOML."""
        parse = json.loads if name.endswith(".json") else tomllib.loads
        with suppress(ValueError, RecursionError):
            return Table(parse(self.text(name)))
        return Table(None)


class Table:
    """A value from a manifest, which may have any shape. What is not there is empty."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __getitem__(self, key: str) -> "Table":
        return Table(self.value.get(key) if isinstance(self.value, dict) else None)

    def __bool__(self) -> bool:
        return bool(self.value)

    @property
    def names(self) -> list[str]:
        return list(self.value) if isinstance(self.value, dict) else []

    @property
    def items(self) -> list["Table"]:
        return list(map(Table, self.value)) if isinstance(self.value, list) else []

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else ""


@frozen(kw_only=True)
class Way:
    """One way to install a project and run its tests, from the project's own folder."""

    title: str
    install: tuple[str, ...]
    # The files that decide what is installed. None stands for all of them.
    inputs: tuple[str, ...] | None
    test: str
    env: dict[str, str] = Factory(dict)


class Toolchain(ABC):
    # The program that must be on PATH, and the endings of the files of its languages.
    program: ClassVar[str]
    suffixes: ClassVar[tuple[str, ...]]
    # The files from which `ways` are worked out, as git's globs.
    manifests: ClassVar[tuple[str, ...]]
    needs_no_manifest: ClassVar[bool] = False

    @abstractmethod
    def is_project(self, folder: Folder) -> bool: ...

    def tools(self, folder: Folder) -> tuple[str, ...]:
        """The commands that put the toolchain's own programs in the environment, to be pinned.

        Each asks the program where it really lies, so a version manager's shim plays no part.
        """
        return ()

    def variables(self, folder: Folder) -> dict[str, str]:
        """What the tests need, whoever chose the set-up."""
        return {}

    @abstractmethod
    def ways(self, folder: Folder) -> Iterator[Way]:
        """The most faithful first. A later one is tried if the set-up of an earlier one fails."""

    @abstractmethod
    def narrowed(self, command: str, tests: Mapping[str, str]) -> str | None:
        """The command for only these test files, which are given with their text.

        None if the command is not one that it knows, or if no file holds a test.
        """

    def in_context(self, command: str, tests: Mapping[str, str]) -> str | None:
        """The same, but with all that could affect those files' tests in the whole suite.

        That is nothing more, where each file has a process of its own.
        """
        return self.narrowed(command, tests)
