"""Running a command in a process that is forked from one which has already imported the package.

Importing takes most of a short command's time, and copying the forked pages half of the rest. So a
process also runs the next command, with other variables, folder and streams, unless the last one
left a thread, a child, an open file or a signal handler behind. A command in the background has a
process of its own. The demo and the manual's first run start the real program.
"""

import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload([__name__, "preloaded"])
_IDLE = []


def can_fork(env):
    """Python reads these as it starts, and aiohttp reads the certificates as it is imported."""
    at_start = [name for name in env if name.startswith(("PYTHON", "LC_", "TZ", "SSL_"))]
    return not at_start and env.get("LANG") == "C.UTF-8"


def run(arguments, cwd, env, constants, timeout, stdin=os.devnull):
    process, connection = _IDLE.pop() if _IDLE else _new_server()
    with tempfile.TemporaryDirectory() as folder:
        streams = Path(folder, "out"), Path(folder, "err")
        connection.send((arguments, cwd, env, constants, (stdin, *streams)))
        if not connection.poll(timeout):
            process.kill()
            raise subprocess.TimeoutExpired(arguments, timeout)
        try:
            code = connection.recv()
            _IDLE.append((process, connection))
        except EOFError:
            process.join()
            code = process.exitcode
        said = (path.read_text(errors="replace") for path in streams)
        return subprocess.CompletedProcess(arguments, code, *said)


def _new_server():
    ours, theirs = _PROCESSES.Pipe()
    with theirs:
        process = _PROCESSES.Process(target=_serve, args=[theirs], daemon=True)
        process.start()
    return process, ours


class Background:
    """As much of `subprocess.Popen` as the tests use, with a pipe for its output."""

    def __init__(self, arguments, cwd, env, constants, stderr):
        read, written = os.pipe()
        self.args, self.stdout = arguments, open(read, encoding="utf-8")  # noqa: SIM115
        descriptors = os.open(os.devnull, os.O_RDONLY), written, os.dup(stderr.fileno())
        # A connection is how `multiprocessing` hands a descriptor on.
        streams = list(map(Connection, descriptors))
        order = arguments, cwd, env, constants
        self._process = _PROCESSES.Process(target=_command, args=(order, streams))
        self._process.start()
        self.pid = self._process.pid
        for stream in streams:
            stream.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stdout.close()
        self.wait()

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def communicate(self):
        said = self.stdout.read()
        self.wait()
        return said, None

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


# `preloaded` is not imported at the top, or the tests' own process would load it all.
def _serve(connection):
    import preloaded

    os.set_inheritable(connection.fileno(), False)
    preloaded.serve(connection)


def _command(order, streams):
    import preloaded

    sys.exit(preloaded.command(*order, [stream.fileno() for stream in streams]))
