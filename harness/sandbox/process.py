"""No isolation: a job is an ordinary process of the user's."""

import os
from contextlib import AbstractContextManager, nullcontext, suppress

from attrs import evolve, frozen

from harness.processes.jobs import Job, Launcher, Process
from harness.records.lock import Tree
from harness.rooms.environments import Surroundings
from harness.rooms.folders import lay_over
from harness.rules.run_files import Chunks
from harness.sandbox.base import Access, Sandbox, Session


@frozen(kw_only=True)
class Unisolated(Sandbox):
    reaches = ("machine",)

    def open(
        self, around: Surroundings, access: Access, launcher: Launcher
    ) -> AbstractContextManager[Session]:
        return nullcontext(HostSession(self, around, access, launcher))


class HostSession(Session):
    """A session whose files are those of this machine."""

    def spawn(self, job: Job) -> AbstractContextManager[Process]:
        return self.launcher.spawn(evolve(job, cwd=self.around.room_here))

    def put(self, tree: Tree, at: str, chunks: Chunks) -> None:
        lay_over(os.path.realpath(self._here(at)), tree, chunks, None)

    def read(self, path: str, limit: int) -> str | None:
        # A job could have swapped the file for a link or a pipe.
        flags = os.O_NOFOLLOW | os.O_NONBLOCK
        with suppress(OSError), open(os.open(self._here(path), flags), "rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - limit, 0))
            return file.read(limit).decode(errors="replace")
        return None

    def _here(self, path: str) -> str:
        room = self.around.room
        if f"{path}/".startswith(f"{room}/"):
            return self.around.room_here + path.removeprefix(room)
        return path
