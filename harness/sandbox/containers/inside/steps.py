"""The harness's own steps in a container, which are taken as root and one at a time.

Each has a connection of its own. A record with the order comes first, and any files follow it. The
answer is any files, and then a record with the result or with a problem.
"""

import os
import re
import signal
import socket
import stat
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from io import BufferedIOBase, BufferedRWPair

from . import files
from .channel import Message
from .jobs import Account, image_variables, launch

MOST_LEFT_OUT = 1_000
_ENTRYPOINT_SECONDS = 10
# A file that changes within one tick of the clock may keep all its times.
_TICK_SECONDS = 0.011
_NOBODY = (65534, 65534)

# By the container's own clock, since the harness's may be another machine's.
_STARTED_NS = time.time_ns()

# By folder: how each of its paths stood when the harness last saw it, and which of them were files
# or links. These count against the container's memory, so they are kept small.
_stamps: dict[str, dict[str, int]] = {}
_files: dict[str, set[str]] = {}


def take_step(connection: socket.socket) -> None:
    raw = socket.SocketIO(connection, "rwb")
    with BufferedRWPair(raw, raw, 1 << 16) as stream:
        try:
            order = files.read_record(stream)
            assert isinstance(order, dict)
            answer: Message = {"result": _STEPS[order["step"]](order, stream)}
        except OSError as error:
            answer = {"problem": f"{error.filename or 'a file'}: {error.strerror or error}"}
        except Exception as error:  # the container's files may hold anything
            answer = {"problem": str(error) or type(error).__name__}
        files.write_record(stream, answer)


def _remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        import shutil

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


def _put(order: Message, stream: BufferedIOBase) -> None:
    """Files take the place of what is there, and a folder that exists stays as it is."""
    for folder in order["open_folders"]:
        os.makedirs(folder, exist_ok=True)
        os.chmod(folder, 0o777)
    for path in order["removed"]:
        _remove(path)
    for path in order["cleared"]:
        _clear(path, _STARTED_NS)
    for source, target in order["copied"].items():
        import shutil

        shutil.copytree(source, target, dirs_exist_ok=True)
    files.Overlay("/", Account(order["user"]).owner).take(stream)


def _show(order: Message, stream: BufferedIOBase) -> None:
    """Put pinned files at their paths, as copies that are not the job's, or as links."""
    for volume in order["volumes"]:
        if not os.listdir(volume):  # an engine makes an empty one in place of one that is gone
            raise files.StreamError(f"the volume at {volume} has been removed")
    files.Overlay("/").take(stream)
    for path in order["scripts"]:
        for names, launcher in order["launchers"].items():
            _lend(path, names, launcher)
    for path in order["copies"]:
        status = os.lstat(path)
        if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
            os.chmod(path, 0o555 if status.st_mode & 0o100 else 0o444)
            with suppress(OSError):  # an engine may have one user alone
                os.chown(path, *_NOBODY)
    _link(order["links"])


def _link(links: dict[str, str]) -> None:
    for path, target in links.items():
        _remove(path)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.symlink(target, path)


def _lend(script: str, names: str, launcher: str) -> None:
    """If a script names one of these interpreters and the image lacks it, use our launcher."""
    with open(script, "rb") as file:
        words, rest = os.fsdecode(file.readline()[2:]).split(), file.read()
    if words and os.path.basename(words[0]) == "env":
        words = words[2:] if words[1:2] == ["-S"] else words[1:]
    if not (words and re.fullmatch(names, os.path.basename(words[0]))):
        return
    folders = image_variables().get("PATH", "").split(":")
    if not any(os.path.exists(os.path.join(folder, words[0])) for folder in folders):
        with open(script, "wb") as file:
            file.write(os.fsencode(" ".join((f"#!{launcher}", *words))) + b"\n" + rest)


def _look_again(top: str, listed: Iterable[files.Listed]) -> Iterator[files.Listed]:
    """Each folder, and whatever else has changed since the last look."""
    before, stamps, present = _stamps.get(top, {}), {}, set()
    for path, status in listed:
        stamps[path] = hash((status.st_ino, status.st_ctime_ns, status.st_mtime_ns, status.st_size))
        if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            present.add(path)
        if stat.S_ISDIR(status.st_mode) or stamps[path] != before.get(path):
            yield path, status
    _stamps[top], _files[top] = stamps, present


def _listing(top: str) -> Iterator[files.Listed]:
    """The root folder is listed without what is mounted in it."""
    return files.listing(top, os.stat("/").st_dev if top == "/" else None)


def _note(order: Message, stream: BufferedIOBase) -> None:
    for top in order["folders"]:
        for _ in _look_again(top, _listing(top)):
            pass
    time.sleep(_TICK_SECONDS)


def _make_empty(folder: str) -> None:
    if not os.path.isdir(folder):
        _remove(folder)
    os.makedirs(folder, exist_ok=True)
    for name in os.listdir(folder):
        _remove(f"{folder}/{name}")


def _empty(order: Message, stream: BufferedIOBase) -> None:
    for folder in order["folders"]:
        _make_empty(folder)


def _fill(order: Message, stream: BufferedIOBase) -> None:
    """Make each folder an exact copy of one of the harness's."""
    owner = Account(order["user"]).owner
    for top in order["folders"]:
        _make_empty(top)
        files.Receiver(os.path.realpath(top), owner).take(stream)
    _link(order["links"])
    _note(order, stream)


def _sweep(order: Message, stream: BufferedIOBase) -> None:
    """End every process but this one, whose other thread collects them."""
    with suppress(ProcessLookupError):
        while True:
            os.kill(-1, signal.SIGKILL)
            time.sleep(0.001)


def _mirror(order: Message, stream: BufferedIOBase) -> None:
    """Send what makes the harness's copy of a folder the same as this one."""
    top = order["folder"]
    before = _stamps[top]
    is_there = os.path.isdir(top) and not os.path.islink(top)
    # Every folder is sent, since the harness may have to change one in order to write in it.
    changed = list(_look_again(top, files.whole(top) if is_there else ()))
    for path in sorted(before.keys() - _stamps[top].keys() - {""}, reverse=True):
        files.write_record(stream, ["removed", path])
    files.send(stream, top, changed)
    files.write_record(stream, None)


def _changes(order: Message, stream: BufferedIOBase) -> None:
    """Send a record of what was removed or does not fit, and then the other changed files."""
    top = order["folder"]
    before = _files[top]
    now = dict(_look_again(top, _listing(top)))
    changed = sorted(now.keys() & _files[top])
    kept, left_out, space = list[str](), list[str](), order["bytes"]
    for path in sorted(changed, key=lambda path: (path.count("/"), now[path].st_size)):
        if now[path].st_size <= space and len(kept) < order["files"]:
            kept.append(path)
            space -= now[path].st_size
        else:
            left_out.append(path)
    removed = sorted(before - _files[top])[: order["files"]]
    files.write_record(stream, {"removed": removed, "left_out": left_out[:MOST_LEFT_OUT]})
    files.send(stream, top, ((path, now[path]) for path in sorted(kept)))
    files.write_record(stream, None)


def _read(order: Message, stream: BufferedIOBase) -> dict[str, str]:
    """Answer with the bytes of each of the files that exists, one to a character."""
    found = {}
    for path in filter(os.path.isfile, order["paths"]):
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            if order["from_the_end"]:
                file.seek(max(file.seek(0, os.SEEK_END) - order["bytes"], 0))
            found[path] = (file.read(order["bytes"]) or b"").decode("latin-1")
    return found


def _detach(order: Message, stream: BufferedIOBase) -> None:
    """Start an entry point, and wait for the file that its command makes.

    One that never gets to its command is taken to be a service itself.
    """
    process = launch(order, [subprocess.DEVNULL] * 3)
    deadline = time.monotonic() + _ENTRYPOINT_SECONDS
    while order["sign"] and time.monotonic() < deadline and process.poll() is None:
        with suppress(FileNotFoundError):
            os.unlink(order["sign"])
            return
        time.sleep(0.01)


_STEPS: dict[str, Callable[[Message, BufferedIOBase], object]] = {
    "put": _put,
    "show": _show,
    "note": _note,
    "empty": _empty,
    "fill": _fill,
    "sweep": _sweep,
    "mirror": _mirror,
    "changes": _changes,
    "read": _read,
    "detach": _detach,
}
