"""The first program of a confined job. It sets up what its ticket asks for, then becomes the job.

The ticket comes on one descriptor, and on another it says whether the job started. The job has
neither, so it cannot forge a failed start. Run as a script, with the standard library alone. Every
job waits for it, so it imports a module only where it needs one.
"""

import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from socket import socket
    from typing import Any

STARTED = b"started"

_CLONE_NEWUSER, _CLONE_NEWNET = 0x10000000, 0x40000000
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION = 0x20080522
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PATH_BENEATH = 1
_SET_MODE_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 1, 8, 32
_RECEIVE_NOTICE, _SEND_ANSWER, _CONTINUE = 0xC0502100, 0xC0182101, 1


def _system(name: str, *arguments: "int | bytes | None") -> int:
    """Call a function of the C library, and raise if it fails."""
    import ctypes

    words = (ctypes.c_long(one) if isinstance(one, int) else one for one in arguments)
    result: int = getattr(ctypes.CDLL(None, use_errno=True), name)(*words)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")
    return result


def _apart(work: "Callable[[], object]", kept: int) -> None:
    """Do the work in a process that is no child of the job, and that has only one descriptor."""
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        os.setsid()
        if not os.fork():
            os.closerange(0, kept)
            os.closerange(kept + 1, 1024)
            work()
    finally:
        os._exit(0)


# The way to the harness's servers


def _own_network() -> None:
    import fcntl
    import socket
    import struct

    user, group = os.getuid(), os.getgid()
    _system("unshare", _CLONE_NEWUSER | _CLONE_NEWNET)
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def _relay(port: int, path: str) -> None:
    """Serve a port on the job's own loopback, and pass each connection to a Unix socket."""
    import socket

    with socket.create_server(("127.0.0.1", port)) as listener:
        _apart(lambda: _forward(listener, path), listener.fileno())


def _forward(listener: "socket", path: str) -> None:
    import socket
    from contextlib import suppress
    from threading import Thread

    def copy(source: socket.socket, target: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_WR)

    def join(client: socket.socket) -> None:
        with client, socket.socket(socket.AF_UNIX) as server, suppress(OSError):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            server.connect(path)
            upward = Thread(target=copy, args=(client, server))
            upward.start()
            copy(server, client)
            upward.join()

    while True:
        Thread(target=join, args=[listener.accept()[0]]).start()


# Landlock, and seccomp for what an older Landlock lacks


def _confine(terms: "dict[str, Any]") -> None:
    import struct

    handled = struct.pack("QQQ", terms["rights"], 0, terms["scopes"])
    ruleset = _system("syscall", _CREATE_RULESET, handled, len(handled), 0)
    for path, rights in terms["rules"]:
        try:
            place = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            continue  # it is gone, or is not the user's to see
        try:
            _system(
                "syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("Qi", rights, place), 0
            )
        except OSError:
            continue  # it has become another kind of file, and so stays closed
        finally:
            os.close(place)
    _system("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    # With its capabilities, root could read the environment of any process.
    _system("capset", struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24))
    _filter(terms["seccomp"], terms["filter"], has_warden=terms["has_warden"])
    # Last, so that the job cannot trace the warden.
    _system("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _filter(seccomp: int, code: bytes, *, has_warden: bool) -> None:
    import ctypes
    import struct

    held = ctypes.create_string_buffer(code)
    program = struct.pack("HP", len(code) // 8, ctypes.addressof(held))
    flags = _NEW_LISTENER | _WAIT_KILLABLE if has_warden else 0
    supervisor = os.getppid()
    notices = _system("syscall", seccomp, _SET_MODE_FILTER, flags, program)
    if has_warden:
        _apart(lambda: _watch_signals(notices, supervisor), notices)
        os.close(notices)


def _watch_signals(notices: int, supervisor: int) -> None:
    """The warden: it lets a signal through only if every process that would get it is the job's."""
    import fcntl
    import struct
    from contextlib import suppress

    while True:
        with suppress(OSError):  # the sender was interrupted, or has died
            notice = fcntl.ioctl(notices, _RECEIVE_NOTICE, bytes(80))
            name, target = struct.unpack_from("Q24xi", notice)
            refusal = _refusal(target, supervisor)
            answer = struct.pack("QqiI", name, 0, -refusal, 0 if refusal else _CONTINUE)
            fcntl.ioctl(notices, _SEND_ANSWER, answer)


def _refusal(target: int, supervisor: int) -> int:
    """The error for a signal to a process or a group, as `kill` numbers them, or else 0."""
    import errno

    if target == 0:  # its own group, which is in a session of the job's
        return 0
    verdicts = {_is_the_jobs(pid, supervisor) for pid in _addressed(target)}
    if target == -1 or False in verdicts:
        return errno.EPERM
    return 0 if True in verdicts else errno.ESRCH


def _addressed(target: int) -> list[int]:
    if target > 0:
        return [target]
    every = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return [pid for pid in every if _parent_and_group(pid)[1] == -target]


def _is_the_jobs(pid: int, supervisor: int) -> bool | None:
    """None if there is no such process. The supervisor adopts orphans, so none gets away."""
    parent = _parent_and_group(pid)[0]
    if parent is None:
        return None
    while parent and parent != supervisor:
        parent = _parent_and_group(parent)[0]
    if parent is None:  # one above it has just ended, so the supervisor may have adopted it
        parent = _parent_and_group(pid)[0]
    return parent == supervisor and pid != os.getpid()


def _parent_and_group(pid: int) -> tuple[int | None, int | None]:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            _, parent, group, *_ = file.read().rpartition(b")")[2].split()
    except (OSError, ValueError):
        return None, None
    return int(parent), int(group)


def _start(ticket: int, status: int) -> None:
    import _signal  # type: ignore[import-not-found]  # `signal` would import `enum`

    with open(ticket, "rb") as file:
        job = marshal.load(file)
    os.set_inheritable(status, False)
    try:
        if job["own_network"]:
            _own_network()
        for port, path in job["relayed"]:
            _relay(port, path)
        if job["landlock"]:
            _confine(job["landlock"])
    except OSError as error:
        sys.exit(str(error))
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):  # Python ignores them, and so would the job
        _signal.signal(number, _signal.SIG_DFL)
    try:
        os.write(status, STARTED)
        os.execvpe(job["argv"][0], job["argv"], {**os.environ, **job["env"]})
    except OSError as error:
        os.write(status, f"\n{error.strerror}".encode())
        sys.exit(127)


if __name__ == "__main__":
    _start(*map(int, sys.argv[1:]))
