"""The supervisor: a small process that runs one job at a time, and ends all that the job started.

Each supervisor is a subreaper, so every descendant of its job stays its own, whatever the job does
with sessions or its environment, and a neighbour's never are. It holds the job's clock too, and
ends the job when the harness dies. Run as a script, this file forks a supervisor for each socket
that it is sent. It imports little, so that a launch from it costs little.
"""

import marshal
import os
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

TYPE_CHECKING = False  # every run waits for this script to start, and `typing` is slow to import
if TYPE_CHECKING:
    from typing import Any

    import psutil

# The descriptors on which a sandbox finds what it is to start, and says how that went.
TICKET, STATUS = 100, 101
STATUS_BYTES = 4_000
# bubblewrap fails if any mount of the machine goes while it starts, as when a container ends.
_TRIES_TO_START = 3
_PR_SET_CHILD_SUBREAPER = 36
_LOOK_SECONDS = 0.2
_SWEEP_SECONDS = 10.0
_OUTLIVED = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)

Message = dict[str, "Any"]


def send(channel: socket.socket, message: Message, descriptors: tuple[int, ...] = ()) -> None:
    body = marshal.dumps(message)
    data = len(body).to_bytes(4) + body
    sent = socket.send_fds(channel, [data], descriptors) if descriptors else 0
    if sent < len(data):
        channel.sendall(data[sent:])


def receive(channel: socket.socket) -> tuple[Message | None, list[int]]:
    """None when the other side has gone."""
    try:
        header, descriptors, _, _ = socket.recv_fds(channel, 4, 5)
        size, body = int.from_bytes(header), b""
        while len(body) < size and (part := channel.recv(size - len(body))):
            body += part
    except ConnectionError:
        return None, []
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    is_whole = header and len(body) == size
    return (marshal.loads(body) if is_whole else None), descriptors


def _adopts_orphans() -> bool:
    return sys.argv[2] == "True"


class _Job:
    def __init__(self, order: Message, streams: list[int], wake: int) -> None:
        argv, env, cwd = order["argv"], order["env"], order["cwd"]
        self._wake, self._wrapper_stays = wake, order["wrapper_stays"]
        # Where orphans cannot be adopted: every descendant that has been seen so far.
        self._seen: set[psutil.Process] | None = None if _adopts_orphans() else set()
        self.exit_code: int | None = None
        self.seconds = self.cpu_seconds = 0.0
        self.cut_short = False
        self._started = time.monotonic()
        # Not `posix_spawn`, which cannot start a session on the Pythons of conda-forge and uv.
        self._process = subprocess.Popen(
            argv,
            executable=os.path.join(b".", argv[0]),  # a bare name is never looked up on PATH
            stdin=streams[0],
            stdout=streams[1],
            stderr=streams[2],
            cwd=cwd,
            env=env,
            close_fds=False,  # only a wrapper's two files can be inherited
            start_new_session=True,
        )

    def wait(self, seconds: float, channel: socket.socket | None = None, most: float = 0) -> bool:
        """Until the job exits, the time is up or the harness stops it. True if the time ran out.

        The harness may grant more seconds, up to `most` in all.
        """
        began = time.monotonic()
        while self.exit_code is None:
            if (left := began + seconds - time.monotonic()) <= 0:
                return True
            watched = [self._wake] if channel is None else [self._wake, channel.fileno()]
            pause = 3600 if self._seen is None else _LOOK_SECONDS
            ready = select.select(watched, [], [], min(left, pause))[0]
            self._look_for_descendants()
            if self._wake in ready:
                os.read(self._wake, 4096)
                self._reap()
            elif ready and channel:
                if not (message := receive(channel)[0]):
                    break
                self.cut_short = seconds + message["more"] > most
                seconds = max(min(seconds + message["more"], most), seconds)
        return False

    def stop(self, grace: float) -> None:
        # SIGINT goes first because some runtimes report their usage on it.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
            if self.exit_code is None:
                self._signal(number)
                self.wait(_SWEEP_SECONDS if number == signal.SIGKILL else grace)

    def sweep(self) -> bool:
        """End every descendant. False if one would not die."""
        if self._seen is not None:
            self._end_those_seen()
        deadline = time.monotonic() + _SWEEP_SECONDS
        while self._reap():
            if time.monotonic() > deadline:
                return False
            import psutil  # only a job that leaves orphans pays for this

            for orphan in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    orphan.kill()
            time.sleep(0.001)
        return True

    def _signal(self, number: int) -> None:
        group = self._process.pid
        if number == signal.SIGKILL or not self._wrapper_stays:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(group, number)
            return
        import psutil

        for member in psutil.Process().children(recursive=True):
            with suppress(ProcessLookupError, PermissionError):
                if member.pid != group and os.getpgid(member.pid) == group:
                    os.kill(member.pid, number)

    def _look_for_descendants(self) -> None:
        if self._seen is None:
            return
        import psutil

        below: set[psutil.Process] = set()
        for process in (psutil.Process(), *self._seen):
            with suppress(psutil.Error):  # it also tells a process from a later one with its id
                if process not in below:
                    below.update(process.children(recursive=True))
        self._seen = {process for process in self._seen | below if process.is_running()}

    def _end_those_seen(self) -> None:
        import psutil

        self._look_for_descendants()
        self._signal(signal.SIGKILL)
        for process in self._seen or ():
            with suppress(psutil.Error):
                process.kill()

    def _reap(self) -> bool:
        """Collect the dead. True if a descendant still lives."""
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            self.cpu_seconds += usage.ru_utime + usage.ru_stime
            if pid == self._process.pid:
                self.seconds = time.monotonic() - self._started
                self.exit_code = self._process.returncode = os.waitstatus_to_exitcode(status)


def _started(
    order: Message, streams: list[int], channel: socket.socket, wake: int
) -> tuple[_Job, bool]:
    """The job once it has exited or must be stopped, and whether its time ran out."""
    for _ in range(_TRIES_TO_START):
        job = _Job(order, streams, wake)
        timed_out = job.wait(order["seconds"], channel, order["most_seconds"])
        is_unsure = order["started"] is not None and job.exit_code == 1
        if not is_unsure or order["started"] in os.pread(STATUS, STATUS_BYTES, 0):
            break
        os.lseek(TICKET, 0, os.SEEK_SET)
    return job, timed_out


def _run(order: Message, streams: list[int], channel: socket.socket, wake: int) -> Message:
    grace, cleanup = order["grace"], order["cleanup"]
    if order["started"] is not None:
        streams += [os.dup2(streams[3], TICKET), os.dup2(streams[4], STATUS)]
    try:
        job, timed_out = _started(order, streams, channel, wake)
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", None) or str(error)
        return {"failure": why, "errno": getattr(error, "errno", None)}
    finally:
        for stream in streams:
            os.close(stream)
    stopped_at = time.monotonic()
    job.stop(grace)
    if cleanup:
        quiet = os.open(os.devnull, os.O_RDWR)
        with suppress(OSError):
            _Job({**order, "argv": cleanup, "cwd": b"/"}, [quiet] * 3, wake).wait(30)
        os.close(quiet)
    swept = job.sweep()
    return {
        "exit_code": job.exit_code,
        "seconds": job.seconds,
        "cpu_seconds": job.cpu_seconds,
        "timed_out": timed_out,
        "stopped_at": stopped_at,
        "cut_short": job.cut_short,
        "survivors": not swept,
    }


def _supervise(channel: socket.socket) -> None:
    wake, waker = os.pipe()
    os.set_blocking(waker, False)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    # A signal meant for the harness must not leave the job unattended. It is handled, and not
    # ignored, because a job would inherit that.
    for number in (signal.SIGCHLD, *_OUTLIVED):
        signal.signal(number, lambda *_: None)
    with suppress(ConnectionError):
        send(channel, {"pid": os.getpid()})
        while (received := receive(channel))[0] is not None:
            order, streams = received
            if order and "argv" in order:  # any other message came too late for its job
                send(channel, _run(order, streams, channel, wake))


def _fork_supervisors() -> None:
    import ctypes

    libc = ctypes.CDLL(None)
    sys.path.append(sys.argv[1])  # where psutil is
    control = socket.socket(fileno=0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := receive(control)[1]:
        if os.fork() == 0:
            os.dup2(1, control.detach())
            if _adopts_orphans():
                libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
            _supervise(socket.socket(fileno=descriptors[0]))
            os._exit(0)
        os.close(descriptors[0])


if __name__ == "__main__":
    _fork_supervisors()
