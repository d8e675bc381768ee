"""A process on this machine that stands for a job in a container, so that a supervisor can time it.

It hands its three streams to the harness, passes on each signal, and exits as the job does. Run as
a script. It imports only what is built in, since every job waits for it to start.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import sys

_LOST = 125


def _stand_in(address: str) -> int:
    harness = _socket.socket(_socket.AF_UNIX)
    harness.connect(address)
    streams = b"".join(number.to_bytes(4, sys.byteorder) for number in range(3))
    passed_on = (_signal.SIGINT, _signal.SIGTERM)
    _signal.pthread_sigmask(_signal.SIG_BLOCK, passed_on)
    for number in passed_on:
        _signal.signal(number, lambda number, _: harness.send(bytes([number])))
    harness.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
    _signal.pthread_sigmask(_signal.SIG_UNBLOCK, passed_on)
    code = harness.recv(1)
    return code[0] if code else _LOST


if __name__ == "__main__":
    try:
        sys.exit(_stand_in(sys.argv[1]))
    except (OSError, KeyboardInterrupt):
        sys.exit(_LOST)
