"""What the sandboxes share that mount nothing, and only give the kernel rules about real paths."""

from abc import abstractmethod
from contextlib import AbstractContextManager, nullcontext

from attrs import evolve, frozen

from harness.processes.jobs import Job, Launcher
from harness.rooms.environments import Surroundings
from harness.sandbox.base import EVERY_REACH, Access, Sandbox, Session
from harness.sandbox.host.session import Wrapped, WrappedSession


@frozen(kw_only=True)
class ByRules(Sandbox):
    reaches = EVERY_REACH

    @abstractmethod
    def wrapped(self, job: Job, session: Session) -> Wrapped: ...

    @property
    def has_fixed_paths(self) -> bool:
        return False

    def open(
        self, around: Surroundings, access: Access, launcher: Launcher
    ) -> AbstractContextManager[Session]:
        return nullcontext(_Session(self, around, access, launcher))


class _Session(WrappedSession):
    sandbox: ByRules

    def wrapped(self, job: Job) -> Wrapped:
        # There is no /tmp to give, and zsh would put its here-documents there.
        own = {"TMPPREFIX": f"{job.env['TMPDIR']}/zsh"} if "TMPDIR" in job.env else {}
        return self.sandbox.wrapped(evolve(job, env=own | dict(job.env)), self)
