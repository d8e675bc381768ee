"""The seccomp filter that stands in for what a kernel's Landlock cannot do.

A filter is a list of BPF instructions, each of which loads a word, jumps on it, or returns.
"""

import errno
import platform
import socket
import struct
from typing import NamedTuple


class SystemCalls(NamedTuple):
    """Their numbers on one kind of processor."""

    processor: int
    seccomp: int
    socket: int
    socketpair: int
    fcntl: int
    ioctl: int
    prlimit: int
    # kill, tkill, tgkill and the two that queue a signal. Each takes its target first.
    signals: tuple[int, ...]


_PROCESSORS = {
    "x86_64": SystemCalls(0xC000003E, 317, 41, 53, 72, 16, 302, (62, 200, 234, 129, 297)),
    "aarch64": SystemCalls(0xC00000B7, 277, 198, 199, 25, 29, 261, (129, 130, 131, 138, 240)),
}
_PIDFD_SEND_SIGNAL, _IO_URING_SETUP = 424, 425
_FIRST_OF_X32 = 0x40000000
# These have the kernel signal a process when a descriptor is ready.
_F_SETOWN, _F_SETOWN_EX, _FIOSETOWN, _SIOCSPGRP = 8, 15, 0x8901, 0x8902
_TYPE_OF_A_SOCKET = 0xF

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
# Where the words that a filter can load lie.
_NUMBER, _PROCESSOR, _FIRST, _SECOND = 0, 4, 16, 24
_ALLOW, _ASK_THE_WARDEN = 0x7FFF0000, 0x7FC00000
_DENY, _UNKNOWN = 0x50000 | errno.EPERM, 0x50000 | errno.ENOSYS

Code = list[bytes]


def system_calls() -> SystemCalls | None:
    """None on a processor for which there is no filter."""
    return _PROCESSORS.get(platform.machine())


def filter_for(calls: SystemCalls, *, stops_sockets: bool, watches_signals: bool) -> bytes:
    # A call by another processor's numbers would pass every rule below.
    code = [_step(_LOAD, _PROCESSOR), _step(_IF_EQUAL, calls.processor, 1), *_end(_UNKNOWN)]
    code += [_step(_LOAD, _NUMBER), _step(_IF_AT_LEAST, _FIRST_OF_X32, 0, 1), *_end(_UNKNOWN)]
    # A limit that is lowered can kill another process.
    code += _when(calls.prlimit, _on(_FIRST, (0,), _ALLOW, otherwise=_DENY))
    if stops_sockets:
        code += _when(calls.socket, _on(_FIRST, (socket.AF_UNIX,), _DENY, otherwise=_ALLOW))
        # A pair of datagram sockets can still send to any path.
        joined = _on(_SECOND, (socket.SOCK_STREAM, socket.SOCK_SEQPACKET), _ALLOW, otherwise=_DENY)
        joined.insert(1, _step(_AND, _TYPE_OF_A_SOCKET))
        code += _when(calls.socketpair, joined)
        code += _when(_IO_URING_SETUP, _end(_UNKNOWN))  # it makes sockets with no system call
    if watches_signals:
        for number in calls.signals:
            code += _when(number, _end(_ASK_THE_WARDEN))
        code += _when(_PIDFD_SEND_SIGNAL, _end(_UNKNOWN))  # programs then fall back on `kill`
        code += _when(calls.fcntl, _on(_SECOND, (_F_SETOWN, _F_SETOWN_EX), _DENY, otherwise=_ALLOW))
        code += _when(calls.ioctl, _on(_SECOND, (_FIOSETOWN, _SIOCSPGRP), _DENY, otherwise=_ALLOW))
    return b"".join([*code, *_end(_ALLOW)])


def _step(operation: int, word: int, skip_if_so: int = 0, skip_if_not: int = 0) -> bytes:
    return struct.pack("HBBI", operation, skip_if_so, skip_if_not, word)


def _end(result: int) -> Code:
    return [_step(_RETURN, result)]


def _when(word: int, body: Code) -> Code:
    """Run `body`, which must return, if the word that was loaded last is this one."""
    return [_step(_IF_EQUAL, word, 0, len(body)), *body]


def _on(argument: int, values: tuple[int, ...], result: int, *, otherwise: int) -> Code:
    tests = (step for value in values for step in _when(value, _end(result)))
    return [_step(_LOAD, argument), *tests, *_end(otherwise)]
