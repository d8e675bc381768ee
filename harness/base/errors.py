"""Errors, sorted by who has to act. Only the command line turns them into exit codes."""

import errno


class HarnessError(Exception):
    """The base of every error that the harness raises on purpose."""


class InputError(HarnessError):
    """A plan, corpus or argument is wrong. The message names the file, the place and the mend."""


class BlockedError(HarnessError):
    """A pin differs or there is no usable approval. Nothing was launched or used up."""


class EvidenceError(HarnessError):
    """Stored evidence does not hold: it was changed, is incomplete or has an unknown signer."""


# What a system call fails with when the machine, and no program on it, is at fault.
OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS, errno.EAGAIN)
