"""The harness's steps inside a live container, where it starts as root.

As `hold` it is the container's first process, and takes one step after another from its stdin. That
spares the engine a process for each. As `run` it becomes one job. No folder of the host is writable
in the container, so files pass as tar streams. Run as a script, with the standard library alone.

Everything passes in frames: a length, and then that many bytes. A step is asked for with a frame of
JSON and then its input, and answers with its output and then a frame that holds any error. An empty
frame ends the input and the output.
"""

import grp
import io
import json
import os
import pwd
import select
import shutil
import signal
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, Any, NamedTuple

Order = dict[str, Any]

LENGTH_BYTES = 8
FRAME_BYTES = 1 << 16
MOST_LEFT_OUT = 1_000
_ENTRYPOINT_SECONDS = 10
# With a process id after it: the harness has all that this job wrote.
_ENDED = "/dev/shm/harness-ended-"


class _Account(NamedTuple):
    uid: int
    gid: int
    groups: list[int]
    home: str


def _account(stated: str | None) -> _Account:
    """The account of USER or USER:GROUP, each a name or a number."""
    user, _, group = (stated or "0").partition(":")
    try:
        known = pwd.getpwuid(int(user)) if user.isdigit() else pwd.getpwnam(user)
        uid, gid, home = known.pw_uid, known.pw_gid, known.pw_dir
        groups = os.getgrouplist(known.pw_name, gid)
    except KeyError:
        if not user.isdigit():
            sys.exit(f"the image has no user {user}")
        uid, gid, groups, home = int(user), 0, [], "/root" if user == "0" else "/"
    if group:
        gid, groups = int(group) if group.isdigit() else grp.getgrnam(group).gr_gid, []
    return _Account(uid, gid, groups, home)


def framed(data: bytes) -> bytes:
    return len(data).to_bytes(LENGTH_BYTES) + data


def _frame(descriptor: int) -> bytes:
    return _exactly(descriptor, int.from_bytes(_exactly(descriptor, LENGTH_BYTES)))


def _exactly(descriptor: int, size: int) -> bytes:
    """Unbuffered, since the rest of stdin may be the job's."""
    data = bytearray()
    while len(data) < size:
        piece = os.read(descriptor, size - len(data))
        if not piece:
            sys.exit("the order was cut short")
        data += piece
    return bytes(data)


class _Input(io.RawIOBase):
    def __init__(self, descriptor: int) -> None:
        self._frames = iter(lambda: _frame(descriptor), b"")
        self._unread = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._unread = self._unread or memoryview(next(self._frames, b""))
        size = min(len(buffer), len(self._unread))
        buffer[:size], self._unread = self._unread[:size], self._unread[size:]
        return size


class _Output(io.RawIOBase):
    def __init__(self, channel: IO[bytes]) -> None:
        self._channel = channel

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if data:
            self._channel.write(framed(bytes(data)))
        return len(data)


def _hold(order: Order) -> None:
    """Take steps until the harness closes this process's stdin, or dies."""
    import runpy
    import socket
    import threading

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that orphans are collected
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # A service may write its log to the first process's stdout, so ours is another.
    asked, answers, quiet = os.dup(0), os.dup(1), os.open(os.devnull, os.O_RDWR)
    for descriptor in range(2):
        os.dup2(quiet, descriptor)
    if order["port"]:
        forward = runpy.run_path(order["entry"])["forward"]
        listener = socket.create_server(("127.0.0.1", order["port"]))
        threading.Thread(target=forward, args=(listener, order["socket"])).start()
    threading.Thread(target=_exit_once_closed, args=(asked,)).start()
    try:
        with open(answers, "wb") as channel:
            channel.write(b"\n")
            while True:
                channel.flush()
                _take_step(json.loads(_frame(asked)), io.BufferedReader(_Input(asked)), channel)
    finally:
        os._exit(0)


def _exit_once_closed(descriptor: int) -> None:
    """Exit when the pipe closes, even in the middle of a step that hangs."""
    watch = select.poll()
    watch.register(descriptor, select.POLLRDHUP)
    watch.poll()
    os._exit(0)


def _take_step(order: Order, given: IO[bytes], channel: IO[bytes]) -> None:
    problem = ""
    try:
        with io.BufferedWriter(_Output(channel), FRAME_BYTES) as output:
            _STEPS[order["step"]](order, given, output)
    except OSError as error:
        problem = f"{error.filename or order['step']}: {error.strerror or error}"
    except (Exception, SystemExit) as error:  # the container's files may hold anything
        problem = str(error) or type(error).__name__
    given.read()
    channel.write(framed(b"") + framed(problem.encode(errors="replace")))


def _run(order: Order) -> None:
    """Become the job. Its process id goes first on stdout, and shows that it started."""
    account, argv = _account(order["user"]), order["argv"]
    with open("/proc/self/environ", "rb") as file:  # Python adds a locale to its own copy
        pairs = (os.fsdecode(pair).partition("=") for pair in file.read().split(b"\0") if pair)
    image = {name: value for name, _, value in pairs}
    env = image | ({} if order["sets_home"] else {"HOME": account.home}) | order["env"]
    env["PATH"] = env["PATH"].replace(order["image_path"], image["PATH"])
    os.makedirs(order["cwd"], exist_ok=True)
    os.chdir(order["cwd"])
    for descriptor in range(3):
        with suppress(OSError):  # so that the job can open /dev/stdout
            os.fchown(descriptor, account.uid, account.gid)
    if not (order["detached"] or order["output_file"]):
        _keep_output_open(f"{_ENDED}{os.getpid()}")
    os.setgroups(account.groups)
    os.setgid(account.gid)
    os.setuid(account.uid)
    if (program := shutil.which(argv[0], path=env["PATH"])) is None:
        sys.exit(f"the container has no program {argv[0]} that its user may run")
    if order["detached"]:
        if child := os.fork():
            _await_file(order["detached"], child)
            return
        quiet = os.open(os.devnull, os.O_RDWR)
        for descriptor in range(3):
            os.dup2(quiet, descriptor)
    with suppress(PermissionError):  # it leads a session already
        os.setsid()
    if order["merged"]:
        os.dup2(1, 2)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.write(1, b"%d\n" % os.getpid())
    if order["output_file"]:
        output = os.open(order["output_file"], os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
        for descriptor in (1, 2):
            os.dup2(output, descriptor)
    os.execve(program, argv, env)


def _keep_output_open(ended: str) -> None:
    """A service that a job leaves running would die of its next line once the engine stops reading.

    So a process of ours holds the pipes, and empties them from when the file `ended` exists.
    """
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        pipes = [os.open(f"/proc/self/fd/{n}", os.O_RDONLY | os.O_NONBLOCK) for n in (1, 2)]
        os.closerange(0, 3)
        os.setsid()
        if not os.fork():
            _empty_after(ended, pipes)
    finally:
        os._exit(0)


def _empty_after(ended: str, pipes: list[int]) -> None:
    watch = select.poll()
    while pipes:
        for pipe in pipes:
            watch.register(pipe, select.POLLIN if os.path.exists(ended) else 0)
        for pipe, event in watch.poll(100):
            if event & select.POLLHUP:
                watch.unregister(pipe)
                pipes.remove(pipe)
            else:
                with suppress(BlockingIOError):
                    os.read(pipe, 1 << 16)


def _await_file(path: str, child: int) -> None:
    """An entry point that never gets to its command is taken to be a service itself."""
    deadline = time.monotonic() + _ENTRYPOINT_SECONDS
    while time.monotonic() < deadline and not os.waitpid(child, os.WNOHANG)[0]:
        with suppress(FileNotFoundError):
            os.unlink(path)
            return
        time.sleep(0.02)


def _remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)


def _clear(path: str, since_ns: int) -> None:
    """Remove what has been written at or under a path, and leave what the image has there."""
    if os.path.isdir(path) and not os.path.islink(path):
        for name in os.listdir(path):
            _clear(f"{path}/{name}", since_ns)
    elif os.path.lexists(path) and os.lstat(path).st_ctime_ns >= since_ns:
        os.unlink(path)


def _put(order: Order, given: IO[bytes], output: IO[bytes]) -> None:
    """Files take the place of what is there, and a folder that exists stays as it is."""
    import tarfile

    account = _account(order["user"])
    for folder in order["open_folders"]:
        os.makedirs(folder, exist_ok=True)
        os.chmod(folder, 0o777)
    for path in order["removed"]:
        _remove(path)
    for path in order["cleared"]:
        _clear(path, order["since_ns"])
    for source, target in order["copied"].items():
        shutil.copytree(source, target, dirs_exist_ok=True)
    with tarfile.open(fileobj=given, mode="r|") as archive:
        for member in archive:
            if os.path.isdir(path := f"/{member.name}") and member.isdir():
                continue
            _remove(path)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            if member.issym():
                os.symlink(member.linkname, path)
            elif content := archive.extractfile(member):
                with open(path, "xb") as file:
                    shutil.copyfileobj(content, file)
            else:
                os.mkdir(path)
            os.lchown(path, account.uid, account.gid)
            if not member.issym():
                os.chmod(path, member.mode)


def _files(top: str) -> Iterator[tuple[str, os.stat_result]]:
    """Files and links. The root folder is listed without what is mounted in it."""
    folders, device = [""], os.stat("/").st_dev if top == "/" else None
    while folders:
        prefix = folders.pop()
        with suppress(OSError):
            for entry in list(os.scandir(f"{top}/{prefix}")):
                with suppress(FileNotFoundError):  # a service may be at work
                    status = entry.stat(follow_symlinks=False)
                    if stat.S_ISDIR(status.st_mode) and device in (None, status.st_dev):
                        folders.append(f"{prefix}{entry.name}/")
                    elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                        yield prefix + entry.name, status


def _stamp(status: os.stat_result) -> list[int]:
    return [status.st_ctime_ns, status.st_size]


def _list(order: Order, given: IO[bytes], output: IO[bytes]) -> None:
    stamps = {path: _stamp(status) for path, status in _files(order["folder"])}
    output.write(json.dumps(stamps).encode())


def _end(order: Order, given: IO[bytes], output: IO[bytes]) -> None:
    """End a job that did not end by itself. What a finished one has left running stays."""
    with suppress(OSError):
        os.mkdir(f"{_ENDED}{order['pid']}")
    with suppress(ProcessLookupError):
        os.kill(order["pid"], 0)
        os.killpg(order["pid"], signal.SIGKILL)


def _changes(order: Order, given: IO[bytes], output: IO[bytes]) -> None:
    """A line with what was removed or does not fit, and then the other changed files."""
    import tarfile

    top, before = order["folder"], order["before"]
    now = dict(_files(top))
    changed = [path for path, status in now.items() if before.get(path) != _stamp(status)]
    kept, left_out, space = list[str](), list[str](), order["bytes"]
    for path in sorted(changed, key=lambda path: (path.count("/"), now[path].st_size)):
        if now[path].st_size <= space and len(kept) < order["files"]:
            kept.append(path)
            space -= now[path].st_size
        else:
            left_out.append(path)
    removed = sorted(before.keys() - now.keys())[: order["files"]]
    unkept = {"removed": removed, "left_out": left_out[:MOST_LEFT_OUT]}
    output.write(f"{json.dumps(unkept)}\n".encode())
    with tarfile.open(fileobj=output, mode="w|") as archive:
        for path in kept:
            member, status, data = tarfile.TarInfo(path), now[path], b""
            with suppress(FileNotFoundError):
                if stat.S_ISLNK(status.st_mode):
                    member.type, member.linkname = tarfile.SYMTYPE, os.readlink(f"{top}/{path}")
                else:
                    data = _content(f"{top}/{path}", status.st_size)
                member.size, member.mode = len(data), stat.S_IMODE(status.st_mode)
                archive.addfile(member, io.BytesIO(data))


def _content(path: str, most: int, *, from_the_end: bool = False) -> bytes:
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        if from_the_end:
            file.seek(max(file.seek(0, os.SEEK_END) - most, 0))
        return file.read(most) or b""


def _read(order: Order, given: IO[bytes], output: IO[bytes]) -> None:
    """Answer with the text of each of the files that exists."""
    found = {}
    for path in filter(os.path.isfile, order["paths"]):
        data = _content(path, order["bytes"], from_the_end=order["from_the_end"])
        found[path] = data.decode(errors="replace")
    output.write(json.dumps(found).encode())


_STEPS: dict[str, Callable[[Order, IO[bytes], IO[bytes]], None]] = {
    "put": _put,
    "list": _list,
    "end": _end,
    "changes": _changes,
    "read": _read,
}

if __name__ == "__main__":
    try:
        {"hold": _hold, "run": _run}[sys.argv[1]](json.loads(_frame(0)))
    except OSError as error:
        sys.exit(f"{error.filename or sys.argv[1]}: {error.strerror or error}")
