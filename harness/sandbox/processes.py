"""Running a job under a supervisor, and streaming its output as it arrives."""

import os
import select
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from attrs import frozen

from harness.sandbox import supervisor

# Every job carries this variable, so that it can be found even if its supervisor was killed.
MARKER = "HARNESS_CALL"
GRACE_SECONDS = 0.7
_CHUNK = 1 << 16

Sink = Callable[[bytes], None]


@frozen(kw_only=True)
class Job:
    argv: Sequence[str]
    env: Mapping[str, str]
    cwd: str
    seconds: float
    # The most that `Supervisor.grant` can raise `seconds` to.
    most_seconds: float = 0.0
    marker: str
    stdin: bytes = b""
    grace: float = GRACE_SECONDS
    # Run when the job has ended, however it ended.
    cleanup: Sequence[str] = ()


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


def end_marked(prefix: str) -> None:
    """Kill every process whose marker starts so."""
    import psutil  # a healthy run on Linux never needs it

    for _ in range(20):
        marked = [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get(MARKER, "").startswith(prefix)
        ]
        if not marked:
            return
        for process in marked:
            with suppress(psutil.Error):
                for member in (*process.children(recursive=True), process):
                    member.kill()
        psutil.wait_procs(marked, timeout=0.1)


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

    def run(
        self, job: Job, stdout: Sink, stderr: Sink, stopped: Callable[[], object]
    ) -> ProcessExit:
        """Returns when the job and all its descendants have ended."""
        (stdin, feed), (out, out_end), (err, err_end) = os.pipe(), os.pipe(), os.pipe()
        os.set_blocking(feed, False)
        unsent = write_some(feed, memoryview(job.stdin))
        try:
            with self._guard, suppress(ConnectionError):
                self._running = True
                supervisor.send(self._channel, _order(job), (stdin, out_end, err_end))
        finally:
            os.close(stdin)
        try:
            if stopped():  # asked for just before the job began
                self.stop()
            self._pump(feed, unsent, {out: stdout, err: stderr})
        except BaseException:
            self.stop()
            raise
        finally:
            # The write ends stay open until now, as only the supervisor can say that it ended.
            for descriptor in (out, err, out_end, err_end):
                os.close(descriptor)
            ended = supervisor.receive(self._channel)[0]
            self._running = False
        if ended is None or sys.platform != "linux":
            end_marked(job.marker)
        self.alive = ended is not None and not ended.get("survivors")
        if ended is None and (error := self._last_words()):
            raise OSError(f"the process that supervises a call died: {error}")
        return ProcessExit(**ended) if ended else ProcessExit(survivors=True)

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

    def _pump(self, feed: int, unsent: memoryview, sinks: dict[int, Sink]) -> None:
        poller, done = select.poll(), self._channel.fileno()
        for descriptor in (*sinks, done):
            poller.register(descriptor, select.POLLIN)
        if feeding := bool(unsent):
            poller.register(feed, select.POLLOUT)
        else:
            os.close(feed)
        timeout, spare_reads = None, 64
        try:
            # Once the job is over, take what the pipes hold, but wait for no one who holds them.
            while spare_reads and (ready := poller.poll(timeout)):
                spare_reads -= timeout == 0
                for descriptor, _ in ready:
                    if descriptor == done:
                        timeout = 0
                    elif descriptor == feed:
                        if unsent := write_some(feed, unsent):
                            continue
                        feeding = False
                        os.close(feed)
                    else:
                        sinks[descriptor](os.read(descriptor, _CHUNK))
                        continue
                    poller.unregister(descriptor)
        finally:
            if feeding:
                os.close(feed)


def write_some(descriptor: int, unsent: memoryview) -> memoryview:
    try:
        return unsent[os.write(descriptor, unsent) :]
    except BlockingIOError:
        return unsent
    except BrokenPipeError:  # a runtime need not read its stdin
        return unsent[:0]


def _order(job: Job) -> supervisor.Message:
    env = {**job.env, MARKER: job.marker}
    return {
        "argv": list(map(os.fsencode, job.argv)),
        "env": {os.fsencode(name): os.fsencode(value) for name, value in env.items()},
        "cwd": os.fsencode(job.cwd),
        "seconds": float(job.seconds),
        "most_seconds": float(job.most_seconds),
        "grace": float(job.grace),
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
                [sys.executable, "-I", "-S", supervisor.__file__, packages],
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
        """The last line of a traceback."""
        said = os.pread(self._errors.fileno(), _CHUNK, 0)
        return said.decode(errors="replace").strip().rpartition("\n")[2]
