"""bubblewrap: this machine's own system folders, in new namespaces and with no network."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Self

from attrs import evolve, frozen

from harness.base.errors import Problem
from harness.processes import programs
from harness.processes.jobs import Job, Launcher
from harness.records.lock import Environment
from harness.records.plan import Conditions
from harness.rooms.environments import Surroundings
from harness.sandbox.base import Access, Sandbox, Session, not_installed, on_path
from harness.sandbox.mounts import MountedSession

USER_NAMESPACES = (
    "allow user namespaces (on Ubuntu 24.04, with an AppArmor profile for bwrap), "
    "as docs/providers.md shows"
)
_ETC = ("alternatives", "group", "hosts", "ld.so.cache", "localtime", "nsswitch.conf", "passwd")


@frozen(kw_only=True)
class Bubblewrap(Sandbox):
    description = (
        "bubblewrap: only its room, its pinned programs and read-only system folders; no network "
        "but the gateway"
    )
    advice = USER_NAMESPACES

    @classmethod
    def find(cls, runtime: Conditions, hidden: Iterable[Path], images: Sequence[str]) -> Self:
        program = next(iter(on_path("bwrap")), None)
        return cls(runtime=runtime, hidden=tuple(hidden), program=program)

    def problems(self, terms: Environment | None = None) -> Iterator[Problem]:
        if self.program is None:
            yield not_installed("bubblewrap", "bwrap")

    def open(
        self, around: Surroundings, access: Access, launcher: Launcher
    ) -> AbstractContextManager[Session]:
        return nullcontext(_Session(self, around, access, launcher))


class _Session(MountedSession):
    def wrapped(self, job: Job, start: list[str]) -> Job:
        argv = [str(self.sandbox.program), "--unshare-all", "--die-with-parent"]
        argv += ["--cap-drop", "ALL", "--hostname", "room"]
        argv += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
        argv += _system_options(self.sandbox.hidden)
        for mount in self.mounts(map(str, programs.needs(programs.PYTHON))):
            argv += ["--bind" if mount.is_writable else "--ro-bind", mount.source, mount.target]
        return evolve(job, argv=[*argv, "--chdir", self.around.room, "--", *start], env={})


def _system_options(hidden: Iterable[Path]) -> Iterator[str]:
    for folder in programs.SYSTEM_FOLDERS:
        if folder.is_symlink():
            yield from ("--symlink", os.readlink(folder), str(folder))
        elif folder.exists():
            yield from ("--ro-bind", str(folder), str(folder))
    for name in _ETC:
        yield from ("--ro-bind-try", f"/etc/{name}", f"/etc/{name}")
    for path in sorted(filter(programs.is_system, hidden), reverse=True):
        if path.is_dir():
            yield from ("--tmpfs", str(path))
        elif path.exists():
            yield from ("--ro-bind", os.devnull, str(path))
