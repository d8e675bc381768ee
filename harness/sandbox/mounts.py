"""What the sandboxes share that show a job chosen paths of this machine, and nothing else."""

import errno
import json
import os
import tempfile
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from attrs import evolve

from harness.processes.jobs import Job, Process, ProcessExit, Sink
from harness.processes.programs import PYTHON
from harness.sandbox import entry
from harness.sandbox.base import OWN, ROOM, Service
from harness.sandbox.process import HostSession

ENTRY = f"{OWN}/entry.py"


class Mount(NamedTuple):
    source: str
    target: str
    is_writable: bool = False


def shared_mounts(readable: Iterable[str], services: Sequence[Service]) -> Iterator[Mount]:
    """The harness's own files, and then each readable path that no other one holds."""
    yield Mount(entry.__file__, ENTRY)
    for service in services:
        yield Mount(service.socket, service.socket, is_writable=True)
    shown: list[str] = []
    for path in sorted(set(readable)):
        if not any(path.startswith(f"{folder}/") for folder in shown):
            shown.append(path)
            yield Mount(path, path)


class MountedSession(HostSession):
    """Each job is wrapped in the sandbox's program, and is started there by `entry.py`."""

    @abstractmethod
    def wrapped(self, job: Job, start: list[str]) -> Job:
        """The job on this machine that runs `start` in the sandbox."""

    def ticket(self, job: Job) -> dict[str, object]:
        """What `entry.py` is to do."""
        return {"argv": job.argv, "env": dict(job.env), "services": self.access.services}

    def mounts(self, also_readable: Iterable[str] = ()) -> Iterator[Mount]:
        around, access, built = self.around, self.access, self.around.built
        readable = [*access.readable, *also_readable]
        if built and not around.terms.image:
            readable += built.readable
        yield from shared_mounts(readable, access.services)
        if built and built.note.built_in and not around.terms.image:
            # A compiled file may name the folder in which it was built, so it is shown there too.
            yield Mount(built.env, f"{built.note.built_in}/env")
        for path in access.writable:
            yield Mount(path, path, is_writable=True)
        yield Mount(around.room_here, around.room, access.writes_room)
        for source, target in access.moved.items():
            yield Mount(source, target, is_writable=True)
        if built:
            yield Mount(built.env, around.env_folder)
        if around.room != ROOM:
            yield Mount(around.room_here, ROOM, access.writes_room)

    @contextmanager
    def spawn(self, job: Job) -> Iterator[Process]:
        descriptor, path = tempfile.mkstemp(dir=self.access.writable[0])
        with open(descriptor, "w+b", buffering=0) as ticket:
            ticket.write(json.dumps(self.ticket(job)).encode())
            start = [str(PYTHON), "-I", "-S", ENTRY, path]
            with super().spawn(self.wrapped(job, start)) as process:

                def wait(stdout: Sink, stderr: Sink) -> ProcessExit:
                    ended = process.wait(stdout, stderr)
                    return self._if_started(ended, os.pread(descriptor, 200, 0))

                yield Process(process.stdin, wait)

    def _if_started(self, ended: ProcessExit, ticket: bytes) -> ProcessExit:
        """`entry.py` writes over the ticket whether the job started."""
        word = ticket.decode(errors="replace")
        if word == entry.STARTED or ended.failure or ended.timed_out:
            return ended
        if word and not word.startswith("{"):
            return evolve(ended, failure=word, errno=errno.ENOEXEC)
        return evolve(ended, failure=f"{self.sandbox.runtime.isolation} did not start")
