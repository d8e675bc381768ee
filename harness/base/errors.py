"""Errors, sorted by who has to act. Only the command line turns them into exit codes."""

import errno
from typing import NamedTuple


class HarnessError(Exception):
    """The base of every error that the harness raises on purpose.

    The message is for people, and may be reworded. The `code` is for programs, and stays.
    """

    code = "error"

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        if code:
            self.code = code


class InputError(HarnessError):
    """A plan, corpus or argument is wrong. The message names the file, the place and the fix."""

    code = "bad-input"


class BlockedError(HarnessError):
    """A pin differs or there is no usable approval. Nothing was launched or used up."""

    code = "blocked"


class EvidenceError(HarnessError):
    """Stored evidence does not hold: it was changed, is incomplete or has an unknown signer."""

    code = "bad-evidence"


class Problem(NamedTuple):
    """Something that a check found in a plan, whether it is then refused or only warned of."""

    code: str
    # The key in the plan, such as `runtime.model`, or nothing if no one key is at fault.
    place: str
    # What is wrong, and how to fix it.
    message: str


# What a system call fails with when the machine, and no program on it, is at fault.
OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS, errno.EAGAIN)
