"""What the sessions share whose jobs are each wrapped in a sandbox of this machine."""

import errno
import marshal
import os
import tempfile
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple

from attrs import evolve

from harness.processes import supervisor
from harness.processes.capture import Head, last_line
from harness.processes.jobs import Job, Process, ProcessExit, Sink, Wrapper
from harness.processes.programs import PYTHON
from harness.sandbox.base import Service
from harness.sandbox.host import start
from harness.sandbox.process import HostSession

TICKET, STATUS = str(supervisor.TICKET), str(supervisor.STATUS)
_MOST_BYTES = 4_000


class Wrapped(NamedTuple):
    argv: Sequence[str]
    # It holds the job's variables, which must not be among any arguments or steer the wrapper.
    ticket: bytes
    # As for `Wrapper`.
    stays: bool = False
    started: bytes = start.STARTED


def through_start(
    job: Job,
    *,
    script: str = start.__file__,
    relayed: Sequence[Service] = (),
    own_network: bool = False,
    landlock: Mapping[str, object] | None = None,
) -> Wrapped:
    """The job as `start.py` starts it."""
    ticket = {
        "argv": list(job.argv),
        "env": dict(job.env),
        "relayed": list(map(tuple, relayed)),
        "own_network": own_network,
        "landlock": landlock,
    }
    return Wrapped([str(PYTHON), "-I", "-S", script, TICKET, STATUS], marshal.dumps(ticket))


class WrappedSession(HostSession):
    @abstractmethod
    def wrapped(self, job: Job) -> Wrapped: ...

    def why_not_run(self, status: bytes, stderr: str) -> str | None:
        """What was wrong with the job's program, if the sandbox itself did start."""
        return status.partition(b"\n")[2].decode(errors="replace") or None

    @contextmanager
    def spawn(self, job: Job) -> Iterator[Process]:
        wrapped, errors = self.wrapped(job), Head(_MOST_BYTES)
        with _unnamed_file() as ticket, _unnamed_file() as status:
            ticket.write(wrapped.ticket)
            ticket.seek(0)
            wrapper = Wrapper(ticket.fileno(), status.fileno(), wrapped.started, wrapped.stays)
            with super().spawn(evolve(job, argv=wrapped.argv, env={}, wrapper=wrapper)) as process:

                def wait(stdout: Sink, stderr: Sink) -> ProcessExit:
                    def follow_stderr(chunk: bytes) -> None:
                        errors.feed(chunk)
                        stderr(chunk)

                    ended = process.wait(stdout, follow_stderr)
                    return self._if_started(ended, wrapper, last_line(errors.data))

                yield Process(process.stdin, wait)

    def _if_started(self, ended: ProcessExit, wrapper: Wrapper, stderr: str) -> ProcessExit:
        was_killed = ended.exit_code is None or ended.exit_code < 0
        if ended.failure or ended.timed_out or was_killed:
            return ended
        status = os.pread(wrapper.status, supervisor.STATUS_BYTES, 0)
        if why := self.why_not_run(status, stderr):
            return evolve(ended, failure=f"{why} inside the sandbox", errno=errno.ENOEXEC)
        if wrapper.started not in status:
            return evolve(ended, failure=f"{self.sandbox.runtime.isolation} did not start")
        return ended


def _unnamed_file() -> BinaryIO:
    """In memory where that can be, since a ticket holds the job's secrets."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("job"), "w+b")
    return tempfile.TemporaryFile()
