"""What comes out of a container is untrusted. Here the test itself plays the container."""

import io
import json
import os
import socket
import struct
from contextlib import closing

import pytest

from harness.sandbox.base import SandboxError
from harness.sandbox.containers.inside import files
from harness.sandbox.containers.line import Line

CONTENT = struct.pack("!QI", 0, 3) + b"new" + struct.pack("!QI", 3, 0)
DATA, END, MESSAGE = 0, 1, 4


def received(room, *records, **limits):
    lines = [one if isinstance(one, bytes) else f"{json.dumps(one)}\n".encode() for one in records]
    files.Receiver(str(room), **limits).take(io.BytesIO(b"".join(lines) + b"null\n"))


@pytest.fixture
def room(tmp_path):
    """It has a link to a folder outside, which must stay as it is."""
    (outside := tmp_path / "outside").mkdir()
    (kept := outside / "kept").write_text("kept")
    (tmp_path / "room").mkdir()
    (tmp_path / "room/link").symlink_to(outside)
    before = outside.stat(), kept.stat()
    yield tmp_path / "room"
    assert (outside.stat(), kept.stat()) == before


@pytest.mark.parametrize(
    "records",
    [
        [["file", "link/kept", 0o644, 0, ""], CONTENT],
        [["file", "link", 0o644, 0, ""], CONTENT],
        [["folder", "link", 0, 0, ""]],
        [["removed", "link/kept"]],
        [["folder", "a", 0, 0, ""], ["link", "a", 0, 0, "../outside"]],
        [["same", "again", 0, 0, "link"], ["special", "again/kept", 0o600, 0, ""]],
    ],
)
def test_no_link_is_followed(room, records):
    received(room, *records)
    assert not (room / "again").is_symlink()
    assert os.listdir(room.parent / "outside") == ["kept"]


@pytest.mark.parametrize(
    "records",
    [
        [["removed", "../outside"]],
        [["removed", "/"]],
        [["folder", "a/../..", 0, 0, ""]],
        [["link", "", 0, 0, "/"]],
        [["same", "a", 0, 0, "../outside/kept"]],
        [["folder", "a\0", 0, 0, ""]],
        [["folder", "a", 0, 1 << 200, ""]],
        [["file", "a", 0o644, 0, ""], CONTENT[:-1]],
        [["file", "a", 0o644, 0, ""], struct.pack("!QI", 0, 1 << 31)],
        [b"[" * 100_000 + b"\n"],
        [7],
    ],
)
def test_what_no_honest_container_sends_is_refused(room, records):
    with pytest.raises(files.StreamError):
        received(room, *records)


@pytest.mark.parametrize("limits", [{"files": 1}, {"size": 5}])
def test_limits_hold_as_bytes_arrive_and_no_file_is_set_uid(room, limits):
    records = [part for name in "ab" for part in (["file", name, 0o6755, 0, ""], CONTENT)]
    with pytest.raises(files.TooMuchError):
        received(room, *records, **limits)
    assert (room / "a").stat().st_mode & 0o7777 == 0o755


def frame(kind, number, body=b""):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return struct.pack("!BII", kind, number, len(body)) + body


@pytest.fixture
def joined():
    """A line, the container's end of it, and the one server that it may reach."""
    ours, theirs = socket.socketpair()
    with theirs, socket.create_server(("127.0.0.1", 0)) as server:
        line = Line(os.dup(ours.fileno()), ours.detach(), [server.getsockname()[1]])
        with closing(line):
            theirs.settimeout(30)
            yield line, theirs, server


def test_only_a_listed_port_is_reached(joined):
    _, container, server = joined
    with socket.create_server(("127.0.0.1", 0)) as other:
        container.sendall(frame(MESSAGE, 0, {"number": 1, "port": other.getsockname()[1]}))
        assert container.recv(9) == frame(END, 1)
        container.sendall(frame(MESSAGE, 0, {"number": 3, "port": server.getsockname()[1]}))
        container.sendall(frame(DATA, 3, b"hello"))
        with server.accept()[0] as connection:
            assert connection.recv(5) == b"hello"
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()


@pytest.mark.parametrize(
    "said", [b"hello, world", frame(MESSAGE, 0, b"[]"), struct.pack("!BII", DATA, 1, 1 << 30)]
)
def test_nonsense_closes_the_line(joined, said):
    line, container, _ = joined
    container.sendall(said)
    assert line.await_start(bool) is False
    with pytest.raises(SandboxError), line.step(bool):
        pass
