"""Running a command in a process that is forked from one which has already imported the package.

Importing takes most of a short command's time. Each command still has a process of its own, with
its own variables, folder and streams. The manual's examples always start the real program.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(
    [
        *(__name__, "harness.api", "harness.cli.progress", "harness.gateway.server"),
        *("harness.rehearse.rehearsal", "harness.report.pages", "harness.report.exporting"),
    ]
)


def can_fork(env):
    """Python reads these as it starts."""
    at_start = [name for name in env if name.startswith(("PYTHON", "LC_", "TZ"))]
    return not at_start and env.get("LANG") == "C.UTF-8"


def run(arguments, cwd, env, timeout):
    with tempfile.TemporaryDirectory() as folder:
        streams = Path(folder, "out"), Path(folder, "err")
        process = _PROCESSES.Process(target=_main, args=(arguments, cwd, env, streams))
        process.start()
        process.join(timeout)
        if process.exitcode is None:
            process.kill()
            raise subprocess.TimeoutExpired(arguments, timeout)
        said = (path.read_text(errors="replace") for path in streams)
        return subprocess.CompletedProcess(arguments, process.exitcode, *said)


def _main(arguments, cwd, env, streams):
    from harness.cli import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for number, path in enumerate(streams, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
    sys.argv = ["harness", *arguments]
    main()
