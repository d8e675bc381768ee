"""Running a command in a process that is forked from one which has already imported the package.

Importing takes most of a short command's time. Each command still has a process of its own, with
its own variables, folder and streams. The manual's scripts always start the real program.
"""

import multiprocessing
import os
import signal
import subprocess
import tempfile
from contextlib import suppress
from multiprocessing.connection import Connection

import scratch

_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload([__name__, "preloaded"])


def can_fork(env):
    """Python reads these as it starts, and aiohttp reads the certificates as it is imported."""
    at_start = [name for name in env if name.startswith(("PYTHON", "LC_", "TZ", "SSL_"))]
    return not at_start and env.get("LANG") == "C.UTF-8"


class Process:
    """As much of `subprocess.Popen` as the tests use. With no `stdout`, that is a pipe."""

    def __init__(self, arguments, cwd, env, constants, *, stderr, stdout=None, stdin=None):
        if stdout:
            self.stdout, written = None, os.dup(stdout.fileno())
        else:
            read, written = os.pipe()
            self.stdout = open(read, encoding="utf-8")  # noqa: SIM115
        given = os.open(os.devnull, os.O_RDONLY) if stdin is None else os.dup(stdin)
        # A connection is how `multiprocessing` hands a descriptor on.
        streams = [Connection(one) for one in (given, written, os.dup(stderr.fileno()))]
        order = arguments, cwd, env, streams, constants, scratch.folder()
        self.args, self._process = arguments, _PROCESSES.Process(target=_command, args=order)
        self._process.start()
        for stream in streams:
            stream.close()
        self.pid = self._process.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.stdout:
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


def run(arguments, cwd, env, constants, timeout, stdin=None):
    with _stream() as out, _stream() as err:
        streams = {"stdin": stdin, "stdout": out, "stderr": err}
        with Process(arguments, cwd, env, constants, **streams) as process:
            try:
                process.wait(timeout)
            finally:
                process.kill()
        out.seek(0)
        err.seek(0)
        return subprocess.CompletedProcess(arguments, process.returncode, out.read(), err.read())


def _stream():
    return tempfile.TemporaryFile("a+", encoding="utf-8", errors="replace")


def _command(*order):
    import preloaded  # not at the top, or the tests' own process would load it all

    preloaded.command(*order)
