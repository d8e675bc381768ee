"""Running a job under a supervisor, and streaming its output as it arrives."""

import math
import os
import select
import socket
import subprocess
import sys
import tempfile
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from attrs import frozen

from harness.base import ceilings
from harness.processes import supervisor
from harness.processes.capture import last_line
from harness.processes.orphans import MARKER, end_marked, end_working_in

GRACE_SECONDS = 0.7
# Whether a supervisor can adopt its job's orphans. If not, they have to be looked for.
ADOPTS_ORPHANS = sys.platform == "linux"
_CHUNK = 1 << 16
_READS_AFTER_THE_END = 64

Sink = Callable[[bytes], None]


class Wrapper(NamedTuple):
    """A job's first program, where that is a sandbox which starts the real one."""

    # Two open files, which it gets as `supervisor.TICKET` and `supervisor.STATUS`.
    ticket: int
    status: int
    # What the second holds once the real job has started. Until then, it is safe to try again.
    started: bytes
    # It waits for the real job, which it would cut short if it were signalled too.
    stays: bool


@frozen(kw_only=True)
class Job:
    argv: Sequence[str]
    env: Mapping[str, str]
    # A session puts its room in the place of this.
    cwd: str = "/"
    seconds: float
    # The most that `Supervisor.grant` can raise `seconds` to.
    most_seconds: float = 0.0
    # What the job reads first. More can be written once it runs.
    stdin: bytes = b""
    grace: float = GRACE_SECONDS
    # This command is run when the job has ended, however it ended.
    cleanup: Sequence[str] = ()
    wrapper: Wrapper | None = None


@frozen(kw_only=True)
class ProcessExit:
    """`failure` says why the job never started. `survivors` means that a descendant may live on."""

    exit_code: int | None = None
    seconds: float | None = None
    cpu_seconds: float | None = None
    timed_out: bool = False
    # When it exited or was first signalled, by the monotonic clock, which all processes share.
    stopped_at: float = 0.0
    # It was granted more seconds than it could be given.
    cut_short: bool = False
    survivors: bool = False
    failure: str | None = None
    errno: int | None = None


class Stdin:
    """A job's stdin. Writing never blocks: what the pipe cannot take yet is sent later.

    Only the thread that waits for the job may use it, as a sink of the job's output does.
    """

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self.descriptor = descriptor
        self.unsent = memoryview(b"")
        self._is_open = self._takes_more = True

    def write(self, data: bytes) -> None:
        if not self._takes_more:
            raise ValueError("the job's stdin is closed")
        self.unsent = memoryview(bytes(self.unsent) + data)
        self.flush()

    def close(self) -> None:
        """The job sees the end of its input once it has read all that was written."""
        self._takes_more = False
        self.flush()

    def flush(self) -> None:
        if self.unsent:
            self.unsent = write_some(self.descriptor, self.unsent)
        if self._is_open and not self._takes_more and not self.unsent:
            self._is_open = False
            os.close(self.descriptor)

    def abandon(self) -> None:
        self.unsent = memoryview(b"")
        self.close()


class Process(NamedTuple):
    """A job that has been started."""

    stdin: Stdin
    # It passes stdout and stderr to two sinks, until the job and all its descendants have ended.
    wait: Callable[[Sink, Sink], ProcessExit]


class Spawner(ABC):
    @abstractmethod
    def spawn(self, job: Job) -> AbstractContextManager[Process]:
        """Start a job, with its stdin left open. It is ended if the block is left early."""

    def run(self, job: Job, stdout: Sink, stderr: Sink | None = None) -> ProcessExit:
        """Run a job that needs no more input. By default both of its streams go to `stdout`."""
        with self.spawn(job) as process:
            process.stdin.close()
            return process.wait(stdout, stderr or stdout)


@frozen(kw_only=True)
class Launcher(Spawner):
    """Starts jobs on this machine, one at a time, and knows when they must end."""

    supervisor: "Supervisor"
    marker: str
    # The folder that holds the rooms.
    scratch: str
    stopped: Callable[[], object] = bool
    # By the monotonic clock.
    deadline: float = math.inf

    @property
    def seconds_left(self) -> float:
        return max(self.deadline - time.monotonic(), 0)

    @property
    def step_seconds(self) -> float:
        """The time allowed for one of the harness's own steps."""
        return min(ceilings.CONTAINER_STEP_SECONDS, self.seconds_left)

    @contextmanager
    def spawn(self, job: Job) -> Iterator[Process]:
        try:
            with self.supervisor.spawn(job, self.marker) as process:
                if self.stopped():  # the request came just before the job began
                    self.supervisor.stop()
                yield process
        finally:
            if not ADOPTS_ORPHANS and Path(job.cwd).is_relative_to(self.scratch):
                end_working_in(job.cwd)


class Supervisor:
    """`last_words` gives the error of a supervisor that has died of one."""

    def __init__(self, channel: socket.socket, last_words: Callable[[], str]) -> None:
        self._channel, self._last_words = channel, last_words
        self._guard = threading.Lock()
        self._running = False
        hello = supervisor.receive(channel)[0]
        if hello is None:
            why = last_words() or "it was killed"
            raise OSError(f"the process that launches calls did not start: {why}")
        self.pid: int = hello["pid"]
        self.alive = True

    @contextmanager
    def spawn(self, job: Job, marker: str) -> Iterator[Process]:
        (job_in, feed), (out, job_out), (err, job_err) = os.pipe(), os.pipe(), os.pipe()
        files = (job.wrapper.ticket, job.wrapper.status) if job.wrapper else ()
        stdin, descriptors = Stdin(feed), (job_in, job_out, job_err, *files)

        def wait(stdout: Sink, stderr: Sink) -> ProcessExit:
            self._pump(stdin, {out: stdout, err: stderr})
            return self._result(marker)

        try:
            stdin.write(job.stdin)
            with self._guard, suppress(ConnectionError):
                self._running = True
                supervisor.send(self._channel, _order(job, marker), descriptors)
        finally:
            os.close(job_in)
        try:
            yield Process(stdin, wait)
        finally:
            self.stop()
            stdin.abandon()
            # The write ends stay open until now, as only the supervisor can say that it ended.
            for descriptor in (out, err, job_out, job_err):
                os.close(descriptor)
            if self._running:
                self._result(marker)

    def stop(self) -> None:
        """End the current job. Any thread may call this, and `grant`."""
        self._tell({})

    def grant(self, seconds: float) -> None:
        self._tell({"more": seconds})

    def _tell(self, message: supervisor.Message) -> None:
        with self._guard, suppress(OSError):
            if self._running:
                supervisor.send(self._channel, message)

    def close(self) -> None:
        self._channel.close()

    def _pump(self, stdin: Stdin, sinks: dict[int, Sink]) -> None:
        channel = self._channel.fileno()
        has_ended, last_reads = False, _READS_AFTER_THE_END
        while last_reads:
            poller = select.poll()
            for descriptor in sinks:
                poller.register(descriptor, select.POLLIN)
            if stdin.unsent:
                poller.register(stdin.descriptor, select.POLLOUT)
            if has_ended:  # take what the pipes hold, but wait for no one who holds them
                last_reads -= 1
                ready = poller.poll(0)
            else:
                poller.register(channel, select.POLLIN)
                ready = poller.poll()
            if not ready:
                return
            for descriptor, _ in ready:
                if descriptor == channel:
                    has_ended = True
                elif descriptor in sinks:
                    sinks[descriptor](os.read(descriptor, _CHUNK))
                else:
                    stdin.flush()

    def _result(self, marker: str) -> ProcessExit:
        ended = supervisor.receive(self._channel)[0]
        self._running = False
        self.alive = ended is not None and not ended.get("survivors")
        if ended is None or not ADOPTS_ORPHANS:
            end_marked(marker)
        if ended is not None:
            return ProcessExit(**ended)
        if error := self._last_words():
            raise OSError(f"the process that supervises a call died: {error}")
        return ProcessExit(survivors=True)


def write_some(descriptor: int, unsent: memoryview) -> memoryview:
    try:
        return unsent[os.write(descriptor, unsent) :]
    except BlockingIOError:
        return unsent
    except BrokenPipeError:  # a runtime need not read its stdin
        return unsent[:0]


def _order(job: Job, marker: str) -> supervisor.Message:
    env = {**job.env, MARKER: marker}
    return {
        "argv": list(map(os.fsencode, job.argv)),
        "env": {os.fsencode(name): os.fsencode(value) for name, value in env.items()},
        "cwd": os.fsencode(job.cwd),
        "seconds": float(job.seconds),
        "most_seconds": float(job.most_seconds),
        "grace": float(job.grace),
        "started": job.wrapper.started if job.wrapper else None,
        "wrapper_stays": bool(job.wrapper and job.wrapper.stays),
        "cleanup": list(map(os.fsencode, job.cleanup)),
    }


class Supervisors:
    """As many supervisors as there are jobs at once, all forked from one process."""

    def __init__(self) -> None:
        self._control, theirs = socket.socketpair()
        psutil = find_spec("psutil")
        packages = str(Path(str(psutil.origin)).parents[1]) if psutil else ""
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as they do)
        with theirs:
            self._parent = subprocess.Popen(
                [sys.executable, "-I", "-S", supervisor.__file__, packages, str(ADOPTS_ORPHANS)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=self._errors,
                cwd="/",
                env={k: v for k, v in os.environ.items() if k == "LD_LIBRARY_PATH"},
                start_new_session=True,
            )
        self._guard = threading.Lock()
        self._idle: list[Supervisor] = []

    @contextmanager
    def borrow(self) -> Iterator[Supervisor]:
        with self._guard:
            borrowed = self._idle.pop() if self._idle else self._fork()
        try:
            yield borrowed
        finally:
            if borrowed.alive:
                self._idle.append(borrowed)
            else:
                borrowed.close()

    def close(self) -> None:
        for idle in self._idle:
            idle.close()
        self._control.close()
        self._parent.wait()
        self._errors.close()

    def _fork(self) -> Supervisor:
        ours, theirs = socket.socketpair()
        with theirs, suppress(ConnectionError):
            supervisor.send(self._control, {}, (theirs.fileno(),))
        return Supervisor(ours, self._last_words)

    def _last_words(self) -> str:
        return last_line(os.pread(self._errors.fileno(), _CHUNK, 0))
