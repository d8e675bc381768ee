"""`project.json`: where a run began, and what someone else needs to make its project again."""

import posixpath
from typing import Literal

from attrs import Factory, frozen

from harness.records.fields import FORMAT, Version
from harness.records.lock import Tree


@frozen(kw_only=True)
class Platform:
    system: str
    release: str
    machine: str
    libc: str | None
    # That of the harness itself.
    python: str
    cpus: int | None

    def __str__(self) -> str:
        libc = f", {self.libc}" if self.libc else ""
        return f"{self.system} {self.release} on {self.machine}{libc}, Python {self.python}"


@frozen(kw_only=True)
class PinnedFile:
    """The file or folder behind a pin."""

    name: str
    # From the plan's folder, where the plan or the corpus names it by a relative path.
    path: str | None = None
    # Where the plan names it by any path, as in ["runtime", "args", 0].
    key: tuple[str | int, ...] | None = None
    version: str | None = None
    # What the run stores of it. The path "" stands for a lone file.
    stored: Tree | None = None
    # By the same paths: why each of the others was not stored.
    left_out: dict[str, Literal["private", "large", "outside", "unreadable"]] = Factory(dict)

    def path_of(self, inner: str) -> str:
        return posixpath.normpath(f"{self.path or self.name}/{inner}")


@frozen(kw_only=True)
class ProjectFiles:
    version: Version = FORMAT
    platform: Platform
    # The plan's folder, from the project's.
    plan_folder: str = "plans"
    # By the label of their pin, or as "dockerfile of NAME".
    files: dict[str, PinnedFile] = Factory(dict)

    @property
    def left_out(self) -> list[str]:
        files = self.files.values()
        named = (f"{f.path_of(inner)} ({why})" for f in files for inner, why in f.left_out.items())
        return list(dict.fromkeys(named))
