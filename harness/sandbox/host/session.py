"""What the sessions share whose jobs are each wrapped in a sandbox of this machine."""

import errno
import marshal
import os
import tempfile
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from attrs import evolve

from harness.processes.capture import Head
from harness.processes.jobs import PASSED, Job, Process, ProcessExit, Sink
from harness.processes.programs import PYTHON
from harness.sandbox.base import Service
from harness.sandbox.host import start
from harness.sandbox.process import HostSession

# The descriptors on which a wrapper finds its ticket, and says how the start went.
TICKET, STATUS = str(PASSED), str(PASSED + 1)
_MOST_BYTES = 4_000


class Wrapped(NamedTuple):
    argv: Sequence[str]
    # It holds the job's variables, which must not be among any arguments or steer the wrapper.
    ticket: bytes
    # The wrapper stays as the job's parent, and so must be spared the signals that stop the job.
    stays: bool = False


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

    def has_started(self, status: str) -> bool:
        return status == start.STARTED

    def why_not_run(self, status: str, stderr: str) -> str | None:
        """What was wrong with the job's program, if the sandbox itself did start."""
        return status.partition("\n")[2] or None

    @contextmanager
    def spawn(self, job: Job) -> Iterator[Process]:
        wrapped = self.wrapped(job)
        told, telling = os.pipe()
        os.set_blocking(told, False)
        with tempfile.TemporaryFile() as ticket, open(told, "rb", 0), open(telling, "wb", 0):
            ticket.write(wrapped.ticket)
            ticket.seek(0)
            passed = (ticket.fileno(), telling)
            outer = evolve(job, argv=wrapped.argv, env={}, passed=passed, is_wrapped=wrapped.stays)
            with super().spawn(outer) as process:

                def wait(stdout: Sink, stderr: Sink) -> ProcessExit:
                    errors = Head(_MOST_BYTES)

                    def follow_stderr(chunk: bytes) -> None:
                        errors.feed(chunk)
                        stderr(chunk)

                    ended, status = process.wait(stdout, follow_stderr), b""
                    with suppress(BlockingIOError):
                        status = os.read(told, _MOST_BYTES)
                    said = errors.data.decode(errors="replace")
                    return self._if_started(ended, status.decode(errors="replace"), said)

                yield Process(process.stdin, wait)

    def _if_started(self, ended: ProcessExit, status: str, stderr: str) -> ProcessExit:
        was_killed = ended.exit_code is None or ended.exit_code < 0
        if self.has_started(status) or ended.failure or ended.timed_out or was_killed:
            return ended
        if why := self.why_not_run(status, stderr):
            return evolve(ended, failure=f"{why} inside the sandbox", errno=errno.ENOEXEC)
        return evolve(ended, failure=f"{self.sandbox.runtime.isolation} did not start")
