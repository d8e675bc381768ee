"""A folder that all workers of one run of the tests share, for what is made only once."""

import atexit
import fcntl
import os
import shutil
import tempfile
from pathlib import Path

_VARIABLE = "HARNESS_TEST_SCRATCH"


def folder():
    """The first process to ask makes it and removes it. Those that it starts inherit it."""
    if _VARIABLE not in os.environ:
        os.environ[_VARIABLE] = tempfile.mkdtemp(prefix="harness-tests-")
        atexit.register(shutil.rmtree, os.environ[_VARIABLE], ignore_errors=True)
    return Path(os.environ[_VARIABLE])


def made_once(name, make):
    """The folder that `make` has filled, in this worker or in another. No test may change it."""
    made = folder() / name
    with (folder() / f"{name}.lock").open("a+") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not os.fstat(lock.fileno()).st_size:
            shutil.rmtree(made, ignore_errors=True)  # what a failed try left
            made.mkdir()
            make(made)
            lock.write("made")
    return made
